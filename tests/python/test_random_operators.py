"""The random operators: their distributions, and what repeats."""

import math

import numpy as np
import pytest

from harness import floats, make_model

COUNT = 40_000
X = {"x": np.zeros((4, COUNT // 4), np.float32)}


def draw(pumice, body, outputs="y", inputs=X, seed=1, **weights):
    return pumice.run(make_model(body, inputs, 15, outputs, weights), inputs, "--seed", seed)


def assert_distributed(values, cumulative):
    """Kolmogorov and Smirnov's test, which a true sample fails once in a million times."""
    values = np.sort(values.astype(np.float64), axis=None)
    assert (
        np.abs(cumulative(values) - np.arange(0.5, values.size) / values.size).max() < 2.7 / values.size**0.5
    )


def assert_uncorrelated(a, b):
    assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 5 / a.size**0.5


@pytest.mark.parametrize(("code", "kind"), [(1, np.float32), (10, np.float16), (11, np.float64)])
def test_normal_and_uniform_numbers_have_their_distributions(pumice, code, kind):
    body = f"""a = RandomNormalLike <dtype = {code}, mean = 3.0, scale = 2.0> (x)
               b = RandomNormal <dtype = {code}, shape = [4, {COUNT // 4}]> ()
               c = RandomUniformLike <dtype = {code}, low = -2.0, high = 6.0> (x)
               d = RandomUniform <dtype = {code}, shape = [4, {COUNT // 4}]> ()"""
    a, b, c, d = drawn = draw(pumice, body, "a, b, c, d")
    assert {(each.dtype, each.shape) for each in drawn} == {(np.dtype(kind), X["x"].shape)}
    normal = np.vectorize(lambda x: (1 + math.erf(x / 2**0.5)) / 2)
    assert_distributed(a, lambda x: normal((x - 3) / 2))
    assert_distributed(b, normal)
    assert_distributed(c, lambda x: (x + 2) / 8)
    assert_distributed(d, lambda x: x)
    assert d.min() >= 0 and d.max() < 1
    for first, second in [(a, b), (c, d), (b[0], b[1]), (d[:, 1:], d[:, :-1])]:
        assert_uncorrelated(first, second)


@pytest.mark.parametrize("kind", [np.float32, np.float16])
@pytest.mark.parametrize(("ratio", "share"), [("", 0.5), ("r", 0.75), ("given", 0.75)])
def test_dropout_in_training_mode_drops_its_share_and_scales_the_rest(pumice, kind, ratio, share):
    x = floats(4, COUNT // 4).astype(kind)
    inputs = {"x": x, "given": np.array(0.75, np.float32)}
    body = f"y, kept = Dropout <seed = 3> (x, {ratio}, trains)"
    y, kept = draw(pumice, body, "y, kept", inputs, r=np.float32(0.75), trains=np.bool_(True))
    assert y.dtype == kind and kept.dtype == bool and abs(kept.mean() - (1 - share)) < 0.012
    np.testing.assert_array_equal(y, x * kept / kind(1 - share))


def test_choices_have_their_chances(pumice):
    chances = np.float32([0, 0.1, 0.9, 1])
    [ones] = draw(pumice, "y = Bernoulli <dtype = 6> (x)", inputs={"x": X["x"] + chances[:, None]})
    assert ones.dtype == np.int32 and not ones[0].any() and ones[3].all()
    np.testing.assert_allclose(ones.mean(1), chances, atol=0.015)

    logits = {"x": np.float32([[0, math.log(3), -np.inf], [50, 50, 50 + math.log(2)]])}
    [classes] = draw(pumice, f"y = Multinomial <sample_size = {COUNT}> (x)", inputs=logits)
    shares = [np.bincount(row, minlength=3) / COUNT for row in classes]
    np.testing.assert_allclose(shares, [[0.25, 0.75, 0], [0.25, 0.25, 0.5]], atol=0.012)
    assert classes.dtype == np.int32 and shares[0][2] == 0


def test_a_seed_repeats_a_run_and_nothing_else_does(pumice):
    body = "y = RandomNormalLike (x) own = RandomNormalLike <seed = 5.0> (x)"
    engine = pumice.build(make_model(body, X, outputs="y, own"), "--strip")
    runs = [pumice.run(engine, X, *flags) for flags in (["--seed", 1], ["--seed", 1], ["--seed", 2], [], [])]
    np.testing.assert_array_equal(runs[0][0], runs[1][0])
    assert_uncorrelated(runs[0][0], runs[2][0])
    assert_uncorrelated(runs[3][0], runs[4][0])
    for run in runs:
        np.testing.assert_array_equal(run[1], runs[0][1])


@pytest.mark.parametrize("carried", ["Identity (v)", "Concat <axis = 0> (v, v)"], ids=["rolled", "unrolled"])
def test_each_trip_of_a_loop_draws_anew(pumice, carried):
    body = f"""z, y = Loop (two, , x) <body = g (int64 i, bool go, v) => (again, next, noise) {{
        again = Identity (go) next = {carried}
        noise = RandomUniform <shape = [{COUNT}], seed = 1.0> () }}>"""
    [y] = draw(pumice, body, two=np.int64(2))
    assert_uncorrelated(y[0], y[1])


def test_verify_compares_the_same_draws(pumice):
    body = "n = RandomNormalLike (x) u = RandomUniformLike (x) p = MatMul (n, w) y = Add (p, u)"
    path = pumice.path_of(make_model(body, {"x": floats(9, 16)}, weights={"w": floats(16, 16)}))
    result = pumice.call("verify", path, *pumice.build_flags(path))
    assert result.returncode == 0, result.stdout + result.stderr
