"""Custom operators, through the example plugin."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from harness import assert_close, floats, make_model


@pytest.fixture
def plugin(pumice):
    return ["--plugin", Path(pumice.program).with_name("libexample-plugin.so")]


def rolling_model(x, shapes=None):
    body = "a = Relu(x)  b = example.Roll <shift = -2> (a)  y = Neg(b)"
    model = make_model(body, {"x": x}, shapes=shapes)
    model.opset_import.append(onnx.helper.make_opsetid("example", 1))
    return model


def rolled(x):
    return [-np.roll(np.maximum(x, 0), -2, axis=-1)]


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0), ("fp16", 1e-3)])
def test_a_custom_operator_runs_at_any_precision(pumice, plugin, precision, tolerance):
    x = floats(2, 3, 7)
    actual = pumice.run(rolling_model(x), {"x": x}, *plugin, "--precision", precision)
    assert_close(actual, rolled(x), tolerance)


def test_a_saved_engine_keeps_its_attributes_and_open_sizes(pumice, plugin):
    model = rolling_model(floats(2, 5), shapes={"x": ["rows", "columns"]})
    engine = pumice.build(model, *plugin, "--min-shape", "1x1", "--shape", "2x5", "--max-shape", "4x9")
    for x in floats(1, 9), floats(4, 3):
        assert_close(pumice.run(engine, {"x": x}, *plugin), rolled(x))


def test_a_missing_plugin_is_named(pumice, plugin):
    x = floats(2, 5)
    message = pumice.refusal(rolling_model(x))
    assert "example:Roll" in message and "--plugin" in message
    engine = pumice.new_path(".engine")
    built = pumice.call("build", pumice.path_of(rolling_model(x)), "-o", engine, "--device", "cpu", *plugin)
    assert built.returncode == 0, built.stderr
    message = pumice.failed_run(engine, {"x": x})
    assert "example:Roll" in message and "--plugin" in message


def test_what_a_plugin_refuses_reaches_the_user(pumice, plugin):
    assert "Roll takes one tensor of floats" in pumice.refusal(
        rolling_model(np.ones((2, 5), np.int32)), *plugin
    )


def test_a_file_that_is_no_plugin_is_refused(pumice):
    model = rolling_model(floats(2, 5))
    assert "cannot be loaded" in pumice.refusal(model, "--plugin", "missing.so")
    runtime = Path(pumice.program).with_name("libpumice_runtime.so")
    assert "not a Pumice plugin" in pumice.refusal(model, "--plugin", runtime)
