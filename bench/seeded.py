"""Makes the zoo's models and their inputs in PyTorch, and exports them."""

import pkgutil
import warnings
from pathlib import Path

import torch
from torch import nn

import zoo


def random_values(described: zoo.Input, batch: int) -> torch.Tensor:
    if described.values == "tokens":
        return torch.randint(zoo.VOCABULARY, (batch, *described.shape))
    if described.values == "mask":
        (length,) = described.shape
        return (torch.arange(length) < torch.randint(length // 2, length + 1, (batch, 1))).long()
    return torch.randn(batch, *described.shape)


def inputs(name: str, batch: int, device: str = "cpu") -> dict[str, torch.Tensor]:
    return {each.name: random_values(each, batch).to(device) for each in zoo.entry(name).inputs}


def prune_two_of_four(weight: torch.Tensor) -> None:
    """Keeps the two largest of each four input channels, where those divide into fours."""
    if weight.shape[1] % 4 == 0:
        groups = weight.unflatten(1, (-1, 4))
        groups.scatter_(2, groups.abs().topk(2, dim=2, largest=False).indices, 0.0)


@torch.no_grad()
def make(name: str, sparse: bool = False, device: str = "cpu") -> nn.Module:
    """An eval-mode model with realistic activation ranges and no all-zero layer. It resets the seed."""
    torch.manual_seed(0)
    entry = zoo.entry(name)
    model = pkgutil.resolve_name(entry.constructor)(**entry.options).eval()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
            module.train()
            module.momentum = 1.0
            nn.init.uniform_(module.weight, 0.1, 0.5)
            nn.init.normal_(module.bias, getattr(model, "norm_bias", 0.1), 0.1)
        elif isinstance(module, nn.Linear) and not module.weight.any():
            nn.init.normal_(module.weight, std=0.02)
        if sparse and isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d | nn.Linear):
            prune_two_of_four(module.weight)
    model.to(device)
    if any(module.training for module in model.modules()):
        model(*inputs(name, 4, device).values())  # This run sets the batch norms' statistics.
    return model.eval()


@torch.no_grad()
def export(model: nn.Module, feed: dict[str, torch.Tensor], path: Path, any_batch: bool = False) -> None:
    outputs = getattr(model, "output_names", ["output"])
    open_axes = {name: {0: "batch"} for name in [*feed, *outputs]} if any_batch else None
    # Without gradients, PyTorch's own attention would take a fused path that has no ONNX form.
    torch.backends.mha.set_fastpath_enabled(False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The exporter announces its successor.
        torch.onnx.export(
            model,
            tuple(feed.values()),
            str(path),
            input_names=list(feed),
            output_names=outputs,
            dynamic_axes=open_axes,
            opset_version=17,
            dynamo=False,
        )
