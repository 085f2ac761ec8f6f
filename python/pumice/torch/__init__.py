"""2:4 masks and fake quantization for those who retrain, and an export that Pumice runs as sparse INT8.

    pumice.torch.prune(model)
    pumice.torch.quantize(model, batches)
    train(model)
    pumice.torch.export(model, example, "model.onnx")

The model is changed in place. It keeps its classes, its parameters and their names. See docs/pytorch.md.
"""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError("pumice.torch needs PyTorch: pip install torch", name="torch") from None

from ._checkpoints import load_checkpoint
from ._export import export
from ._layers import Report
from ._masks import prune
from ._quantizers import calibrate, quantize

__all__ = ["Report", "calibrate", "export", "load_checkpoint", "prune", "quantize"]
