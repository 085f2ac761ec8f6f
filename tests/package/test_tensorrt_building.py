"""pumice.tensorrt: parsing and building, as programs for TensorRT 8 and 10 do it."""

import numpy as np
import onnx
import pytest

import pumice
import pumice.tensorrt as trt
from harness import assert_close, floats, make_model, run_in_onnx_runtime
from package_models import assert_near, classifier, images, logits_of, one_input
from tensorrt_programs import Build, Log, Memory, run_by_name

FP16, INT8 = trt.BuilderFlag.FP16, trt.BuilderFlag.INT8


def precision_of(engine, node):
    layers = engine.pumice_engine.explain(run=False).layers
    return next(layer["precision"] for layer in layers if node in layer["nodes"])


def test_a_network_describes_its_model():
    network = Build(classifier()).network
    image, layer = network.get_input(0), network.get_layer(0)
    assert (image.name, image.shape, image.dtype) == ("image", (-1, 3, 8, 8), trt.float32)
    assert (network.num_inputs, network.num_outputs, network.num_layers) == (1, 2, 6)
    assert (layer.name, layer.type, layer.get_input(0)) == ("c", trt.LayerType.CONVOLUTION, image)
    assert [each.type for each in network][1] == trt.LayerType.ACTIVATION
    network.mark_output(network[5].get_output(0))
    assert network.num_outputs == 2


def test_the_calls_of_tensorrt_8(tmp_path):
    onnx.save(
        classifier(), path := str(tmp_path / "model.onnx"), save_as_external_data=True, size_threshold=0
    )
    log = trt.Logger(trt.Logger.ERROR)
    assert trt.init_libnvinfer_plugins(log, namespace="")
    with trt.Builder(log) as builder, builder.create_network(flags=1) as network:
        with trt.OnnxParser(network, log) as parser, open(path, "rb") as file:
            assert parser.parse(file.read(), path)
        builder.max_batch_size = 1
        network.get_input(0).shape = [2, 3, 8, 8]
        config = builder.create_builder_config()
        config.max_workspace_size = 1 << 30
        config.flags |= 1 << int(FP16)
        engine = builder.build_engine(network, config)
    assert engine.get_binding_shape(0) == (2, 3, 8, 8) and precision_of(engine, "c") == "fp16"
    (tmp_path / "model.trt").write_bytes(engine.serialize())
    assert_near(pumice.load(tmp_path / "model.trt").run(images(2))["logits"], logits_of(images(2)), 1e-2)


def test_a_model_is_read_once_and_its_data_is_found_from_the_folder_of_that_time(tmp_path, monkeypatch):
    onnx.save(classifier(2), path := tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    builder = trt.Builder(Log())
    networks = builder.create_network(), builder.create_network()
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path)
        assert trt.OnnxParser(networks[0], builder.logger).parse(path.read_bytes())
        assert trt.OnnxParser(networks[1], builder.logger).parse_from_file("model.onnx")
    path.unlink()
    for network in networks:
        context = builder.build_engine(network, builder.create_builder_config()).create_execution_context()
        assert_near(run_by_name(context, image=images(2))["logits"], logits_of(images(2)), 1e-2)


def test_a_parser_lists_its_errors():
    log = Log()
    parser = trt.OnnxParser(trt.Builder(log).create_network(), log)
    assert not parser.parse(one_input("y = local.Unheard(x)", floats(2)).SerializeToString())
    assert not parser.parse_from_file("gone.onnx")
    assert parser.num_errors == 2 and parser.get_error(0).code() == trt.ErrorCode.UNSUPPORTED_NODE
    assert "Unheard" in str(parser.get_error(0)) and "gone.onnx" in log.text(trt.Logger.ERROR)


def test_an_open_size_needs_a_profile():
    assert '"image" is (-1, 3, 8, 8)' in Build(classifier()).failure()


@pytest.mark.parametrize("sizes", [[[3, 4]] * 3, [[2, 2], [3, 4], [6, 5]]], ids=["fixed", "range"])
def test_a_shape_tensor_stays_a_binding(sizes):
    x = floats(1, 1)
    build = Build(make_model("y = Expand(x, size)", {"x": x, "size": np.array(sizes[0])}))
    assert build.network.get_input(1).is_shape_tensor
    profile = build.builder.create_optimization_profile()
    profile.set_shape_input("size", *sizes)
    build.config.add_optimization_profile(profile)
    context = build.engine().create_execution_context()
    for size in sizes:
        buffers = [Memory(x), Memory(size), Memory(np.zeros(size, np.float32))]
        assert context.execute_v2([buffer.address for buffer in buffers])
        assert context.get_tensor_shape("y") == size and (buffers[2].get() == x).all()


