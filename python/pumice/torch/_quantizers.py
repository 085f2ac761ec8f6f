"""Fake INT8 quantization, symmetric, with a scale for each activation and for each filter.

All its state is in buffers: `input_amax` on a module whose input is quantized, and `weight_bits` on a layer
whose weights are.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn

from ._layers import TRANSPOSED_CONVOLUTIONS, Report, evaluating, weight_layers

INPUT_RANGE, WEIGHT_BITS = "input_amax", "weight_bits"
# Of a tensor that is all zeros.
LEAST_RANGE = 1e-12
Batches = Iterable[Any]
Inputs = tuple[Any, ...]


class FakeQuantize(torch.autograd.Function):
    """ONNX's QuantizeLinear and DequantizeLinear. Gradients pass straight through, unless clipped."""

    @staticmethod
    def forward(
        context: Any, x: torch.Tensor, scale: torch.Tensor, zero: torch.Tensor, axis: int
    ) -> torch.Tensor:
        if scale.dim() == 1:
            scale = scale.reshape([-1] + [1] * (x.dim() - axis - 1))
        steps = (x.float() / scale).round()
        codes = steps.clamp(-128, 127)
        context.save_for_backward(codes == steps)
        return (codes * scale).to(x.dtype)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        return gradient * context.saved_tensors[0], None, None, None

    @staticmethod
    def symbolic(graph: Any, x: Any, scale: Any, zero: Any, axis: int) -> Any:
        codes = graph.op("QuantizeLinear", x, scale, zero, axis_i=axis)
        return graph.op("DequantizeLinear", codes, scale, zero, axis_i=axis).setType(x.type())


class Quantizer:
    """A module's hook. An export pins its scale, which then becomes a constant of the graph."""

    def __init__(self) -> None:
        self.enabled = True
        self.pinned: tuple[torch.Tensor, torch.Tensor] | None = None

    def range_of(self, module: nn.Module) -> torch.Tensor:
        raise NotImplementedError

    def scale_and_zero(self, module: nn.Module) -> tuple[torch.Tensor, torch.Tensor]:
        if self.pinned is not None:
            return self.pinned
        scale = self.range_of(module).float().clamp(min=LEAST_RANGE) / 127
        return scale, torch.zeros_like(scale, dtype=torch.int8)


class InputQuantizer(Quantizer):
    def range_of(self, module: nn.Module) -> torch.Tensor:
        return getattr(module, INPUT_RANGE)

    def __call__(self, module: nn.Module, inputs: Inputs) -> Inputs:
        if not self.enabled:
            return inputs
        return FakeQuantize.apply(inputs[0], *self.scale_and_zero(module), 0), *inputs[1:]


class WeightQuantizer(Quantizer):
    """While the layer runs, an attribute with the rounded weights hides its parameter."""

    @staticmethod
    def filter_axis(module: nn.Module) -> int:
        return 1 if isinstance(module, TRANSPOSED_CONVOLUTIONS) else 0

    def range_of(self, module: nn.Module) -> torch.Tensor:
        return module.weight.detach().abs().transpose(0, self.filter_axis(module)).flatten(1).amax(1)

    def __call__(self, module: nn.Module, inputs: Inputs) -> None:
        if self.enabled:
            rounded = FakeQuantize.apply(
                module.weight, *self.scale_and_zero(module), self.filter_axis(module)
            )
            vars(module)["weight"] = rounded


def uncover_weight(module: nn.Module, *_: object) -> None:
    vars(module).pop("weight", None)


def attach_input_quantizer(module: nn.Module, device: torch.device) -> None:
    if not hasattr(module, INPUT_RANGE):
        module.register_buffer(INPUT_RANGE, torch.ones((), device=device))
        module.register_forward_pre_hook(InputQuantizer())


def attach_weight_quantizer(module: nn.Module) -> None:
    if not hasattr(module, WEIGHT_BITS):
        module.register_buffer(WEIGHT_BITS, torch.tensor(8, device=module.weight.device))
        module.register_forward_pre_hook(WeightQuantizer())
        module.register_forward_hook(uncover_weight, always_call=True)


def quantizers(model: nn.Module) -> list[tuple[nn.Module, Quantizer]]:
    hooks = ((module, hook) for module in model.modules() for hook in module._forward_pre_hooks.values())
    return [(module, hook) for module, hook in hooks if isinstance(hook, Quantizer)]


