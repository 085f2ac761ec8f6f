"""What ONNX's node tests leave out, against ONNX Runtime: older opsets' meanings, and rarer attributes."""

import itertools

import numpy as np
import pytest

from harness import floats, ints, make_model

IMAGE = floats(2, 4, 7, 9)
CUBE = floats(2, 3, 4)
F32 = np.float32
STATISTICS = {name: floats(4, low=0.5, high=2, seed=seed) for seed, name in enumerate("sbmv")}
ROIS = {"r": F32([[1, 2, 6, 5], [-3, -2, 30, 25], [4, 4, 4.2, 4.1]]), "b": ints(0, 1, 1)}


def case(opset, body, x=IMAGE, outputs="y", **weights):
    return pytest.param(opset, body, x, outputs, weights, id=f"{opset}-{body[:70]}")


CASES = [
    case(7, "y = Softmax <axis = 1> (x)", CUBE),
    case(11, "y = LogSoftmax (x)", CUBE),
    case(11, "y = Hardmax <axis = 1> (x)", CUBE),
    case(13, "y = Softmax <axis = 1> (x)", CUBE),
    case(7, "y = Clip <min = -0.25> (x)"),
    case(11, "y = Clip (x, , m)", m=F32(0.5)),
    case(7, "y = Slice <starts = [1, -3], ends = [1000, -1], axes = [2, 3]> (x)"),
    case(10, "y = Slice (x, s, e, a, k)", s=ints(-1, 99), e=ints(-(2**63), 2), a=ints(3, 2), k=ints(-2, -1)),
    case(10, "y = Slice (x, s, e)", s=ints(0, 3), e=ints(2, 1)),
    case(7, "y = Pad <pads = [0, 0, 1, 2, 0, 0, 3, 0], value = 1.5> (x)"),
    case(11, 'y = Pad <mode = "reflect"> (x, p)', p=ints(0, 0, 2, -1, 0, 0, -2, 3)),
    case(11, "y = Pad (x, p, v)", ints(1, 2), p=ints(1, 1), v=np.int64(2**62 + 1)),
    case(7, "y, z = Split <axis = 3, split = [2, 7]> (x)", outputs="y, z"),
    case(11, "u = Unsqueeze <axes = [-1, 0]> (x) y = Squeeze (u)"),
    case(7, "y = ReduceSum <axes = [1, 3], keepdims = 0> (x)"),
    case(13, "y = ReduceLogSumExp <axes = [-1]> (x)", IMAGE * 200),
    case(13, "y = ReduceMean <axes = [0]> (x)", np.int32([[1, -7], [2, 2]])),
    case(9, "y, z = TopK <k = 3, axis = 2> (x)", outputs="y, z"),
    case(7, "y = Dropout <ratio = 0.5> (x)"),
    case(10, "z, y = Dropout <ratio = 0.5> (x)"),
    case(12, "z, y = Dropout (x)"),
    case(7, "y = BatchNormalization (x, s, b, m, v)", **STATISTICS),
    case(15, "y = BatchNormalization (x, s, b, m, v)", floats(3, 4), **STATISTICS),
    case(
        7,
        "y = BatchNormalization <spatial = 0> (x, s, b, m, v)",
        CUBE,
        **{name: floats(3, 4, low=0.5, seed=seed) for seed, name in enumerate("sbmv")},
    ),
    case(7, "y = LRN <size = 3, alpha = 0.5> (x)"),
    case(7, "y = PRelu (x, s)", s=floats(4, 1, 1)),
    case(7, "y = GlobalLpPool <p = 3> (x)"),
    case(18, "y = LpPool <kernel_shape = [2, 3], strides = [2, 2], ceil_mode = 1> (x)"),
    case(7, 'y = Conv <auto_pad = "SAME_LOWER", strides = [2, 3]> (x, w)', w=floats(5, 4, 2, 4)),
    case(11, "y = Conv <dilations = [2], pads = [3, 0], group = 3> (x, w)", CUBE, w=floats(6, 1, 2)),
    case(11, "y = Conv <pads = [1, 0, 1, 0, 1, 1]> (x, w)", floats(1, 3, 4, 5, 6), w=floats(2, 3, 2, 3, 2)),
    case(11, 'y = ConvTranspose <auto_pad = "SAME_UPPER", strides = [2, 2]> (x, w)', w=floats(4, 2, 3, 3)),
    case(11, 'y = ConvTranspose <auto_pad = "SAME_LOWER", strides = [2, 2]> (x, w)', w=floats(4, 2, 3, 3)),
    case(11, "y = ConvTranspose <output_shape = [14, 17], strides = [2, 2]> (x, w)", w=floats(4, 2, 3, 3)),
    case(11, "y = ConvTranspose <strides = [3], dilations = [2]> (x, w)", CUBE, w=floats(3, 2, 2)),
    case(7, 'y = AveragePool <auto_pad = "SAME_UPPER", kernel_shape = [2, 4], strides = [2, 2]> (x)'),
    case(
        12,
        "y, z = MaxPool <kernel_shape = [2, 3], strides = [2, 2], pads = [1, 1, 1, 0], ceil_mode = 1> (x)",
        outputs="y, z",
    ),
    case(
        7,
        "y = Gemm <alpha = 0.5, beta = 2.0, transA = 1> (x, w, c)",
        floats(3, 4),
        w=floats(3, 5),
        c=floats(4, 1),
    ),
    case(9, "y = MatMul (x, w)", np.int64([[2**40, 1], [3, -4]]), w=np.int64([[5, 6], [7, 8]])),
    case(12, 'y = Einsum <equation = "bhqd,bhkd->bqhk"> (x, w)', w=floats(2, 4, 5, 9)),
    case(12, 'y = Einsum <equation = "...ij, jk, k"> (x, w, v)', w=floats(9, 3), v=floats(3)),
    case(12, 'y = Einsum <equation = "iij,kl->ljk"> (x, w)', floats(3, 3, 2), w=floats(4, 5)),
    case(11, "y = Det (x)", floats(3, 6, 6)),
    case(7, 'y = Upsample <scales = [1.0, 1.0, 2.0, 1.5], mode = "nearest"> (x)'),
    case(9, 'y = Upsample <mode = "linear"> (x, s)', s=F32([1, 1, 2, 2.5])),
    case(10, 'y = Resize <mode = "nearest"> (x, s)', s=F32([1, 1, 0.6, 1.7])),
    case(10, 'y = Resize <mode = "linear"> (x, s)', s=F32([1, 1, 0.6, 1.7])),
    case(13, 'y = Resize <mode = "linear"> (x, , s)', floats(1, 2, 3, 4, 5), s=F32([1, 1, 2, 2, 0.5])),
    case(13, 'y = Resize <mode = "nearest"> (x, , s)', np.uint8(IMAGE * 99 + 99), s=F32([1, 1, 2, 3])),
    case(
        18, 'y = Resize <mode = "linear", antialias = 1, exclude_outside = 1> (x, , , s)', s=ints(2, 4, 3, 4)
    ),
    case(10, "y = RoiAlign <output_height = 2, output_width = 3, spatial_scale = 0.5> (x, r, b)", **ROIS),
    case(16, "y = RoiAlign <output_height = 2, output_width = 3> (x, r, b)", **ROIS),
    case(16, 'y = RoiAlign <mode = "max", output_height = 2, sampling_ratio = 2> (x, r, b)', **ROIS),
    case(7, "y = MaxRoiPool <pooled_shape = [2, 3]> (x, r)", r=F32([[0, 1, 2, 6, 5], [1, 4.5, 3, 20, 12]])),
    case(9, "y = OneHot <axis = 0> (x, d, v)", ints(0, 4, 2), d=ints(4), v=F32([-1, 3])),
    case(9, "y = Scatter <axis = 1> (x, i, u)", floats(2, 3), i=ints([2], [-3]), u=floats(2, 1)),
    case(11, "y, a, b, c = Unique <sorted = 0> (x)", ints(5, 1, 5, -2, 1, 5), "y, a, b, c"),
    case(13, "y = Mod (x, m)", ints(-7, 7, -7, 2**62 + 3), m=ints(3, -3, -3, 10)),
    *[case(13, f"y = Cast <to = {to}> (x)", F32([3.7, 130, 256.5, 300, 70000])) for to in (2, 3, 4, 5)],
    case(13, "y = Cast <to = 9> (x)", F32([0, -0.0, 0.2, -3])),
    case(11, "s = SplitToSequence <axis = 1> (x) y = ConcatFromSequence <axis = 0, new_axis = 1> (s)"),
    case(11, "s = SplitToSequence <axis = 3> (x, n) y = SequenceAt (s, i)", n=np.int64(4), i=np.int64(-1)),
]