def test_the_bf16_flag_gives_bf16():
    assert Build(classifier(2), flags=[trt.BuilderFlag.BF16]).engine().pumice_engine.precision == "bf16"


def test_layers_take_their_precisions_even_if_some_are_folded_away():
    model = classifier(2)
    model.graph.node.insert(0, onnx.helper.make_node("Shape", ["image"], ["unused"], name="folded"))
    build = Build(model, flags=[FP16, trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS])
    build.network[0].precision = trt.float32
    build.network[5].set_output_type(0, trt.float32)
    engine = build.engine()
    assert (precision_of(engine, "c"), precision_of(engine, "logits")) == ("fp16", "fp32")


def wide_network():
    """Every device runs its convolution "wide" in INT8, given the scales."""
    body = "c = Conv(image, first)  r = Relu(c)  [wide] w = Conv(r, second)  y = Relu(w)"
    weights = {"first": floats(64, 3, 1, 1), "second": floats(64, 64, 3, 3) / 24}
    return make_model(body, {"image": images(2)}, weights=weights, shapes={"image": ["batch", 3, 8, 8]})


def calibrator_of(base, batches, cache=None):
    class Calibrator(base):
        def __init__(self):
            base.__init__(self)
            self.batches, self.cache = iter(batches), cache

        def get_batch(self, names):
            assert names == ["image"]
            batch = next(self.batches, None)
            # As in many programs, the last batch's memory is freed.
            self.memory = None if batch is None else Memory(batch)
            return self.memory and [self.memory.address]

        def read_calibration_cache(self):
            return self.cache

        def write_calibration_cache(self, cache):
            self.cache = bytes(cache)

    return Calibrator()


@pytest.mark.parametrize(
    ("base", "method"),
    [
        (trt.IInt8MinMaxCalibrator, "minmax"),
        (trt.IInt8EntropyCalibrator2, "entropy"),
        (trt.IInt8LegacyCalibrator, "percentile"),
    ],
)
def test_a_calibrator_measures_once_and_then_reads_its_cache(base, method):
    batches = [images(2, seed) * (1 + seed) for seed in range(3)]
    expected = pumice.calibrate(wide_network(), data=batches, method=method).cache.encode()
    for calibrator in calibrator_of(base, batches), calibrator_of(base, [], expected):
        build = Build(wide_network(), (1, 2, 4), flags=[FP16, INT8])
        build.config.int8_calibrator = calibrator
        engine = build.engine()
        assert calibrator.cache == expected and precision_of(engine, "wide") == "int8"
        y = run_by_name(engine.create_execution_context(), image=batches[1])["y"]
        assert_close([y], run_in_onnx_runtime(wide_network(), {"image": batches[1]}), 0.1)


@pytest.mark.parametrize(
    ("cache", "says"), [(None, "neither a cache nor a batch"), (b"junk", "calibration_cache")]
)
def test_a_calibrator_with_nothing_usable_fails_the_build(cache, says):
    build = Build(classifier(2), flags=[INT8])
    build.config.int8_calibrator = calibrator_of(trt.IInt8EntropyCalibrator2, [], cache)
    assert says in build.failure()


@pytest.mark.parametrize("flag", [FP16, INT8])
def test_a_program_chooses_the_types_of_inputs_and_outputs(flag):
    build, halves = Build(wide_network(), (2, 2, 2), flags=[flag]), images(2).astype(np.float16)
    build.network.get_input(0).dtype = build.network.get_output(0).dtype = trt.float16
    build.config.int8_calibrator = calibrator_of(trt.IInt8MinMaxCalibrator, [halves])
    engine = build.engine()
    assert engine.get_tensor_dtype("image") == trt.float16
    expected = run_in_onnx_runtime(wide_network(), {"image": images(2)})[0].astype(np.float16)
    assert_close([run_by_name(engine.create_execution_context(), image=halves)["y"]], [expected], 0.05)

    build.network.get_input(0).dtype = trt.int8
    assert '"image"' in build.failure()


