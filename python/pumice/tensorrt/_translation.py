"""A network's and a configuration's wishes, as the options of `pumice.build`."""

from typing import Any

import numpy as np

import pumice
from pumice import _native
from pumice._model import Model
from pumice.tensorrt._config import IBuilderConfig, IOptimizationProfile
from pumice.tensorrt._enums import BuilderFlag, EngineCapability
from pumice.tensorrt._missing import missing
from pumice.tensorrt._network import INetworkDefinition
from pumice.tensorrt._values import nptype


def _ranges(network: INetworkDefinition, profile: IOptimizationProfile) -> dict[str, Any]:
    given = dict(profile._shapes)
    for tensor in network._inputs:
        if tensor.name in given:
            continue
        if -1 in tensor.shape:
            raise pumice.BadInputError(
                "shape-needed",
                f'the input "{tensor.name}" is {tensor.shape}, and a profile gives it no range',
                "call set_shape for it in each profile, and add_optimization_profile",
            )
        if tensor._shape is not None:
            given[tensor.name] = [tensor.shape] * 3
    keywords = ("min_shapes", "shapes", "max_shapes")
    return {word: {name: shapes[i] for name, shapes in given.items()} for i, word in enumerate(keywords)}


def calibration_inputs(network: INetworkDefinition, config: IBuilderConfig) -> list[pumice.TensorInfo]:
    """At the shapes that the calibrator's batches have."""
    profile = config.get_calibration_profile() or next(iter(config._profiles), IOptimizationProfile())
    shapes, inputs = _ranges(network, profile)["shapes"], []
    for tensor in network._inputs:
        shape = tuple(shapes.get(tensor.name, tensor.shape))
        inputs.append(pumice.TensorInfo(tensor.name, np.dtype(nptype(tensor.dtype)), shape, shape, shape))
    return inputs


def build_options(network: INetworkDefinition, config: IBuilderConfig, gpu: int | None) -> dict[str, Any]:
    """All but those of layers, of a calibrator and of a DLA."""
    if config.engine_capability != EngineCapability.STANDARD:
        raise missing(str(config.engine_capability))
    if config.get_flag(BuilderFlag.SAFETY_SCOPE):
        raise missing(str(BuilderFlag.SAFETY_SCOPE))
    first, *others = (_ranges(network, profile) for profile in config._profiles or [IOptimizationProfile()])
    return {
        **_native.tensorrt_keywords(
            int8=config.get_flag(BuilderFlag.INT8),
            fp16=config.get_flag(BuilderFlag.FP16),
            bf16=config.get_flag(BuilderFlag.BF16),
            tf32=config.get_flag(BuilderFlag.TF32),
            sparse_weights=config.get_flag(BuilderFlag.SPARSE_WEIGHTS),
            level=config.builder_optimization_level,
            gpu=gpu,
        ),
        **first,
        "extra_profiles": others,
        "io_types": {
            name: np.dtype(nptype(tensor.dtype)).name
            for name, tensor in network._tensors.items()
            if tensor._chosen_type is not None
        },
    }


def layer_precisions(model: bytes, network: INetworkDefinition, options: Any) -> dict[str, str]:
    asked = {layer.name: types for layer in network._layers if (types := layer._asked_types())}
    return _native.layer_precisions(model, Model(model, options).native, asked) if asked else {}


def scales_of_ranges(network: INetworkDefinition) -> dict[str, float]:
    """Of the tensors that a program has given a dynamic range."""
    ranges = {name: tensor.dynamic_range for name, tensor in network._tensors.items()}
    return {name: max(map(abs, limits)) / 127 for name, limits in ranges.items() if limits}
