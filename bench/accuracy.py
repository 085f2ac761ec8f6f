"""Checks Pumice's answers on trained models and on cases with known outputs. Exits 1 if a check fails."""

import argparse
import csv
import itertools
import shlex
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import driver
from driver import Array, Pumice, PumiceError

MEAN, DEVIATION = np.array([0.485, 0.456, 0.406], np.float32), np.array([0.229, 0.224, 0.225], np.float32)
FP32_TOLERANCE, REDUCED_TOLERANCE, CALIBRATED_TOLERANCE = 1e-4, 2e-2, 6e-2
# Points of top-1 that each precision may lose.
CIFAR_LOSS = {"fp32": 0.1, "tf32": 0.2, "fp16": 0.2, "int8": 0.5}
IMAGENET_LOSS = {"fp32": 0.1, "tf32": 0.3, "fp16": 0.3, "int8": 1.0}
CALIBRATION_SAMPLES = 256
Verdict = tuple[bool, str]


@dataclass
class Build:
    pumice: Pumice
    precision: str
    flags: list[str]
    title: str
    target: str


def normalised(pixels: Array) -> Array:
    """From NHWC bytes to NCHW floats."""
    return np.ascontiguousarray(((pixels / np.float32(255) - MEAN) / DEVIATION).transpose(0, 3, 1, 2))


def check_case(folder: Path, build: Build) -> Verdict:
    """A folder laid out as ONNX's tests are, with `tolerance` for FP32 and perhaps `calibration.cache`."""
    model = folder / "model.onnx"
    graph = onnx.load(model, load_external_data=False).graph
    constants = {tensor.name for tensor in graph.initializer}
    names = [value.name for value in graph.input if value.name not in constants]
    tolerance = float((folder / "tolerance").read_text())
    if build.precision != "fp32":
        tolerance = max(tolerance, REDUCED_TOLERANCE)
    flags, cache = build.flags, folder / "calibration.cache"
    if build.precision == "int8" and cache.exists():
        flags, tolerance = [*flags, "--calib", str(cache)], CALIBRATED_TOLERANCE
    errors = []
    for data in sorted(folder.glob("test_data_set_*")):
        inputs = [f"{name}={data}/input_{i}.pb" for i, name in enumerate(names)]
        expected = [
            numpy_helper.to_array(onnx.load_tensor(data / f"output_{i}.pb")) for i in range(len(graph.output))
        ]
        errors.append(driver.relative_l2(build.pumice.run(model, inputs, *flags), expected))
    return max(errors) <= tolerance, f"error {max(errors):.1e} (limit {tolerance:g})"


