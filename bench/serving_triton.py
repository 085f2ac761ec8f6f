"""Loads Pumice's back end in Triton as serving.py loads pumice-serve, and times the engine alone beside it.

It fails if Triton, with its default configuration, reaches less than half of the engine's own rate.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import pumice
from serving import measure, print_table, questions_for
from triton_server import triton

MOST_ROWS = 32


def own_rate(model: str) -> float:
    """Rows a second, on every core, at the best of three batch sizes."""
    (declared,) = pumice.read_model(model).inputs
    shapes = [(rows, *(declared.shape or ())[1:]) for rows in (1, 8, MOST_ROWS)]
    return max(shape[0] * pumice.bench(model, shapes=shape)["throughput_qps"] for shape in shapes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="with one input, whose first axis is open")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--duration", type=float, default=15, help="seconds for each configuration")
    args = parser.parse_args()

    questions = questions_for([args.model], args.clients)
    results = {}
    for name, config in ("default", ""), ("one instance", "instance_group { count: 1 }"):
        with tempfile.TemporaryDirectory() as folder:
            (version := Path(folder, "repository/model/1")).mkdir(parents=True)
            shutil.copy(args.model, version / "model.onnx")
            (version.parent / "config.pbtxt").write_text(f'backend: "pumice"\n{config}')
            with triton(version.parents[1]) as server:
                results[name] = measure(server.http_port, questions, args.duration)
    print_table(results, args.clients)
    own = own_rate(args.model)
    print(f"{'engine alone':14}{own:12.0f}")
    is_slow = results["default"]["requests_per_s"] < own / 2
    return int(is_slow or any(figures["failures"] for figures in results.values()))


if __name__ == "__main__":
    sys.exit(main())
