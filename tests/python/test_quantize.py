"""`pumice quantize` and `pumice strip-qdq`, judged by ONNX Runtime."""

import struct

import numpy as np
import pytest

from harness import assert_close, floats, ints, run_in_onnx_runtime
from rewriting import constants, explained, nodes_under, operators, refusal, rewrite, saved, typed_model

SAMPLES = floats(32, 32, 8, 8)
X = {"x": floats(1, 32, 8, 8, seed=1)}
SAME = "<pads = [1, 1, 1, 1]>"


def two_of_four(weights):
    groups = np.moveaxis(weights, 1, -1).reshape(-1, 4)
    np.put_along_axis(groups, np.argsort(np.abs(groups))[:, :2], 0, axis=1)
    return np.moveaxis(groups.reshape(*np.moveaxis(weights, 1, -1).shape), -1, 1).copy()


def network(dtype=np.float32):
    """A stem, a residual block with a projection, a Concat of unlike ranges, and a classifier."""
    body = f"""
        a = Conv{SAME}(x, wa)
        normal = BatchNormalization(a, gain, bias, bias, gain)
        stem = Relu(normal)
        b = Conv{SAME}(stem, wb, bias)
        inner = Relu(b)
        skip = Conv(stem, ws)
        c = Conv{SAME}(inner, wc)
        sum = Add(c, skip)
        block = Relu(sum)
        d = Conv(block, wd)
        joined = Concat<axis = 1>(block, d)
        e = Conv(joined, we)
        pooled = GlobalAveragePool(e)
        flat = Flatten(pooled)
        y = Gemm<transB = 1>(flat, wy)"""
    weights = {f"w{name}": two_of_four(floats(32, 32, 3, 3, seed=i)) / 6 for i, name in enumerate("abc")}
    weights |= {"ws": floats(32, 32, 1, 1) / 3, "wd": floats(32, 32, 1, 1, seed=1) / 20}
    weights |= {"we": floats(32, 64, 1, 1) / 4, "wy": floats(10, 32)}
    weights |= {"gain": floats(32, low=0.5), "bias": floats(32) / 5}
    weights = {name: value.astype(dtype) for name, value in weights.items()}
    return typed_model(body, {"x": X["x"].astype(dtype)}, weights=weights, shapes={"x": ["n", 32, 8, 8]})


def quantized(pumice, model, *flags, samples=SAMPLES):
    return rewrite(pumice, "quantize", model, "--data", saved(pumice, samples), "--device", "cpu", *flags)


def stripped(pumice, model, *flags):
    cache = pumice.new_path(".cache")
    report = rewrite(pumice, "strip-qdq", model, "--cache", cache, "--device", "cpu", *flags)
    header, *lines = cache.read_text().splitlines()
    assert header == "TRT-8600-EntropyCalibration2"
    entries = (line.rsplit(": ", 1) for line in lines)
    scales = {name: struct.unpack(">f", bytes.fromhex(bits))[0] for name, bits in entries}
    return report | {"cache": cache, "scales": scales}


def dequantizers(model, name):
    """For each input of the node, its DequantizeLinear's scale and zero point, or None."""
    producers, values = {node.output[0]: node for node in model.graph.node}, constants(model)
    sources = [producers.get(tensor) for tensor in next(n for n in model.graph.node if n.name == name).input]
    return [
        (values[n.input[1]], values[n.input[2]]) if n and n.op_type == "DequantizeLinear" else None
        for n in sources
    ]


def fused_layers(pumice, path, *flags):
    layers = explained(
        pumice, path, "--target", "sm_87", "--precision", "int8", "--sparsity", "always", *flags
    )
    return [
        (
            [n for n in layer["nodes"] if "uantizeLinear" not in n],
            layer["precision"],
            layer["sparsity"]["used"],
        )
        for layer in layers["layers"]
        if layer["operation"] in ("Conv", "MatMul")
    ]


@pytest.mark.parametrize("flags", [[], ["--float-weights"]])
def test_the_model_keeps_tensorrts_rules(pumice, flags):
    original = network()
    model = quantized(pumice, original, *flags)["model"]
    assert_close(run_in_onnx_runtime(model, X), run_in_onnx_runtime(original, X), 0.02)
    assert {node.name for node in original.graph.node} <= {node.name for node in model.graph.node}
    assert any(value.dtype == np.int8 and value.ndim == 4 for value in constants(model).values()) != bool(
        flags
    )
    for name, filters in {"conv_a": 32, "conv_b": 32, "conv_e": 32, "gemm_y": 10}.items():
        data, weights, *bias = dequantizers(model, name)
        assert (data[0].shape, weights[0].shape, bias) == ((), (filters,), [None] * len(bias))
        assert all(zero.dtype == np.int8 and not zero.any() for _, zero in (data, weights))
    main, skip = dequantizers(model, "add_sum")
    assert main is None and skip is not None
    joined = [*dequantizers(model, "concat_joined"), dequantizers(model, "conv_e")[0]]
    assert len({float(scale) for scale, _ in joined}) == 1


