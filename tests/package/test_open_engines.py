"""Engines that are given no shapes, and build for those that come."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pumice
from harness import assert_close, floats, ints, make_model, run_in_onnx_runtime
from package_models import assert_near, classifier, images, logits_of, one_input

CPU = {"device": "cpu", "threads": 1}


def check(engine, model, inputs):
    assert_close(list(engine.run(inputs).values()), run_in_onnx_runtime(model, inputs))


def plans_built(caplog):
    return sum("building a plan" in message for message in caplog.messages)


def test_nearby_shapes_share_a_plan_which_is_saved(caplog):
    engine = pumice.build(classifier(), **CPU)
    assert engine.inputs[0].shape == (1, 3, 8, 8)
    for each in range(2):
        for count in 3, 1, 8, 2, 40, 64, 0:
            assert_near(engine.run(images(count))["logits"], logits_of(images(count)))
        assert plans_built(caplog) == 3, each
        engine = pumice.load(engine.to_bytes(), **CPU)
    assert engine.output_shapes({"image": (100, 3, 8, 8)})["logits"] == (100, 5)
    assert engine.verify(images(5)).passed and engine.verify().passed


def test_threads_that_meet_a_new_shape_build_it_once(caplog):
    engine = pumice.build(classifier(), **CPU)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(engine.run, [images(5)] * 8))
    assert plans_built(caplog) == 1
    for result in results:
        assert_near(result["logits"], logits_of(images(5)))


def test_sizes_that_follow_from_others_need_no_guess():
    body = """
        c = Conv (image, w) all = Concat <axis = 1> (past, new) y = Mul (all, mask)"""
    shapes = {"image": ["n", "c", "h", "w"], "past": ["n", "p"], "new": ["n", "t"], "mask": ["n", "total"]}

    def inputs(side, past, new):
        sizes = {"image": (2, 3, side, 9), "past": (2, past), "new": (2, new), "mask": (2, past + new)}
        return {name: floats(*shape) for name, shape in sizes.items()}

    model = make_model(body, inputs(9, 1, 1), 17, "c, y", {"w": floats(2, 3, 3, 3)}, shapes)
    engine = pumice.build(model, **CPU)
    assert engine.inputs[0].min_shape[1] == engine.inputs[0].max_shape[1] == 3
    for sizes in (9, 0, 5), (100, 5, 1), (3, 70, 2):
        check(engine, model, inputs(*sizes))


def test_many_open_sizes_take_little_memory():
    x = floats(2, 3, 2, 3, 2, 3, 2, 3, 5)
    model = one_input("y = Softmax(x)", x, list("abcdefghi"))
    engine = pumice.build(model, **CPU)
    check(engine, model, {"x": x})
    assert engine.arena_bytes < 1e7


def test_a_picture_whose_size_the_weights_fix():
    body = "p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x) f = Flatten (p) y = MatMul (f, w)"
    model = one_input(body, floats(1, 1, 6, 6), ["n", 1, "h", "w"], weights={"w": floats(9, 2)})
    engine = pumice.build(model, **CPU)
    assert engine.inputs[0].shape == (1, 1, 6, 6)
    check(engine, model, {"x": floats(2, 1, 2, 18)})


def test_a_model_that_needs_one_size_gets_a_plan_for_each():
    model = one_input(
        "s = Shape <start = 1> (x) y = Slice (x, zero, end, one, s)",
        floats(2, 3),
        [2, "n"],
        weights={"zero": ints(0), "one": ints(1), "end": ints(1000)},
    )
    engine = pumice.build(model, **CPU)
    for size in [*range(2, 22), 2]:
        check(engine, model, {"x": floats(2, size)})


@pytest.mark.parametrize(("shape", "words"), [((2, 1, 2, 9), "Conv"), ((2, 2, 9, 9), "2x2x9x9")])
def test_a_shape_that_the_model_cannot_take_is_refused(shape, words):
    model = one_input(
        "y = Conv (x, w)", floats(1, 1, 9, 9), ["n", 1, "h", "w"], weights={"w": floats(1, 1, 3, 3)}
    )
    engine = pumice.build(model, **CPU)
    with pytest.raises(pumice.BadInputError, match=words) as caught:
        engine.run(floats(*shape))
    assert caught.value.id == "input-shape"
    check(engine, model, {"x": floats(2, 1, 3, 9)})


def test_a_plan_widens_and_grows_with_its_own_shapes():
    body = """m = MatMul (x, w) y = MatMul (m, small) s = Cast <to = 7> (n) z = ConstantOfShape (s)"""
    weights = {"w": floats(8, 8) * 100, "small": floats(8, 8) / 100}
    model = make_model(body, {"x": floats(1, 8), "n": np.float32([1])}, 17, "y, z", weights, {"x": [1, "k"]})
    engine = pumice.build(model, precision="fp16", **CPU)
    for scale, count in (1, 5000), (1e4, 3), (1, 50000):
        inputs = {"x": floats(1, 8) * np.float32(scale), "n": np.float32([count])}
        assert_close(list(engine.run(inputs).values()), run_in_onnx_runtime(model, inputs), 1e-2)


def test_a_range_by_the_name_of_a_dimension_is_fixed():
    engine = pumice.build(classifier(), shapes={"batch": "2:4:6"}, **CPU)
    assert (engine.inputs[0].min_shape[0], engine.inputs[0].shape[0], engine.inputs[0].max_shape[0]) == (
        2,
        4,
        6,
    )
    with pytest.raises(pumice.BadInputError, match="2 to 6"):
        engine.run(images(7))
    assert pumice.build(classifier(), max_shapes={"batch": 9}, **CPU).inputs[0].max_shape[0] == 9


@pytest.mark.parametrize("options", [{}, {"strip": True, "shapes": {"batch": 3}}])
def test_an_engine_is_pickled_with_its_seed(options):
    model = one_input("y = RandomUniformLike (x)", floats(1, 4), ["batch", 4])
    engine = pumice.build(model, seed=7, **options, **CPU)
    copy = pickle.loads(pickle.dumps(engine))
    assert repr(copy) == repr(engine)
    np.testing.assert_array_equal(copy.run(floats(3, 4))["y"], engine.run(floats(3, 4))["y"])
