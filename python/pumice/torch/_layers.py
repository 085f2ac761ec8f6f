"""What pruning and quantizing share: which layers they take, and what they report."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from torch import nn

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
TRANSPOSED_CONVOLUTIONS = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


@dataclass
class Report:
    """The layers that were changed, and why each other one was not."""

    changed: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        total = len(self.changed) + len(self.skipped)
        reasons = (f"  {name!r}: {why}" for name, why in self.skipped.items())
        return "\n".join([f"changed {len(self.changed)} of {total} layers", *reasons])


def weight_layers(model: nn.Module, skip: Iterable[str], report: Report) -> dict[str, nn.Module]:
    """By name, less those that a pattern of `skip` matches."""
    kinds = (*CONVOLUTIONS, *TRANSPOSED_CONVOLUTIONS, nn.Linear, nn.MultiheadAttention)
    layers = {name: module for name, module in model.named_modules() if isinstance(module, kinds)}
    for pattern in [skip] if isinstance(skip, str) else skip:
        expression = ".*".join(map(re.escape, pattern.split("*")))
        matched = [name for name in layers if re.fullmatch(expression, name)]
        if not matched:
            raise ValueError(
                f"skip pattern {pattern!r} matches no layer that has weights; "
                "name one as model.named_modules() does, with * for any text"
            )
        report.skipped.update(dict.fromkeys(matched, "skip names it"))
    return {name: module for name, module in layers.items() if name not in report.skipped}


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Afterwards each module has its own mode back, so a frozen batch norm stays frozen."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, mode in modes:
            module.training = mode