@pytest.mark.parametrize("flags", [[], ["--float-weights"]])
def test_fp8_codes_mean_the_same_to_onnx_runtime_and_run_on_tensor_cores(pumice, flags):
    original = network()
    report = quantized(pumice, original, "--precision", "fp8", *flags)
    assert report["counts"]["fp8_work"] == 1
    for name in "conv_a", "conv_e", "gemm_y":
        data, weights, *_ = dequantizers(report["model"], name)
        assert {str(zero.dtype) for _, zero in (data, weights)} == {"float8_e4m3fn"}
    expected = run_in_onnx_runtime(report["model"], X)
    assert_close(expected, run_in_onnx_runtime(original, X), 0.05)
    assert_close(pumice.run(report["path"], X), expected, 0.01)
    layers = explained(pumice, report["path"], "--target", "sm_90", "--layer-precision", "*=fp8")["layers"]
    assert {layer["precision"] for layer in layers if layer["operation"] == "Conv"} == {"fp8"}
    assert "FP8" in refusal(
        pumice,
        "strip-qdq",
        report["path"],
        "-o",
        pumice.new_path(".onnx"),
        "--cache",
        pumice.new_path(".cache"),
    )


def test_it_builds_into_the_layers_of_a_cache_and_stays_sparse(pumice):
    path, cache = pumice.path_of(network()), pumice.new_path(".cache")
    assert pumice.call("calibrate", path, "--data", saved(pumice, SAMPLES), "-o", cache).returncode == 0
    insisting = "--layer-precision", "*=int8"
    expected = fused_layers(pumice, path, "--calib", cache, *insisting)
    assert (["conv_c", "add_sum", "relu_block"], "int8", True) in expected
    report = quantized(pumice, path)
    assert fused_layers(pumice, report["path"]) == expected

    plain = stripped(pumice, report["path"])
    layers = fused_layers(pumice, plain["path"], "--calib", plain["cache"], *insisting)
    assert [layer[1:] for layer in layers] == [layer[1:] for layer in expected]
    assert plain["counts"]["fp16_layers"] == 0
    assert not {"QuantizeLinear", "DequantizeLinear", "BatchNormalization"} & set(operators(plain["model"]))
    from_cache = pumice.run(plain["path"], X, "--precision", "int8", "--calib", plain["cache"])
    assert_close(from_cache, run_in_onnx_runtime(network(), X), 0.025)

    again = rewrite(pumice, "quantize", path, "--calib", cache, "--device", "cpu")
    assert (again["counts"], again["fit_samples"]) == (report["counts"], 0)


def test_max_error_keeps_the_sensitive_layer_in_float(pumice):
    # One channel of the second layer's weights is so large that the others round to zero.
    hard = floats(32, 32, 1, 1, seed=2)
    hard[:, 0] = 400
    first = floats(32, 32, 1, 1)
    first[0] = 0
    weights = {"wa": first, "wb": hard, "wy": floats(32, 32, 1, 1, seed=3)}
    original = typed_model("a = Conv(x, wa) b = Conv(a, wb) y = Conv(b, wy)", X, weights=weights)
    plain = "--method", "entropy"
    assert quantized(pumice, original, *plain)["errors"][0]["relative"] > 0.5
    report = quantized(pumice, original, *plain, "--max-error", 0.03)
    assert nodes_under(report, "quantize-sensitive") == ["conv_b"]
    assert dequantizers(report["model"], "conv_b") == [None, None]
    assert_close(run_in_onnx_runtime(report["model"], X), run_in_onnx_runtime(original, X), 0.03)

    # On a DLA, the layer before it has no scale for its result.
    pins = pumice.new_path(".txt")
    plain = stripped(pumice, report["path"], "--layer-precisions-file", pins)
    assert (nodes_under(plain, "strip-fp16"), pins.read_text()) == (
        ["conv_a", "conv_b"],
        "conv_a:fp16,conv_b:fp16\n",
    )


def test_keep_float_takes_patterns(pumice):
    report = quantized(pumice, network(), "--keep-float", "gemm*")
    assert nodes_under(report, "quantize-keep-float") == ["gemm_y"]
    assert dequantizers(report["model"], "gemm_y") == [None, None]
    flags = ["--data", saved(pumice, SAMPLES), "-o", "out.onnx", "--keep-float", "head"]
    assert 'such as "conv_a"' in refusal(pumice, "quantize", network(), *flags)


