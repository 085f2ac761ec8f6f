"""Loadables of the open NVDLA, on the simulator."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pumice import _native
from pumice._arrays import Array
from pumice._model import file_of
from pumice._options import Path, in_range


class DlaOperation(NamedTuple):
    """Estimated cycles: of its arithmetic, of its traffic to memory, and those that it adds to the whole."""

    task: int
    operation: int
    engine: str
    compute: int
    memory: int
    cycles: int


@dataclass(frozen=True)
class DlaRun:
    """`outputs` are whole raw buffers, simulated. `cycles` and `time_ms` are estimated, for real hardware."""

    outputs: list[bytes]
    cycles: int
    time_ms: float
    operations: list[DlaOperation]


def _raw(given: Path | bytes | Array) -> bytes:
    if not isinstance(given, str | os.PathLike):
        return memoryview(given).tobytes()  # type: ignore[arg-type]
    with open(given, "rb") as file:
        return file.read()


def dla_run(
    loadable: Path | bytes,
    inputs: Sequence[Path | bytes | Array] = (),
    *,
    target: Literal["nv_full", "nv_large", "nv_small"],
    threads: int = 0,
) -> DlaRun:
    """Checks a loadable and runs it. `inputs` is a list of raw buffers; those left out are zeros."""
    if not isinstance(inputs, list | tuple):
        raise TypeError("inputs must be a list, with a raw buffer or its file for each input")
    with file_of(loadable) as path:
        outputs, cycles, time_ms, operations = _native.dla_run(
            path, target, list(map(_raw, inputs)), in_range("threads", threads, 0, 4096)
        )
    return DlaRun(outputs, cycles, time_ms, [DlaOperation(*each) for each in operations])
