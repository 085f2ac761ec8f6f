"""A compiled model."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, get_args, overload

import numpy as np

from pumice import _native, _sequence
from pumice._arrays import (
    GENERIC,
    Array,
    GpuLibrary,
    cuda_interface_of,
    described_by,
    dtype_named,
    library_of,
    to_numpy,
)
from pumice._context import Context
from pumice._errors import BadInputError, Error
from pumice._inputs import by_name
from pumice._model import Model
from pumice._options import ImageOptions, Path, flags_of, in_range, path_text
from pumice._reports import Benchmark, Explanation, Verification, Yardstick

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")
# The options that an engine's file does not hold, and that say how it runs here.
_LOCAL_OPTIONS = ("cache_dir", "progress", "gpu", "threads", "seed", "plugins", "tune", "candidates", "nvrtc")


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output. The engine is tuned for `shape`, and takes the range about it."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    min_shape: tuple[int, ...]
    max_shape: tuple[int, ...]

    @property
    def open_shape(self) -> list[int]:
        """With -1 for each size that may vary."""
        return [low if low == high else -1 for low, high in zip(self.min_shape, self.max_shape, strict=True)]


def _infos(described: list[tuple[str, str, list[int], list[int], list[int]]]) -> tuple[TensorInfo, ...]:
    return tuple(
        TensorInfo(name, dtype_named(type_name), tuple(shape), tuple(low), tuple(high))
        for name, type_name, shape, low, high in described
    )


def _unpickled(file: bytes, options: Any, title: str) -> Engine:
    """As after `pumice.build`, its device need not be present."""
    model = Model(file, options)
    model.title = title
    return Engine(model.native.current(), model)


class Engine:
    """Made by `pumice.build` or `pumice.load`. Threads may run it at once, and it can be pickled.

    `device` is "cuda", "cpu" or "dla", and `target` is "sm_87", say. `gpu` numbers the GPU that takes
    its buffers, if one does. `arena_bytes` is the memory that each run in flight has for its activations.
    """

    _title: str
    _shapes: dict[str, list[int]]
    _sources: list[_native.SourceFiles]

    def __init__(self, native: _native.Engine, origin: Model | Engine) -> None:
        self._native = native
        if isinstance(origin, Model):
            self._title, self._shapes, self._sources = origin.title, origin.native.shapes(), [origin.sources]
            self._local: dict[str, Any] = {name: origin.options.get(name) for name in _LOCAL_OPTIONS}
        else:
            self._title, self._shapes, self._sources = origin._title, {}, origin._sources
            self._local = origin._local
        self.inputs, self.outputs = _infos(native.inputs()), _infos(native.outputs())
        self.device, self.target, self.precision, self.gpu, self.arena_bytes = native.facts()
        self._names = [info.name for info in self.inputs]
        self._name_set = set(self._names)
        self._output_names = [info.name for info in self.outputs]
        self._output_types = [info.dtype.name for info in self.outputs]

    def __repr__(self) -> str:
        return f"<pumice.Engine of {self._title!r} for {self.target}, {self.precision}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.to_bytes(), {**self._local, "progress": None}, self._title)

    def __str__(self) -> str:
        return self._native.summary()

    @property
    def metadata(self) -> dict[str, str]:
        """The ONNX model's `metadata_props`."""
        return self._native.metadata()

    @property
    def profiles(self) -> tuple[Engine, ...]:
        """An engine for each shape profile. This one describes the first, and runs the first that fits."""
        return self._several_profiles or (self,)

    @cached_property
    def _several_profiles(self) -> tuple[Engine, ...]:
        count = self._native.profile_count()
        return tuple(Engine(self._native.profile(index), self) for index in range(count) if count > 1)

    def create_context(self, arena: tuple[int, int] | None = None) -> Context:
        """For running on plain addresses. `arena` is the address and the size of memory for its activations.

        That memory must lie on the engine's device, have `arena_bytes`, be aligned to 256, and outlive the
        context.
        """
        return Context(self._native, arena)

    def create_sequence(self) -> _sequence.Sequence:
        """For runs that each go on from the last, such as a decoder's. It needs the option `carry`."""
        return _sequence.Sequence(self._native)

    @overload
    def run(self, inputs: Mapping[str, T]) -> dict[str, T]: ...
    @overload
    def run(self, inputs: list[T] | tuple[T, ...]) -> dict[str, T]: ...
    @overload
    def run(self, inputs: T) -> dict[str, T]: ...
    def run(self, inputs: Any) -> dict[str, Any]:
        """Takes arrays by name, in order, or one alone, and gives new ones by name, in the model's order.

        NumPy arrays give NumPy arrays. PyTorch or CuPy arrays give their own kind, on their device. On the
        engine's GPU they stay there: the work joins the library's current stream, and this returns at once.
        """
        named = inputs if type(inputs) is dict else by_name(inputs, self._names)
        for array in named.values():
            if type(array) is not np.ndarray:
                return self._run_other_arrays(named)
        return self._native.run(named)

    def input_buffers(self, shapes: Mapping[str, Sequence[int]] | None = None) -> dict[str, Array]:
        """Arrays of zeros to fill, and to give to `run` again and again. For a GPU they are pinned.

        An input that `shapes` leaves out has the shape that the engine is tuned for.
        """
        wanted = {info.name: info.shape for info in self.inputs} | dict(shapes or {})
        self._native.check_names(dict.fromkeys(wanted, np.empty(0)))
        arrays = _native.input_buffers(self._native, [wanted[name] for name in self._names])
        return dict(zip(self._names, arrays, strict=True))

    def run_many(self, inputs: Iterable[Any], in_flight: int = 3) -> Iterator[dict[str, Any]]:
        """Yields what `run` gives for each, in order, while up to `in_flight` runs go on in other threads.

        An item is taken only when the one `in_flight` before it has ended, so that many buffers can be filled
        in turn. Arrays must be in host memory, since those on a GPU need no threads to overlap.
        """
        depth = in_range("in_flight", in_flight, 1, 256)
        running: deque[Future[dict[str, Any]]] = deque()
        with ThreadPoolExecutor(depth, "pumice") as threads:
            for given in inputs:
                running.append(threads.submit(self.run, by_name(given, self._names)))
                if len(running) == depth:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()

    def draw_boxes(self, picture: Path, detections: Any, output: Path, labels: Path = "") -> None:
        """Writes a PNG of a picture file, with the rows that a model from `pumice.wrap` gave for it."""
        rows = np.asarray(to_numpy(detections))
        rows = rows[None] if rows.ndim == 2 else rows
        if rows.shape[:1] != (1,):
            raise BadInputError("no-boxes", f"the detections are {rows.shape}", "give the rows of one frame")
        paths = path_text(picture), path_text(labels), path_text(output)
        _native.draw_boxes(self._native, {"detections": rows}, *paths)

    def _run_other_arrays(self, named: dict[str, Any]) -> dict[str, Any]:
        library, like = GENERIC, None
        for array in named.values():
            own = library_of(array)
            if own.is_on_gpu(array):
                if not isinstance(own, GpuLibrary):
                    kind = f"{type(array).__module__}.{type(array).__name__}"
                    raise BadInputError(
                        "input-library",
                        f"no outputs can be made on the GPU for a {kind}",
                        "give PyTorch or CuPy arrays, as from `torch.from_dlpack`, or use Engine.enqueue",
                    )
                if self.gpu is not None and self._knows_output_shapes:
                    return self._run_on_gpu(self._in_order(named), own, array)
                library, like = own, array
            elif library is GENERIC:
                library, like = own, array
        outputs = self._native.run({name: to_numpy(array) for name, array in named.items()})
        return {name: library.from_numpy(array, like) for name, array in outputs.items()}

    @cached_property
    def _knows_output_shapes(self) -> bool:
        try:
            self._native.output_shapes([info.shape for info in self.inputs])
        except Error as error:
            if error.id != "shape-from-data":
                raise
            logging.getLogger("pumice").warning("%s, so GPU arrays are copied through the host", error.cause)
            return False
        return True

    def _run_on_gpu(self, arrays: list[Any], library: GpuLibrary, like: Any) -> dict[str, Any]:
        with library.on_device_of(like) as stream:
            # These may be dropped once the work is queued, since the library reuses memory in stream order.
            dense = [library.dense(array, like) for array in arrays]
            shapes = self._native.output_shapes([array.shape for array in dense])
            outputs = [library.empty(*each, like) for each in zip(shapes, self._output_types, strict=True)]
            lent = list(map(library.capsule, dense)), list(map(library.capsule, outputs))
            self._native.enqueue(*lent, stream, library.is_capturing())
        return dict(zip(self._output_names, outputs, strict=True))

    def _in_order(self, named: dict[str, Any]) -> list[Any]:
        if named.keys() != self._name_set:
            # A name may be wrong or missing, or be that of a value that the engine was built for.
            nothing = np.empty(0)
            self._native.check_names(
                {name: nothing if name in self._names else named[name] for name in named}
            )
        return [named[name] for name in self._names]

    def _lend(self, array: Any, stream: int) -> Any:
        if self.gpu is None:
            return library_of(array).lend(array, None)
        interface = cuda_interface_of(array)
        if interface is None:
            return library_of(array).lend(array, stream)
        # The interface names the stream that may still be using the array. Its number for the default is 1.
        if interface.get("stream") not in (None, stream or 1):
            self._native.wait_for_stream(interface["stream"])
        return described_by(interface)

    def _enqueue(self, inputs: list[Any], outputs: list[Any], stream: int, is_captured: bool) -> None:
        self._native.enqueue(
            [self._lend(array, stream) for array in inputs],
            [self._lend(array, stream) for array in outputs],
            stream,
            is_captured,
        )

    def enqueue(self, inputs: Any, outputs: Any, stream: Any = None) -> None:
        """Runs on your own dense arrays, which have DLPack or `__cuda_array_interface__`.

        They lie on the engine's device, or for a GPU in pinned host memory.

        On a GPU it only adds the work to `stream`, and the arrays must live until that is done. `stream` is a
        PyTorch or CuPy stream, or a `cudaStream_t` as a number. By default it is the arrays' current one.
        """
        names = self._output_names
        written = by_name(outputs, names, "output")
        if written.keys() != set(names):
            raise BadInputError("output-name", f"the outputs given are {list(written)}", f"give {names}")
        arrays = self._in_order(by_name(inputs, self._names)), [written[name] for name in names]
        if self.gpu is None:
            return self._enqueue(*arrays, 0, False)
        library = library_of(written[names[0]])
        current = library.current_stream(self.gpu)
        handle = current if stream is None else getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
        return self._enqueue(*arrays, handle, handle == current and library.is_capturing())

    def wait(self) -> None:
        """Waits for the runs on a GPU's streams. It raises what failed there, such as an index out of range.

        Without it, a later run raises that.
        """
        self._native.wait()

    def output_shapes(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, tuple[int, ...]]:
        """Those of the arrays that `enqueue` writes, for inputs of these shapes."""
        self._native.check_names(dict.fromkeys(shapes, np.empty(0)))
        found = self._native.output_shapes([shapes[name] for name in self._names])
        return {info.name: tuple(shape) for info, shape in zip(self.outputs, found, strict=True)}

    def read_input(self, *files: Path, name: str | None = None, **options: Unpack[ImageOptions]) -> Array:
        """An input from an image or a tensor file, as `pumice run` reads it. Several make a batch."""
        chosen = [info for info in self.inputs if name in (None, info.name)]
        if len(chosen) != 1:
            raise BadInputError("input-name", f"name is {name!r}", f"give name= as one of {self._names}")
        info, flags = chosen[0], flags_of(options, ImageOptions)
        slot = info.name, info.dtype.name, info.open_shape
        frames = self.metadata.get("pumice.frame_format", "")
        arrays = [_native.read_input(path_text(file), *slot, flags, frames) for file in files]
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    def save(self, path: Path) -> None:
        """Afterwards `path` is either the whole engine or as it was. It is never the model or the samples."""
        self._native.save(path_text(path))

    def to_bytes(self) -> bytes:
        """What `save` writes, and `pumice.load` takes."""
        return self._native.to_bytes()

    def bench(
        self,
        inputs: Any = (),
        *,
        iterations: int = 0,
        duration: float = 1.0,
        warmup_ms: float = 200.0,
        layers: bool = False,
    ) -> Benchmark:
        """Times it for `duration` seconds, or for exactly `iterations` runs. Inputs left out are seeded."""
        timing = (
            in_range("iterations", iterations, 0, 10**7),
            in_range("duration", duration, 0.0, 1e5),
            in_range("warmup_ms", warmup_ms, 0.0, 1e7),
        )
        texts = _native.bench(self._native, self._given(inputs), self._shapes, *timing, layers)
        return Benchmark(*texts, sources=self._sources)

    def explain(self, inputs: Any = (), *, run: bool = True) -> Explanation:
        """Says how each layer runs, and why. With `run`, and its device present, the times are measured."""
        cache_dir = path_text(self._local.get("cache_dir") or "")
        native = _native.explain(self._native, self._given(inputs), self._shapes, run, cache_dir)
        return Explanation(native, self._title, self._sources)

    def verify(
        self,
        inputs: Any = (),
        *,
        against: Yardstick = "reference",
        tolerance: float | None = None,
        seed: int = 0,
        model: Path = "",
    ) -> Verification:
        """Checks each layer against `model`, or else its own, in FP32. A failed check raises nothing."""
        if against not in get_args(Yardstick):
            raise BadInputError(
                "usage", f"against cannot be {against!r}", f"use one of {get_args(Yardstick)}"
            )
        options = {
            "against": against,
            "tolerance": 0.0 if tolerance is None else in_range("tolerance", tolerance, 1e-12, 1e3),
            "seed": in_range("seed", seed, 0, 10**9),
            "model": path_text(model),
            "cache_dir": path_text(self._local.get("cache_dir") or ""),
            "progress": self._local.get("progress"),
        }
        texts = _native.verify(self._native, self._given(inputs), self._shapes, options)
        return Verification(*texts, sources=self._sources)

    def save_loadables(self, folder: Path) -> str:
        """For an open NVDLA: subgraph_0.nvdla and so on. The text gives their buffers' layouts and scales."""
        return _native.write_loadables(self._native, path_text(folder))

    def _given(self, inputs: Any) -> dict[str, Any]:
        return {} if isinstance(inputs, tuple) and not inputs else by_name(inputs, self._names)
