"""Times a call of one engine from Python and from C++, and fails if Python's costs 20 microseconds more.

The model is one small layer, so that its own time hides nothing. PyTorch's tensors are timed where it is
installed. For tensors on a GPU, the time is that of adding the run to the stream.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx.parser

import pumice

HERE = Path(__file__).resolve().parent
MOST_EXTRA_US = 20
MODEL = '<ir_version: 8, opset_import: ["": 17]> small (float[8, 64] x) => (float[8, 64] y) { y = Relu(x) }'


def median_us(calls: int, call: Callable[[], object], rest: Callable[[], object] = lambda: None) -> float:
    times = []
    for _ in range(calls):
        start = time.perf_counter_ns()
        call()
        times.append(time.perf_counter_ns() - start)
        rest()
    return statistics.median(times) / 1000


def time_round(engine: pumice.Engine, command: list[str], calls: int) -> dict[str, tuple[float, float]]:
    """The microseconds from C++ and from Python, for each kind of array."""
    host_us, *stream_us = map(float, subprocess.check_output(command).split())
    array = np.zeros(engine.inputs[0].shape, np.float32)
    times = {"NumPy": (host_us, median_us(calls, lambda: engine.run({"x": array})))}
    if find_spec("torch"):
        import torch

        tensor = torch.from_numpy(array).to("cuda" if stream_us else "cpu")
        own_us = median_us(calls, lambda: engine.run({"x": tensor}), engine.wait)
        times[f"PyTorch, {tensor.device.type}"] = (*stream_us, host_us)[0], own_us
    return times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument(
        "--libraries", type=Path, default=HERE.parent / "build", help="where libpumice_runtime.so is"
    )
    parser.add_argument("--calls", type=int, default=2000, help="in each round")
    parser.add_argument("--rounds", type=int, default=5, help="each side's best counts")
    args = parser.parse_args()

    engine = pumice.build(onnx.parser.parse_model(MODEL), device=args.device, threads=1)
    with tempfile.TemporaryDirectory() as folder:
        program, saved, libraries = f"{folder}/call", f"{folder}/engine", args.libraries.resolve()
        engine.save(saved)
        link = [f"-L{libraries}", f"-Wl,--disable-new-dtags,-rpath,{libraries}", "-lpumice_runtime"]
        source = ["-std=c++20", "-O2", f"-I{HERE.parent / 'include'}", str(HERE / "call_overhead.cpp")]
        subprocess.run(["c++", *source, *link, "-o", program], check=True)
        rounds = [
            time_round(engine, [program, saved, str(args.calls)], args.calls) for _ in range(args.rounds)
        ]

    print(f"Median microseconds of a call, on {engine.target}\n{'':16}{'C++':>8}{'Python':>8}{'extra':>8}")
    extras = []
    for kind in rounds[0]:
        base, own = (min(each[kind][side] for each in rounds) for side in (0, 1))
        extras.append(own - base)
        print(f"{kind:16}{base:8.1f}{own:8.1f}{own - base:8.1f}")
    return int(max(extras) >= MOST_EXTRA_US)


if __name__ == "__main__":
    sys.exit(main())
