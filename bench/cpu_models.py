"""Times real models on the CPU, in Pumice and in ONNX Runtime with the same threads."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

import driver
from driver import Array, Pumice

# The two take turns, so that a machine whose speed drifts favours neither.
ROUNDS = 3


def stored_inputs(folder: Path) -> dict[str, Array]:
    """Of a folder laid out as ONNX's tests are."""
    names = [value.name for value in driver.onnx_runtime(folder / "model.onnx").get_inputs()]
    tensors = (onnx.load_tensor(folder / f"test_data_set_0/input_{i}.pb") for i in range(len(names)))
    return dict(zip(names, map(numpy_helper.to_array, tensors), strict=True))


def measure(
    pumice: Pumice, model: Path, feed: dict[str, Array], threads: int, seconds: float
) -> dict[str, Any]:
    session = driver.onnx_runtime(model, threads)
    flags = ["--device", "cpu", "--threads", threads]
    ours, peers = [], []
    with TemporaryDirectory() as folder:
        inputs = []
        for i, (name, array) in enumerate(feed.items()):
            np.save(Path(folder, f"{i}.npy"), array)
            inputs.append(f"{name}={folder}/{i}.npy")
        error = driver.relative_l2(pumice.run(model, inputs, *flags), session.run(None, feed))
        for _ in range(ROUNDS):
            report = pumice(
                "bench",
                model,
                *(f"--input={item}" for item in inputs),
                *flags,
                "--duration",
                seconds,
                "--json",
                "-",
            )
            ours.append(json.loads(report)["compute_ms"]["median"])
            peers.append(driver.session_ms(session, feed, seconds))
    return {"ms": float(np.median(ours)), "peer_ms": float(np.median(peers)), "error": error}
