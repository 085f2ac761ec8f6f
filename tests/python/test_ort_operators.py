"""ONNX Runtime's own operators, against ONNX Runtime. Those that its CPU lacks are checked written out."""

import json

import numpy as np
import onnx
import pytest

from harness import assert_close, floats, ints, make_model, run_in_onnx_runtime

I32 = np.int32
TOKENS = floats(2, 5, 16)
IMAGE = floats(2, 4, 7, 6)


def codes(*shape, high=256, kind=np.uint8):
    return np.random.default_rng(shape).integers(0, high, shape).astype(kind)


def nibbles(kind, *shape):
    values = codes(*shape, high=16, kind=np.int8) - (8 if kind == onnx.TensorProto.INT4 else 0)
    return values.astype(onnx.helper.tensor_dtype_to_np_dtype(kind))


def case(body, inputs, outputs="y", **weights):
    """`body` is one node, without its domain and its outputs."""
    inputs = inputs if isinstance(inputs, dict) else {"x": inputs}
    return pytest.param(body, inputs, outputs, weights, id=body[:90])


def model_of(body, inputs, outputs="y", weights=None, shapes=None):
    """An output named _ is left out."""
    named = ", ".join(name for name in outputs.split(", ") if name != "_")
    model = make_model(f"{outputs} = com.microsoft.{body}", inputs, 21, named, weights, shapes)
    node = model.graph.node[0]
    node.output[:] = ["" if name == "_" else name for name in node.output]
    return model


NORM = {"g": floats(16, seed=1), "b": floats(16, seed=2), "c": floats(16, seed=3)}
TABLES = {"w": floats(9, 16), "p": floats(8, 16), "t": floats(2, 16), **NORM}
IDS = {"x": codes(2, 5, high=9, kind=I32), "s": codes(2, 5, high=2, kind=I32)}
KEEP = I32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
CONV = {"w": floats(6, 2, 3, 3), "b": floats(6)}
GEMM = {"w": floats(4, 7), "b": floats(4)}

FUSIONS = [
    case("SkipLayerNormalization (x, s, g)", {"x": TOKENS * 1e-4, "s": floats(5, 16) * 1e-4}, **NORM),
    case("SkipLayerNormalization <epsilon = 0.1> (x, x, g, b, c)", TOKENS, "y, _, _, z", **NORM),
    case("SkipSimplifiedLayerNormalization <epsilon = 0.1> (x, x, g, c)", TOKENS[0], "y, _, _, z", **NORM),
    case("EmbedLayerNormalization (x, s, w, p, t, g, b, m)", {**IDS, "m": KEEP}, "y, n, z", **TABLES),
    case("EmbedLayerNormalization (x, , w, p, , g, b, , s)", IDS, "y, n", **TABLES),
    case("SkipLayerNormalization <epsilon = 0.1> (x, x, g)", TOKENS, "y, mean, inverse", **NORM),
    case("SkipSimplifiedLayerNormalization <epsilon = 0.1> (x, x, g)", TOKENS, "y, mean, inverse", **NORM),
    case("BiasGelu (x, b)", TOKENS, **NORM),
    case("FastGelu (x, b)", TOKENS * 3, **NORM),
    case("FastGelu (x)", TOKENS),
    case("QuickGelu (x)", TOKENS),
    case("QuickGelu <alpha = 1.0> (x)", TOKENS),
    *[
        case(f"FusedConv <activation = {activation}, group = 2, strides = [2, 1]> (x, w, b)", IMAGE, **CONV)
        for activation in (
            '"Tanh"',
            '"Sigmoid", auto_pad = "SAME_UPPER"',
            '"LeakyRelu", activation_params = [0.3]',
            '"Clip", activation_params = [-0.5, 0.25]',
            '"HardSigmoid", activation_params = [0.4, 0.3]',
        )
    ],
    case(
        'FusedConv <activation = "Relu", group = 2> (x, w, , z)',
        {"x": IMAGE, "z": floats(2, 6, 5, 4)},
        **CONV,
    ),
    *[
        case(f"FusedGemm <activation = {activation}, transB = 1, beta = 0.5> (x, w, b)", floats(3, 7), **GEMM)
        for activation in (
            '"Relu", alpha = 2.0',
            '"LeakyRelu", activation_alpha = 0.2',
            '"HardSigmoid", activation_alpha = 0.4, activation_beta = 0.3',
            '"Selu", activation_alpha = 0.4, activation_gamma = 1.5',
            '"ScaledTanh", activation_alpha = 2.0, activation_beta = 0.5',
        )
    ],
    case("FusedMatMul <alpha = 0.5, transB = 1> (x, x)", IMAGE),
    case("FusedMatMul <transA = 1> (x, w)", floats(7), w=floats(7, 3)),
    case("FusedMatMul <transBatchA = 1, transBatchB = 1, transA = 1> (x, x)", IMAGE),
    case("TransposeMatMul <transA = 1> (x, x)", IMAGE),
    case(
        "DynamicQuantizeMatMul (x, w, s, z, b)", TOKENS, w=codes(16, 4), s=floats(4), z=codes(4), b=floats(4)
    ),
    case("MatMulIntegerToFloat (x, w, s, s, z)", codes(3, 16), w=codes(16, 4), s=floats(1), z=codes(1)),
]

