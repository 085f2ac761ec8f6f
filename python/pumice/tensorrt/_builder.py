"""Building engines."""

from typing import Any

import pumice
from pumice import _native
from pumice.tensorrt import _calibrators, _dla, _translation
from pumice.tensorrt._config import IBuilderConfig, IOptimizationProfile
from pumice.tensorrt._engine import ICudaEngine
from pumice.tensorrt._entry import Entry
from pumice.tensorrt._enums import LayerType, Severity
from pumice.tensorrt._logging import reporting_to
from pumice.tensorrt._network import INetworkDefinition
from pumice.tensorrt._progress import progress_to
from pumice.tensorrt._values import IHostMemory


class Builder(Entry):
    platform_has_fast_fp16 = platform_has_fast_int8 = platform_has_tf32 = True
    max_DLA_batch_size = 4096
    # An ONNX model's batch is part of its shapes, so this changes nothing.
    max_batch_size = 1

    def create_network(self, flags: int = 0) -> INetworkDefinition:
        return INetworkDefinition(self, flags)

    def create_builder_config(self) -> IBuilderConfig:
        return IBuilderConfig()

    def create_optimization_profile(self) -> IOptimizationProfile:
        return IOptimizationProfile()

    def build_engine(self, network: INetworkDefinition, config: IBuilderConfig) -> ICudaEngine | None:
        with reporting_to(self._logger, "Builder"):
            engine = self._build(network, config)
            self._logger.log(Severity.INFO, f"Built an engine for {engine.target}, in {engine.precision}.")
            return ICudaEngine(engine, self._logger)
        return None

    build_engine_with_config = build_engine

    def build_serialized_network(
        self, network: INetworkDefinition, config: IBuilderConfig
    ) -> IHostMemory | None:
        engine = self.build_engine(network, config)
        return None if engine is None else engine.serialize()

    def _build(self, network: INetworkDefinition, config: IBuilderConfig) -> pumice.Engine:
        model, gpu = network._model, _native.current_gpu()
        if model is None:
            raise pumice.BadInputError(
                "usage", "the network is empty", "read a model into it with OnnxParser"
            )
        if gpu is None:
            self._logger.log(
                Severity.WARNING, "There is no GPU, so the engine is for the CPU and host addresses."
            )
        options = _translation.build_options(network, config, gpu)
        options["layer_precisions"] = _translation.layer_precisions(model, network, options)
        with progress_to(config.progress_monitor) as progress:
            options["progress"] = progress
            if options["precision"] == "int8":
                options["calib"] = _scales(model, network, config, options) or None
            if _dla.asks_for_dla(config):
                _dla.fall_back(model, options, config, self._logger)
            return pumice.build(model, **options)


def _scales(
    model: bytes, network: INetworkDefinition, config: IBuilderConfig, options: dict[str, Any]
) -> dict[str, float]:
    """As in TensorRT, a model with Q/DQ nodes is not calibrated, and a dynamic range beats a calibrator."""
    if any(layer.type == LayerType.DEQUANTIZE for layer in network._layers):
        return {}
    scales = {}
    if config.int8_calibrator is not None:
        inputs = _translation.calibration_inputs(network, config)
        shared = {keyword: options[keyword] for keyword in ("gpu", "progress", "io_types")}
        cache = _calibrators.cache_from(config.int8_calibrator, model, inputs, shared)
        scales = _native.parse_calibration_cache(cache, "read_calibration_cache()")
    return scales | _translation.scales_of_ranges(network)
