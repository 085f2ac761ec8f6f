"""Times Pumice and its peer, one after the other on this machine, and checks Pumice's output against FP32.

On a GPU the peer is the faster mode of peer.py, always dense and in FP16. On the CPU it is ONNX Runtime in
FP32, with the same threads. Both are timed with the data on the device. Exits 1 if an output is wrong.
"""

import argparse
import itertools
import json
import multiprocessing
import shlex
import sys
import tempfile
import time
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import driver
from driver import Array, Pumice, PumiceError
from peers import Peers
from prepare import ModelFiles

# The largest relative L2 error against FP32. The INT8 limit only catches a broken kernel: with seeded weights
# the noise of quantization is not a measure of accuracy, which accuracy.py checks on trained models.
TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2, "int8": 0.2, "int8-qdq": 0.2}


@dataclass
class Row:
    model: str
    batch: int
    precision: str
    weights: str
    target: str
    ms: float | None = None
    error: float | None = None
    build_s: float | None = None
    failure: str = ""
    peer_ms: dict[str, float] = field(default_factory=dict)
    bench: dict[str, Any] = field(default_factory=dict)
    has_peer: bool = True
    cudnn_convolutions_ms: float | None = None
    # What the cost model says when nothing is timed.
    estimated_ms: float | None = None
    roofline_ms: float | None = None

    HEADING = (
        f"{'model':20}{'batch':>5} {'precision':10}{'weights':8}{'target':8}"
        f"{'ms':>9}{'error':>9}{'build s':>8}{'peer ms':>9}{'speed-up':>9}  peer"
    )

    def text(self) -> str:
        line = f"{self.model:20}{self.batch:5} {self.precision:10}{self.weights:8}{self.target:8}"
        if self.ms is not None:
            line += f"{self.ms:9.3f}{self.error:9.1e}{self.build_s:8.1f}"
            if self.peer_ms:
                mode, best = min(self.peer_ms.items(), key=lambda item: item[1])
                line += f"{best:9.3f}{best / self.ms:8.2f}x  {mode}"
        return f"{line}  FAILED: {self.failure}" if self.failure else line


