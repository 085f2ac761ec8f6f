"""`pumice dla-run`, on a loadable that Pumice compiles and on NVIDIA's own."""

from pathlib import Path

import numpy as np
import pytest
from onnx import helper


@pytest.fixture
def relu(cli):
    """A ReLU of 16x2x3 halves: one surface of six atoms."""
    model = cli.model([helper.make_node("Relu", ["x"], ["y"])], {"x": ("float32", [1, 16, 2, 3])})
    cli.ok("build", model, "--target", "nv_full", "--precision", "fp16", "-o", "e", "--loadable-dir", "dla")
    return next(Path("dla").glob("*.nvdla"))


def test_raw_buffers_go_in_and_come_out(cli, relu):
    values = np.arange(-48, 48, dtype=np.float16)
    values.tofile("in.bin")
    done = cli.ok(
        "dla-run", relu, "--target", "NV_FULL", "--input", "in.bin", "--output-dir", "a/b", "--cycles"
    )
    assert np.array_equal(np.fromfile("a/b/output_0.bin", np.float16), np.maximum(values, 0))
    for words in ("a/b/output_0.bin", "Simulated nv_full", "Estimated", "SDP"):
        assert words in done.stdout


def test_an_input_that_is_left_out_is_zeros(cli, relu):
    done = cli.ok("dla-run", relu, "--target", "nv_full", "--output-dir", "out")
    assert Path("out/output_0.bin").read_bytes() == bytes(192)
    assert "zeros" in done.stderr


def test_bad_input_writes_nothing(cli, relu):
    run = ("dla-run", "--output-dir", "out", "--target")
    Path("cut.nvdla").write_bytes(relu.read_bytes()[:900])
    cli.save("in.npy", np.zeros(96, np.float16))
    cli.fails(*run, "nv_full", "cut.nvdla", error="loadable-damaged", says=["cut.nvdla"])
    cli.fails(*run, "nv_full", "model.onnx", error="loadable-damaged", says=["not an NVDLA loadable"])
    cli.fails(*run, "nv_small", relu, error="loadable-fault", says=["nv_small has only INT8"])
    cli.fails(*run, "orin", relu, error="target", says=["nv_full, nv_large or nv_small"])
    cli.fails(*run, "nv_full", relu, "--input", "in.npy", error="input-size", says=["in.npy", "takes 192"])
    cli.fails(*run, "nv_full", relu, "-i", "in.npy", "-i", "in.npy", error="input-count", says=["1 input"])


def test_nvidias_regression_loadable_in_the_old_layout(cli):
    folder = cli.shared("data/nvdla/regression")
    done = cli.ok("dla-run", folder / "NN_L0_0.nvdla", "--target", "nv_full", "--output-dir", "out")
    assert Path("out/output_0.bin").read_bytes().startswith((folder / "NN_L0_0.out.bin").read_bytes())
    assert "later firmware misreads" in done.stderr
