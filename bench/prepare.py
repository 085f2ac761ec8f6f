"""The files that the benchmark needs for one model. They are made once, and kept."""

from collections.abc import Collection
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import onnx

import zoo
from driver import Array, onnx_runtime, replacing
from quantized import QdqInserter, max_abs_scales, read_cache, write_cache

# A batch repeats these. The number is prime, so that no tile or stride can swap equal samples unseen.
DISTINCT_SAMPLES = 3


@dataclass(frozen=True)
class ModelFiles:
    folder: Path
    name: str
    sparse: bool

    def path(self, suffix: str) -> Path:
        return self.folder / f"{self.name}{'.sparse' if self.sparse else ''}{suffix}"

    def stored_batch(self, suffix: str, size: int) -> dict[str, Array]:
        with np.load(self.path(suffix)) as stored:
            return {name: stored[name][np.arange(size) % DISTINCT_SAMPLES] for name in stored.files}

    def feed(self, batch: int) -> dict[str, Array]:
        return self.stored_batch(".inputs.npz", batch)

    def expected(self, batch: int) -> list[Array]:
        """ONNX Runtime's FP32 outputs."""
        return list(self.stored_batch(".outputs.npz", batch).values())

    def shape_arguments(self, batch: int) -> list[str]:
        """The values of `pumice`'s --shape."""
        inputs = zoo.entry(self.name).inputs
        return [f"{each.name}={'x'.join(map(str, (batch, *each.shape)))}" for each in inputs]

    def input_arguments(self, batch: int) -> list[str]:
        """The values of `pumice`'s --input. The files are written when they are first asked for."""
        paths = {each.name: self.path(f".{batch}.{each.name}.npy") for each in zoo.entry(self.name).inputs}
        for name, path in paths.items():
            if not path.exists():
                with replacing(path) as partial:
                    np.save(partial, self.feed(batch)[name])
        return [f"{name}={path}" for name, path in paths.items()]

    def missing(self, precisions: Collection[str]) -> list[str]:
        suffixes = [".outputs.npz"]
        suffixes += [".cache"] if {"int8", "int8-qdq", "fp8"} & set(precisions) else []
        suffixes += [".qdq.onnx"] if "int8-qdq" in precisions else []
        return [suffix for suffix in suffixes if not self.path(suffix).exists()]

    def prepare(self, precisions: Collection[str], threads: int) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        makers = {".outputs.npz": self.export, ".cache": self.calibrate, ".qdq.onnx": self.quantize}
        for suffix in self.missing(precisions):
            with replacing(self.path(suffix)) as partial:
                makers[suffix](partial, threads)

    def export(self, outputs: Path, threads: int) -> None:
        # PyTorch is slow to import, and only an export needs it.
        import torch

        import seeded

        torch.set_num_threads(threads)
        model = seeded.make(self.name, self.sparse)
        samples = seeded.inputs(self.name, DISTINCT_SAMPLES)
        # A trace of one sample could take the batch axis for one that is broadcast.
        pair = {name: values[:2] for name, values in samples.items()}
        seeded.export(model, pair, self.path(".onnx"), any_batch=True)
        feed = {name: values.numpy() for name, values in samples.items()}
        np.savez(self.path(".inputs.npz"), **feed)
        np.savez(outputs, *onnx_runtime(self.path(".onnx"), threads, spins=False).run(None, feed))

    def calibrate(self, cache: Path, threads: int) -> None:
        write_cache(
            max_abs_scales(onnx.load(self.path(".onnx")), self.feed(DISTINCT_SAMPLES), threads), cache
        )

    def quantize(self, quantized: Path, _threads: int) -> None:
        model = onnx.load(self.path(".onnx"))
        QdqInserter(model, read_cache(self.path(".cache"))).rewrite()
        onnx.save(model, quantized)


def prepare_in_worker(
    parent: Connection, files: ModelFiles, precisions: Collection[str], threads: int
) -> None:
    files.prepare(precisions, threads)
    parent.send(None)
