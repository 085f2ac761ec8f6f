"""Loading checkpoints that carry masks or quantizers into a model that does not have them yet."""

import os
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from ._layers import Report
from ._masks import MASK_NAME, apply_masks, attach_mask
from ._quantizers import INPUT_RANGE, WEIGHT_BITS, attach_input_quantizer, attach_weight_quantizer

# Where training scripts keep the model in their checkpoints.
STATE_KEYS = ("state_dict", "model_state_dict", "model")
# DistributedDataParallel and torch.compile put these before every name.
WRAPPER_PREFIXES = ("module.", "_orig_mod.")


def plain_state(checkpoint: Any, model: nn.Module) -> dict[str, torch.Tensor]:
    if not isinstance(checkpoint, Mapping):
        raise ValueError(
            f"the checkpoint is a {type(checkpoint).__name__}; give one that holds a state_dict()"
        )
    state = next(
        (checkpoint[key] for key in STATE_KEYS if isinstance(checkpoint.get(key), Mapping)), checkpoint
    )
    # ASP may keep the weights that it pruned, to restore them later.
    state = {name: value for name, value in state.items() if not name.endswith("_mma_pruned_p")}
    own = model.state_dict()
    while state and own.keys().isdisjoint(state):
        prefix = next(
            (each for each in WRAPPER_PREFIXES if all(name.startswith(each) for name in state)), None
        )
        if prefix is None:
            break
        state = {name.removeprefix(prefix): value for name, value in state.items()}
    return state


def is_two_of_four(mask: torch.Tensor) -> bool:
    return (
        mask.dim() > 1
        and mask.shape[1] % 4 == 0
        and bool((mask.bool().unflatten(1, (-1, 4)).sum(2) <= 2).all())
    )


def check_fits(state: Mapping[str, torch.Tensor], model: nn.Module) -> None:
    """Before anything is changed."""
    shapes = {name: getattr(value, "shape", None) for name, value in model.state_dict().items()}
    # Old checkpoints lack batch norm's counter, and a dense one may be loaded under masks.
    added = ("num_batches_tracked", "_mma_mask", INPUT_RANGE, WEIGHT_BITS)
    problems = [f"it lacks {name!r}" for name in shapes if name not in state and not name.endswith(added)]
    modules = dict(model.named_modules(remove_duplicate=False))
    for name, value in state.items():
        owner, _, leaf = name.rpartition(".")
        if leaf in (INPUT_RANGE, WEIGHT_BITS) and owner in modules:
            continue
        own_name = name.removesuffix(leaf) + match[1] if (match := MASK_NAME.fullmatch(leaf)) else name
        if own_name not in shapes:
            problems.append(f"the model has nothing for {name!r}")
        elif getattr(value, "shape", None) != shapes[own_name]:
            problems.append(f"{name!r} is {tuple(value.shape)}, not {tuple(shapes[own_name] or ())}")
    if problems:
        more = f"; and {len(problems) - 3} more" if len(problems) > 3 else ""
        raise ValueError(f"the checkpoint is not of this model: {'; '.join(problems[:3])}{more}")


def load_checkpoint(model: nn.Module, checkpoint: Mapping[str, Any] | str | os.PathLike[str]) -> Report:
    """Loads a state_dict(), or a file that holds one, with the masks and quantizers that it carries.

    The masks may be those of prune() or of apex's ASP. The report lists the layers that they make 2:4.
    """
    if isinstance(checkpoint, str | os.PathLike):
        checkpoint = torch.load(checkpoint, map_location="cpu", weights_only=True)
    state = plain_state(checkpoint, model)
    check_fits(state, model)
    report = Report()
    for name, value in state.items():
        owner, _, leaf = name.rpartition(".")
        if match := MASK_NAME.fullmatch(leaf):
            attach_mask(model.get_submodule(owner), match[1], value.clone())
            label = owner if match[1] == "weight" else name.removesuffix(leaf) + match[1]
            if is_two_of_four(value):
                report.changed.append(label)
            else:
                report.skipped[label] = (
                    "its mask is not 2:4 along the input channels; prune() would make it so"
                )
        elif leaf == INPUT_RANGE:
            attach_input_quantizer(model.get_submodule(owner), next(model.parameters()).device)
        elif leaf == WEIGHT_BITS:
            attach_weight_quantizer(model.get_submodule(owner))
    model.load_state_dict(state, strict=False)
    apply_masks(model)
    return report
