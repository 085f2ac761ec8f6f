"""The names of `pumice`."""

from pumice import _native
from pumice._calibration import Calibration, calibrate
from pumice._commands import bench, build, explain, load, run
from pumice._engine import Engine, TensorInfo
from pumice._errors import (
    BadInputError,
    DeviceUnavailableError,
    Error,
    InternalError,
    RunFailedError,
    UnsupportedError,
)
from pumice._machine import Device, devices, load_plugin
from pumice._options import BuildOptions, ImageOptions
from pumice._reports import Benchmark, Explanation, Report, rules, top_classes

__version__ = _native.version()

__all__ = [
    "BadInputError",
    "Benchmark",
    "BuildOptions",
    "Calibration",
    "Device",
    "DeviceUnavailableError",
    "Engine",
    "Error",
    "Explanation",
    "ImageOptions",
    "InternalError",
    "Report",
    "RunFailedError",
    "TensorInfo",
    "UnsupportedError",
    "bench",
    "build",
    "calibrate",
    "devices",
    "explain",
    "load",
    "load_plugin",
    "rules",
    "run",
    "top_classes",
]