class Histogram:
    """Of magnitudes. Its range doubles as larger ones come."""

    BINS = 4096

    def __init__(self) -> None:
        self.counts = torch.zeros(self.BINS, dtype=torch.float64)
        self.largest = self.end = 0.0

    def add(self, values: torch.Tensor) -> None:
        magnitudes = values.detach().float().abs().cpu()
        if not magnitudes.isfinite().all():
            raise ValueError("an activation is infinite or NaN; check the batches and their preprocessing")
        if magnitudes.numel() == 0:
            return
        self.largest = max(self.largest, float(magnitudes.max()))
        self.end = self.end or self.largest
        while self.end < self.largest:
            self.counts = torch.cat([self.counts.view(-1, 2).sum(1), self.counts.new_zeros(self.BINS // 2)])
            self.end *= 2
        self.counts += magnitudes.histc(self.BINS, 0, self.end or 1)

    def percentile(self, percent: float) -> float:
        """Of the values that are not about zero, so that a ReLU's many zeros do not move it."""
        sums = self.counts[1:].cumsum(0)
        bins = int(torch.searchsorted(sums, sums[-1] * percent / 100)) + 2
        return min(self.largest, bins * self.end / self.BINS)


def call(model: nn.Module, batch: Any) -> object:
    if isinstance(batch, Mapping):
        return model(**batch)
    # A DataLoader gives the inputs and then their labels.
    return model(batch[0] if isinstance(batch, tuple | list) else batch)


def run_unquantized(
    model: nn.Module, batches: Batches, forward: Callable[[nn.Module, Any], object] | None
) -> None:
    hooks = [hook for _, hook in quantizers(model)]
    count = 0
    try:
        for hook in hooks:
            hook.enabled = False
        with evaluating(model), torch.no_grad():
            for batch in [batches] if isinstance(batches, torch.Tensor) else batches:
                (forward or call)(model, batch)
                count += 1
    finally:
        for hook in hooks:
            hook.enabled = True
    if count == 0:
        raise ValueError("there are no batches to calibrate on; a few hundred samples are usual")


class InputWatcher:
    """Measures the inputs of layers, and finds the outermost module that hands each on unchanged.

    A residual block is such a module. With its input quantized, the shortcut is INT8 too.
    """

    def __init__(self, layers: Iterable[nn.Module]) -> None:
        self.histograms = {layer: Histogram() for layer in layers}
        self.owners: dict[nn.Module, nn.Module | None] = {}
        self.running: list[tuple[nn.Module, object, int]] = []

    def enter(self, module: nn.Module, inputs: Inputs) -> None:
        x = inputs[0] if inputs and isinstance(inputs[0], torch.Tensor) else None
        # An operation in place leaves the same tensor with a new version.
        version = -1 if x is None or x.is_inference() else x._version
        self.running.append((module, x, version))
        if module not in self.histograms:
            return
        if x is None:
            self.owners[module] = None
            return
        self.histograms[module].add(x)
        owner = next(outer for outer, given, then in self.running if given is x and then == version)
        if self.owners.setdefault(module, owner) not in (owner, None):
            self.owners[module] = module

    def leave(self, *_: object) -> None:
        self.running.pop()

    def watch(self, modules: Iterable[nn.Module], stack: ExitStack) -> None:
        for module in modules:
            stack.enter_context(module.register_forward_pre_hook(self.enter))
            stack.enter_context(module.register_forward_hook(self.leave))


def check_percentile(percentile: float) -> None:
    if not 0 < percentile <= 100:
        raise ValueError(f"the percentile is {percentile}; give one above 0 and up to 100, such as 99.99")


def quantize(
    model: nn.Module,
    batches: Batches,
    *,
    skip: Iterable[str] = (),
    percentile: float = 99.99,
    residuals: bool = True,
    forward: Callable[[nn.Module, Any], object] | None = None,
) -> Report:
    """Rounds the inputs and weights of convolutions and Linear layers to INT8, in training too.

    Each input's range is the `percentile` of its magnitudes on `batches`, and then stays. Weights' scales
    follow the weights. A batch is a tensor, a DataLoader's (inputs, labels), or keyword arguments; for
    anything else, give `forward(model, batch)`. With `residuals`, a block whose first layer reads the
    block's own input has that quantized for its shortcut too.
    """
    check_percentile(percentile)
    if quantizers(model):
        raise ValueError("the model is quantized already; use calibrate() to measure its ranges again")
    report = Report()
    layers = weight_layers(model, skip, report)
    watcher = InputWatcher(layers.values())
    blocks = [module for module in model.modules() if module is not model or module in watcher.histograms]
    with ExitStack() as stack:
        watcher.watch(blocks if residuals else layers.values(), stack)
        run_unquantized(model, batches, forward)

    ranges: dict[nn.Module, float] = {}
    for name, layer in layers.items():
        owner = watcher.owners.get(layer)
        if isinstance(layer, nn.MultiheadAttention):
            report.skipped[name] = "attention stays in floating point"
        elif owner is None:
            report.skipped[name] = "the model never called it with a tensor as its first argument"
        elif not isinstance(layer.weight, nn.Parameter):
            report.skipped[name] = "its weight is computed, by a parametrization or a hook"
        else:
            ranges[owner] = max(ranges.get(owner, 0), watcher.histograms[layer].percentile(percentile))
            attach_input_quantizer(owner, layer.weight.device)
            attach_weight_quantizer(layer)
            report.changed.append(name)
    for owner, amax in ranges.items():
        getattr(owner, INPUT_RANGE).fill_(amax)
    return report


def calibrate(
    model: nn.Module,
    batches: Batches,
    *,
    percentile: float = 99.99,
    forward: Callable[[nn.Module, Any], object] | None = None,
) -> None:
    """Measures a quantized model's ranges again, as after pruning it."""
    check_percentile(percentile)
    owners = [module for module, hook in quantizers(model) if isinstance(hook, InputQuantizer)]
    if not owners:
        raise ValueError("the model has no quantizers; use quantize() first")
    watcher = InputWatcher(owners)
    with ExitStack() as stack:
        watcher.watch(owners, stack)
        run_unquantized(model, batches, forward)
    for owner in watcher.owners:
        getattr(owner, INPUT_RANGE).fill_(watcher.histograms[owner].percentile(percentile))
