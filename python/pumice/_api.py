"""The names of `pumice`."""

from pumice import _native
from pumice._calibration import Calibration, calibrate
from pumice._commands import bench, build, explain, load, run, verify
from pumice._context import Context
from pumice._engine import Engine, TensorInfo
from pumice._errors import (
    BadInputError,
    DeviceUnavailableError,
    Error,
    InternalError,
    RunFailedError,
    UnsupportedError,
)
from pumice._evaluation import eval
from pumice._loadables import DlaOperation, DlaRun, dla_run
from pumice._machine import Device, SelfTest, devices, load_plugin, self_test
from pumice._model_info import DeclaredTensor, ModelInfo, NodeInfo, read_model
from pumice._options import BuildOptions, ImageOptions, ShapeProfile
from pumice._reports import Benchmark, Explanation, Report, Verification, rules, top_classes
from pumice._rewrites import RewriteOptions, RewriteReport, dla_prepare, prune, quantize, strip_qdq
from pumice._sequence import Sequence
from pumice._wrap import wrap

__version__ = _native.version()

__all__ = [
    "BadInputError",
    "Benchmark",
    "BuildOptions",
    "Calibration",
    "Context",
    "DeclaredTensor",
    "Device",
    "DeviceUnavailableError",
    "DlaOperation",
    "DlaRun",
    "Engine",
    "Error",
    "Explanation",
    "ImageOptions",
    "InternalError",
    "ModelInfo",
    "NodeInfo",
    "Report",
    "RewriteOptions",
    "RewriteReport",
    "RunFailedError",
    "SelfTest",
    "Sequence",
    "ShapeProfile",
    "TensorInfo",
    "UnsupportedError",
    "Verification",
    "bench",
    "build",
    "calibrate",
    "devices",
    "dla_prepare",
    "dla_run",
    "eval",
    "explain",
    "load",
    "load_plugin",
    "prune",
    "quantize",
    "read_model",
    "rules",
    "run",
    "self_test",
    "strip_qdq",
    "top_classes",
    "verify",
    "wrap",
]
