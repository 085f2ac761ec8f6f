"""Sizes that a model computes in floats, on an engine with a range. The floats' roundings decide them."""

import numpy as np
import pytest

from harness import assert_close, floats, ints, make_model, run_in_onnx_runtime

# Each gives `r` from the float `f`, a size.
FORMULAS = [
    "a = Div (f, k6) r = Floor (a)",
    "a = Mul (f, k13) r = Identity (a)",
    "a = Mul (f, k7) r = Ceil (a)",
    "a = Mul (f, odd) b = Add (a, k7) r = Floor (b)",
    "a = Div (f, three) r = Ceil (a)",
    "a = Div (f, three) b = Mul (a, three) r = Floor (b)",
    "a = Div (k41, f) r = Mul (a, f)",
    "a = Div (k41, f) b = Min (a, k13) r = Mul (b, f)",
    "a = Mul (f, k6) b = Sub (k41, a) c = Floor (b) r = Abs (c)",
    "a = Mul (f, k6) b = Greater (a, k15) r = Where (b, a, f)",
    "a = Mod <fmod = 1> (f, k13) r = Mul (a, k41)",
]
NUMBERS = {"k6": 0.6, "k7": 0.7, "k13": 1.3, "odd": 0.70710678, "three": 3, "k15": 15, "k41": 41}


def renamed(formula, index):
    """With names of its own, so that all the formulas fit one model."""
    words = formula.replace("(", "( ").replace(")", " )").replace(",", " ,").split()
    return " ".join(f"{word}{index}" if word in ("a", "b", "c", "r") else word for word in words)


def check_lengths(pumice, model, lengths, shape=lambda n: (n,)):
    least, most = ("x".join(map(str, shape(n))) for n in (min(lengths), max(lengths)))
    inputs = [{"x": floats(*shape(n))} for n in lengths]
    pumice.check_engine(model, inputs, "--min-shape", f"x={least}", "--max-shape", f"x={most}")


@pytest.mark.parametrize(("dtype", "code"), [(np.float32, 1), (np.float64, 11)])
def test_sizes_follow_each_rounding(pumice, dtype, code):
    # A remainder in Float64 is followed only for whole numbers.
    formulas = FORMULAS if dtype == np.float32 else FORMULAS[:-1]
    body = f"s = Shape (x) f = Cast <to = {code}> (s) "
    for i, formula in enumerate(formulas):
        body += f"{renamed(formula, i)} n{i} = Cast <to = 7> (r{i}) y{i} = Expand (one, n{i}) "
    weights = {name: dtype(value) for name, value in NUMBERS.items()} | {"one": np.float32(1)}
    outputs = ", ".join(f"y{i}" for i in range(len(formulas)))
    model = make_model(body, {"x": floats(1)}, 17, outputs, weights, {"x": ["n"]})
    check_lengths(pumice, model, [*range(1, 32), 41, 47, 50, 60, 90, 110, 700])


def test_a_range_of_floats(pumice):
    body = "s = Size (x) f = Cast <to = 1> (s) y = Range (start, f, step)"
    weights = {"start": np.float32(0), "step": np.float32(0.7)}
    model = make_model(body, {"x": floats(1)}, weights=weights, shapes={"x": ["n"]})
    check_lengths(pumice, model, [1, 7, 8, 14, 21])


def resize_model(attributes, scales, shape=(1, 2, "h", "w")):
    body = f"y = Resize <{attributes}> (x, , scales)"
    weights = {"scales": np.float32([1, 1, *scales])}
    return make_model(body, {"x": floats(1, 2, 1, 1)}, 18, weights=weights, shapes={"x": shape})


@pytest.mark.parametrize("mode", ["linear", "nearest"])
@pytest.mark.recent_onnx_runtime
def test_resizing_by_a_scale(pumice, mode):
    model = resize_model(f'mode = "{mode}"', [1.3, 0.70710678])
    check_lengths(pumice, model, [2, 10, 30, 50, 90, 170], lambda n: (1, 2, n, n))


def test_resizing_by_a_quotient_of_sizes(pumice):
    """41 / h * h falls short of 41 for some h, and ONNX Runtime then gives 40 rows."""
    body = """
        s = Shape <start = 2> (x) f = Cast <to = 1> (s) q = Div (wanted, f)
        scales = Concat <axis = 0> (ones, q) y = Resize <mode = "linear"> (x, , scales)"""
    weights = {"wanted": np.float32([41, 13]), "ones": np.float32([1, 1])}
    model = make_model(body, {"x": floats(1, 1, 1, 1)}, 18, weights=weights, shapes={"x": [1, 1, "h", "w"]})
    check_lengths(pumice, model, [5, 11, 22, 37, 41, 47, 55], lambda n: (1, 1, n, n))


@pytest.mark.parametrize(
    "attributes",
    [
        'mode = "linear"',
        'mode = "cubic"',
        'mode = "linear", antialias = 1',
        'mode = "nearest", nearest_mode = "floor", coordinate_transformation_mode = "asymmetric"',
    ],
)
def test_a_resize_that_keeps_its_size_copies(pumice, attributes):
    ranged = pumice.build(
        resize_model(attributes, [1.1, 1.1]), "--min-shape", "x=1x2x4x4", "--max-shape", "x=1x2x20x20"
    )
    for shape in [(1, 2, 5, 9), (1, 2, 5, 12), (1, 2, 15, 12)]:
        inputs, fixed = {"x": floats(*shape)}, resize_model(attributes, [1.1, 1.1], shape)
        expected = run_in_onnx_runtime(fixed, inputs)
        assert_close(pumice.run(fixed, inputs), expected)
        assert_close(pumice.run(ranged, inputs), expected)


def test_exact_arithmetic_still_proves_sizes_equal(pumice):
    """So the open size of the Reshape is known to be 4, as the weights need."""
    body = """
        s = Shape (x) f = Cast <to = 1> (s) h = Mul (f, quarter) c = Ceil (h) n = Cast <to = 7> (c)
        m = Mul (n, four) e = Expand (one, m) t = Concat <axis = 0> (n, rest)
        r = Reshape (e, t) y = MatMul (r, w)"""
    weights = {"quarter": np.float32(0.25), "one": np.float32(1), "four": ints(4), "rest": ints(-1)}
    model = make_model(body, {"x": floats(1)}, weights=weights | {"w": floats(4, 3)}, shapes={"x": ["n"]})
    check_lengths(pumice, model, [1, 6, 16])