QKV = {"w": floats(16, 48), "b": floats(48)}
SEPARATE = {"x": TOKENS, "k": floats(2, 7, 16), "v": floats(2, 7, 24)}
ROTARY = {"c": floats(20, 8, seed=1), "s": floats(20, 8, seed=2)}
HALF_ROTARY = {name: table[:, :4].copy() for name, table in ROTARY.items()}

ATTENTIONS = [
    case("Attention <num_heads = 2> (x, w, b, m)", {"x": TOKENS, "m": KEEP}, **QKV),
    case("Attention <num_heads = 2, scale = 0.1> (x, w, b, m)", {"x": TOKENS, "m": I32([2, 5])}, **QKV),
    case("Attention <num_heads = 4> (x, w, b, m)", {"x": TOKENS, "m": I32([4, 5, 1, 2])}, **QKV),
    case("Attention <num_heads = 1> (x, w, b, m)", {"x": TOKENS, "m": I32([[1], [0]])}, **QKV),
    case(
        "Attention <num_heads = 2, mask_filter_value = -2.0> (x, w, b, m, , a)",
        {"x": TOKENS, "m": codes(2, 5, 5, high=2, kind=I32), "a": floats(1, 2, 5, 5)},
        **QKV,
    ),
    case("Attention <num_heads = 2, qkv_hidden_sizes = [12, 12, 24]> (x, w, b)", TOKENS, **QKV),
    case(
        "Attention <num_heads = 2, unidirectional = 1> (x, w, b, m, p)",
        {"x": TOKENS, "m": I32([6, 8]), "p": floats(2, 2, 2, 3, 8)},
        "y, z",
        **QKV,
    ),
    case(
        "QAttention <num_heads = 2> (x, w, b, s, s, m, z, z)",
        {"x": codes(2, 5, 16), "m": KEEP},
        w=codes(16, 48),
        b=floats(48),
        s=np.float32(0.005),
        z=np.uint8(128),
    ),
    case("MultiHeadAttention <num_heads = 2> (x, k, v, b, m)", {**SEPARATE, "m": I32([3, 7])}, b=floats(56)),
    case("MultiHeadAttention <num_heads = 2, unidirectional = 1> (x, x, x)", TOKENS),
    case(
        "MultiHeadAttention <num_heads = 2> (x, k, k, b, , a)",
        {"x": TOKENS, "k": floats(2, 2, 7, 8), "a": floats(2, 1, 5, 7)},
        b=floats(48),
    ),
    case(
        "MultiHeadAttention <num_heads = 2, unidirectional = 1> (x, x, x, b, m, , p, p)",
        {"x": TOKENS, "m": I32([[1] * 8, [1, 0] * 4]), "p": floats(2, 2, 3, 8)},
        "y, pk, pv",
        b=floats(48),
    ),
    case("RotaryEmbedding (x, p, c, s)", {"x": floats(2, 5, 32), "p": ints(3)}, **ROTARY),
    case(
        "RotaryEmbedding <interleaved = 1> (x, p, c, s)",
        {"x": floats(2, 3, 5, 16), "p": codes(2, 5, high=20, kind=np.int64)},
        **ROTARY,
    ),
    case(
        "RotaryEmbedding <num_heads = 2, rotary_embedding_dim = 8> (x, p, c, s)",
        {"x": floats(2, 5, 32), "p": ints(0)},
        **HALF_ROTARY,
    ),
]


