"""Times runs from host memory to host memory in FP16, through C++, Python and pumice-trtexec.

Each is set beside the sum of the device's time and the bus's, and beside PyTorch with `.cuda()` and `.cpu()`.
Wrapped detectors are then timed from uint8 frames to boxes. Exits 1 if an output is wrong.
"""

import argparse
import json
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

import driver
import peer
import pumice
import seeded
from prepare import ModelFiles
from rows import TOLERANCES

ROWS = [("yolov8n", 1), ("yolov8n", 32), ("resnet50", 128), ("deeplab_v3", 8)]
# The batch, and the frames' size and format.
WRAPPED = [(32, "640x640", "rgb"), (1, "1920x1080", "rgb"), (1, "1920x1080", "nv12")]


def frame_shape(frame: str, frame_format: str) -> str:
    width, height = map(int, frame.split("x"))
    return f"{height * 3 // 2}x{width}" if frame_format == "nv12" else f"{height}x{width}x3"


def median_ms(call: Callable[[], object], seconds: float = 0.3) -> float:
    call()
    times, end = list[float](), time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def bus_ms(input_bytes: int, output_bytes: int) -> float:
    sizes = input_bytes, output_bytes
    host = [torch.empty(size, dtype=torch.uint8, pin_memory=True) for size in sizes]
    device = [torch.empty(size, dtype=torch.uint8, device="cuda") for size in sizes]
    return median_ms(lambda: (device[0].copy_(host[0], non_blocking=True), host[1].copy_(device[1])))


@torch.no_grad()
def peer_ms(name: str, given: driver.Array) -> float:
    """Its copies, and its run as one CUDA graph."""
    feed = peer.half_input(torch.from_numpy(given).cuda())
    runner = peer.tuned("cudnn", seeded.make(name, device="cuda"), [feed], lambda: None)
    device_ms, output = peer.graph_time_ms(lambda: runner(feed), 20)
    assert isinstance(output, torch.Tensor)
    return device_ms + median_ms(
        lambda: (peer.half_input(torch.from_numpy(given).cuda()), output.float().cpu())
    )


def own_times(program: driver.Pumice, path: Path, given: driver.Array) -> tuple[list[float], driver.Array]:
    """On the device; pinned from C++, Python and trtexec; and plain from C++ and Python."""
    bench = json.loads(program("bench", path, "--duration", 0.4, "--json", "-"))
    log = driver.Pumice(program.program.with_name("pumice-trtexec"), program.timeout_s)(
        f"--loadEngine={path}", "--duration=0", "--iterations=20", "--warmUp=50"
    )
    (trtexec,) = re.findall(r"\] Latency: .* median = ([\d.]+)", log)
    engine = pumice.load(path)
    pinned = engine.input_buffers()
    next(iter(pinned.values()))[:] = given
    times = [
        bench["compute_ms"]["median"],
        bench["pinned_latency_ms"]["median"],
        median_ms(lambda: engine.run(pinned)),
        float(trtexec),
        bench["latency_ms"]["median"],
        median_ms(lambda: engine.run(given)),
    ]
    return times, next(iter(engine.run(given).values()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pumice", type=Path, default=driver.ROOT / "build/pumice", help="the program")
    parser.add_argument("--work", type=Path, default=driver.ROOT / "build/zoo", help="as for compare.py")
    args = parser.parse_args()
    program = driver.Pumice(args.pumice, 600)
    files = {name: ModelFiles(args.work / "models", name, False) for name, _ in ROWS}
    for each in files.values():
        each.prepare([], driver.core_count())

    def build(name: str, batch: int, frame: str = "", frame_format: str = "") -> Path:
        engine = Path(folder, f"{name}.{batch}.{frame}.{frame_format}.engine")
        model, shapes = files[name].path(".onnx"), ["--shape", *files[name].shape_arguments(batch)]
        if frame:
            wrapping = ["--frame", frame, "--frame-format", frame_format, "--fit=letterbox", "--boxes=yolov8"]
            program("wrap", model, "-o", engine.with_suffix(".onnx"), *wrapping, *shapes)
            model = engine.with_suffix(".onnx")
            shapes = ["--shape", f"frames={batch}x{frame_shape(frame, frame_format)}"]
        cache = args.work / "caches" / "pumice" / f"{name}.{batch}.native"
        program("build", model, "-o", engine, "--precision=fp16", "--cache-dir", cache, *shapes)
        return engine

    torch.backends.cudnn.benchmark = True
    are_right = True
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as threads:
        engines = list(threads.map(lambda row: build(*row), [*ROWS, *(("yolov8n", *row) for row in WRAPPED)]))
        print(f"Measured on {program.gpu()}, in ms.")
        print("model: device; bus; pinned from C++, Python, trtexec; plain from C++, Python; PyTorch")
        for (name, batch), engine in zip(ROWS, engines, strict=False):
            (given,) = files[name].feed(batch).values()
            times, output = own_times(program, engine, given)
            are_right &= driver.relative_l2([output], files[name].expected(batch)) < TOLERANCES["fp16"]
            times = [times[0], bus_ms(given.nbytes, output.nbytes), *times[1:], peer_ms(name, given)]
            print(f"{name}, {batch}:", *(f"{ms:.3f}" for ms in times))
        for row, engine in zip(WRAPPED, engines[len(ROWS) :], strict=True):
            (frames,) = pumice.load(engine).input_buffers().values()
            given = np.random.default_rng(0).integers(256, size=frames.shape, dtype=np.uint8)
            times, output = own_times(program, engine, given)
            times.insert(1, bus_ms(given.nbytes, output.nbytes))
            print("wrapped yolov8n, {} of {} {}:".format(*row), *(f"{ms:.3f}" for ms in times))
    print("The outputs are right." if are_right else "An output is wrong.")
    return 0 if are_right else 1


if __name__ == "__main__":
    sys.exit(main())