@pytest.mark.recent_onnx_runtime
def test_an_fp16_model_gets_fp16_scales(pumice):
    model = quantized(pumice, network(np.float16), samples=SAMPLES.astype(np.float16))["model"]
    assert (model.opset_import[0].version, dequantizers(model, "conv_b")[0][0].dtype) == (19, np.float16)
    outputs = run_in_onnx_runtime(model, {"x": X["x"].astype(np.float16)})
    assert_close([outputs[0].astype(np.float32)], run_in_onnx_runtime(network(), X), 0.02)


def test_attention_keeps_its_own_products_in_float_and_shared_weights_share_codes(pumice):
    body = """
        turned = Transpose(w)
        q = MatMul(x, turned)
        k = MatMul(x, turned)
        keys = Transpose<perm = [0, 1, 3, 2]>(k)
        scores = MatMul(q, keys)
        shares = Softmax(scores)
        y = MatMul(shares, x)"""
    original = typed_model(body, X, weights={"w": floats(8, 8) / 2})
    report = quantized(pumice, original)
    assert [n["node"] for n in report["nodes"] if not n["applied"]] == ["matmul_scores", "matmul_y"]
    assert operators(report["model"]).count("DequantizeLinear") == 2
    assert_close(run_in_onnx_runtime(report["model"], X), run_in_onnx_runtime(original, X), 0.02)


def test_models_that_cannot_be_rewritten_are_refused(pumice):
    data = ["--data", saved(pumice, SAMPLES), "-o", "out.onnx"]
    assert "strip-qdq" in refusal(pumice, "quantize", quantized(pumice, network())["path"], *data)
    assert "nothing-to-quantize" in refusal(pumice, "quantize", typed_model("y = Relu(x)", X), *data)
    assert "--data" in refusal(pumice, "quantize", network(), "-o", "out.onnx")
    assert "pumice calibrate" in refusal(pumice, "strip-qdq", network(), "-o", "out.onnx", "--cache", "c")
    assert "two of the outputs" in refusal(pumice, "strip-qdq", network(), "-o", "same", "--cache", "./same")
    body = (
        "q = QuantizeLinear(x, s, z) m = QLinearMatMul(q, s, z, w, s, z, s, z) y = DequantizeLinear(m, s, z)"
    )
    weights = {"s": np.float32(0.1), "z": np.int8(0), "w": np.ones((8, 8), np.int8)}
    operator_form = typed_model(body, X, weights=weights)
    assert "qlinearmatmul_m" in refusal(pumice, "strip-qdq", operator_form, "-o", "out.onnx", "--cache", "c")


@pytest.mark.parametrize(("top", "restored"), [(6, "Clip"), (7.3, "Relu")])
def test_strip_puts_back_an_activation_that_the_codes_imply(pumice, top, restored):
    body = """
        xq = QuantizeLinear(x, xs, middle)
        xd = DequantizeLinear(xq, xs, middle)
        wd = DequantizeLinear(w, ws)
        a = Conv(xd, wd)
        q = QuantizeLinear(a, s, zero)
        y = DequantizeLinear(q, s, zero)"""
    weights = {"xs": np.float32(1 / 127), "middle": np.uint8(128), "ws": np.float32(0.007)}
    weights |= {
        "w": (floats(8, 32, 1, 1) * 127).astype(np.int8),
        "s": np.float32(top / 255),
        "zero": np.uint8(0),
    }
    original = typed_model(body, X, weights=weights)
    report = stripped(pumice, original)
    assert operators(report["model"]) == ["Conv", restored]
    assert report["scales"] == pytest.approx({"x": 1 / 127, "a": top / 127, "y": top / 127})
    assert_close(run_in_onnx_runtime(report["model"], X), run_in_onnx_runtime(original, X), 0.01)


def test_strip_fills_in_only_sound_scales(pumice):
    body = """
        q = QuantizeLinear(x, s, z)
        d = DequantizeLinear(q, s, z)
        pooled = MaxPool<kernel_shape = [2, 2]>(d)
        part = Slice(pooled, first, last, first)
        gate = Sigmoid(part)
        grown = Exp(gate)
        y = Neg(grown)"""
    weights = {"s": np.float32(0.01), "z": np.int8(0), "first": ints(1), "last": ints(9)}
    report = stripped(pumice, typed_model(body, X, weights=weights))
    assert report["scales"] == pytest.approx({"x": 0.01, "pooled": 0.01, "part": 0.01, "gate": 1 / 127})
    assert nodes_under(report, "strip-fp16") == ["neg_y"]


def test_strip_marks_fused_adds_only_if_asked(pumice):
    path = quantized(pumice, network())["path"]
    plain, marked = stripped(pumice, path), stripped(pumice, path, "--unit-add-scales")
    assert marked["scales"] == plain["scales"] | {"c": 1.0} and "c" not in plain["scales"]
    assert marked["errors"] == plain["errors"]
