"""`pumice.onnx_backend`, by hand and under ONNX's own runner."""

import unittest

import numpy as np
import onnx
import onnx.backend.test
import pytest

import pumice
from harness import floats, ints, make_model
from package_models import assert_near, classifier, images, logits_of, one_input
from pumice import onnx_backend


@pytest.mark.parametrize(("options", "builds"), [({}, 1), ({"strip": True}, 2)])
def test_an_open_engine_serves_every_shape(options, builds):
    prepared = onnx_backend.prepare(classifier(), threads=1, **options)
    for count in 2, 5, 2:
        outputs = prepared.run([images(count)])
        assert_near(outputs[0], logits_of(images(count)))
        assert outputs["best"].shape == (count,)
    assert len(prepared._engines._values) == builds


def test_an_input_with_no_rank_takes_any():
    model = one_input("y = Relu(x)", floats(2))
    model.graph.input[0].type.tensor_type.ClearField("shape")
    prepared = onnx_backend.prepare(model)
    for x in floats(3), floats(2, 4):
        assert_near(prepared.run([x]).y, np.maximum(x, 0))


def test_each_value_that_decides_a_shape_gets_its_engine():
    x = floats(12)
    prepared = onnx_backend.prepare(make_model("y = Reshape(x, shape)", {"x": x, "shape": ints(1, 12)}))
    for shape in (3, 4), (6, 2):
        assert_near(prepared.run({"x": x, "shape": ints(*shape)}).y, x.reshape(shape))


def test_an_input_may_replace_its_initializer():
    prepared = onnx_backend.prepare(
        make_model("y = Add(x, w)", {"x": floats(2), "w": floats(2)}, weights={"w": floats(2)})
    )
    x = floats(2, seed=1)
    assert_near(prepared.run([x]).y, x + floats(2))
    assert_near(prepared.run({"x": x, "w": x}).y, x + x)


def test_a_node_runs_alone():
    node = onnx.helper.make_node("Clip", ["x", "", "most"], ["y"])
    assert_near(onnx_backend.run_node(node, [floats(9), np.float32(0)]).y, np.minimum(floats(9), 0))


def test_it_says_what_it_cannot_do():
    assert onnx_backend.is_compatible(classifier())
    assert not onnx_backend.is_compatible(one_input("y = local.No(x)", floats(1)))
    assert onnx_backend.supports_device("CPU") and not onnx_backend.supports_device("CUDA:99")
    with pytest.raises(pumice.DeviceUnavailableError):
        onnx_backend.prepare(classifier(), "TPU")


@pytest.mark.filterwarnings("ignore")
def test_onnxs_runner_passes_with_it():
    cases = onnx.backend.test.BackendTest(onnx_backend).test_cases["OnnxBackendNodeModelTest"]
    names = (
        "basic_conv_with_padding",
        "reshape_negative_dim",
        "top_k",
        "nonzero_example",
        "if",
        "cast_FLOAT_to_BFLOAT16",
    )
    result = unittest.TestSuite(cases(f"test_{name}_cpu") for name in names).run(unittest.TestResult())
    assert (result.testsRun, result.errors, result.failures, result.skipped) == (6, [], [], [])
