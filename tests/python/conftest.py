"""The tests drive build/pumice as a user does. `pytest tests/python --device cuda` runs them on a GPU."""

import pytest

from harness import ROOT, Pumice


def pytest_addoption(parser):
    parser.addoption("--pumice", default=str(ROOT / "build" / "pumice"), help="the program to test")
    parser.addoption("--device", default="cpu", help="cpu or cuda")
    parser.addoption("--target", help="a GPU target, such as sm_87")


@pytest.fixture
def pumice(request, tmp_path):
    target = request.config.getoption("--target")
    device = ["--target", target] if target else ["--device", request.config.getoption("--device")]
    return Pumice(request.config.getoption("--pumice"), device, tmp_path)
