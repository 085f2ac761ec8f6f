"""How the time and the memory of a build grow with the graph.

Each kind of graph is built with 2,000 and with 20,000 nodes. The time is the CPU time of the whole
command, the least of several runs, and the memory is its peak. It fails if either grows over 12 times.
CPU time also grows as a graph outgrows the caches, and more so on a busy machine. --instructions counts
instructions instead, with valgrind.
"""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

SMALL, LARGE, LIMIT = 2_000, 20_000, 12
WIDTH = 8
IMAGE, TOKENS = [1, WIDTH, 8, 8], [1, 4, WIDTH]


class Network:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.random = np.random.default_rng(0)

    def node(self, op: str, *inputs: str, **attributes: object) -> str:
        name = f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [f"{name}_out"], name, **attributes))  # type: ignore[arg-type]
        return f"{name}_out"

    def constant(self, value: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(value, f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, *shape: int) -> str:
        return self.constant(self.random.uniform(0.1, 0.2, shape).astype("f"))

    def conv(self, x: str, channels: int = WIDTH) -> str:
        return self.node("Conv", x, self.weights(WIDTH, channels, 3, 3), pads=[1] * 4)


def residual(net: Network, x: str) -> str:
    y = net.node("BatchNormalization", net.conv(x), *(net.weights(WIDTH) for _ in range(4)))
    return net.node("Relu", net.node("Add", y, x))


def branches(net: Network, x: str) -> str:
    pooled = net.node("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4)
    joined = net.node("Concat", net.node("Relu", net.conv(x)), pooled, axis=1)
    return net.conv(joined, 2 * WIDTH)


def pointwise(net: Network, x: str) -> str:
    return net.node("Tanh", net.node("Add", net.node("Mul", x, net.weights(WIDTH, 1, 1)), x))


def quantized(net: Network, x: str) -> str:
    scale, zero = net.weights(), net.constant(np.array(0, np.int8))
    codes = net.constant(net.random.integers(-9, 9, (WIDTH, WIDTH, 3, 3), np.int8))
    data = net.node("DequantizeLinear", net.node("QuantizeLinear", x, scale, zero), scale, zero)
    return net.node("Relu", net.node("Conv", data, net.node("DequantizeLinear", codes, scale), pads=[1] * 4))


def transformer(net: Network, x: str) -> str:
    normal = net.node("LayerNormalization", x, net.weights(WIDTH))
    q, k, v = (net.node("MatMul", normal, net.weights(WIDTH, WIDTH)) for _ in range(3))
    scores = net.node("Softmax", net.node("MatMul", q, net.node("Transpose", k, perm=[0, 2, 1])))
    return net.node("Add", net.node("MatMul", scores, v), x)


KINDS = {block.__name__: block for block in (residual, branches, pointwise, quantized, transformer)}


def write_model(block: Callable[[Network, str], str], nodes: int, path: Path) -> None:
    net, last = Network(), "x"
    while len(net.nodes) < nodes:
        last = block(net, last)
    given = helper.make_tensor_value_info("x", TensorProto.FLOAT, TOKENS if block is transformer else IMAGE)
    result = helper.make_empty_tensor_value_info(last)
    graph = helper.make_graph(net.nodes, block.__name__, [given], [result], net.constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def cost_of(command: list[str]) -> tuple[float, float]:
    """Seconds of CPU, and megabytes at the peak."""
    # A child's peak starts at its parent's size, so a small shell stands between.
    with tempfile.NamedTemporaryFile() as report:
        timed = ["/usr/bin/time", "--format=%M", f"--output={report.name}", *command]
        child = subprocess.Popen(timed, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        if child.returncode != 0:
            sys.exit(f"this failed: {' '.join(command)}")
        return usage.ru_utime + usage.ru_stime, int(report.read()) / 1000


def billions_of_instructions(command: list[str]) -> float:
    counter = ["valgrind", "--tool=cachegrind", "--cache-sim=no", f"--cachegrind-out-file={os.devnull}"]
    log = subprocess.run([*counter, *command], capture_output=True, text=True, check=True).stderr
    return int(re.findall(r"I +refs: +([\d,]+)", log)[-1].replace(",", "")) / 1e9


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pumice", default=str(Path(__file__).resolve().parents[1] / "build/pumice"))
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--targets", nargs="+", default=["cpu", "sm_87"])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--instructions", action="store_true", help="count them, in place of seconds")
    parser.add_argument("--models", type=Path, help="keep the models in this folder")
    options = parser.parse_args()

    worst = 0.0
    unit = "Billions of instructions" if options.instructions else "Seconds"
    print(f"| Graph | Target | {unit} | Ratio | Peak MB | Ratio |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for kind in options.kinds:
            models = [(options.models or Path(scratch)) / f"{kind}_{size}.onnx" for size in (SMALL, LARGE)]
            for model, size in zip(models, (SMALL, LARGE), strict=True):
                if not model.exists():
                    write_model(KINDS[kind], size, model)
            for target in options.targets:
                # For a GPU, explain does all of a build but NVRTC's work, once for each distinct kernel.
                action = ["build", "-o", f"{scratch}/engine"] if target == "cpu" else ["explain", "--no-run"]
                precision = "fp32" if target == "cpu" else "fp16"
                flags = ["--target", target, "--precision", precision, "--threads", "1"]
                commands = [[options.pumice, *action, str(model), *flags] for model in models]
                costs = np.min([list(map(cost_of, commands)) for _ in range(options.runs)], axis=0)
                if options.instructions:
                    costs[:, 0] = list(map(billions_of_instructions, commands))
                (seconds, peaks), (time_ratio, peak_ratio) = costs.T, costs[1] / costs[0]
                worst = max(worst, time_ratio, peak_ratio)
                print(
                    f"| {kind} | {target} | {seconds[0]:.3f}, {seconds[1]:.2f} | {time_ratio:.1f} "
                    f"| {peaks[0]:.0f}, {peaks[1]:.0f} | {peak_ratio:.1f} |",
                    flush=True,
                )
    return 0 if worst <= LIMIT else 1


if __name__ == "__main__":
    sys.exit(main())
