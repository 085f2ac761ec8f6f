"""Pumice as a back end of `torch.compile`, for inference.

    fast = torch.compile(model, backend="pumice", options={"precision": "fp16"})

The options are `pumice.BuildOptions`, and "fallback". Unless that is False, a graph that Pumice cannot take
runs in PyTorch, with a warning that says why.
"""

import os
import tempfile
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

import pumice
from pumice._options import flags_of
from pumice._recent import Recent


def _refusal(cause: str) -> pumice.UnsupportedError:
    return pumice.UnsupportedError("torch-graph", cause, "compile the rest of the model without that part")


def _state(weight: Any) -> tuple[int, int, int]:
    # A tensor made in inference mode counts no changes.
    return id(weight), weight.data_ptr(), -1 if weight.is_inference() else weight._version


def _sizes_of(graph: Any) -> tuple[dict[int, list[int]], dict[int, tuple[int, int]]]:
    """The axes of each argument that vary, and the tensor and axis of each number that is such a size."""
    examples = [node.meta.get("example_value") for node in graph.graph.find_nodes(op="placeholder")]
    axes: dict[int, list[int]] = {}
    by_symbol: dict[Any, tuple[int, int]] = {}
    for place, example in enumerate(examples):
        for axis, size in enumerate(example.shape if isinstance(example, torch.Tensor) else ()):
            if isinstance(size, torch.SymInt) and size.node.expr.free_symbols:
                axes.setdefault(place, []).append(axis)
                by_symbol.setdefault(size.node.expr, (place, axis))
    numbers = {place: each.node.expr for place, each in enumerate(examples) if isinstance(each, torch.SymInt)}
    return axes, {place: by_symbol[symbol] for place, symbol in numbers.items() if symbol in by_symbol}


class _WithWeights(torch.nn.Module):
    """The graph as a function of the arguments at `places` alone, with its tensor results."""

    def __init__(
        self,
        graph: Any,
        arguments: Sequence[Any],
        places: Sequence[int],
        sizes: Mapping[int, tuple[int, int]],
    ) -> None:
        super().__init__()
        self.graph, self.places, self.sizes = graph, places, sizes
        self.others = [None if isinstance(each, torch.Tensor) else each for each in arguments]
        for place, argument in enumerate(arguments):
            if isinstance(argument, torch.Tensor) and place not in places:
                self.register_buffer(f"weight_{place}", argument)
        self.training = False

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        arguments: list[Any] = [
            getattr(self, f"weight_{place}", other) for place, other in enumerate(self.others)
        ]
        for place, tensor in zip(self.places, tensors, strict=True):
            arguments[place] = tensor
        for place, (tensor_place, axis) in self.sizes.items():
            arguments[place] = arguments[tensor_place].shape[axis]
        return tuple(result for result in self.graph(*arguments) if isinstance(result, torch.Tensor))


def _generator_states(gpus: Sequence[Any]) -> Any:
    return torch.cat([torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus)])


def _pure_results(graph: Any, copies: Sequence[Any], device: Any) -> list[Any]:
    """Runs the graph in PyTorch. An engine only makes new tensors, so the graph may do nothing else."""
    tensors = [each for each in copies if isinstance(each, torch.Tensor)]
    before = [(tensor._version, tensor.clone()) for tensor in tensors]
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        generators = _generator_states(gpus)
        results = list(graph(*copies))
        if not torch.equal(generators, _generator_states(gpus)):
            raise _refusal("it draws random numbers, which must come from PyTorch's generator")
    for tensor, (version, values) in zip(tensors, before, strict=True):
        if tensor._version != version or not torch.equal(tensor.nan_to_num(), values.nan_to_num()):
            raise _refusal("it changes an input or a buffer in place, as a model in training mode does")
    inputs = {tensor.untyped_storage().data_ptr() for tensor in tensors if tensor.numel()}
    if any(
        isinstance(each, torch.Tensor) and each.untyped_storage().data_ptr() in inputs for each in results
    ):
        raise _refusal("it returns a view of an input")
    return results


