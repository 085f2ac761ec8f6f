"""Placement on a DLA, and what explain says of it."""

import numpy as np
import onnx
import pytest
from dla_models import Net, layer_of, on_dla, reasons

ORIN, XAVIER = ("--target", "orin"), ("--target", "xavier")
ONES = np.ones


def resize(net, factor, **attributes):
    return net.add("Resize", "", [1.0, 1.0, factor, factor], **attributes)


# Each adds a last node to an input of 1x8x16x16, and gives what its cause must say. None is no cause.
LAYERS = {
    "conv": (ORIN, lambda n: n.conv(8, 8, strides=[8, 8]), None),
    "stride": (ORIN, lambda n: n.conv(8, 8, strides=[9, 1]), "its stride is 9x1; the DLA takes 1 to 8"),
    "padding": (
        ORIN,
        lambda n: n.conv(8, 8, pads=[3] * 4, dilations=[3, 3]),
        "less than the filter, which is 3x3",
    ),
    "weights": (ORIN, lambda n: n.add("Conv", "x"), "weights or its bias are computed"),
    "deconv": (ORIN, lambda n: n.add("ConvTranspose", ONES((8, 4, 2, 2)), strides=[2, 2]), None),
    "deconv_pads": (ORIN, lambda n: n.add("ConvTranspose", ONES((8, 4, 4, 4)), pads=[1] * 4), "no padding"),
    "deconv_groups": (ORIN, lambda n: n.add("ConvTranspose", ONES((8, 1, 2, 2)), group=8), "groups is 8"),
    "pool": (ORIN, lambda n: n.add("MaxPool", kernel_shape=[8, 8]), None),
    "window": (ORIN, lambda n: n.add("MaxPool", kernel_shape=[9, 9]), "window is 9x9; the DLA takes 1 to 8"),
    "mean": (ORIN, lambda n: n.add("AveragePool", kernel_shape=[3, 3], pads=[1] * 4), None),
    "old_mean": (XAVIER, lambda n: n.add("AveragePool", kernel_shape=[3, 3], pads=[1] * 4), "padding out"),
    "global_pool": (ORIN, lambda n: n.add("GlobalAveragePool"), "no GlobalAveragePool"),
    "flatten": (ORIN, lambda n: n.add("Flatten"), "no Flatten"),
    "relu6": (XAVIER, lambda n: n.add("Clip", 0.0, 6.0), None),
    "clip": (ORIN, lambda n: n.add("Clip", -1.0, 1.0), "clips to [-1, 1]"),
    "leaky": ((*XAVIER, "--jetpack", "5.1.2"), lambda n: n.add("LeakyRelu"), None),
    "old_leaky": (XAVIER, lambda n: n.add("LeakyRelu"), "no LeakyRelu in JetPack 4.4.1"),
    "div": (ORIN, lambda n: n.add("Div", 2.0), None),
    "old_div": ((*ORIN, "--jetpack", "6.0"), lambda n: n.add("Div", 2.0), "no Div in JetPack 6.0"),
    "scale": (ORIN, lambda n: n.add("Mul", ONES((8, 1, 1)) * 2), None),
    "old_scale": (XAVIER, lambda n: n.add("Mul", ONES((8, 1, 1)) * 2), "only operands of one shape"),
    "old_scalar": (XAVIER, lambda n: n.add("Add", 2.0), "broadcasts scalar"),
    "old_product": (XAVIER, lambda n: n.add("MatMul", ONES((16, 16))), "no MatMul in JetPack 4.4.1"),
    "min": (ORIN, lambda n: n.add("Min", ONES((8, 1, 1))), None),
    "power": (ORIN, lambda n: n.add("Pow", 2.0), None),
    "computed_power": (ORIN, lambda n: n.add("Pow", "x"), "one of them constant"),
    "max_of_channels": (ORIN, lambda n: n.add("ReduceMax", axes=[1]), None),
    "broadcast": (ORIN, lambda n: n.add("Mul", ONES((16, 1)) * 2), "broadcasts 1x1x16x1 to 1x8x16x16"),
    "norm": (XAVIER, lambda n: n.add("BatchNormalization", *[ONES(8) * 2] * 4), None),
    "concat": (XAVIER, lambda n: n.add("Concat", "x", axis=1), None),
    "concat_axis": (ORIN, lambda n: n.add("Concat", "x", axis=2), "joins along axis 2"),
    "lrn": (XAVIER, lambda n: n.add("LRN", size=5), None),
    "lrn_window": (ORIN, lambda n: n.add("LRN", size=4), "window is 4"),
    "nearest": (ORIN, lambda n: resize(n, 8.0), None),
    "bilinear": (ORIN, lambda n: resize(n, 8.0, mode="linear"), "whole factors of up to 4"),
    "fraction": (ORIN, lambda n: resize(n, 1.5), "resizes 1x8x16x16 to 1x8x24x24"),
    "sizes": (ORIN, lambda n: n.add("Resize", "", "", [1, 8, 32, 32]), "given sizes"),
    "corners": (
        ORIN,
        lambda n: resize(n, 2.0, mode="linear", coordinate_transformation_mode="align_corners"),
        "linear with align_corners",
    ),
    "slice": (ORIN, lambda n: n.add("Slice", [2], [6], [1]), None),
    "slice_step": (ORIN, lambda n: n.add("Slice", [0], [16], [2], [2]), "step is 1x1x2x1"),
    "softmax": (ORIN, lambda n: n.add("Softmax", axis=1), None),
    "no_softmax": (
        (*XAVIER, "--jetpack", "5"),
        lambda n: n.add("Softmax", axis=1),
        "Xavier's DLA no Softmax",
    ),
    "transpose": (ORIN, lambda n: n.add("Transpose", perm=[0, 2, 3, 1]), None),
    "batch_moved": (ORIN, lambda n: n.add("Transpose", perm=[1, 0, 2, 3]), "the batch"),
    "five_axes": (ORIN, lambda n: n.add("Reshape", [1, 2, 4, 16, 16]), "1x2x4x16x16"),
    "integers": (ORIN, lambda n: n.add("Cast", to=6).add("Add", n.last), "is int32"),
    "comparison": (ORIN, lambda n: n.add("Greater", 0.0), "compares only INT8"),
    "fp32": ((*ORIN, "--layer-precision", "relu*=fp32"), lambda n: n.add("Relu"), "asks for fp32"),
    "pinned": ((*ORIN, "--layer-device", "relu*=GPU"), lambda n: n.add("Relu"), "asks for the GPU"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_stays_and_runs_or_names_its_cause(cli, name):
    flags, build, cause = LAYERS[name]
    net = build(Net(cli, [1, 8, 16, 16]))
    layer = layer_of(net.explain(*flags), net.last)
    if cause is None:
        assert (layer["device"], layer["dla_subgraph"]) == ("dla", 0), reasons(layer)
        assert net.error_against_cpu(*flags) < 3e-3
    else:
        assert (layer["device"], layer["dla_subgraph"]) == ("cuda", None)
        assert cause in reasons(layer, "dla-")


def test_the_default_is_orin_in_fp16_and_says_so(cli):
    model = Net(cli, [1, 8, 4, 4]).conv(8, 8).save()
    done = cli.ok("explain", model, "--device", "dla")
    assert "the precision is fp16" in done.stderr
    text = " ".join(done.stdout.split())
    for words in ["dla (orin), fp16", "JetPack 6 ", "even where the GPU would be faster", "approximate"]:
        assert words in text
    assert "measured" not in text


def test_another_jetsons_fault_is_mentioned_only_where_the_board_is_assumed(cli):
    model = Net(cli, [1, 68, 8, 8]).conv(1, 68, group=68).save()
    assumed = cli.ok("explain", model, "--device", "dla").stderr
    assert "Orin is assumed" in assumed and "NaNs on Xavier" in assumed
    assert "Xavier" not in cli.ok("explain", model, *ORIN).stderr


def test_a_reduction_over_the_batch_falls_back(cli):
    report = Net(cli, [2, 8, 4, 4]).add("ReduceMax", axes=[0], name="most").explain(*ORIN)
    assert "reduces over the batch" in reasons(layer_of(report, "most"), "dla-")


def test_mnist_is_divided_as_a_xavier_was_seen_to(cli):
    report = cli.json("explain", cli.shared("data/models/mnist-8/model.onnx"), *XAVIER, "--jetpack", "4.6")
    assert report["dla_subgraphs"] == 4
    assert not {"Plus30", "Plus112", "Times212"} & on_dla(report)


def test_a_pad_that_the_passes_would_fold_splits_the_model_and_a_bias_does_not(cli):
    net = Net(cli, [1, 8, 8, 8]).conv(8, 8).add("Add", ONES((8, 1, 1))).add("Relu")
    report = net.add("Pad", [0, 0, 1, 1] * 2, name="pad").conv(8, 8, pads=[0] * 4).explain(*ORIN)
    assert report["dla_subgraphs"] == 2
    assert [(len(layer["nodes"]), layer["device"]) for layer in report["layers"]] == [
        (3, "dla"),
        (1, "cuda"),
        (1, "dla"),
    ]
    assert all(layer["time_source"] == "estimated" and layer["time_ms"] > 0 for layer in report["layers"])


def test_a_layer_too_big_for_the_buffer_shows_the_arithmetic(cli):
    net = Net(cli, [1, 512, 3, 176]).conv(512, 4)
    layer = layer_of(net.explain(*XAVIER), net.last)
    assert "3 x 1408 entries" in reasons(layer, "dla-buffer")
    assert "1 + 17 = 18 of the 16 banks" in reasons(layer, "dla-buffer")
    assert "a width of 160 would fit; in INT8" in layer["decisions"][0]["fix"]
    assert net.explain(*XAVIER, "--calib", net.cache())["dla_subgraphs"] == 1
    assert "refused as too large" in reasons(net.explain(*ORIN, "--calib", "cache")["layers"][0], "dla-known")


def test_an_axis_that_is_too_long_falls_back(cli):
    assert "longer than 8192" in reasons(Net(cli, [1, 2, 1, 8193]).add("Relu").explain(*ORIN)["layers"][0])
    assert "at most 4096" in reasons(Net(cli, [4097, 2, 1, 1]).add("Relu").explain(*ORIN)["layers"][0])


def pieces_between_fallbacks(cli):
    """Ten pieces. The first has more arithmetic than the light ones, but far larger tensors at its border."""
    net = Net(cli, [1, 16, 128, 128]).conv(16, 16, 1, name="wide")
    net.add("Neg").add("Slice", [0, 0], [16, 16], [2, 3])
    for i in range(9):
        net.conv(16, 16, 1 if i == 4 else 5, name=f"piece{i}").add("Neg")
    return net


def test_the_subgraphs_that_save_most_stay_counting_their_borders(cli):
    net = pieces_between_fallbacks(cli)
    report = net.explain(*XAVIER)
    assert report["dla_subgraphs"] == 8
    assert on_dla(report) == {f"piece{i}" for i in range(9) if i != 4}
    assert "holds 8 subgraphs in JetPack 4.4.1, and its own ranks 10 of 10" in reasons(
        layer_of(report, "wide")
    )
    assert "wide" in on_dla(net.explain(*XAVIER, "--layer-device", "wide=dla"))
    assert net.explain(*XAVIER, "--jetpack", "5.1.1")["dla_subgraphs"] == 10
    assert net.error_against_cpu(*XAVIER) < 4e-3


def test_a_comparison_puts_down_to_borders_what_a_fallback_costs_its_neighbours(cli):
    net = Net(cli, [1, 8, 8, 8]).conv(8, 8).conv(8, 8).conv(8, 8)
    report = net.explain(*ORIN, "--vs-flags=--layer-device conv1=gpu")
    causes = {each["name"]: each["cause"] for each in report["differences"]}
    assert [causes[f"conv{i}"] for i in range(3)] == ["DLA borders", "device", "DLA borders"]


def test_without_fallback_every_cause_comes_at_once(cli):
    net = Net(cli, [1, 8, 40, 40]).add("Erf").conv(8, 8, strides=[9, 9], pads=[3] * 4).add("Flatten")
    says = ["3 layers cannot run", 'Erf "erf0"', "stride is 9x9", "padding is 3x3", 'Flatten "flatten2"']
    cli.fails("build", net.save(), *ORIN, "--no-gpu-fallback", "-o", "e", error="dla-no-fallback", says=says)
    asked = ["--layer-device", "*=gpu", "--no-gpu-fallback"]
    assert "no layer runs on the DLA" in cli.ok("build", "model.onnx", *ORIN, *asked, "-o", "e").stderr


@pytest.mark.parametrize(
    ("flags", "error", "says"),
    [
        ("--device dla --dla-core 64", "dla-core", "the valid ids are 0 and 1"),
        ("--target nv_full --dla-core 1", "dla-core", "the valid id is 0"),
        ("--device dla --dla-core two", "dla-core", "0 or 1"),
        ("--target xavier --jetpack 6", "jetpack", "one of 4.4.1, 5.1.1"),
        ("--target orin --jetpack 7.0", "jetpack", "one of 5.1.1, 6.0, 6, 7.2.2"),
        ("--target nv_small --jetpack 6", "jetpack", "not a Jetson"),
        ("--device dla --precision fp32", "dla-precision", "fp16 or int8"),
        ("--device dla --target sm_87", "target-device", "orin, xavier"),
        ("--device cuda --target orin", "target-device", "sm_87"),
        ("--target odin", "unknown-target", "nv_large"),
        ("--device cpu --dla-core 0", "usage", "--device dla"),
        ("--device dla --layer-device nothing=gpu", "layer-device", '"conv0"'),
        ("--device dla --layer-device conv0=tpu", "usage", "dla, gpu"),
        ("--target orin --loadable-dir d", "loadable-target", "only TensorRT"),
        ("--device dla --loadable-dir d", "loadable-target", "only TensorRT"),
        ("--target nv_small --loadable-dir d", "no-loadable", "pumice explain"),
    ],
)
def test_bad_flags(cli, flags, error, says):
    model = Net(cli, [1, 8, 4, 4]).conv(8, 8).save()
    cli.fails("build", model, *flags.split(), "-o", "e", error=error, says=[says])


def test_a_range_of_shapes_falls_back_and_one_shape_does_not(cli):
    net = Net(cli, ["n", 8, 4, 4]).conv(8, 8)
    ranged = (*ORIN, "--min-shape", "1x8x4x4", "--shape", "2x8x4x4", "--max-shape", "4x8x4x4")
    assert 'dla-dynamic-shape: Conv "conv0": "x" is n x 8' in reasons(net.explain(*ranged)["layers"][0])
    assert net.error_against_cpu(*ranged, shape=[3, 8, 4, 4]) < 2e-3
    assert net.explain(*ORIN, "--shape", "2x8x4x4")["dla_subgraphs"] == 1


def test_a_qdq_model_needs_a_cache_before_jetpack_7(cli):
    def rounded(net):
        return net.add("QuantizeLinear", 0.03, np.int8(0)).add("DequantizeLinear", 0.03, np.int8(0))

    net = rounded(rounded(Net(cli, [1, 8, 4, 4])).conv(8, 8, name="conv"))
    report = net.explain(*ORIN)
    assert report["dla_subgraphs"] == 0
    assert "takes no Q/DQ model" in reasons(layer_of(report, "conv"), "dla-explicit-quantization")
    assert "strip-qdq" in cli.ok("explain", "model.onnx", *ORIN).stderr
    layer = layer_of(net.explain(*ORIN, "--jetpack", "7.2.2"), "conv")
    assert (layer["device"], layer["precision"]) == ("dla", "int8")
    assert net.error_against_cpu(*ORIN, "--jetpack", "7.2.2") < 0.03


def test_quantize_says_that_its_model_leaves_the_dla(cli):
    net = Net(cli, [1, 8, 4, 4]).conv(8, 8)
    done = cli.ok("quantize", net.save(), "--calib", net.cache(), *ORIN, "-o", "q.onnx")
    assert "the new model leaves the DLA" in done.stdout
    assert "strip-qdq" in done.stdout


def test_dla_prepare_refuses_a_target_where_every_float_layer_falls_back(cli):
    model = Net(cli, [1, 8, 4, 4]).conv(8, 8).save()
    cli.fails(
        "dla-prepare", model, "--target", "nv_small", "-o", "p", error="prepare-target", says=["nv_full"]
    )


def test_a_layer_that_lacks_a_scale_runs_in_fp16_or_falls_back(cli):
    net = Net(cli, [1, 8, 8, 8]).conv(8, 8).conv(8, 8).conv(8, 8).add("Sigmoid")
    cache = ("--calib", net.cache(without=["x"]))
    layers = net.explain(*ORIN, *cache)["layers"]
    assert [layer["precision"] for layer in layers] == ["fp16", "int8", "int8", "fp16"]
    assert '"x" has no scale' in reasons(layers[0], "dla-int8")
    assert 1e-3 < net.error_against_cpu(*ORIN, *cache) < 0.03
    first = layer_of(net.explain("--target", "nv_large", *cache), "conv0")
    assert first["device"] != "dla"
    assert "scale" in reasons(first)
    assert net.error_against_cpu("--target", "nv_large", *cache) < 0.03


def test_a_tensor_that_may_overflow_fp16_gets_a_warning(cli):
    net = Net(cli, [1, 8, 4, 4]).add("Mul", "x").add("ReduceMean", axes=[1])
    assert "dla-fp16-range" in cli.ok("explain", net.save(), *ORIN).stderr


@pytest.mark.parametrize(("size", "stays"), [(1, True), (1000, False)])
def test_samples_that_overflow_fp16_send_their_layers_to_the_gpu(cli, size, stays):
    net = Net(cli, [1, 8, 4, 4]).add("Relu").add("Mul", "relu0", name="square").add("Sqrt")
    x = cli.save("data.npy", (size * net.random.uniform(0.5, 1, net.shape)).astype("f"))
    flags = *ORIN, "--precision", "fp16", "--data", x
    report = net.explain(*flags)
    assert on_dla(report) == ({"relu0", "square"} if stays else {"relu0"})
    assert ("measured near or beyond" in reasons(layer_of(report, "square"))) != stays
    np.testing.assert_allclose(cli.outputs("model.onnx", "-i", x, *flags)[0], np.load(x), rtol=2e-3)


def test_the_warning_follows_squares_from_the_gpu_onto_the_dla(cli):
    net = Net(cli, [1, 8, 4, 4]).add("Pow", 2.0).add("ReduceMean", axes=[1]).add("Add", 1e-5, name="add")
    report = net.add("Sqrt").explain(*XAVIER, "--jetpack", "5.1.1")
    assert on_dla(report) == {"add"}
    assert "in FP16, though it" in reasons(layer_of(report, "add"), "dla-fp16-range")


@pytest.mark.parametrize(
    ("shape", "flags", "used", "says"),
    [
        ([1, 128, 32, 32], ORIN, True, ""),
        ([1, 128, 2, 2], ORIN, False, "every condition holds, but it is bound by memory"),
        ([1, 128, 2, 2], (*ORIN, "--sparsity", "always"), True, ""),
        ([1, 128, 32, 32], (*ORIN, "--sparsity", "off"), False, "sparsity is off"),
        ([1, 64, 32, 32], ORIN, False, "64 input channels, and only more than 64"),
        ([1, 128, 32, 32], (*ORIN, "--layer-precision", "*=fp16"), False, "only INT8"),
        ([1, 128, 32, 32], XAVIER, False, "Xavier's DLA has no sparse"),
    ],
)
def test_each_condition_of_sparsity_is_named(cli, shape, flags, used, says):
    net = Net(cli, shape).conv(shape[1], 128, sparse=True)
    [layer] = net.explain(*flags, "--calib", net.cache())["layers"]
    permitted = used or "holds" in says or "is off" in says
    assert layer["sparsity"] == {"pattern": True, "permitted": permitted, "used": used}
    assert says in reasons(layer, "sparse")
    assert bool(reasons(layer, "sparse")) != used


@pytest.mark.parametrize(
    ("channels", "says"),
    [
        (64, ""),
        (68, "known-fault"),
        (80, "untested-width"),
        (96, "known-fault"),
        (128, ""),
        (1024, "known-fault"),
    ],
)
def test_depthwise_widths_are_warned_of_only_on_xavier(cli, channels, says):
    net = Net(cli, [1, channels, 32, 32]).conv(1, channels, group=channels)
    for flags, expected in (XAVIER, says), (ORIN, ""):
        found = reasons(net.explain(*flags)["layers"][0])
        assert [word for word in ("known-fault", "untested-width") if word in found] == expected.split()


def test_the_heaviest_pieces_of_the_shuffled_network_stay(cli):
    model = cli.shared("cases/dla_shuffle_split/model.onnx")
    report = cli.json("explain", model, *XAVIER)
    assert report["dla_subgraphs"] == 8
    assert {"piece8", "piece9", "piece10", "piece11"} <= on_dla(report)
    for node in onnx.load(model).graph.node:
        assert node.name in on_dla(report) or reasons(layer_of(report, node.name), "dla-")


@pytest.mark.parametrize(
    ("model", "says"),
    [
        ("depthwise_n68/model.onnx", ["NaNs"]),
        ("depthwise_n96/model.onnx", ["wrong values"]),
        (
            "depthwise_n1024/model_32x32.onnx",
            ["passes the documented formula", "reported to fail", "1 + 6 = 7 of the 16 banks"],
        ),
    ],
)
def test_the_reported_depthwise_layers_get_the_warning(cli, model, says):
    path = cli.shared(f"cases/{model}")
    text = " ".join(cli.ok("explain", path, *XAVIER).stdout.split())
    assert all(words in text for words in ["Warning [dla-known-fault]", *says])
    assert "dla-known-fault" in cli.ok("build", path, *XAVIER, "-o", "e").stderr


def test_each_sparse_layer_of_the_detector_says_why_it_gains_nothing(cli):
    case = cli.shared("cases/yolo_tiny_sparse_calib")
    report = cli.json("explain", case / "model.onnx", *ORIN, "--calib", case / "calibration.cache")
    sparse = [layer for layer in report["layers"] if layer["sparsity"]["pattern"]]
    assert (report["dla_subgraphs"], len(sparse)) == (1, 12)
    for layer in sparse:
        is_wide = layer["inputs"][0]["shape"][1] > 64
        assert ("bound by memory" if is_wide else "more than 64") in reasons(layer, "sparse")