@pytest.mark.parametrize("opset, body, x, outputs, weights", CASES)
def test_operator(pumice, opset, body, x, outputs, weights):
    pumice.check(make_model(body, {"x": x}, opset, outputs, weights), {"x": x})


@pytest.mark.parametrize(
    "placement", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn"]
)
@pytest.mark.recent_onnx_runtime
def test_resize_forms(pumice, placement):
    roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
    modes = [f'nearest_mode = "{each}"' for each in roundings] + ['mode = "linear"', 'mode = "cubic"']
    sizes = {"twice": F32([1, 1, 2, 3]), "odd": F32([1, 1, 0.6, 1.5]), "size": ints(2, 4, 4, 12)}
    nodes = [
        f'y{i} = Resize <coordinate_transformation_mode = "{placement}", {mode}> (x, none, {given})'
        for i, (mode, given) in enumerate(itertools.product(modes, ["twice", "odd", "none, size"]))
    ]
    outputs = ", ".join(f"y{i}" for i in range(len(nodes)))
    model = make_model(" ".join(nodes), {"x": IMAGE}, 11, outputs, {**sizes, "none": F32([])})
    pumice.check(model, {"x": IMAGE})


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample_forms(pumice, padding):
    nodes = [
        f'y{i} = GridSample <mode = "{mode}", padding_mode = "{padding}", align_corners = {i % 2}> (x, grid)'
        for i, mode in enumerate(["bilinear", "bilinear", "nearest", "nearest", "bicubic", "bicubic"])
    ]
    inputs = {"x": IMAGE, "grid": floats(2, 5, 6, 2, low=-3, high=3)}
    pumice.check(make_model(" ".join(nodes), inputs, 16, "y0, y1, y2, y3, y4, y5"), inputs)