def classify(model: Path, images: Array, calibration: Array, batch: int, build: Build) -> Array:
    with tempfile.TemporaryDirectory() as folder:
        engine, cache, samples = Path(folder, "engine"), Path(folder, "cache"), Path(folder, "samples.npy")
        flags: list[object] = ["--shape", "x".join(map(str, (batch, *images.shape[1:]))), "--strip"]
        if build.precision == "int8":
            np.save(samples, calibration)
            on_nvdla = ["--target", build.target] if build.target.startswith("nv_") else []
            build.pumice("calibrate", model, "--data", samples, "-o", cache, *on_nvdla)
            flags += ["--calib", cache]
        build.pumice("build", model, "-o", engine, *flags, *build.flags)
        rows = np.resize(np.arange(len(images)), (-(-len(images) // batch), batch))
        return np.concatenate([build.pumice.run_array(engine, images[row])[0] for row in rows])[: len(images)]


class Classifier:
    """Labelled images, and ONNX Runtime's FP32 logits for them."""

    def __init__(self, model: Path, images: Array, labels: Array, calibration: Array, batch: int) -> None:
        self.model, self.images, self.labels, self.calibration = model, images, labels, calibration
        self.batch = min(batch, len(images))
        session = driver.onnx_runtime(model)
        name = session.get_inputs()[0].name
        parts = np.array_split(images, max(1, len(images) // 10))
        self.expected = np.concatenate([session.run(None, {name: part})[0] for part in parts])

    def top1(self, logits: Array) -> float:
        return 100 * float(np.mean(logits.argmax(axis=1) == self.labels))

    def check(self, losses: dict[str, float], build: Build) -> Verdict:
        logits = classify(self.model, self.images, self.calibration, self.batch, build)
        error, limit = driver.relative_l2([logits], [self.expected]), losses[build.precision]
        ours, theirs = self.top1(logits), self.top1(self.expected)
        passed = theirs - ours <= limit + 1e-9 and (build.precision != "fp32" or error <= FP32_TOLERANCE)
        return (
            passed,
            f"top-1 {ours:.1f}% against {theirs:.1f}% (may lose {limit:g}), logit error {error:.1e}",
        )


def cifar(model: Path, folder: Path) -> Callable[[Build], Verdict]:
    images, labels = normalised(np.load(folder / "test_images.npy")), np.load(folder / "test_labels.npy")
    calibration = normalised(np.load(folder / "train_images.npy")[:CALIBRATION_SAMPLES])
    return partial(Classifier(model, images, labels, calibration, 250).check, CIFAR_LOSS)


def central_crop(path: Path) -> Array:
    from PIL import Image, ImageOps  # Only this check needs Pillow.

    with Image.open(path) as photo:
        square = ImageOps.fit(photo.convert("RGB"), (256, 256), Image.Resampling.BILINEAR)
        return np.asarray(square)[16:240, 16:240]


def imagenet(model: Path, folder: Path) -> Callable[[Build], Verdict]:
    with (folder / "labels.tsv").open(newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    images = normalised(np.stack([central_crop(folder / row["file"]) for row in rows]))
    labels = np.array([int(row["class"]) for row in rows])
    calibration = images[np.random.default_rng(0).permutation(len(images))[:CALIBRATION_SAMPLES]]
    return partial(Classifier(model, images, labels, calibration, 25).check, IMAGENET_LOSS)


def check_photos(model: Path, folder: Path, build: Build) -> Verdict:
    photos = sorted(folder.glob("*.jpg"))[:20]
    flags = ["--preprocess", "imagenet", "--shape", f"{len(photos)}x3x224x224"]
    ours = build.pumice.run(model, photos, *flags, *build.flags)
    on_cpu = build.pumice.run(model, photos, *flags, "--device", "cpu")
    same = int(np.sum(ours[0].argmax(axis=1) == on_cpu[0].argmax(axis=1)))
    error = driver.relative_l2(ours, on_cpu)
    return same == len(photos), f"{same} of {len(photos)} have the CPU's FP32 class, logit error {error:.1e}"


def checks_of(args: argparse.Namespace) -> dict[str, Callable[[Build], Verdict]]:
    checks: dict[str, Callable[[Build], Verdict]] = {
        folder.name: partial(check_case, folder) for folder in args.cases if (folder / "model.onnx").exists()
    }
    if args.cifar:
        checks[f"cifar {args.cifar[0].stem}"] = cifar(*args.cifar)
    if args.imagenet:
        checks[f"imagenet {args.imagenet[0].stem}"] = imagenet(*args.imagenet)
    if args.photos:
        checks[f"photos {args.photos[0].stem}"] = partial(check_photos, *args.photos)
    return checks


def report(name: str, check: Callable[[Build], Verdict], build: Build) -> bool:
    try:
        passed, facts = check(build)
    except PumiceError as error:
        passed, facts = False, str(error)
    print(f"{'ok' if passed else 'FAILED':7}{name:28} {build.title:13} {facts}\n", end="", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    driver.add_common_arguments(parser)
    add = parser.add_argument
    add("--precisions", nargs="+", choices=CIFAR_LOSS, default=["fp32", "fp16"])
    add("--jobs", type=int, default=1, help="checks to run at once")
    add(
        "--cases",
        nargs="+",
        type=Path,
        default=[],
        metavar="DIR",
        help="model.onnx, test_data_set_*, tolerance",
    )
    with_model = partial(add, nargs=2, type=Path, metavar=("MODEL", "DIR"))
    with_model("--cifar", help="top-1; DIR has test_images.npy, test_labels.npy and train_images.npy")
    with_model("--imagenet", help="top-1; DIR has photographs and labels.tsv (file, class)")
    with_model("--photos", help="the first 20 JPEGs of DIR, which Pumice decodes, against the CPU")
    args = parser.parse_args()

    checks = checks_of(args)
    if not checks:
        parser.error("there is nothing to check; give --cases, --cifar, --imagenet or --photos")
    pumice, builds = Pumice(args.pumice, args.timeout), []
    for target, precision in itertools.product(args.targets, args.precisions):
        flags = [
            *driver.device_flags(args.device, target),
            "--precision",
            precision,
            *shlex.split(args.flags),
        ]
        title = f"{args.device if target == 'native' else target} {precision}"
        builds.append(Build(pumice, precision, flags, title, target))
    with ThreadPoolExecutor(args.jobs) as pool:
        jobs = [pool.submit(report, name, check, build) for name, check in checks.items() for build in builds]
    passed = sum(job.result() for job in jobs)
    print(f"{passed} of {len(jobs)} checks passed")
    return 0 if passed == len(jobs) else 1


if __name__ == "__main__":
    sys.exit(main())
