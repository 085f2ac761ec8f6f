import os
from importlib.metadata import version

import pytest
from packaging.version import Version

# Otherwise ONNX Runtime, which the tests compare with, tries to report each session over the network.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def pytest_runtest_setup(item):
    # The last one for Python 3.10, and so for Ubuntu 22.04, is 1.23.
    if item.get_closest_marker("recent_onnx_runtime") and Version(version("onnxruntime")) < Version("1.32"):
        pytest.skip("needs ONNX Runtime 1.32 to compare with")