class _Specialised:
    """The graph for one set of numbers and weights. Unless `is_open`, it takes only one set of shapes."""

    def __init__(
        self, graph: Any, arguments: Sequence[Any], places: Sequence[int], options: Any, is_open: bool
    ) -> None:
        axes, sizes = _sizes_of(graph) if is_open else ({}, {})
        devices = {each.device for each in arguments if isinstance(each, torch.Tensor)}
        if len(devices) != 1 or (device := devices.pop()).type not in ("cpu", "cuda"):
            raise _refusal("its tensors are not all on the CPU, or all on one GPU")
        names = {f"input_{place}": place for place in places}
        with torch.inference_mode(False), torch.no_grad(), tempfile.TemporaryDirectory() as folder:
            copies = [each.clone() if isinstance(each, torch.Tensor) else each for each in arguments]
            results = _pure_results(graph, copies, device)
            if is_open and not all(each is None or isinstance(each, torch.Tensor) for each in results):
                raise _refusal("it returns a number, which may follow its shapes")
            path = os.path.join(folder, "graph.onnx")
            varying = tuple(dict.fromkeys(axes.get(place, ()), torch.export.Dim.AUTO) for place in places)
            try:
                torch.onnx.export(
                    _WithWeights(graph, copies, places, sizes),
                    tuple(copies[place] for place in places),
                    path,
                    input_names=list(names),
                    dynamic_shapes=(varying,) if is_open else None,
                    dynamo=True,
                    verbose=False,
                )
            except torch.onnx.OnnxExporterError as error:
                cause = str(error.__cause__ or error).strip().splitlines()[0]
                raise _refusal(f"PyTorch cannot export it to ONNX: {cause}") from error
            where = {"device": device.type, "gpu": device.index or 0, "strip": not is_open}
            self.engine = pumice.build(path, **{**where, **options})

        self.feeds = [(info.name, names[info.name]) for info in self.engine.inputs]
        shapes = self.engine.output_shapes({name: arguments[place].shape for name, place in self.feeds})
        expected = [
            (str(each.dtype), tuple(each.shape)) for each in results if isinstance(each, torch.Tensor)
        ]
        if expected != [(f"torch.{output.dtype}", shapes[output.name]) for output in self.engine.outputs]:
            raise _refusal("its results have other types or shapes in ONNX")
        self.results = [torch.Tensor if isinstance(each, torch.Tensor) else each for each in results]
        if not self.feeds:
            raise _refusal("it reads nothing but weights")

    def __call__(self, *arguments: Any) -> list[Any]:
        outputs = self.engine.run({name: arguments[place] for name, place in self.feeds})
        tensors = tuple(outputs[info.name] for info in self.engine.outputs)
        if torch.is_grad_enabled():
            trained = next((each for each in arguments if getattr(each, "requires_grad", False)), None)
            tensors = tensors if trained is None else _NoBackward.apply(trained, list(tensors))
        remaining = iter(tensors)
        return [next(remaining) if result is torch.Tensor else result for result in self.results]


class _NoBackward(torch.autograd.Function):
    """Without it, training through an engine would leave the weights as they are, and say nothing."""

    @staticmethod
    def forward(_: Any, trained: Any, outputs: list[Any]) -> tuple[Any, ...]:
        return tuple(outputs)

    @staticmethod
    def backward(*_: Any) -> None:
        raise pumice.UnsupportedError(
            "torch-backward", "an engine computes no gradients", "train the model without this back end"
        )


class _Compiled:
    """PyTorch passes weights as arguments, even another module's. To an engine they are constants."""

    def __init__(self, graph: Any, examples: Sequence[Any], options: Mapping[str, Any]) -> None:
        self.graph, self.options = graph, dict(options)
        self.may_fall_back = self.options.pop("fallback", True)
        flags_of(self.options)
        self.weights = [place for place, each in enumerate(examples) if self.is_weight(each)]
        self.others = [place for place in range(len(examples)) if place not in self.weights]
        axes, self.sizes = _sizes_of(graph)
        # One export serves all the shapes that PyTorch sends to this graph, unless that fails.
        self.is_open = bool(axes) and axes.keys().isdisjoint(self.weights)
        self.built: Recent[tuple[Callable[..., Any], list[Any], list[Any]]] = Recent()

    @staticmethod
    def is_weight(example: Any) -> bool:
        return isinstance(example, torch.nn.Parameter) or hasattr(example, "_dynamo_static_input_type")

    def __call__(self, *arguments: Any) -> Any:
        if self.is_open:
            try:
                return self.run(arguments, True)
            except (pumice.UnsupportedError, pumice.BadInputError):
                self.is_open = False
        return self.run(arguments, False)

    def run(self, arguments: Sequence[Any], is_open: bool) -> Any:
        states = [_state(arguments[place]) for place in self.weights]
        key = (*states, *(self.key_of(place, arguments[place], is_open) for place in self.others))
        run, weights, _ = self.built.get(key, lambda: self.specialise(arguments, states, is_open))
        if any(weight() is None for weight in weights):
            # These are new tensors, at the addresses of dead ones.
            self.built.drop(self.is_stale)
            return self.run(arguments, is_open)
        return run(*arguments)

    def key_of(self, place: int, argument: Any, is_open: bool) -> Any:
        if isinstance(argument, torch.Tensor):
            return None if is_open else argument.shape
        return None if is_open and place in self.sizes else argument

    @staticmethod
    def is_stale(entry: tuple[Any, list[Any], list[Any]]) -> bool:
        weights = [weight() for weight in entry[1]]
        return any(weight is None for weight in weights) or list(map(_state, weights)) != entry[2]

    def specialise(
        self, arguments: Sequence[Any], states: list[Any], is_open: bool
    ) -> tuple[Any, list[Any], list[Any]]:
        self.built.drop(self.is_stale)
        places = [place for place in self.others if isinstance(arguments[place], torch.Tensor)]
        run = self.graph
        try:
            run = _Specialised(self.graph, arguments, places, self.options, is_open)
        except pumice.UnsupportedError as error:
            if is_open or not self.may_fall_back:
                raise
            warnings.warn(f"a graph runs in PyTorch, not in Pumice: {error.cause}", stacklevel=1)
        return run, [weakref.ref(arguments[place]) for place in self.weights], states


def backend(
    graph: Any, examples: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """What `backend="pumice"` names."""
    return _Compiled(graph, examples, options or {})
