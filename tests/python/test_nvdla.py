"""ONNX models on the open NVDLA, from the file to the simulator's answer."""

import json

import numpy as np
import onnx
import pytest

from harness import SHARED, Pumice, assert_close, floats, ints, make_model, run_in_onnx_runtime

BUILDS = [("nv_full", "fp16"), ("nv_full", "int8"), ("nv_large", "int8"), ("nv_small", "int8")]
every_build = pytest.mark.parametrize(("target", "precision"), BUILDS)
TOLERANCE = {"fp16": 5e-3, "int8": 6e-2}


@pytest.fixture
def dla(pumice, target):
    """Nothing may leave the DLA."""
    return Pumice(pumice.program, ["--target", target, "--no-gpu-fallback"], pumice.folder)


def checked_call(dla, *arguments):
    result = dla.call(*arguments)
    assert result.returncode == 0, result.stderr


def precision_flags(dla, path, samples, precision):
    if precision == "fp16":
        return ["--precision", "fp16"]
    np.save(data := dla.new_path(".npy"), samples)
    cache = dla.new_path(".cache")
    checked_call(dla, "calibrate", path, "--data", data, "--method", "minmax", "--device", "cpu", "-o", cache)
    return ["--precision", "int8", "--calib", cache]


def check_on_dla(dla, model, x, precision):
    path = dla.path_of(model)
    actual = dla.run(path, {"x": x}, *precision_flags(dla, path, x, precision))
    assert_close(actual, run_in_onnx_runtime(model, {"x": x}), TOLERANCE[precision])


def residual_network(x):
    """As CIFAR's ResNets are: a shortcut that changes size is a strided Slice and a Pad of the channels."""
    body = """
        a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
        r = Relu (a)
        c = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (r, w2)
        s = Slice (r, zeros, ends, axes, steps)
        p = Pad (s, pads)
        sum = Add (c, p)
        t = Relu (sum)
        g = GlobalAveragePool (t)
        f = Flatten (g)
        y = Gemm <transB = 1> (f, w3, b3)
    """
    weights = {"w1": floats(16, 3, 3, 3) / 3, "b1": floats(16), "w2": floats(32, 16, 3, 3) / 8}
    weights |= {"w3": floats(10, 32), "b3": floats(10), "pads": ints(0, 8, 0, 0, 0, 8, 0, 0)}
    weights |= {
        "zeros": ints(0, 0),
        "ends": ints(2**63 - 1, 2**63 - 1),
        "axes": ints(2, 3),
        "steps": ints(2, 2),
    }
    return make_model(body, {"x": x}, weights=weights)


@every_build
def test_a_residual_network(dla, precision):
    x = floats(2, 3, 12, 12)
    check_on_dla(dla, residual_network(x), x, precision)


@every_build
def test_operators_that_the_importer_spells_out(dla, precision):
    body = """
        n = LRN <size = 5, alpha = 0.5> (x)
        p = PRelu (n, slopes)
        u = Resize <mode = "nearest"> (p, , scales)
        m = AveragePool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1> (u)
        h = HardSigmoid (m)
        d = ConvTranspose <strides = [2, 2], pads = [1, 1, 1, 1], output_padding = [1, 1]> (h, w)
        y = Elu (d)
    """
    x = floats(1, 12, 5, 6, low=-3, high=3)
    weights = {"slopes": floats(12, 1, 1), "scales": np.float32([1, 1, 2, 2]), "w": floats(12, 5, 3, 3)}
    check_on_dla(dla, make_model(body, {"x": x}, weights=weights), x, precision)


@pytest.mark.parametrize("target", ["nv_full", "nv_large", "nv_small"])
def test_a_quantized_model_is_one_loadable_though_its_output_has_no_scale(dla):
    x = floats(1, 3, 12, 12)
    np.save(data := dla.new_path(".npy"), np.concatenate([x, floats(7, 3, 12, 12)]))
    quantized, report = dla.new_path(".onnx"), dla.new_path(".json")
    checked_call(
        dla, "quantize", dla.path_of(residual_network(x)), "--data", data, "--device", "cpu", "-o", quantized
    )
    assert_close(dla.run(quantized, {"x": x}), run_in_onnx_runtime(onnx.load(quantized), {"x": x}), 1e-2)
    checked_call(dla, "explain", quantized, *dla.device_flags, "--json", report)
    assert json.loads(report.read_text())["dla_subgraphs"] == 1


@every_build
def test_mnist(dla, precision):
    folder = SHARED / "data/models/mnist-8"
    if not folder.exists():
        pytest.skip(f"needs {folder}")
    digits = [
        onnx.numpy_helper.to_array(onnx.load_tensor(each)) for each in sorted(folder.glob("*/input_0.pb"))
    ]
    model = folder / "model.onnx"
    engine = dla.build(model, *precision_flags(dla, model, np.concatenate(digits), precision))
    for digit, label in zip(digits, [7, 3, 0], strict=True):
        logits = dla.run(engine, {"Input3": digit})
        assert logits[0].argmax() == label
        assert_close(logits, run_in_onnx_runtime(onnx.load(model), {"Input3": digit}), TOLERANCE[precision])
