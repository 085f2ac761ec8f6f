"""Running an engine on a program's addresses."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import pumice
from pumice import _native
from pumice.tensorrt import _memory
from pumice.tensorrt._enums import ProfilingVerbosity, Severity
from pumice.tensorrt._inspector import IProfiler
from pumice.tensorrt._logging import log_failure, reporting_to
from pumice.tensorrt._missing import ApiObject
from pumice.tensorrt._values import Dims

if TYPE_CHECKING:
    from pumice.tensorrt._engine import ICudaEngine

_ALIGNMENT = 256


class IOutputAllocator:
    def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define reallocate_output")

    def reallocate_output_async(
        self, tensor_name: str, memory: int, size: int, alignment: int, stream: int
    ) -> int:
        return self.reallocate_output(tensor_name, memory, size, alignment)

    def notify_shape(self, tensor_name: str, shape: Dims) -> None:
        """By default the shape is not kept."""


class IExecutionContext(ApiObject):
    name = "(Unnamed ExecutionContext* 0)"
    debug_sync = False
    nvtx_verbosity = ProfilingVerbosity.LAYER_NAMES_ONLY
    persistent_cache_limit = 0
    all_shape_inputs_specified = True

    def __init__(self, engine: ICudaEngine, owns_memory: bool) -> None:
        self._engine, self._logger = engine, engine._logger
        self._input_addresses = [0] * engine._input_count
        self._output_addresses = [0] * (engine.num_io_tensors - engine._input_count)
        self._allocators: dict[str, IOutputAllocator] = {}
        self._profiler: IProfiler | None = None
        self._owns_memory = owns_memory
        self._arena: tuple[int, int] | None = None
        # Each profile's is kept, since a CUDA graph that the program has captured may still use it.
        self._runners: dict[int, pumice.Context] = {}
        self._gpu, self._has_warned = engine._engine.gpu, False
        self._select(0)

    def _select(self, index: int) -> None:
        self._profile_index, self._profile = index, self._engine._profiles[index]
        self._shapes: list[Sequence[int]] = [tuple(each.open_shape) for each in self._profile.inputs]
        self._output_shapes: list[Sequence[int]] | None = None
        self._has_shapes_from_data = not self._profile._knows_output_shapes
        self._prepare()

    def _prepare(self) -> None:
        """Does what it can before a run, which may be captured and then must allocate nothing."""
        if self._profile_index not in self._runners and (self._owns_memory or self._arena):
            self._runners[self._profile_index] = self._profile.create_context(self._arena)
        self._runner = self._runners.get(self._profile_index)
        if self._runner is not None:
            self._runner.set_profiler(None if self._profiler is None else self._profiler.report_layer_time)
        needs_help = self._allocators or self._has_shapes_from_data
        self._direct_runner = None if needs_help else self._runner

    @property
    def engine(self) -> ICudaEngine:
        return self._engine

    @property
    def profiler(self) -> IProfiler | None:
        """While there is one, each run waits for its layers' times."""
        return self._profiler

    @profiler.setter
    def profiler(self, profiler: IProfiler | None) -> None:
        self._profiler = profiler
        self._prepare()

    def set_optimization_profile_async(self, profile_index: int, stream_handle: Any) -> bool:
        call, count = "IExecutionContext.set_optimization_profile_async", len(self._engine._profiles)
        if not 0 <= profile_index < count:
            return log_failure(
                self._logger, call, f"there is no profile {profile_index}: the engine has {count}"
            )
        with reporting_to(self._logger, call):
            if profile_index != self._profile_index:
                self._select(profile_index)
            return True
        return False

    @property
    def active_optimization_profile(self) -> int:
        return self._profile_index

    @active_optimization_profile.setter
    def active_optimization_profile(self, index: int) -> None:
        self.set_optimization_profile_async(index, 0)

    def set_device_memory(self, memory: Any, size: int) -> None:
        if self._arena == (int(memory), size):
            return
        self._arena = int(memory), size
        self._runners.clear()
        self._runner = self._direct_runner = None
        with reporting_to(self._logger, "IExecutionContext.set_device_memory"):
            self._prepare()

    @property
    def device_memory(self) -> int:
        return self._arena[0] if self._arena else 0

    @device_memory.setter
    def device_memory(self, memory: Any) -> None:
        self.set_device_memory(memory, self._engine.device_memory_size)

    def update_device_memory_size_for_shapes(self) -> int:
        return self._profile.arena_bytes

    def set_input_shape(self, name: str, shape: Iterable[int]) -> bool:
        call = "IExecutionContext.set_input_shape"
        index, sizes = self._engine._index_of(name, call), tuple(map(int, shape))
        if index is None:
            return False
        if index >= len(self._shapes):
            return log_failure(self._logger, call, f'"{name}" is an output')
        if sizes == self._shapes[index] and -1 not in sizes:
            return True
        low, high = self._profile.inputs[index].min_shape, self._profile.inputs[index].max_shape
        if len(sizes) != len(low) or not all(a <= b <= c for a, b, c in zip(low, sizes, high, strict=True)):
            cause = f'"{name}" cannot be {sizes}: profile {self._profile_index} takes {low} to {high}'
            return log_failure(self._logger, call, cause)
        self._shapes[index] = sizes
        self._output_shapes = None
        return True

    def infer_shapes(self) -> list[str]:
        """Gives the inputs whose shapes have yet to be set."""
        return [name for name, shape in zip(self._engine._names, self._shapes, strict=False) if -1 in shape]

    @property
    def all_binding_shapes_specified(self) -> bool:
        return not self.infer_shapes()

    def _infer_output_shapes(self) -> list[Sequence[int]]:
        if self._output_shapes is None:
            named = dict(zip(self._engine._names, self._shapes, strict=False))
            self._output_shapes = list(self._profile.output_shapes(named).values())
        return self._output_shapes

    def get_tensor_shape(self, name: str) -> Dims:
        """With -1 for a size that follows from shapes that are not set, or from the data of a run to come."""
        call = "IExecutionContext.get_tensor_shape"
        index = self._engine._index_of(name, call)
        if index is None:
            return Dims()
        if index < len(self._shapes):
            return Dims(self._shapes[index])
        index -= len(self._shapes)
        if self._output_shapes is None and not (self._has_shapes_from_data or self.infer_shapes()):
            with reporting_to(self._logger, call):
                self._infer_output_shapes()
        return Dims(
            self._output_shapes[index] if self._output_shapes else self._profile.outputs[index].open_shape
        )

    def get_tensor_strides(self, name: str) -> Dims:
        shape = self.get_tensor_shape(name)
        return Dims(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))

    def get_max_output_size(self, name: str) -> int:
        shapes = self._engine.get_tensor_profile_shape(name, self._profile_index)
        return math.prod(shapes[-1]) * self._engine.get_tensor_dtype(name).itemsize if shapes else -1

    def set_tensor_address(self, name: str, memory: Any) -> bool:
        index = self._engine._index_of(name, "IExecutionContext.set_tensor_address")
        if index is None:
            return False
        if index < len(self._shapes):
            self._input_addresses[index] = int(memory or 0)
        else:
            self._output_addresses[index - len(self._shapes)] = int(memory or 0)
        return True

    def get_tensor_address(self, name: str) -> int:
        index = self._engine._index_of(name, "IExecutionContext.get_tensor_address")
        return 0 if index is None else [*self._input_addresses, *self._output_addresses][index]

    def set_output_allocator(self, name: str, output_allocator: IOutputAllocator | None) -> bool:
        if self._engine._index_of(name, "IExecutionContext.set_output_allocator") is None:
            return False
        self._allocators.pop(name, None)
        if output_allocator is not None:
            self._allocators[name] = output_allocator
        self._prepare()
        return True

    def get_output_allocator(self, name: str) -> IOutputAllocator | None:
        return self._allocators.get(name)

    def execute_async_v3(self, stream_handle: Any) -> bool:
        runner, stream = self._direct_runner, int(stream_handle)
        try:
            if self._gpu is not None and _native.wait_if_own_context(self._gpu, stream):
                self._warn_of_own_context()
                self._run_and_wait()
            elif runner is None:
                self._start(stream)
            else:
                runner.enqueue(self._input_addresses, self._shapes, self._output_addresses, stream)
        except pumice.Error as error:
            return self._fail(error)
        return True

    def _fail(self, error: pumice.Error) -> bool:
        unset = self.infer_shapes()
        cause = f"the shapes of {unset} are not set; call set_input_shape first" if unset else error
        return log_failure(self._logger, "IExecutionContext", cause)

    def _warn_of_own_context(self) -> None:
        if not self._has_warned:
            self._logger.log(Severity.WARNING, _native.own_context_notice())
        self._has_warned = True

    def _ready_runner(self) -> pumice.Context:
        if self._runner is None:
            raise pumice.BadInputError("arena", "the context has no device memory", "call set_device_memory")
        return self._runner

    def _start(self, stream: int) -> None:
        runner = self._ready_runner()
        if self._has_shapes_from_data:
            return self._run_through_host(stream)
        addresses = self._allocate(self._infer_output_shapes(), stream) if self._allocators else None
        return runner.enqueue(
            self._input_addresses, self._shapes, addresses or self._output_addresses, stream
        )

    def _run_and_wait(self) -> None:
        runner = self._ready_runner()
        # An earlier run's failure must not pass for this one's, which is mended.
        runner.wait()
        try:
            self._start(0)
            runner.wait()
        except pumice.Error as error:
            if not _native.needs_wider_engine(error.id):
                raise
            self._run_through_host(0)

    def _run_through_host(self, stream: int) -> None:
        if self.infer_shapes():
            raise pumice.BadInputError("input-shape", "a shape is not set")
        given = zip(self._profile.inputs, self._input_addresses, self._shapes, strict=True)
        inputs = {
            each.name: _memory.read(address, each, shape, self._gpu, stream) for each, address, shape in given
        }
        arrays = list(self._ready_runner().run(inputs).values())
        self._output_shapes = [array.shape for array in arrays]
        addresses = self._allocate(self._output_shapes, stream)
        for each, address, array in zip(self._profile.outputs, addresses, arrays, strict=True):
            _memory.write(address, each, array, self._gpu, stream)

    def _allocate(self, shapes: list[Sequence[int]], stream: int) -> list[int]:
        addresses = []
        for each, address, shape in zip(self._profile.outputs, self._output_addresses, shapes, strict=True):
            if (allocator := self._allocators.get(each.name)) is not None:
                size = max(math.prod(shape) * each.dtype.itemsize, 1)
                address = int(
                    allocator.reallocate_output_async(each.name, address, size, _ALIGNMENT, stream) or 0
                )
                allocator.notify_shape(each.name, Dims(shape))
            addresses.append(address)
        return addresses

    def _take_bindings(self, bindings: Sequence[Any]) -> bool:
        """`bindings` has an address for each tensor, or as in TensorRT 8 for each tensor of each profile."""
        count, inputs = self._engine.num_io_tensors, len(self._shapes)
        if len(bindings) not in (count, self._engine.num_bindings):
            cause = f"it got {len(bindings)} bindings for the tensors {self._engine._names}"
            return log_failure(self._logger, "IExecutionContext", cause)
        first = self._profile_index * count if len(bindings) > count else 0
        addresses = [int(address or 0) for address in bindings[first : first + count]]
        self._input_addresses[:] = addresses[:inputs]
        self._output_addresses[:] = addresses[inputs:]
        return True

    def execute_async_v2(
        self, bindings: Sequence[Any], stream_handle: Any, input_consumed: None = None
    ) -> bool:
        return self._take_bindings(bindings) and self.execute_async_v3(stream_handle)

    def execute_v2(self, bindings: Sequence[Any]) -> bool:
        """It follows the work of the default stream, and waits for the outputs."""
        if not self._take_bindings(bindings):
            return False
        try:
            if self._gpu is not None:
                _native.wait_if_own_context(self._gpu, 0)
            self._run_and_wait()
        except pumice.Error as error:
            return self._fail(error)
        return True

    def execute_async(
        self, batch_size: int = 1, bindings: Sequence[Any] = (), stream_handle: Any = 0
    ) -> bool:
        """As in TensorRT, a model from ONNX takes its batch from its shapes, and not from `batch_size`."""
        return self.execute_async_v2(bindings, stream_handle)

    def execute(self, batch_size: int = 1, bindings: Sequence[Any] = ()) -> bool:
        return self.execute_v2(bindings)

    def set_binding_shape(self, binding: int, shape: Iterable[int]) -> bool:
        return self.set_input_shape(self._engine._name_of(binding), shape)

    def get_binding_shape(self, binding: int) -> Dims:
        return self.get_tensor_shape(self._engine._name_of(binding))

    def get_strides(self, binding: int) -> Dims:
        return self.get_tensor_strides(self._engine._name_of(binding))
