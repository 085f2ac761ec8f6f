"""2:4 masks. Each is a buffer beside its weight, under the name that apex's ASP gives it."""

import functools
import re
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from ._layers import TRANSPOSED_CONVOLUTIONS, Report, weight_layers

MASK_NAME = re.compile(r"__(\w+)_mma_mask")
ATTENTION_WEIGHTS = ("in_proj_weight", "q_proj_weight", "k_proj_weight", "v_proj_weight")


def masked_weights(module: nn.Module) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """The module's own weights that have masks, each with its mask."""
    for name, mask in module.named_buffers(recurse=False):
        if match := MASK_NAME.fullmatch(name):
            yield getattr(module, match[1]), mask


def apply_masks(model: nn.Module) -> None:
    for module in model.modules():
        for weight, mask in masked_weights(module):
            # Through .data, so that a backward pass that is still to come accepts the weight.
            weight.data.masked_fill_(~mask, 0)


class MaskKeeper:
    """A module's forward hook, by which the optimizers' hooks also find that module."""

    live: ClassVar["weakref.WeakSet[MaskKeeper]"] = weakref.WeakSet()

    def __init__(self, module: nn.Module) -> None:
        self.__setstate__({"module": module})

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A model that is copied or unpickled keeps its masks too."""
        self.module = state["module"]
        self.live.add(self)
        watch_optimizers()

    def __call__(self, module: nn.Module, inputs: object) -> None:
        """For weights that something other than an optimizer has changed."""
        if not torch.jit.is_tracing() and not torch.compiler.is_compiling():
            apply_masks(module)


def optimized_masks(optimizer: torch.optim.Optimizer) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    own = {id(weight) for group in optimizer.param_groups for weight in group["params"]}
    for keeper in list(MaskKeeper.live):
        yield from (pair for pair in masked_weights(keeper.module) if id(pair[0]) in own)


def mask_gradients(optimizer: torch.optim.Optimizer, *_: object) -> None:
    for weight, mask in optimized_masks(optimizer):
        if weight.grad is not None:
            weight.grad.data.masked_fill_(~mask, 0)


def mask_weights(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """Momentum from before the pruning moves a weight even where its gradient is zero."""
    for weight, mask in optimized_masks(optimizer):
        weight.data.masked_fill_(~mask, 0)


@functools.cache
def watch_optimizers() -> None:
    register_optimizer_step_pre_hook(mask_gradients)
    register_optimizer_step_post_hook(mask_weights)


def attach_mask(module: nn.Module, weight_name: str, mask: torch.Tensor) -> None:
    if next(masked_weights(module), None) is None:
        module.register_forward_pre_hook(MaskKeeper(module))
    module.register_buffer(
        f"__{weight_name}_mma_mask", mask.to(getattr(module, weight_name).device, torch.bool)
    )


def two_of_four(weight: torch.Tensor) -> torch.Tensor:
    """True for the two largest of each four along axis 1."""
    runs = weight.detach().abs().unflatten(1, (-1, 4))
    largest = runs.sort(dim=2, descending=True, stable=True).indices[:, :, :2]
    return torch.zeros_like(runs, dtype=torch.bool).scatter_(2, largest, True).flatten(1, 2)


def why_dense(module: nn.Module, weight: torch.Tensor) -> str | None:
    if isinstance(module, TRANSPOSED_CONVOLUTIONS):
        return "a transposed convolution runs dense"
    if nn.parameter.is_lazy(weight):
        return "it has no weights until the model has run once"
    if not isinstance(weight, nn.Parameter):
        return "its weight is computed, by a parametrization or a hook"
    if weight.shape[1] % 4 != 0:
        return f"its {weight.shape[1]} input channels for each output are not a multiple of 4"
    return None


def prune(model: nn.Module, *, skip: Iterable[str] = ()) -> Report:
    """Keeps the two largest of each four weights along the input channels, and holds the rest at zero.

    It takes Conv1d, Conv2d, Conv3d, Linear and MultiheadAttention. `skip` names modules, with * for any text.
    The masks hold through the steps of any torch.optim.Optimizer, made before or after, and are in the
    model's state_dict(). Call it before wrapping the model in DistributedDataParallel.
    """
    report = Report()
    for name, module in weight_layers(model, skip, report).items():
        candidates = ATTENTION_WEIGHTS if isinstance(module, nn.MultiheadAttention) else ("weight",)
        for weight_name in candidates:
            weight = getattr(module, weight_name)
            if weight is None:
                continue
            label = name if weight_name == "weight" else f"{name}.{weight_name}".lstrip(".")
            if why := why_dense(module, weight):
                report.skipped[label] = why
            else:
                attach_mask(module, weight_name, two_of_four(weight))
                report.changed.append(label)
    apply_masks(model)
    return report
