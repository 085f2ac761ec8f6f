"""Loads Pumice's back end in Triton as serving.py loads pumice-serve, and times the engine alone beside it.

A model that does nothing shows what the clients and Triton cost by themselves. It fails if an answer is
wrong, or if requests of mixed sizes reach less than half of the engine's own rate.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import onnx

import pumice
from serving import measure, print_table, questions_for
from triton_server import triton

MOST_ROWS = 32
MOST_ROWS_IN_A_REQUEST = 8


def own_rate(model: str) -> float:
    """Rows a second, on every core, at the best of three batch sizes."""
    (declared,) = pumice.read_model(model).inputs
    shapes = [(rows, *(declared.shape or ())[1:]) for rows in (1, 8, MOST_ROWS)]
    return max(shape[0] * pumice.bench(model, shapes=shape)["throughput_qps"] for shape in shapes)


def write_idle_model(model: str, path: Path) -> None:
    """It takes the same input, and gives one element of each row."""
    (given,) = pumice.read_model(model).inputs
    sizes = (given.shape or ())[1:]
    text = f"""
        <ir_version: 8, opset_import: ["": 17]>
        idle (float[batch, {", ".join(map(str, sizes))}] x) => (float[batch] y) <int64 first = {{0}}> {{
            rows = Flatten(x)
            y = Gather<axis = 1>(rows, first)
        }}"""
    onnx.save(onnx.parser.parse_model(text), path)


def load(model: str, most_rows: int, args: argparse.Namespace) -> dict[str, float]:
    questions = questions_for([model], args.clients, most_rows)
    with tempfile.TemporaryDirectory() as folder:
        (version := Path(folder, "repository/model/1")).mkdir(parents=True)
        shutil.copy(model, version / "model.onnx")
        (version.parent / "config.pbtxt").write_text('backend: "pumice"')
        with triton(version.parents[1]) as server:
            return measure(server.http_port, questions, args.duration)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="with one FP32 input, whose first axis is open")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--duration", type=float, default=15, help="seconds for each load")
    args = parser.parse_args()

    results = {
        "mixed sizes": load(args.model, MOST_ROWS_IN_A_REQUEST, args),
        "single rows": load(args.model, 1, args),
    }
    with tempfile.TemporaryDirectory() as folder:
        write_idle_model(args.model, idle := Path(folder, "idle.onnx"))
        results["doing nothing"] = load(str(idle), 1, args)
    print_table(results, args.clients)
    own = own_rate(args.model)
    print(f"{'engine alone':28}{own:12.0f}")
    is_slow = results["mixed sizes"]["rows_per_s"] < own / 2
    return int(is_slow or any(figures["failures"] for figures in results.values()))


if __name__ == "__main__":
    sys.exit(main())
