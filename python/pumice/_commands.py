"""The commands that take an ONNX file or an engine, with `BuildOptions` as keywords."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pumice import _native
from pumice._engine import Engine
from pumice._inputs import by_name
from pumice._model import Model, Source
from pumice._options import BuildOptions
from pumice._reports import Benchmark, Explanation

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _engine(model: Model, native: _native.Engine) -> Engine:
    return Engine(native, model.title, model.native.shapes())


def _opened(source: Source, options: BuildOptions, inputs: Any = ()) -> tuple[Model, dict[str, Any]]:
    """An ONNX model takes its open sizes, and the values that decide shapes, from `inputs`."""
    model = Model(source, options)
    is_empty = isinstance(inputs, tuple) and not inputs
    named = {} if is_empty else by_name(inputs, [slot.name for slot in model.slots])
    model.native.specialise(named)
    model.learn()
    return model, named


def build(model: Source, **options: Unpack[BuildOptions]) -> Engine:
    """Compiles an ONNX model, or the one that an engine holds. A named target need not be present."""
    opened, _ = _opened(model, options)
    return _engine(opened, opened.native.build())


def load(engine: Source, **options: Unpack[BuildOptions]) -> Engine:
    """A saved engine, ready on its device. One that cannot run here as it is, is rebuilt with a notice."""
    opened, _ = _opened(engine, options)
    return _engine(opened, opened.native.ready())


def run(model: Source, inputs: Any, **options: Unpack[BuildOptions]) -> dict[str, Any]:
    """Builds for these inputs and runs once. To run again, keep an `Engine`."""
    opened, named = _opened(model, options, inputs)
    return _engine(opened, opened.native.ready()).run(named)


def bench(
    model: Source,
    inputs: Any = (),
    *,
    iterations: int = 0,
    duration: float = 1.0,
    warmup_ms: float = 200.0,
    layers: bool = False,
    **options: Unpack[BuildOptions],
) -> Benchmark:
    """Builds, and then is `Engine.bench`."""
    opened, named = _opened(model, options, inputs)
    engine = _engine(opened, opened.native.ready())
    return engine.bench(named, iterations=iterations, duration=duration, warmup_ms=warmup_ms, layers=layers)


def explain(
    model: Source, inputs: Any = (), *, run: bool = True, **options: Unpack[BuildOptions]
) -> Explanation:
    """`Engine.explain`, for which a named target needs neither its device nor NVRTC."""
    opened, named = _opened(model, options, inputs)
    return _engine(opened, opened.native.to_explain(run)).explain(named, run=run)
