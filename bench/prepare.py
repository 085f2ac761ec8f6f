"""The files that the benchmark needs for one model. They are made once, and kept."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from driver import Array, onnx_runtime
from quantized import QdqInserter, max_abs_scales, write_cache

# A batch repeats these. The number is prime, so that no tile or stride can swap equal samples unseen.
DISTINCT_SAMPLES = 5


@dataclass(frozen=True)
class ModelFiles:
    folder: Path
    name: str
    sparse: bool

    def path(self, suffix: str) -> Path:
        return self.folder / f"{self.name}{'-sparse' if self.sparse else ''}{suffix}"

    def batch(self, size: int) -> tuple[Array, list[Array]]:
        """An input, and ONNX Runtime's FP32 outputs for it."""
        with np.load(self.path(".npz")) as stored:
            arrays = [stored[key][np.arange(size) % DISTINCT_SAMPLES] for key in stored.files]
        return arrays[0], arrays[1:]

    def prepare(self, int8: bool, threads: int) -> None:
        if not self.path(".npz").exists():
            self.export(threads)
        if int8 and not self.path(".cache").exists():
            model = onnx.load(self.path(".onnx"))
            scales = max_abs_scales(model, self.batch(DISTINCT_SAMPLES)[0], threads)
            QdqInserter(model, scales).rewrite()
            onnx.save(model, self.path("-qdq.onnx"))
            write_cache(scales, self.path(".cache"))

    def export(self, threads: int) -> None:
        # PyTorch is slow to import, and only an export needs it.
        import torch

        import zoo

        torch.set_num_threads(threads)
        model, images = zoo.make(self.name, DISTINCT_SAMPLES, self.sparse)
        zoo.export(model, images[:2], self.path(".onnx"), any_batch=True)
        outputs = onnx_runtime(self.path(".onnx"), threads).run(None, {"input": images.numpy()})
        np.savez(self.path(".partial.npz"), images.numpy(), *outputs)
        self.path(".partial.npz").rename(self.path(".npz"))
