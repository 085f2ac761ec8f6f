"""What this process has to work with."""

from dataclasses import dataclass
from typing import Literal

from pumice import _native
from pumice._options import BuildOptions, Path, flags_of, in_range, path_text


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


@dataclass(frozen=True)
class SelfTest:
    """It prints as the command line's table, and is true if every network gave the right results."""

    passed: bool
    text: str

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return self.text.rstrip("\n")


def self_test(
    *,
    device: Literal["cuda", "cpu"] = "cuda",
    gpu: int = 0,
    tune: bool = True,
    nvrtc: Path = "",
    cache_dir: Path = "",
    threads: int = 0,
    iterations: int = 0,
) -> SelfTest:
    """Checks and times a few built-in networks. With 0 `iterations`, each is timed for 0.3 s."""
    options = BuildOptions(
        device=device, gpu=gpu, tune=tune, nvrtc=nvrtc, cache_dir=cache_dir, threads=threads
    )
    return SelfTest(*_native.self_test(flags_of(options), in_range("iterations", iterations, 0, 10**7)))


def load_plugin(path: Path) -> None:
    """Loads a library of custom operators, for the whole process."""
    _native.load_plugin(path_text(path))