def grouped_inputs(tokens, room, lengths):
    """`lengths` are the rows' tokens, with their past."""
    batch = len(lengths)
    return {
        "q": floats(batch, tokens, 64),
        "k": floats(batch, tokens, 32, seed=1),
        "v": floats(batch, tokens, 32, seed=2),
        "pk": floats(batch, 2, room, 16, seed=3),
        "pv": floats(batch, 2, room, 16, seed=4),
        "last": I32(lengths) - 1,
        "total": np.array(max(lengths), I32),
    }


def grouped(settings, inputs, more="", operands="q, k, v, pk, pv", **weights):
    body = f"GroupQueryAttention <{settings} num_heads = 4, kv_num_heads = 2> ({operands}, last, total{more})"
    return case(body, inputs, "y, nk, nv", **weights)


PROMPT, STEP, CHUNK = grouped_inputs(5, 0, [5, 5]), grouped_inputs(1, 6, [7, 4]), grouped_inputs(3, 4, [7])
GROUPED = [
    grouped("", PROMPT, operands="q, k, v, , "),
    grouped("scale = 0.5,", grouped_inputs(5, 0, [3, 5])),
    grouped("do_rotary = 1,", STEP, ", c, s", **ROTARY),
    grouped("do_rotary = 1, rotary_interleaved = 1,", grouped_inputs(5, 9, [5, 2]), ", c, s", **ROTARY),
    grouped("do_rotary = 1, scale = 0.3,", {**CHUNK, "p": ints(9, 2, 4)[None]}, ", c, s, p", **ROTARY),
    grouped(
        "do_rotary = 1, scale = 0.4,",
        {**PROMPT, "p": ints(*range(3, 13)).reshape(2, 5)},
        ", c, s, p",
        **ROTARY,
    ),
    grouped("local_window_size = 2,", CHUNK),
    grouped("local_window_size = 2, scale = 0.5,", grouped_inputs(5, 0, [2, 5])),
    grouped("softcap = 0.5,", {**CHUNK, "a": floats(1, 4, 3, 7)}, ", , , , a"),
    grouped("causal = 0,", grouped_inputs(5, 0, [3, 5])),
    grouped("smooth_softmax = 1,", STEP),
    grouped("", grouped_inputs(2, 9, [6]), ", , , , , h", h=floats(4)),
    grouped("", {**STEP, "q": floats(2, 1, 128)}, operands="q, , , pk, pv"),
]


