"""The functions that rewrite, verify and simulate write what their commands write."""

import inspect
import json
import re
import subprocess
from functools import reduce
from pathlib import Path

import numpy as np
import onnx
import pytest

import pumice
from harness import ROOT, floats, run_in_onnx_runtime
from package_models import classifier, images, one_input

MODEL = ROOT / "tests/cli/format1/model.onnx"
CPU, CPU_FLAGS = {"device": "cpu", "threads": 1}, ["--device", "cpu", "--threads", 1]
DATA, TEST_DATA, LABELS = floats(24, 3, 16, 16), floats(6, 3, 16, 16), np.arange(6) % 5


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, array in ("data", DATA), ("test", TEST_DATA), ("labels", LABELS):
        np.save(name, array)


def program(*arguments):
    done = subprocess.run([ROOT / "build/pumice", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_same_as_command(report, *arguments):
    """The command writes over the function's files."""
    written = [Path(file).read_bytes() for file in report["files"]]
    assert dict(report) == json.loads(program(*arguments, "-o", report["files"][0], "--json", "-"))
    assert written == [Path(file).read_bytes() for file in report["files"]]


# The flags that are not keywords of their command's function, and what does their work.
ELSEWHERE = {
    "*": {"json": "Report.save_json", "verbose": "RewriteReport.full_text"},
    "build": {"output": "Engine.save", "loadable-dir": "Engine.save_loadables"},
    "run": {
        "output-dir": "Engine.run",
        "labels": "top_classes",
        "top": "top_classes",
        "draw": "Engine.draw_boxes",
    },
    "wrap": {"plugin": "load_plugin"},
    "bench": {"warmup": "bench.warmup_ms"},
    "explain": {
        "layer": "Explanation.layer",
        "html": "Explanation.save_html",
        "vs": "Explanation.vs",
        "vs-flags": "Explanation.vs",
    },
    "verify": {"model": "Engine.verify.model"},
    "calibrate": {"output": "Calibration.save"},
    "dla-run": {"output-dir": "DlaRun.outputs", "cycles": "DlaRun.operations"},
}


def members_of(thing):
    """A function's parameters, with the options that it unpacks, or a class's methods and fields."""
    if inspect.isclass(thing):
        return {*dir(thing), *getattr(thing.__init__, "__annotations__", ())}
    names = set()
    for name, parameter in inspect.signature(thing).parameters.items():
        options = re.fullmatch(r"Unpack\[(\w+)\]", str(parameter.annotation))
        names |= set(getattr(pumice, options[1]).__annotations__) if options else {name}
    return names


def test_the_self_test_checks_the_device_that_it_is_given():
    report = pumice.self_test(device="cpu", threads=1, iterations=1)
    assert report and "PASSED: 7 builds on cpu" in str(report)
    with pytest.raises(pumice.DeviceUnavailableError):
        pumice.self_test(gpu=63)


def test_every_command_and_flag_is_there():
    commands = re.findall(r"(?m)^  ([a-z-]+) ", program("--help").partition("Subcommands")[2])
    missing, count = [], 0
    for command in commands:
        keywords = {name.replace("_", "-") for name in members_of(getattr(pumice, command.replace("-", "_")))}
        elsewhere = ELSEWHERE["*"] | ELSEWHERE.get(command, {})
        for flag in re.findall(r"(?m)^  (?:-\w,)?--(?!help)([a-z-]+)", program(command, "--help")):
            count += 1
            if flag in elsewhere:
                *owners, member = elsewhere[flag].split(".")
                assert member in (members_of(reduce(getattr, owners, pumice)) if owners else dir(pumice))
            elif not {flag, f"{flag}s", flag.removeprefix("no-")} & keywords:
                missing.append(f"{command} --{flag}")
    assert missing == [] and len(commands) > 10 and count > 200


@pytest.mark.parametrize("given", [(DATA, TEST_DATA, LABELS), ("data.npy", "test.npy", "labels.npy")])
def test_quantize_and_strip_qdq(given):
    samples = dict(zip(("data", "test_data", "labels"), given, strict=True))
    report = pumice.quantize(MODEL, "qdq.onnx", percentile=99.9, keep_float="logits", **samples, **CPU)
    assert report["test_samples"] == 6 and 0 < report["errors"][0]["relative"] < 0.1
    files = "--data", "data.npy", "--test-data", "test.npy", "--labels", "labels.npy"
    assert_same_as_command(
        report, "quantize", MODEL, "--percentile", 99.9, "--keep-float", "logits", *files, *CPU_FLAGS
    )
    report = pumice.strip_qdq("qdq.onnx", "plain.onnx", cache="plain.calib", unit_add_scales=True, **CPU)
    assert_same_as_command(
        report, "strip-qdq", "qdq.onnx", "--cache", "plain.calib", "--unit-add-scales", *CPU_FLAGS
    )


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        (
            {"pattern": "2:4", "permute": False, "data": DATA},
            ["--pattern", "2:4", "--no-permute", "--data", "data.npy"],
        ),
        ({"channels": 0.5, "tied": True, "align": 4}, ["--channels", 0.5, "--tied", "--align", 4]),
    ],
)
def test_prune(options, flags):
    report = pumice.prune(MODEL, "pruned.onnx", target="sm_87", threads=1, **options)
    assert report["errors"][0]["relative"] > 0 and report["summary"] in " ".join(report.full_text.split())
    assert_same_as_command(report, "prune", MODEL, "--target", "sm_87", "--threads", 1, *flags)


