"""Pumice as an `onnx.backend`: `prepare(model).run(inputs)`, `run_model` and `run_node`.

Keywords are `pumice.BuildOptions`. A device is "CPU", "CUDA" or "CUDA:1".
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

import pumice
from pumice._inputs import by_name
from pumice._model import Model
from pumice._recent import Recent


def _device_options(device: str) -> dict[str, Any]:
    kind, _, number = device.lower().partition(":")
    return {"device": kind, "gpu": int(number or 0)}


class PumiceRep(BackendRep):
    """An open engine is built for each set of the values that decide shapes, as they come."""

    def __init__(self, model: onnx.ModelProto, options: Any) -> None:
        self._model, self._options = model.SerializeToString(), options
        opened = Model(self._model, options)
        self._names = [slot.name for slot in opened.slots]
        self._deciding = set(opened.native.deciding_inputs())
        self._weights = {tensor.name for tensor in model.graph.initializer}
        self._outputs = [output.name for output in model.graph.output]
        self._engines: Recent[pumice.Engine] = Recent()
        self._is_open = (
            not options.get("strip") and options.get("device") != "dla" and not options.get("target")
        )

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """Takes arrays in order or by name. The outputs can be read by position or by name."""
        named = {name: np.asarray(array) for name, array in by_name(inputs, self._names).items()}
        # An input that has an initializer is a constant to the engine, whatever value it is given.
        fixed = {name: named[name] for name in named if name in self._deciding or name in self._weights}
        shapes = {name: array.shape for name, array in named.items() if name not in fixed}
        outputs = self._engine_for(shapes, fixed).run(named)
        return namedtupledict("Outputs", self._outputs)(*(outputs[name] for name in self._outputs))

    def _engine_for(self, shapes: Mapping[str, Any], fixed: Mapping[str, Any]) -> pumice.Engine:
        if self._is_open:
            try:
                return self._built({}, fixed)
            except pumice.Error:
                # Such a model needs its shapes, as when an input has no rank.
                self._is_open = False
        return self._built(shapes, fixed)

    def _built(self, shapes: Mapping[str, Any], fixed: Mapping[str, Any]) -> pumice.Engine:
        key = (*shapes.items(), *((name, x.shape, x.dtype, x.tobytes()) for name, x in fixed.items()))
        options = {"shapes": shapes, **self._options, "values": {**fixed, **self._options.get("values", {})}}
        return self._engines.get(key, lambda: pumice.build(self._model, **options))


class PumiceBackend(Backend):
    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
        """Whether Pumice has the model's operators and types. A build may still refuse an attribute."""
        try:
            cls.prepare(model, device, **options)
        except (pumice.UnsupportedError, pumice.DeviceUnavailableError):
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> PumiceRep:
        if not cls.supports_device(device):
            raise pumice.DeviceUnavailableError(
                "no-device", f"this machine has no device {device!r}", "see pumice.devices()"
            )
        return PumiceRep(model, {**_device_options(device), **options})

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """`opset_version` is by default the newest in which ONNX changed the node's operator."""
        version = options.pop("opset_version", None) or onnx.defs.get_schema(node.op_type).since_version
        named = by_name(inputs, [name for name in node.input if name])
        arrays = {name: np.asarray(array) for name, array in named.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        graph = helper.make_graph([node], node.op_type, declared, outputs)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.prepare(model, device, **options).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        name = {"cuda": "cuda:0", "cpu:0": "cpu"}.get(device.lower(), device.lower())
        found = pumice.devices().get(name)
        return found is not None and found.available and name != "nvrtc"


is_compatible = PumiceBackend.is_compatible
prepare = PumiceBackend.prepare
run_model = PumiceBackend.run_model
run_node = PumiceBackend.run_node
supports_device = PumiceBackend.supports_device
