"""A build that asks for a DLA. Pumice drives none, and a simulator would be far too slow to stand in."""

from typing import Any

from pumice import _native
from pumice._model import Model
from pumice.tensorrt._config import IBuilderConfig
from pumice.tensorrt._enums import BuilderFlag, DeviceType, MemoryPoolType, Severity
from pumice.tensorrt._logging import ILogger

_POOLS = {
    "dla_sram_bytes": MemoryPoolType.DLA_MANAGED_SRAM,
    "dla_local_dram_bytes": MemoryPoolType.DLA_LOCAL_DRAM,
    "dla_global_dram_bytes": MemoryPoolType.DLA_GLOBAL_DRAM,
}


def asks_for_dla(config: IBuilderConfig) -> bool:
    return DeviceType.DLA in (config.default_device_type, *config._layer_devices.values())


def fall_back(model: bytes, options: dict[str, Any], config: IBuilderConfig, logger: ILogger) -> None:
    """Logs what a DLA would have taken, or raises if the program allows no other device."""
    placed = {name: device.name.lower() for name, device in config._layer_devices.items()}
    for_dla: Any = {
        **options,
        "device": "dla",
        "dla_core": max(config.DLA_core, 0),
        "layer_devices": {"*": config.default_device_type.name.lower(), **placed},
        "extra_profiles": None,
        **{keyword: config.get_memory_pool_limit(pool) or None for keyword, pool in _POOLS.items()},
    }
    planned = Model(model, for_dla).native.to_explain(False)
    allows_fallback = config.get_flag(BuilderFlag.GPU_FALLBACK)
    for is_warning, text in _native.fall_back_from_dla(planned, allows_fallback, options["device"] == "cuda"):
        logger.log(Severity.WARNING if is_warning else Severity.INFO, text)
