"""pumice calibrate, and the build flags that take data or scales."""

import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from onnx import helper


def precisions(report):
    return [layer["precision"] for layer in report["layers"] if layer["operation"] == "Conv"]


def test_minmax_scales_from_a_stack_of_samples(cli):
    model = cli.model([helper.make_node("Relu", ["x"], ["y"])], {"x": ("f", [2, 3])})
    samples = cli.save("samples.npy", np.array([[1, 2, 3], [-254, 0, 127], [4, 5, 6]], "f"))
    assert (
        "3 samples"
        in cli.ok("calibrate", model, "--data", samples, "--method", "minmax", "-o", "cache").stdout
    )
    scales = dict(line.split(": ") for line in Path("cache").read_text().splitlines()[1:])
    assert struct.unpack(">f", bytes.fromhex(scales["x"]))[0] == pytest.approx(2)


def test_int8_from_images_through_a_cache_or_directly(cli):
    Path("photos").mkdir()
    star, model = shutil.copy(cli.example / "star.png", "photos/STAR.PNG"), cli.example / "shapes.onnx"
    cli.ok("calibrate", model, "--data", "photos", "-o", "cache")
    int8 = model, "--precision", "int8"
    assert precisions(cli.json("explain", *int8, "--calib", "cache", "--no-run")).count("int8") >= 3
    (cached,), (direct,) = (
        cli.outputs(*int8, "-i", star, *how) for how in (["--calib", "cache"], ["--data", "photos"])
    )
    np.testing.assert_array_equal(cached, direct)
    assert cached.argmax() == 3


def test_layer_precision_overrides_the_rest(cli):
    flags = "--precision", "fp16", "--layer-precision", "/1/*=fp32", "--no-run"
    assert precisions(cli.json("explain", cli.example / "shapes.onnx", *flags)) == [
        "fp16",
        "fp32",
        "fp16",
        "fp16",
    ]


def test_flags_that_would_do_nothing_are_refused(cli):
    model, samples = cli.identity([1, 2]), cli.save("samples.npy", np.ones((3, 2), "f"))
    cli.fails("build", model, "-o", "e", "--calib", "cache", error="usage", says=["--precision int8"])
    cli.fails("build", model, "-o", "e", "--data", samples, error="usage", says=["--precision fp16"])
    cli.fails("calibrate", model, "-o", model, "--data", samples, error="usage", says=["its own model"])
