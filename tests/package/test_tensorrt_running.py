"""pumice.tensorrt: loading and running, as programs for TensorRT 8 and 10 do it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pumice
import pumice.tensorrt as trt
from harness import ROOT, assert_close, floats, run_in_onnx_runtime
from package_models import assert_near, classifier, images, logits_of, lookup, one_input
from tensorrt_programs import Build, Log, Memory, run_by_name


@pytest.fixture(scope="module")
def plan():
    return Build(classifier(), (1, 2, 4), (6, 6, 6)).engine().serialize()


@pytest.fixture
def log():
    return Log()


@pytest.fixture
def engine(plan, log):
    return trt.Runtime(log).deserialize_cuda_engine(plan)


def test_tensors_by_name(engine):
    assert [engine.get_tensor_name(i) for i in range(engine.num_io_tensors)] == ["image", "logits", "best"]
    assert engine.get_tensor_shape("image") == (-1, 3, 8, 8) and engine.get_tensor_shape("logits") == [-1, 5]
    assert engine.get_tensor_profile_shape("image", 0) == [(1, 3, 8, 8), (2, 3, 8, 8), (4, 3, 8, 8)]
    assert engine.get_tensor_dtype("best") == trt.int64
    context = engine.create_execution_context()
    assert context.infer_shapes() == ["image"] and context.get_tensor_shape("logits") == (-1, 5)
    for count in 3, 1, 4:
        assert_near(run_by_name(context, image=images(count))["logits"], logits_of(images(count)))
    assert context.get_tensor_strides("image") == (192, 64, 8, 1)
    assert context.get_max_output_size("logits") == 4 * 5 * 4


@pytest.mark.parametrize(("profile", "count"), [(0, 3), (1, 6)])
def test_bindings_repeat_for_each_profile(engine, profile, count):
    assert list(engine)[2:5] == ["best", "image [profile 1]", "logits [profile 1]"]
    assert engine.num_bindings == len(engine) == 6 and engine["logits"] == 1
    assert [engine.binding_is_input(binding) for binding in engine] == [True, False, False] * 2
    assert engine.get_profile_shape(1, "image")[0] == (6, 3, 8, 8) and engine.get_binding_index("other") == -1
    with engine.create_execution_context() as context:
        context.active_optimization_profile = profile
        first = 3 * profile
        assert context.set_binding_shape(first, (count, 3, 8, 8)) and context.all_binding_shapes_specified
    buffers = [Memory(images(count))]
    for index in first + 1, first + 2:
        buffers.append(
            Memory(np.empty(context.get_binding_shape(index), trt.nptype(engine.get_binding_dtype(index))))
        )
    bindings = [0] * 6
    bindings[first : first + 3] = [buffer.address for buffer in buffers]
    assert context.execute_v2(bindings=bindings)
    assert_near(buffers[1].get(), logits_of(images(count)))

    buffers[0] = Memory(images(count, seed=1))
    assert context.execute_async_v2([buffer.address for buffer in buffers], 0)
    assert_near(buffers[1].get(), logits_of(images(count, seed=1)))


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (
            lambda context: context.set_input_shape("image", (6, 3, 8, 8)),
            "profile 0 takes (1, 3, 8, 8) to (4, 3",
        ),
        (lambda context: context.set_input_shape("image", (-1, 3, 8, 8)), "cannot be"),
        (lambda context: context.set_input_shape("logits", (1, 5)), "is an output"),
        (lambda context: context.set_tensor_address("input", 64), "['image', 'logits', 'best']"),
        (lambda context: context.set_optimization_profile_async(2, 0), "no profile 2"),
        (lambda context: context.execute_async_v3(0), "['image'] are not set"),
        (
            lambda context: context.set_input_shape("image", (1, 3, 8, 8)) and context.execute_async_v3(0),
            '"image"',
        ),
        (lambda context: context.execute_v2([64]), "1 bindings"),
        (lambda context: context.execute_v2([64] * 4), "4 bindings"),
    ],
)
def test_a_wrong_call_gives_false_and_logs_why(engine, log, call, says):
    assert call(engine.create_execution_context()) is False
    assert says in log.text(trt.Logger.ERROR)


def test_a_run_that_fails_gives_false():
    build = Build(lookup())
    build.network.get_input(0).shape = [1]
    buffers = [Memory(np.array([7])), Memory(floats(1))]
    assert not build.engine().create_execution_context().execute_v2([each.address for each in buffers])
    assert "index" in build.log.text(trt.Logger.ERROR)


@pytest.mark.parametrize(
    ("data", "says"),
    [(b"ftrt" + bytes(200), "TensorRT"), (classifier().SerializeToString(), "ONNX model"), (b"", "empty")],
    ids=["tensorrt", "onnx", "empty"],
)
def test_what_is_no_engine_gives_none(log, data, says):
    assert trt.Runtime(log).deserialize_cuda_engine(data) is None
    assert says in log.text(trt.Logger.ERROR)


def test_an_engine_for_a_dla_is_never_simulated(log):
    simulated = pumice.build(classifier(2), device="dla", precision="fp16", tune=False).to_bytes()
    engine = trt.Runtime(log).deserialize_cuda_engine(bytearray(simulated))
    assert engine.pumice_engine.device != "dla"
    assert_near(
        run_by_name(engine.create_execution_context(), image=images(2))["logits"], logits_of(images(2)), 1e-2
    )


class Allocator(trt.IOutputAllocator):
    def reallocate_output(self, tensor_name, memory, size, alignment):
        self.memory = Memory(np.zeros(size, np.uint8))
        return self.memory.address

    def notify_shape(self, tensor_name, shape):
        self.shape = shape


@pytest.mark.parametrize(("body", "expected"), [("y = NonZero(x)", [[1, 3]]), ("y = Neg(x)", [0, -5, 0, -2])])
def test_an_allocator_gets_its_output(body, expected):
    x = Memory(np.array([0, 5, 0, 2]))
    context = Build(one_input(body, x.array)).engine().create_execution_context()
    assert (-1 in context.get_tensor_shape("y")) == ("NonZero" in body)
    assert context.set_tensor_address("x", x.address) and context.set_output_allocator(
        "y", allocator := Allocator()
    )
    assert context.execute_async_v3(0)
    assert allocator.memory.get().view(np.int64).reshape(allocator.shape).tolist() == expected
    assert context.get_tensor_shape("y") == np.shape(expected)


def test_a_context_runs_in_the_programs_memory(engine, log):
    context = engine.create_execution_context(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
    assert context.set_input_shape("image", (2, 3, 8, 8)) and not context.execute_async_v3(0)
    assert "set_device_memory" in log.text(trt.Logger.ERROR)
    arena = Memory(np.zeros(engine.device_memory_size + 256, np.uint8))
    context.device_memory = arena.address + -arena.address % 256
    assert_near(run_by_name(context, image=images(2))["logits"], logits_of(images(2)))
    assert arena.get().any()


@pytest.mark.skipif(not pumice.devices()["nvrtc"].available, reason="needs NVRTC")
def test_a_run_waits_only_for_a_stream_of_another_cuda_context(tmp_path, monkeypatch):
    """A stand-in for the driver runs nothing, but says which streams were waited for."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "tests/cli")
    from test_machines import H100, machine

    (tmp_path / "model.onnx").write_bytes(one_input("y = Relu(x)", floats(4)).SerializeToString())
    code = """import ctypes, pumice.tensorrt as trt
builder, driver = trt.Builder(trt.Logger()), ctypes.CDLL("libcuda.so.1")
network, config = builder.create_network(), builder.create_builder_config()
trt.OnnxParser(network, builder.logger).parse_from_file("model.onnx")
config.builder_optimization_level = 0
context = builder.build_engine(network, config).create_execution_context()
primary = ctypes.c_void_p()
driver.cuDevicePrimaryCtxRetain(ctypes.byref(primary), 0)
for stream, current in (11, None), (22, primary), (33, ctypes.c_void_p(8)), (44, ctypes.c_void_p(8)):
    driver.cuCtxSetCurrent(current)
    assert context.execute_async_v2([1 << 60, 1 << 61], stream)"""
    environment = machine(H100) | {"PYTHONPATH": str(Path(pumice.__path__[0]).parent)}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.findall(r"waited for stream (\d+)", done.stderr) == ["33", "44"]
    assert done.stderr.count("autoprimaryctx") == 1


