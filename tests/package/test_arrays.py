"""Every type and layout of array, in and out."""

import gc
import sys

import ml_dtypes
import numpy as np
import pytest

import pumice
from harness import floats
from package_models import assert_near, one_input

TYPES = [*"?bBhHiIlLefd", ml_dtypes.bfloat16]


def engine_for(example, body="y = Identity(x)"):
    return pumice.build(one_input(body, example), device="cpu", threads=1)


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def misaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


@pytest.mark.parametrize("shape", [(), (2, 3), (0, 3)])
@pytest.mark.parametrize("dtype", TYPES)
def test_each_type_goes_in_and_comes_out(dtype, shape):
    x = np.asarray(floats(*shape, low=0, high=100)).astype(dtype)
    y = engine_for(x).run(x)["y"]
    assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())
    assert y.flags.writeable and not np.shares_memory(x, y)


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x.astype(">f4"),
        lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
        misaligned,
        memoryview,
        OnlyDlpack,
    ],
)
def test_any_layout_gives_the_same_answer(arrange):
    x = floats(3, 5)
    assert_near(engine_for(x, "y = Neg(x)").run({"x": arrange(x)})["y"], -x)


def test_a_numpy_scalar_is_an_array():
    assert engine_for(floats(), "y = Neg(x)").run(np.float32(2))["y"] == -2


def test_outputs_outlive_later_runs_and_the_engine_and_inputs_are_not_kept():
    x = floats(1000)
    engine, references = engine_for(x, "y = Neg(x)"), sys.getrefcount(x)
    first = engine.run(x)["y"]
    assert sys.getrefcount(x) == references
    engine.run(x * 2)
    del engine
    gc.collect()
    assert_near(first, -x)


def test_enqueue_writes_the_callers_arrays():
    x = floats(3, 5)
    engine = engine_for(x, "y = Transpose(x)")
    y = np.empty(engine.output_shapes({"x": x.shape})["y"], np.float32)
    engine.enqueue(x, {"y": y})
    engine.wait()
    assert_near(y, x.T)


@pytest.mark.parametrize(
    ("outputs", "words"),
    [
        (np.empty((3, 5), np.float32).T, "dense"),
        (np.frombuffer(bytes(60), np.float32).reshape(5, 3), "writable"),
        (np.empty((3, 5), np.float32), "5x3"),
        (np.empty((5, 3), np.float64), "float32"),
        ({"z": np.empty((5, 3), np.float32)}, "output-name"),
    ],
)
def test_enqueue_refuses_an_array_that_it_cannot_write(outputs, words):
    with pytest.raises(pumice.BadInputError, match=words):
        engine_for(floats(3, 5), "y = Transpose(x)").enqueue(floats(3, 5), outputs)
