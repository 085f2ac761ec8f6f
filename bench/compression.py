"""Prunes and quantizes trained classifiers, and has ONNX Runtime score them. Exits 1 if a check fails.

python3 bench/compression.py --cifar resnet56.onnx CIFAR
python3 bench/compression.py --imagenet resnet50.onnx PHOTOS
"""

import argparse
import csv
import json
import resource
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

import driver
from accuracy import CALIBRATION_SAMPLES, Verdict, central_crop, normalised
from driver import Array, Pumice


@dataclass
class Row:
    title: str
    top1: float
    # Points that it may lose. A row without a limit is only for comparison.
    limit: float | None = None
    cpu_seconds: float = 0
    also: Verdict = (True, "")


class Bench:
    """A model, the samples that it is fitted to, and other ones that score it."""

    def __init__(
        self, pumice: Pumice, threads: int, folder: Path, fitted: Array, images: Array, labels: Array
    ) -> None:
        self.pumice, self.threads, self.folder, self.images, self.labels = (
            pumice,
            threads,
            folder,
            images,
            labels,
        )
        np.save(folder / "data.npy", fitted)
        self.data = "--data", folder / "data.npy"
        self.cpu_seconds = 0.0

    def rewrite(self, command: str, model: Path, name: str, *flags: object) -> Path:
        output, before = self.folder / f"{name}.onnx", resource.getrusage(resource.RUSAGE_CHILDREN)
        self.pumice(command, model, "-o", output, "--threads", self.threads, *flags)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        self.cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        return output

    def score(self, logits: Array) -> float:
        return 100 * float(np.mean(logits.argmax(axis=1) == self.labels))

    def row(self, title: str, model: Path, limit: float | None = None, also: Verdict = (True, "")) -> Row:
        onnx.checker.check_model(model)
        session = driver.onnx_runtime(model, self.threads)
        name = session.get_inputs()[0].name
        parts = np.array_split(self.images, max(1, len(self.images) // 10))
        logits = np.concatenate([session.run(None, {name: part})[0] for part in parts])
        return Row(title, self.score(logits), limit, self.cpu_seconds, also)


def convolution_weights(model: Path) -> list[Array]:
    graph = onnx.load(model).graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    return [
        onnx.numpy_helper.to_array(stored[node.input[1]]) for node in graph.node if node.op_type == "Conv"
    ]


def all_are_two_of_four(model: Path) -> Verdict:
    eligible = [each for each in convolution_weights(model) if each.shape[1] % 4 == 0]
    runs = [np.count_nonzero(np.moveaxis(each, 1, -1).reshape(-1, 4), axis=1) for each in eligible]
    count = sum(int(each.max() <= 2) for each in runs)
    return count == len(eligible), f"{count} of {len(eligible)} eligible convolutions are 2:4"


def blocks_are_halved(dense: Path, model: Path) -> Verdict:
    """After the stem, every other convolution of a ResNet for CIFAR-10 starts a block."""
    before, after = ([len(each) for each in convolution_weights(path)] for path in (dense, model))
    expected = [width // 2 if i % 2 else width for i, width in enumerate(before)]
    passed = after == expected and all(width % 8 == 0 for width in after)
    return passed, f"widths inside the blocks: {sorted(set(after[1::2]))}"


def runs_as_sparse_int8(pumice: Pumice, model: Path) -> Verdict:
    plan = json.loads(pumice("explain", model, "--target", "sm_87", "--sparsity", "always", "--json", "-"))
    permitted = [layer for layer in plan["layers"] if (layer.get("sparsity") or {}).get("permitted")]
    count = sum(layer["sparsity"]["used"] and layer["precision"] == "int8" for layer in permitted)
    return 0 < count == len(
        permitted
    ), f"{count} of the {len(permitted)} layers that sm_87 permits are sparse INT8"


def cifar_rows(bench: Bench, dense: Path) -> Iterator[Row]:
    pattern, halved = ("--pattern", "2:4"), ("--channels", 0.5, "--align", 8)
    yield bench.row("2:4, by magnitude", bench.rewrite("prune", dense, "plain", *pattern, "--no-permute"))
    yield bench.row("2:4, permuted", bench.rewrite("prune", dense, "plain", *pattern))
    sparse = bench.rewrite("prune", dense, "sparse", *pattern, *bench.data)
    yield bench.row("2:4, with data", sparse, 0.6, all_are_two_of_four(sparse))
    yield bench.row("half the channels", bench.rewrite("prune", dense, "plain", *halved))
    narrow = bench.rewrite("prune", dense, "narrow", *halved, *bench.data)
    yield bench.row("half the channels, with data", narrow, 4.5, blocks_are_halved(dense, narrow))

    quantized = bench.rewrite("quantize", dense, "quantized", *bench.data)
    yield bench.row("quantize", quantized, 0.5)
    cache = bench.folder / "cache"
    stripped = bench.rewrite("strip-qdq", quantized, "stripped", "--cache", cache)
    flags = "--precision", "int8", "--calib", cache, "--threads", bench.threads
    logits = bench.pumice.run_array(stripped, bench.images, *flags)[0]
    yield Row(
        "quantize, strip-qdq, build", bench.score(logits), 0.5, bench.cpu_seconds, (True, "run by Pumice")
    )
    both = bench.rewrite("quantize", sparse, "both", *bench.data)
    yield bench.row("2:4 with data, then quantize", both, 1, runs_as_sparse_int8(bench.pumice, both))


def imagenet_rows(bench: Bench, dense: Path) -> Iterator[Row]:
    sparse = bench.rewrite("prune", dense, "sparse", "--pattern", "2:4", *bench.data)
    gigabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
    passed, facts = all_are_two_of_four(sparse)
    yield bench.row("2:4, with data", sparse, also=(passed and gigabytes < 8, f"{facts}; {gigabytes:.1f} GB"))
    yield bench.row("2:4, permuted", bench.rewrite("prune", dense, "plain", "--pattern", "2:4"))


def cifar_samples(folder: Path) -> tuple[Array, Array, Array]:
    fitted = normalised(np.load(folder / "train_images.npy")[:CALIBRATION_SAMPLES])
    return fitted, normalised(np.load(folder / "test_images.npy")), np.load(folder / "test_labels.npy")


def imagenet_samples(folder: Path) -> tuple[Array, Array, Array]:
    with (folder / "labels.tsv").open(newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    order = np.random.default_rng(0).permutation(len(rows))
    images = normalised(np.stack([central_crop(folder / rows[i]["file"]) for i in order]))
    labels = np.array([int(rows[i]["class"]) for i in order])
    return images[:CALIBRATION_SAMPLES], images[CALIBRATION_SAMPLES:], labels[CALIBRATION_SAMPLES:]


def print_table(bench: Bench, dense: Path, rows: Callable[[Bench, Path], Iterator[Row]]) -> bool:
    baseline, all_passed = bench.row("dense", dense).top1, True
    print(f"{dense.name}: top-1 {baseline:.1f}% on {len(bench.labels)} images", flush=True)
    for row in rows(bench, dense):
        passed = row.also[0] and (row.limit is None or baseline - row.top1 <= row.limit + 1e-9)
        limit = "" if row.limit is None else f"may lose {row.limit:g}"
        figures = f"{row.top1:5.1f}% {row.top1 - baseline:+6.1f}  {limit:13}{row.cpu_seconds:5.0f} s of CPU"
        print(f"{'ok' if passed else 'FAILED':7}{row.title:30}{figures}  {row.also[1]}", flush=True)
        all_passed = all_passed and passed
    return all_passed


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument(
        "--cifar",
        nargs=2,
        type=Path,
        metavar=("MODEL", "DIR"),
        help="DIR has test_images.npy, test_labels.npy and train_images.npy",
    )
    which.add_argument(
        "--imagenet",
        nargs=2,
        type=Path,
        metavar=("MODEL", "DIR"),
        help="DIR has photographs and labels.tsv (file, class)",
    )
    parser.add_argument("--pumice", type=Path, default=driver.ROOT / "build/pumice", help="the program")
    parser.add_argument("--threads", type=int, default=driver.core_count())
    parser.add_argument("--timeout", type=float, default=3600, help="seconds for each call of pumice")
    args = parser.parse_args()

    dense, data = args.cifar or args.imagenet
    samples = (cifar_samples if args.cifar else imagenet_samples)(data)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Pumice(args.pumice, args.timeout), args.threads, Path(folder), *samples)
        return 0 if print_table(bench, dense, cifar_rows if args.cifar else imagenet_rows) else 1


if __name__ == "__main__":
    sys.exit(main())
