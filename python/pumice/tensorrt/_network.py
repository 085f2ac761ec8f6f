"""A network: the ONNX model that a parser has read, and the wishes that a program attaches to it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import pumice
from pumice._native import layer_type_of
from pumice.tensorrt._enums import LayerType, NetworkDefinitionCreationFlag, TensorFormat, TensorLocation
from pumice.tensorrt._missing import ApiObject, missing
from pumice.tensorrt._values import DataType, Dims, data_type_of, refuse_change

if TYPE_CHECKING:
    from pumice.tensorrt._builder import Builder

_LINEAR = 1 << TensorFormat.LINEAR


class ITensor(ApiObject):
    """Only the network's inputs and outputs have a known shape and type."""

    dynamic_range: Sequence[float] | None = None
    is_network_input = is_network_output = False
    is_execution_tensor = True

    def __init__(self, name: str) -> None:
        self._name = name
        self._declared: pumice.DeclaredTensor | None = None
        self._shape: Sequence[int] | None = None
        self._chosen_type: DataType | None = None

    @property
    def name(self) -> str:
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        refuse_change("ITensor.name", self._name, name)

    @property
    def dtype(self) -> DataType:
        if self._declared is None:
            raise missing("ITensor.dtype")
        if self._chosen_type is not None:
            return self._chosen_type
        return data_type_of(self._declared.dtype, self._name)

    @dtype.setter
    def dtype(self, dtype: DataType) -> None:
        if dtype != self.dtype:
            self._chosen_type = DataType(dtype)

    @property
    def shape(self) -> Dims:
        if self._declared is None:
            raise missing("ITensor.shape")
        return Dims(self._shape or self._declared.shape or ())

    @shape.setter
    def shape(self, shape: Iterable[int]) -> None:
        if not self.is_network_input:
            refuse_change("ITensor.shape", self.shape, Dims(shape))
        self._shape = Dims(shape)

    @property
    def allowed_formats(self) -> int:
        return _LINEAR

    @allowed_formats.setter
    def allowed_formats(self, formats: int) -> None:
        if not formats & _LINEAR:
            raise missing("ITensor.allowed_formats without TensorFormat.LINEAR")

    @property
    def location(self) -> TensorLocation:
        return TensorLocation.DEVICE

    @location.setter
    def location(self, location: TensorLocation) -> None:
        refuse_change("ITensor.location", self.location, location)

    @property
    def is_shape_tensor(self) -> bool:
        return self._declared is not None and self._declared.decides_shapes

    def set_dynamic_range(self, min: float, max: float) -> bool:
        self.dynamic_range = (min, max)
        return True

    def reset_dynamic_range(self) -> None:
        self.dynamic_range = None


class ILayer(ApiObject):
    """One ONNX node."""

    def __init__(self, node: pumice.NodeInfo, inputs: list[ITensor | None], outputs: list[ITensor]) -> None:
        self._node, self._inputs, self._outputs = node, inputs, outputs
        self._precision: DataType | None = None
        self._output_types: dict[int, DataType] = {}

    @property
    def name(self) -> str:
        return self._node.name

    @property
    def type(self) -> LayerType:
        return LayerType(layer_type_of(self._node.op_type))

    @property
    def num_inputs(self) -> int:
        return len(self._inputs)

    @property
    def num_outputs(self) -> int:
        return len(self._outputs)

    def get_input(self, index: int) -> ITensor | None:
        return self._inputs[index]

    def get_output(self, index: int) -> ITensor:
        return self._outputs[index]

    @property
    def precision(self) -> DataType:
        return DataType.FLOAT if self._precision is None else self._precision

    @precision.setter
    def precision(self, precision: DataType) -> None:
        self._precision = DataType(precision)

    @property
    def precision_is_set(self) -> bool:
        return self._precision is not None

    def reset_precision(self) -> None:
        self._precision = None

    def set_output_type(self, index: int, dtype: DataType) -> None:
        self._output_types[index] = DataType(dtype)

    def get_output_type(self, index: int) -> DataType:
        return self._output_types.get(index, DataType.FLOAT)

    def output_type_is_set(self, index: int) -> bool:
        return index in self._output_types

    def reset_output_type(self, index: int) -> None:
        self._output_types.pop(index, None)

    def _asked_types(self) -> list[int]:
        return [int(each) for each in (self._precision, *self._output_types.values()) if each is not None]


class INetworkDefinition(ApiObject):
    name = "Unnamed Network 0"
    has_implicit_batch_dimension = has_explicit_precision = False

    def __init__(self, builder: Builder, flags: int) -> None:
        self._builder, self._flags = builder, flags
        self._model: bytes | None = None
        self._tensors: dict[str, ITensor] = {}
        self._inputs: list[ITensor] = []
        self._outputs: list[ITensor] = []
        self._layers: list[ILayer] = []

    def _fill(self, model: bytes, info: pumice.ModelInfo) -> None:
        def tensor(name: str) -> ITensor:
            return self._tensors.setdefault(name, ITensor(name))

        self._model = model
        for declared in info.outputs:
            self._outputs.append(tensor(declared.name))
            self._outputs[-1]._declared = declared
            self._outputs[-1].is_network_output = True
        for declared in info.inputs:
            self._inputs.append(tensor(declared.name))
            self._inputs[-1]._declared = declared
            self._inputs[-1].is_network_input = True
        for node in info.nodes:
            inputs = [tensor(name) if name else None for name in node.inputs]
            self._layers.append(ILayer(node, inputs, [tensor(name) for name in node.outputs if name]))

    @property
    def builder(self) -> Builder:
        return self._builder

    @property
    def flags(self) -> int:
        return self._flags

    def get_flag(self, flag: NetworkDefinitionCreationFlag) -> bool:
        return bool(self._flags >> flag & 1)

    @property
    def num_inputs(self) -> int:
        return len(self._inputs)

    @property
    def num_outputs(self) -> int:
        return len(self._outputs)

    @property
    def num_layers(self) -> int:
        return len(self._layers)

    def get_input(self, index: int) -> ITensor:
        return self._inputs[index]

    def get_output(self, index: int) -> ITensor:
        return self._outputs[index]

    def get_layer(self, index: int) -> ILayer:
        return self._layers[index]

    def __len__(self) -> int:
        return len(self._layers)

    def __getitem__(self, index: int) -> ILayer:
        return self._layers[index]

    def mark_output(self, tensor: ITensor) -> None:
        """Many programs mark what the parser has made an output already."""
        if not tensor.is_network_output:
            raise missing(
                f'INetworkDefinition.mark_output for "{tensor.name}", which is no output of the model'
            )