def test_a_rewrite_that_is_refused_writes_nothing():
    with pytest.raises(pumice.BadInputError, match="pattern"):
        pumice.prune(classifier(), "out.onnx", pattern="1:4", **CPU)
    with pytest.raises(pumice.BadInputError, match="for INT8"):
        pumice.quantize(classifier(), "out.onnx", data=images(2), precision="fp16")
    assert not Path("out.onnx").exists()


def test_calibrating_for_a_misspelt_target_is_refused():
    with pytest.raises(pumice.BadInputError, match="nv_large"):
        pumice.calibrate(MODEL, data=DATA, target="nv_larg")


def test_dla_prepare_and_the_dlas_options():
    report = pumice.dla_prepare(MODEL, "dla.onnx", target="xavier", threads=1)
    assert report["after"]["dla_layers"] > report["before"]["dla_layers"]
    assert_same_as_command(report, "dla-prepare", MODEL, "--target", "xavier", "--threads", 1)
    explanation = pumice.explain(
        MODEL, target="orin", precision="fp16", dla_core=1, layer_devices={"c2": "gpu"}
    )
    flags = "--target", "orin", "--precision", "fp16", "--dla-core", 1, "--layer-device", "c2=gpu"
    assert explanation.json == program("explain", MODEL, *flags, "--json", "-")
    with pytest.raises(pumice.Error, match="GPU fallback is off"):
        pumice.explain(MODEL, target="orin", precision="fp16", gpu_fallback=False)


def test_a_loadable_is_written_and_simulated():
    x = floats(1, 16, 4, 4)
    model = one_input("y = Conv(x, w)", x, weights={"w": floats(16, 16, 1, 1)})
    engine = pumice.build(model, target="nv_full", precision="fp16")
    (expected,) = run_in_onnx_runtime(model, {"x": x})
    np.testing.assert_allclose(engine.run(x)["y"], expected, atol=1e-2)
    assert 'input 0 "x": FP16 16x4x4, line stride 128' in engine.save_loadables("loadables")
    # An atom holds 16 channels of FP16, so these buffers are channels-last.
    raw = x.transpose(0, 2, 3, 1).astype(np.float16)
    result = pumice.dla_run("loadables/subgraph_0.nvdla", [raw], target="nv_full")
    y = np.frombuffer(result.outputs[0], np.float16, x.size).reshape(1, 4, 4, 16)
    np.testing.assert_allclose(y.transpose(0, 3, 1, 2), expected, atol=1e-2)
    assert result.cycles == sum(operation.cycles for operation in result.operations) > 0
    table = program("dla-run", "loadables/subgraph_0.nvdla", "--target", "nv_full", "-o", "out", "--cycles")
    rows = [line.split() for line in table.partition("\n\n")[0].splitlines()[1:]]
    assert rows == [list(map(str, operation)) for operation in result.operations]
    with pytest.raises(pumice.BadInputError, match=r"inputs\[0\] has 3 bytes"):
        pumice.dla_run("loadables/subgraph_0.nvdla", [b"abc"], target="nv_full")


def test_verify_passes_a_right_engine_and_names_a_wrong_layer():
    verification = pumice.verify(MODEL, seed=3, precision="fp16", **CPU)
    assert verification and verification.fault is None
    assert verification.json == program(
        "verify", MODEL, "--seed", 3, "--precision", "fp16", *CPU_FLAGS, "--json", "-"
    )
    other = onnx.load(MODEL)
    (weights,) = (tensor for tensor in other.graph.initializer if tensor.name == "w2")
    weights.raw_data = (onnx.numpy_helper.to_array(weights) * 2).tobytes()
    onnx.save(other, "other.onnx")
    failed = pumice.build(MODEL, **CPU).verify(DATA[:1], against="cpu", model="other.onnx")
    assert not failed and "c2" in failed["layers"][failed.fault["layer"]]["nodes"]