@pytest.mark.parametrize(
    "op, gates, attributes",
    [
        ("RNN", 1, 'activations = ["Relu", "Tanh"]'),
        ("GRU", 3, "linear_before_reset = 0"),
        ("GRU", 3, "linear_before_reset = 1, clip = 0.7"),
        ("LSTM", 4, "input_forget = 0"),
        (
            "LSTM",
            4,
            'activations = ["HardSigmoid", "Tanh", "Tanh", "Sigmoid", "LeakyRelu", "Softsign"], '
            "activation_alpha = [0.3, 0.1], activation_beta = [0.4]",
        ),
    ],
)
def test_recurrent_layers_both_ways_with_lengths(pumice, op, gates, attributes):
    inputs = {"x": floats(5, 3, 4), "lengths": np.int32([5, 2, 3]), "h": floats(2, 3, 6)}
    weights = {"w": floats(2, gates * 6, 4), "r": floats(2, gates * 6, 6), "b": floats(2, gates * 12)}
    outputs, more = "y, last", ""
    if op == "LSTM":
        outputs, more = "y, last, memory", ", c, p"
        weights |= {"c": floats(2, 3, 6, seed=1), "p": floats(2, 18)}
    settings = f'hidden_size = 6, direction = "bidirectional", {attributes}'
    body = f"{outputs} = {op} <{settings}> (x, w, r, b, lengths, h{more})"
    pumice.check(make_model(body, inputs, 14, outputs, weights), inputs)


def test_a_float16_model_keeps_its_types(pumice):
    inputs = {"x": np.float16(IMAGE)}
    weights = {"w": np.float16(floats(8, 4, 3, 3)), "m": np.float16(floats(8, 5))}
    body = """c = Conv (x, w) y = Relu (c) p = GlobalAveragePool (y)
              f = Flatten (p) g = Gemm (f, m) z = Softmax (g)"""
    pumice.check(make_model(body, inputs, 13, "y, z", weights), inputs, tolerance=2e-3)


def test_outputs_may_be_inputs_constants_or_repeated(pumice):
    body = "y = Identity (x) z = Shape (x) u = Relu (x) v = Identity (u)"
    pumice.check(make_model(body, {"x": CUBE}, 13, "y, z, u, v"), {"x": CUBE})


def test_nodes_may_be_out_of_order(pumice):
    pumice.check(make_model("y = Add (b, a) b = Exp (a) a = Relu (x)", {"x": CUBE}), {"x": CUBE})


@pytest.mark.parametrize(
    "body",
    [
        "y = Gather (x, i)",
        "y = GatherElements <axis = 1> (x, i)",
        "y = GatherND (x, i)",
        "y = ScatterND (x, i, u)",
    ],
)
def test_an_index_out_of_range_fails_the_run(pumice, body):
    inputs = {"x": floats(3, 3), "i": ints([0, 3])}
    message = pumice.failed_run(make_model(body, inputs, weights={"u": floats(1)}), inputs)
    assert "out of range" in message and body.split()[2] + ":y" in message