@pytest.mark.parametrize("scale", [5e4, 1e-9])
def test_a_blocking_run_is_right_where_fp16_falls_short(scale):
    x, weights = floats(4, 64), {"w": floats(64, 64)}
    model = one_input("p = MatMul(x, w)  q = Relu(p)  y = MatMul(q, w)", x, weights=weights)
    context = Build(model, flags=[trt.BuilderFlag.FP16]).engine().create_execution_context()
    buffers = Memory(x * scale), Memory(x)
    assert context.execute_v2([buffer.address for buffer in buffers])
    assert_close([buffers[1].get() / scale], run_in_onnx_runtime(model, {"x": x}), 1e-2)


def test_the_profiler_and_the_inspector_name_the_same_layers(engine):
    class Times(trt.IProfiler, dict):
        def report_layer_time(self, layer_name, ms):
            self[layer_name] = ms

    context = engine.create_execution_context()
    context.profiler = Times()
    run_by_name(context, image=images(2))
    inspector = engine.create_engine_inspector()
    layers = json.loads(inspector.get_engine_information(trt.LayerInformationFormat.JSON))["Layers"]
    assert len(layers) == engine.num_layers > 0 and {layer["Name"] for layer in layers} == set(
        context.profiler
    )
    assert layers[0]["Name"] in inspector.get_layer_information(0, trt.LayerInformationFormat.ONELINE)


