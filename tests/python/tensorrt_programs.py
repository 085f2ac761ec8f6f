"""What the tests of pumice.tensorrt share: the steps that programs written for TensorRT take."""

import numpy as np

import pumice.tensorrt as trt
from pumice import _native
from pumice._native import current_gpu


class Log(trt.ILogger):
    def __init__(self):
        trt.ILogger.__init__(self)
        self.lines = []

    def log(self, severity, msg):
        self.lines.append((severity, msg))

    def text(self, severity):
        return "\n".join(line for each, line in self.lines if each == severity)


class Memory:
    """A copy of an array where the engine runs."""

    def __init__(self, array):
        self.array = np.array(array, order="C")
        self.address = self.array.ctypes.data
        if current_gpu() is not None:
            import cupy

            self.on_gpu = cupy.asarray(self.array)
            self.address = self.on_gpu.data.ptr

    def get(self):
        if current_gpu() is None:
            return self.array
        data = _native.copy_from_gpu(self.address, self.array.nbytes, 0, 0)
        return np.frombuffer(data, self.array.dtype).reshape(self.array.shape)


class Build:
    """A parsed model. Each of `batches` is a profile's least, best and most rows for "image"."""

    def __init__(self, model, *batches, flags=()):
        self.log = Log()
        self.builder = trt.Builder(self.log)
        self.network = self.builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
        self.config = self.builder.create_builder_config()
        self.config.builder_optimization_level = 0
        self.config.clear_flag(trt.BuilderFlag.TF32)
        assert trt.OnnxParser(self.network, self.log).parse(model.SerializeToString())
        for flag in flags:
            self.config.set_flag(flag)
        for sizes in batches:
            profile = self.builder.create_optimization_profile()
            profile.set_shape("image", *((size, 3, 8, 8) for size in sizes))
            self.config.add_optimization_profile(profile)

    def engine(self):
        plan = self.builder.build_serialized_network(self.network, self.config)
        assert plan is not None, self.log.lines
        with trt.Runtime(self.log) as runtime:
            return runtime.deserialize_cuda_engine(plan)

    def failure(self):
        assert self.builder.build_serialized_network(self.network, self.config) is None
        return self.log.text(trt.Logger.ERROR)


def run_by_name(context, **inputs):
    """As a program for TensorRT 10 does."""
    engine, buffers = context.engine, {}
    for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
        if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT:
            assert context.set_input_shape(name, inputs[name].shape)
            buffers[name] = Memory(inputs[name])
        else:
            buffers[name] = Memory(
                np.empty(context.get_tensor_shape(name), trt.nptype(engine.get_tensor_dtype(name)))
            )
        assert context.set_tensor_address(name, buffers[name].address)
    assert context.execute_async_v3(stream_handle=0)
    return {name: buffer.get() for name, buffer in buffers.items()}