def nbits(bits, depth, operands="", x=None, **weights):
    blocks = -(-depth // 16)
    body = f"MatMulNBits <bits = {bits}, K = {depth}, N = 6, block_size = 16> (x, w, s{operands})"
    x = floats(2, 3, depth) if x is None else x
    return case(body, x, w=codes(6, blocks, 2 * bits), s=floats(6, blocks), **weights)


ROWS = {"x": ints(3, -1, 0, 4).reshape(2, 2)}
INT4, UINT4 = onnx.TensorProto.INT4, onnx.TensorProto.UINT4
BLOCK_WEIGHTS = [
    nbits(4, 32, x=floats(32)),
    nbits(4, 40, ", z, , b", z=codes(6, 2), b=floats(6)),
    nbits(4, 48, ", z", z=floats(6, 3) * 8),
    nbits(4, 32, ", , g", g=codes(32, high=2, kind=I32)),
    nbits(2, 80, ", z", z=codes(6, 2)),
    nbits(8, 48),
    nbits(8, 40, ", z", z=codes(6, 3)),
    case("GatherBlockQuantized <block_size = 16> (w, x, s)", ROWS, w=nibbles(INT4, 5, 40), s=floats(5, 3)),
    case(
        "GatherBlockQuantized <block_size = 16, gather_axis = 1, quantize_axis = 0> (w, x, s, z)",
        ROWS,
        w=nibbles(UINT4, 20, 6),
        s=floats(2, 6),
        z=nibbles(UINT4, 2, 6),
    ),
    case("GatherBlockQuantized <block_size = 32> (w, x, s)", ROWS, w=codes(5, 32), s=floats(5, 2)),
    case(
        "GatherBlockQuantized <block_size = 16> (w, x, s, z)",
        ROWS,
        w=codes(5, 24),
        s=floats(5, 3),
        z=codes(5, 2),
    ),
    case("GatherBlockQuantized <bits = 8, block_size = 16> (w, x, s)", ROWS, w=codes(5, 32), s=floats(5, 2)),
]


@pytest.mark.parametrize(
    ("body", "inputs", "outputs", "weights"), FUSIONS + ATTENTIONS + GROUPED + BLOCK_WEIGHTS
)
@pytest.mark.recent_onnx_runtime
def test_an_operator_agrees_with_onnx_runtime(pumice, body, inputs, outputs, weights):
    pumice.check(model_of(body, inputs, outputs, weights), inputs)


def halved(tensors):
    return {name: x.astype(np.float16) if x.dtype == np.float32 else x for name, x in tensors.items()}


@pytest.mark.parametrize(
    ("body", "inputs", "outputs", "weights"),
    [FUSIONS[1], FUSIONS[3], ATTENTIONS[6], ATTENTIONS[11], GROUPED[2], BLOCK_WEIGHTS[1], BLOCK_WEIGHTS[7]],
)
def test_a_float16_model_gives_float16(pumice, body, inputs, outputs, weights):
    expected = run_in_onnx_runtime(model_of(body, inputs, outputs, weights), inputs)
    actual = pumice.run(model_of(body, halved(inputs), outputs, halved(weights)), halved(inputs))
    assert_close(actual, list(halved(dict(enumerate(expected))).values()), 3e-3)


LAST = "Transpose <perm = [0, 2, 3, 1]>"
FIRST = "Transpose <perm = [0, 3, 1, 2]>"
CHANNELS = {"g": floats(6, seed=1), "b": floats(6, seed=2), "s": floats(2, 6), "one": ints(1, 2)}
HEADS = "q = Reshape (x0, flat) k = Reshape (x1, flat) v = Reshape (x2, flat)"
MULTI_HEAD = "y = com.microsoft.MultiHeadAttention <num_heads = 2>"
PARTS = {"flat": ints(2, 5, 8), "w": floats(2, 5, 8)}
# Each operator, and the same in others that ONNX Runtime runs on a CPU.
WRITTEN_OUT = [
    (
        "NhwcConv <pads = [1, 0, 1, 0], group = 2> (x, w, b)",
        f"a = {FIRST} (x) f = {FIRST} (w) c = Conv <pads = [1, 0, 1, 0], group = 2> (a, f, b) y = {LAST} (c)",
        IMAGE,
        {"w": floats(4, 3, 2, 3), "b": floats(4)},
    ),
    (
        "GroupNorm <groups = 2, activation = 1> (x, g, b)",
        f"""a = {FIRST} (x) n = GroupNormalization <num_groups = 2> (a, g, b) e = Sigmoid (n) m = Mul (n, e)
            y = {LAST} (m)""",
        IMAGE,
        CHANNELS,
    ),
    (
        "GroupNorm <groups = 3, activation = 0, channels_last = 0, epsilon = 0.1> (x, g, b)",
        "y = GroupNormalization <num_groups = 3, epsilon = 0.1> (x, g, b)",
        floats(2, 6, 3, 4),
        CHANNELS,
    ),
    (
        "SkipGroupNorm <groups = 2, activation = 0> (x, g, b, s, g)",
        f"""u = Unsqueeze (s, one) t = Sum (x, u, g) a = {FIRST} (t)
            n = GroupNormalization <num_groups = 2> (a, g, b) y = {LAST} (n)""",
        IMAGE,
        CHANNELS,
    ),
    (
        "BiasSplitGelu (x, b)",
        "a = Add (x, b) l, r = Split <axis = 2, num_outputs = 2> (a) e = Gelu (r) y = Mul (l, e)",
        TOKENS,
        NORM,
    ),
    ("BiasAdd (x, b, s)", "y = Sum (x, b, s)", TOKENS, {**NORM, "s": floats(2, 5, 16, seed=1)}),
    ("GemmFastGelu (x, w, b)", "p = MatMul (x, w) y = com.microsoft.FastGelu (p, b)", TOKENS, QKV),
    (
        "MultiHeadAttention <num_heads = 2> (x)",
        f"x0, x1, x2 = Split <axis = 3, num_outputs = 3> (x) {HEADS} {MULTI_HEAD} (q, k, v)",
        floats(2, 5, 2, 3, 4),
        PARTS,
    ),
    (
        "MultiHeadAttention <num_heads = 2> (w, x)",
        f"x0 = Identity (w) x1, x2 = Split <axis = 3, num_outputs = 2> (x) {HEADS} {MULTI_HEAD} (q, k, v)",
        floats(2, 5, 2, 2, 4),
        PARTS,
    ),
]


@pytest.mark.parametrize(
    ("body", "plain", "x", "weights"), WRITTEN_OUT, ids=[each[0] for each in WRITTEN_OUT]
)
def test_an_operator_agrees_with_its_written_out_form(pumice, body, plain, x, weights):
    expected = run_in_onnx_runtime(make_model(plain, {"x": x}, 21, weights=weights), {"x": x})
    assert_close(pumice.run(model_of(body, {"x": x}, weights=weights), {"x": x}), expected)


def test_the_simplified_norm_is_in_the_standard_domain(pumice):
    body = "y = SimplifiedLayerNormalization <epsilon = 0.01> (x, g)"
    pumice.check(make_model(body, {"x": TOKENS}, 14, weights=NORM), {"x": TOKENS})


def test_an_encoder_serves_a_range_of_shapes_with_one_attention_layer(pumice):
    body = """e, n = com.microsoft.EmbedLayerNormalization (x, s, t, p, u, g, b, m)
              a = com.microsoft.Attention <num_heads = 2> (e, w, c, n)
              y = com.microsoft.SkipLayerNormalization (a, e, g, b)"""
    weights = {
        **NORM,
        "t": floats(9, 16),
        "p": floats(8, 16),
        "u": floats(2, 16),
        "w": QKV["w"],
        "c": QKV["b"],
    }
    inputs = {**IDS, "m": KEEP}
    model = make_model(body, inputs, weights=weights, shapes=dict.fromkeys(inputs, ("batch", "tokens")))
    sets = [
        {name: x[:rows, :length].copy() for name, x in inputs.items()} for rows, length in [(2, 5), (1, 1)]
    ]
    pumice.check_engine(model, sets, *[f"--max-shape={name}=2x8" for name in inputs])
    flags = [f"--shape={name}=2x8" for name in inputs]
    plan = pumice.call(
        "explain", pumice.path_of(model), "--target", "sm_87", "--precision", "fp16", "--json", "-", *flags
    )
    assert [layer["operation"] for layer in json.loads(plan.stdout)["layers"]].count("Attention") == 1


def test_one_engine_takes_a_prompt_and_then_single_tokens(pumice):
    body = GROUPED[2].values[0]
    shapes = {"q": (2, "new", 64), "k": (2, "new", 32), "v": (2, "new", 32)}
    shapes |= dict.fromkeys(("pk", "pv"), (2, 2, "past", 16))
    flags = []
    for name, shape in shapes.items():
        text = "x".join(map(str, shape))
        flags.append(f"--min-shape={name}={text.replace('new', '1').replace('past', '0')}")
        flags.append(f"--max-shape={name}={text.replace('new', '8').replace('past', '9')}")
    model = model_of(body, STEP, "y, nk, nv", ROTARY, shapes)
    pumice.check_engine(model, [PROMPT, STEP, grouped_inputs(1, 9, [3, 5])], *flags)


def test_a_length_beyond_the_cache_fails_the_run(pumice):
    body, inputs, outputs, weights = GROUPED[2].values
    inputs = {**inputs, "last": I32([9, 3])}
    assert "GroupQueryAttention:y" in pumice.failed_run(model_of(body, inputs, outputs, weights), inputs)


@pytest.mark.parametrize(
    ("body", "outputs", "named"),
    [
        ("Attention <num_heads = 2, do_rotary = 1> (x, w, b)", "y", '"do_rotary"'),
        ("Attention <num_heads = 2, novel = 1> (x, w, b)", "y", 'attribute "novel"'),
        ("Attention <num_heads = 2> (x, w, b, m)", "y", "its mask is int32 8"),
        ("MultiHeadAttention <num_heads = 2> (x, x, x, , , , , , m)", "y", 'input 8 ("m")'),
        ("MultiHeadAttention <num_heads = 2> (x, x, x)", "y, _, _, scores", 'output 3 ("scores")'),
        ("MatMulNBits <K = 16, N = 1, block_size = 16, bits = 3> (x, w, b)", "y", "3 bits"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(pumice, body, outputs, named):
    weights = {**QKV, "m": np.ones(8, I32)}
    assert named in pumice.refusal(model_of(body, {"x": TOKENS}, outputs, weights))