def test_shapes_and_types_behave_as_programs_expect():
    shape = trt.Dims4(1, 3, 8, 8)
    shape[0] = 2
    assert (2, 3, 8, 8) == shape != (2, 3) and type(shape[1:]) is tuple and f"{shape}" == "(2, 3, 8, 8)"
    assert trt.volume(shape) == np.empty(shape).size and trt.volume(()) == 1
    assert (
        f"{trt.float16}" == "DataType.HALF" and trt.float16.itemsize == 2 and trt.nptype(trt.bool) is np.bool_
    )


SCRIPT = """
import multiprocessing, subprocess, sys
import tensorrt as trt
from tensorrt.tensorrt import ICudaEngine

def name(_):
    return trt.__name__

if __name__ == "__main__":
    trt.Builder(trt.Logger()), trt.Runtime(trt.Logger())
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(trt.__version__, *sys.argv[1:], sys.flags.optimize, *pool.map(name, [0]), flush=True)
    sys.exit(subprocess.call([sys.executable, "-c", "import tensorrt; exit(3)"]))
"""


def python(folder, *words):
    path = ":".join(sys.path)
    return subprocess.run(
        [sys.executable, *words],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )


def test_a_script_and_its_children_get_pumice_as_tensorrt(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = python(tmp_path, "-m", "pumice.tensorrt", "-O", "script.py", "-m")
    assert (done.returncode, done.stdout) == (3, "10.16.0 -m 1 pumice.tensorrt\n"), done.stderr
    assert done.stderr.count("This is Pumice") == 1


def test_only_install_hides_a_real_tensorrt(tmp_path):
    (tmp_path / "tensorrt.py").write_text("__version__ = 'real'")
    show = "import tensorrt; print(tensorrt.__version__)"
    assert python(tmp_path, "-c", f"import pumice.tensorrt as p; p.install(); {show}").stdout == "10.16.0\n"
    late = python(tmp_path, "-c", f"import pumice.tensorrt as p; {show}; p.install()")
    assert late.stdout == "real\n" and "before the imports" in late.stderr