class Comparison:
    def __init__(self, args: argparse.Namespace, rows: list[Row] | None = None) -> None:
        self.args = args
        self.pumice = Pumice(args.pumice, args.timeout)
        self.gpu = None if args.device == "cpu" else self.pumice.gpu()
        self.on_gpu = self.gpu is not None or args.device == "cuda"
        self.rows = rows or rows_of(args, self.on_gpu)
        self.exports: dict[ModelFiles, Future[None]] = {}

    def files(self, model: str, weights: str = "dense") -> ModelFiles:
        return ModelFiles(self.args.work, model, weights == "sparse")

    def start_exports(self, pool: Executor) -> None:
        self.args.work.mkdir(parents=True, exist_ok=True)
        needed = dict.fromkeys(self.files(row.model, row.weights) for row in self.rows)
        int8 = {self.files(row.model, row.weights) for row in self.rows if row.precision.startswith("int8")}
        threads = max(1, self.args.threads // len(needed))
        self.exports = {files: pool.submit(files.prepare, files in int8, threads) for files in needed}

    def batch_of(self, row: Row) -> tuple[Array, list[Array]]:
        files = self.files(row.model, row.weights)
        self.exports[files].result()
        return files.batch(row.batch)

    def build_flags(self, row: Row, shape: tuple[int, ...]) -> list[object]:
        files = self.files(row.model, row.weights)
        return [
            files.path("-qdq.onnx" if row.precision == "int8-qdq" else ".onnx"),
            *driver.device_flags("cuda" if self.on_gpu else "cpu", row.target),
            *("--precision", row.precision.removesuffix("-qdq")),
            *(["--calib", files.path(".cache")] if row.precision == "int8" else []),
            *("--shape", "x".join(map(str, shape)), "--threads", self.args.threads),
            *shlex.split(self.args.flags),
        ]

    def time_pumice(self, row: Row) -> None:
        images, expected = self.batch_of(row)
        with tempfile.TemporaryDirectory() as folder:
            engine, report = Path(folder, "engine"), Path(folder, "bench.json")
            start = time.monotonic()
            self.pumice("build", *self.build_flags(row, images.shape), "--strip", "-o", engine)
            row.build_s = time.monotonic() - start
            row.error = driver.relative_l2(self.pumice.run_array(engine, images), expected)
            layers = ["--layers"] if self.args.layers else []
            self.pumice("bench", engine, "--json", report, "--duration", self.args.duration, *layers)
            row.bench = json.loads(report.read_text())
        row.ms = row.bench["compute_ms"]["median"]
        if row.error > TOLERANCES[row.precision]:
            row.failure = f"the error is over {TOLERANCES[row.precision]:g}"

    def estimate(self, row: Row) -> None:
        shape = self.batch_of(row)[0].shape
        flags = [*self.build_flags(row, shape), "--no-tune", "--no-run", "--json", "-"]
        try:
            plan = json.loads(self.pumice("explain", *flags))
        except PumiceError as error:
            print(f"{row.model}:{row.batch} has no estimate: {error}", file=sys.stderr, flush=True)
        else:
            row.estimated_ms, row.roofline_ms = plan["time_ms"], roofline_ms(plan)

    def time_onnx_runtime(self, row: Row) -> None:
        files = self.files(row.model, row.weights)
        session = driver.onnx_runtime(files.path(".onnx"), self.args.threads)
        feed = {"input": files.batch(row.batch)[0]}
        row.peer_ms["onnxruntime"] = driver.session_ms(session, feed, self.args.duration)

    def start_peers(self) -> Peers:
        modes = {"both": ["cudnn", "compile"], "none": []}.get(self.args.peer, [self.args.peer])
        jobs = (
            (mode, row.model, row.batch)
            for mode in modes
            for row in self.rows
            if row.has_peer and self.on_gpu
        )
        return Peers(list(dict.fromkeys(jobs)), self.args.threads)

    def time_peers(self, peers: Peers) -> bool:
        all_ran = True
        for (mode, model, batch), figures in peers.results():
            print(f"peer {mode} {model}:{batch}: {figures or 'FAILED'}", file=sys.stderr, flush=True)
            all_ran &= figures is not None
            for row in self.rows:
                if figures and (row.model, row.batch) == (model, batch):
                    row.peer_ms[mode] = figures["ms"]
                    row.cudnn_convolutions_ms = figures.get("convolutions_ms", row.cudnn_convolutions_ms)
            self.save()
        return all_ran

    def save(self) -> None:
        """After every measurement, so that a run that is cut short keeps what it has."""
        if self.args.json:
            rows = [asdict(row) for row in self.rows]
            results = {"gpu": self.gpu, "threads": self.args.threads, "rows": rows}
            driver.write_atomically(self.args.json, json.dumps(results, indent=1))

    def time_rows(self, rows: list[Row]) -> None:
        for row in rows:
            try:
                self.time_pumice(row)
            except PumiceError as error:
                row.failure = str(error)
            if not self.on_gpu and self.args.peer != "none":
                self.time_onnx_runtime(row)
            print(row.text(), file=sys.stderr, flush=True)
            self.save()

    def run(self) -> bool:
        peers = self.start_peers()
        processes = ProcessPoolExecutor(self.args.threads, multiprocessing.get_context("spawn"))
        with processes, ThreadPoolExecutor(2) as threads:
            self.start_exports(processes)
            # Exports, estimates and the peers' compilation need only the CPU, so a GPU is timed meanwhile.
            estimates = threads.map(self.estimate, self.rows if self.on_gpu else [])
            if not self.on_gpu:
                wait(self.exports.values())
            print(Row.HEADING, file=sys.stderr)
            peers_turn = 1 + max((i for i, row in enumerate(self.rows) if row.has_peer), default=0)
            self.time_rows(self.rows[:peers_turn])
            peers_ran = self.time_peers(peers)
            self.time_rows(self.rows[peers_turn:])
            list(estimates)
        self.save()
        print(self.gpu or f"cpu, {self.args.threads} threads", Row.HEADING, sep="\n")
        print(*(row.text() for row in self.rows), sep="\n")
        return peers_ran and not any(row.failure for row in self.rows)


def roofline_ms(plan: dict[str, Any]) -> float:
    """If each kernel took only the longer of its arithmetic at the peak rate and its traffic at a copy's."""
    roofline = plan["roofline"]
    rates = roofline["tera_operations"]
    total = 0.0
    for layer in plan["layers"]:
        rate = rates.get(layer["precision"], rates["fp32"]) * (2 if layer["sparsity"]["used"] else 1)
        total += max(layer["operations"] / rate / 1e9, layer["bytes"] / roofline["memory_gb_per_s"] / 1e6)
    return total


def rows_of(args: argparse.Namespace, on_gpu: bool) -> list[Row]:
    precisions = args.precisions or ["fp16" if on_gpu else "fp32"]
    batches = args.batches or ([1, 128] if on_gpu else [1])
    return [
        Row(model.partition(":")[0], *rest)
        for model in args.models
        for rest in itertools.product(own_batches(model) or batches, precisions, args.weights, args.targets)
    ]


def own_batches(model: str) -> list[int]:
    return [int(batch) for batch in model.partition(":")[2].split(",") if batch]


def add_timing_arguments(parser: argparse.ArgumentParser) -> None:
    driver.add_common_arguments(parser)
    add = parser.add_argument
    add("--peer", choices=["both", "cudnn", "compile", "none"], default="both", help="PyTorch's modes")
    add("--threads", type=int, default=driver.core_count())
    add("--duration", type=float, default=1, help="seconds to time each engine for")
    add("--layers", action="store_true", help="put each layer's time in the JSON")
    add("--work", type=Path, default=driver.ROOT / "build/zoo", help="keeps the exported models")
    add("--json", type=Path)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_timing_arguments(parser)
    add = parser.add_argument
    add("--models", nargs="+", default=["resnet50"], metavar="NAME[:BATCH,...]", help="of zoo.py")
    add("--batches", nargs="+", type=int, help="default: 1 and 128 on a GPU, 1 on the CPU")
    add("--precisions", nargs="+", choices=TOLERANCES, help="int8 takes its scales from a calibration cache")
    add("--weights", nargs="+", choices=["dense", "sparse"], default=["dense"], help="sparse is 2:4")
    return 0 if Comparison(parser.parse_args()).run() else 1


if __name__ == "__main__":
    sys.exit(main())
