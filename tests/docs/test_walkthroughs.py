"""Each walk-through runs, and shows what it says that it does."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import pumice
from harness import ROOT, assert_close, floats, run_in_onnx_runtime
from manual import all_blocks

FOLDER = ROOT / "examples/walkthroughs"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def walk(name, *arguments):
    done = subprocess.run([FOLDER / f"{name}.sh", *arguments], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    return " ".join(done.stdout.split())


def report(name):
    return json.loads(Path(f"{name}.json").read_text())


def layer_of(explanation, node):
    return next(layer for layer in explanation["layers"] if node in layer["nodes"])


def declined(layer):
    return {decision["rule"] for decision in layer["decisions"] if not decision["applied"]}


def assert_same_function(first, second):
    models = onnx.load(first), onnx.load(second)
    x = floats(*(size.dim_value for size in models[0].graph.input[0].type.tensor_type.shape.dim))
    assert_close(*(run_in_onnx_runtime(model, {"x": x}) for model in models))


def test_each_has_a_test_and_is_listed():
    names = [script.stem for script in FOLDER.glob("*.sh") if script.stem != "common"]
    assert len(names) == 7
    for name in names:
        assert f"test_{name}" in globals()
        assert f"(walkthroughs/{name}.sh)" in (ROOT / "examples/README.md").read_text()


def test_with_no_folder_nothing_is_left(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert "$ pumice explain" in walk("sparse_orin")
    assert os.listdir() == []


def test_the_readme_quotes_what_explain_prints():
    (quote,) = [block for block in all_blocks() if block.page == "README.md" and block.language == "text"]
    parts = [re.escape(" ".join(part.split())) for part in quote.text.split("...\n")]
    assert re.search(".*".join(parts), walk("sparse_orin"))


def test_sparse_orin():
    text = walk("sparse_orin", ".")
    for node, answers, rule in [
        ("narrow", (True, False, False), "sparse-dla-channels"),
        ("almost", (False, True, False), "sparse-pattern"),
        ("small", (True, True, False), "sparse-dla-gain"),
        ("wide", (True, True, True), None),
    ]:
        layer = layer_of(report("dla"), node)
        assert (layer["device"], layer["precision"]) == ("dla", "int8")
        assert tuple(layer["sparsity"][key] for key in ("pattern", "permitted", "used")) == answers, node
        assert {each for each in declined(layer) if each.startswith("sparse")} == {rule} - {None}
    assert layer_of(report("gpu"), "narrow")["sparsity"]["used"]
    assert "[77, 40:44, 1, 2]" in text and "bound by memory" in text


def test_sparse_qdq():
    walk("sparse_qdq", ".")
    products = [layer for layer in report("sparse")["layers"] if layer["operation"] == "Conv"]
    assert [(layer["precision"], layer["sparsity"]["pattern"]) for layer in products] == [("int8", True)] * 5
    assert all(layer_of(report("sparse"), node)["sparsity"]["used"] for node in ("first", "second"))
    gain = report("gain")
    assert gain["time_source"] == "estimated" and gain["time_ms"] < gain["vs"]["time_ms"]

    inputs, forced = {"x": np.load("x.npy")}, np.load("forced/output_0.npy")
    assert_close([forced], run_in_onnx_runtime(onnx.load("sparse.onnx"), inputs), 0.02)
    (dense,) = run_in_onnx_runtime(onnx.load("dense.onnx"), inputs)
    assert np.linalg.norm(forced - dense) > 0.2 * np.linalg.norm(dense)


def test_pruned_channels():
    text = walk("pruned_channels", ".")
    assert "[odd-widths]" in text and "widths: 128x128 -> 64x32" in text
    (finding,) = (each for each in report("odd")["findings"] if each["rule"] == "odd-widths")
    assert finding["cost_ms"] > 0 and "--align 16" in finding["fix"]
    aligned = pumice.explain("aligned.onnx", target="sm_87", precision="fp16", run=False)
    assert not any("odd-widths" in declined(layer) for layer in aligned.layers)
    before, after = (report("aligned")[side] for side in ("before", "after"))
    assert after["time_source"] == "estimated" and after["time_ms"] < before["time_ms"]
    assert_same_function("dense.onnx", "odd.onnx")


def test_yolo_on_orin():
    text = walk("yolo_on_orin", ".")
    assert "read 64 input channels or fewer" in text and "have no learnt weights" in text
    assert report("prepared")["before"]["dla_subgraphs"] > 1 == report("dla")["dla_subgraphs"]
    convolutions = [layer for layer in report("dla")["layers"] if layer["operation"] == "Conv"]
    assert {(layer["device"], layer["precision"]) for layer in convolutions} == {("dla", "int8")}
    assert any(layer["sparsity"]["used"] for layer in convolutions)


def test_dla_fallback():
    text = walk("dla_fallback", ".")
    assert "no DLA core 64" in text and "the valid ids are 0 and 1" in text
    before = report("before")
    assert before["dla_subgraphs"] == 8 and {layer["precision"] for layer in before["layers"]} == {"fp16"}
    assert [layer_of(before, f"conv{piece}")["device"] for piece in range(10)] == ["cuda"] * 2 + ["dla"] * 8
    assert "dla-subgraphs" in declined(layer_of(before, "conv0"))
    assert "dla-operator" in declined(layer_of(before, "shuffle1"))
    after = report("prepared")["after"]
    assert (after["dla_subgraphs"], after["dla_layers"]) == (1, after["layers"])
    assert_same_function("model.onnx", "prepared.onnx")


def test_depthwise():
    text = walk("depthwise", ".")
    assert (report("verify")["passed"], report("verify")["against"]) == (True, "cpu")
    for node in "depthwise68", "depthwise96", "depthwise1024":
        checked = layer_of(report("verify"), node)
        assert (checked["device"], checked["verdict"]) == ("dla", "right") and checked["own_error"] < 1e-3
        assert "dla-known-fault" in declined(layer_of(report("xavier"), node))
    prepared = pumice.explain("prepared.onnx", target="xavier", precision="fp16", gpu_fallback=False)
    assert not any({"dla-known-fault", "dla-untested-width"} & declined(layer) for layer in prepared.layers)
    assert_same_function("model.onnx", "prepared.onnx")
    assert "1 + 17 = 18 of the 16 banks" in text and "a width of 160 would fit" in text


def test_frame_to_boxes():
    text = walk("frame_to_boxes", ".")
    assert "frames: uint8 1x720x640" in text and "frame class score left top right bottom" in text
    orin = report("orin")
    assert {"frames/Cast", "frames/Pad"} <= set(orin["layers"][0]["nodes"]) and orin["layers"][1][
        "operation"
    ] == "Conv"
    assert [each["applied"] for each in orin["decisions"] if each["rule"] == "gpu-device-counts"] == [True]
    assert Path("boxes.png").read_bytes().startswith(b"\x89PNG")