def test_dynamic_ranges_are_scales():
    build = Build(wide_network(), (2, 2, 2), flags=[INT8])
    assert precision_of(build.engine(), "wide") != "int8" and "INT8" in build.log.text(trt.Logger.WARNING)
    build.network.get_input(0).dynamic_range = (-1, 1)
    assert all(layer.get_output(0).set_dynamic_range(-8, 8) for layer in build.network)
    assert precision_of(build.engine(), "wide") == "int8"


def test_a_dynamic_range_replaces_the_calibrators_scale():
    build = Build(wide_network(), (2, 2, 2), flags=[INT8])
    build.config.int8_calibrator = calibrator_of(trt.IInt8MinMaxCalibrator, [images(2)])
    build.network[1].get_output(0).dynamic_range = (-1e-3, 1e-3)
    y = run_by_name(build.engine().create_execution_context(), image=images(2))["y"]
    assert 0 < y.max() < 0.01 * run_in_onnx_runtime(wide_network(), {"image": images(2)})[0].max()


def dla_build(core, *flags):
    model = one_input("c = Conv(x, w)  y = Elu(c)", floats(1, 4, 8, 8), weights={"w": floats(4, 4, 1, 1)})
    build = Build(model, flags=[FP16, *flags])
    build.config.default_device_type, build.config.DLA_core = trt.DeviceType.DLA, core
    return build


def test_a_dla_build_falls_back_and_says_what_a_dla_would_take():
    build = dla_build(0, trt.BuilderFlag.GPU_FALLBACK)
    assert build.builder.build_engine(build.network, build.config).pumice_engine.device != "dla"
    assert "would take Conv" in build.log.text(trt.Logger.INFO)
    assert "[dla-operator] Elu" in build.log.text(trt.Logger.WARNING)
    assert "GPU_FALLBACK" in dla_build(0).failure()
    assert build.builder.num_DLA_cores == trt.Runtime(build.log).num_DLA_cores == 2
    assert "0 and 1" in dla_build(64, trt.BuilderFlag.GPU_FALLBACK).failure()


def test_a_progress_monitor_sees_each_phase_and_can_stop_the_build():
    class Monitor(trt.IProgressMonitor):
        def __init__(self, goes_on):
            self.goes_on, self.started, self.finished = goes_on, [], []

        def phase_start(self, phase_name, parent_phase, num_steps):
            self.started.append(phase_name)

        def step_complete(self, phase_name, step):
            return self.goes_on

        def phase_finish(self, phase_name):
            self.finished.append(phase_name)

    for goes_on in True, False:
        build = Build(classifier(1), flags=[INT8])
        build.config.int8_calibrator = calibrator_of(trt.IInt8MinMaxCalibrator, [images(1)])
        build.config.progress_monitor = monitor = Monitor(goes_on)
        assert (build.builder.build_engine(build.network, build.config) is not None) == goes_on
        assert monitor.started == monitor.finished != []
        assert ("stopped the build" in build.log.text(trt.Logger.ERROR)) != goes_on


def test_a_timing_cache_keeps_what_the_program_gave():
    config = Build(classifier(1)).config
    assert config.set_timing_cache(config.create_timing_cache(b"TensorRT's"), ignore_mismatch=False)
    with config.get_timing_cache().serialize() as buffer:
        assert np.frombuffer(buffer, np.uint8).size == buffer.nbytes and buffer == b"TensorRT's"


@pytest.mark.parametrize(
    ("use", "says"),
    [
        (lambda build: build.network.add_convolution_nd, "add_convolution_nd.*\n.*ONNX"),
        (lambda build: build.network.mark_output(build.network[0].get_output(0)), 'mark_output for "c"'),
        (lambda build: setattr(build.network.get_input(0), "name", "input"), "ITensor.name"),
        (lambda build: setattr(build.builder, "fp16_mode", True), "fp16_mode.*\n.*create_builder_config"),
        (lambda build: trt.get_plugin_registry().get_plugin_creator, "get_plugin_creator.*\n.*plugins.md"),
        (lambda build: trt.Refitter, "Refitter.*\n.*new engine"),
    ],
)
def test_what_pumice_lacks_fails_with_its_name_and_the_alternative(use, says):
    with pytest.raises(pumice.UnsupportedError, match=says) as raised:
        use(Build(classifier(1)))
    assert isinstance(raised.value, AttributeError)
