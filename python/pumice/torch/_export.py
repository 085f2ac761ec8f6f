"""Writing a model as ONNX, with its zeros and with Q/DQ nodes for its quantizers."""

import os
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ._layers import evaluating
from ._masks import apply_masks
from ._quantizers import quantizers


def export(
    model: nn.Module,
    example: torch.Tensor | tuple[Any, ...],
    path: str | os.PathLike[str],
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] = ("output",),
    any_batch: bool = True,
    **options: Any,
) -> None:
    """Exports the model as it runs in evaluation mode. Afterwards `path` is either whole or as it was.

    With `any_batch`, the first axis of each input and output that is named stays open. `options` go to
    torch.onnx.export.
    """
    arguments = example if isinstance(example, tuple) else (example,)
    tensors = [argument for argument in arguments if isinstance(argument, torch.Tensor)]
    if input_names is None:
        input_names = ["input"] if len(tensors) == 1 else [f"input_{i}" for i in range(len(tensors))]
    if any_batch:
        batched = [name for name, tensor in zip(input_names, tensors, strict=False) if tensor.dim() > 0]
        options.setdefault("dynamic_axes", {name: {0: "batch"} for name in [*batched, *output_names]})
    options.setdefault("opset_version", 17)

    apply_masks(model)
    hooks = quantizers(model)
    destination = Path(path)
    if not destination.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {str(destination.parent)!r} to export into")
    try:
        for module, hook in hooks:
            hook.pinned = hook.scale_and_zero(module)
        with (
            tempfile.TemporaryDirectory(dir=destination.parent) as folder,
            evaluating(model),
            warnings.catch_warnings(),
        ):
            # The exporter announces its successor, which does not take FakeQuantize.symbolic.
            warnings.simplefilter("ignore", DeprecationWarning)
            written = Path(folder, destination.name)
            names = {"input_names": list(input_names), "output_names": list(output_names)}
            torch.onnx.export(model, arguments, str(written), dynamo=False, **names, **options)
            # A model over 2 GB has its weights in files beside it, which must be there first.
            for file in sorted(Path(folder).iterdir(), key=lambda each: each == written):
                file.replace(destination.parent / file.name)
    finally:
        for _, hook in hooks:
            hook.pinned = None
