"""What this process has to work with."""

from dataclasses import dataclass

from pumice import _native
from pumice._options import Path, path_text


@dataclass(frozen=True)
class Device:
    """`description` says what it is, or why it is not available, and then `fix` says what to do."""

    name: str
    available: bool
    description: str
    fix: str


def devices() -> dict[str, Device]:
    """By name: "cpu", each GPU as "cuda:0" or else "cuda", and "nvrtc", which building for a GPU needs."""
    return {entry[0]: Device(*entry) for entry in [*_native.devices(), _native.nvrtc()]}


def load_plugin(path: Path) -> None:
    """Loads a library of custom operators, for the whole process."""
    _native.load_plugin(path_text(path))
