"""pumice-trtexec, with the lines that trtexec's users type."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

ONE_PASS = "--iterations=1 --warmUp=0 --duration=0"
NUMBER = r"[0-9.e+-]+"


def trtexec(cli, line, verdict="PASSED"):
    done = cli.call(*line.split(), program=cli.program.with_name("pumice-trtexec"))
    lines = done.stdout.splitlines()
    assert lines[0].startswith("&&&& RUNNING TensorRT.trtexec ")
    assert lines[-1].startswith(f"&&&& {verdict} TensorRT.trtexec "), done.stderr
    assert done.returncode == (verdict == "FAILED")
    assert all(re.match(r"\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\] \[[VI]\] ", line) for line in lines[1:-1])
    return done.stdout + done.stderr


def exported(name):
    return json.loads(Path(name).read_text())


def test_the_summary_has_the_lines_that_scripts_grep(cli):
    log = trtexec(
        cli, f"--onnx={cli.example}/shapes.onnx --duration=0 --warmUp=5 --iterations=25 --streams=2"
    )
    figures = ", ".join(
        f"{re.escape(name)} = {NUMBER} ms"
        for name in ["min", "max", "mean", "median", *(f"percentile({p}%)" for p in (90, 95, 99))]
    )
    for pattern in [
        f"Engine built in {NUMBER} sec.",
        f"Timing trace has 50 queries over {NUMBER} s",
        rf"Average on 10 runs - GPU latency: {NUMBER} ms - Host latency: {NUMBER} ms \(enqueue {NUMBER} ms\)",
        f"Throughput: {NUMBER} qps",
        *(f"{row}: {figures}" for row in ["Latency", "Enqueue Time", "H2D Latency", "GPU Compute Time"]),
        f"Total GPU Compute Time: {NUMBER} s",
    ]:
        assert re.search(rf"\[I\] {pattern}$", log, re.MULTILINE), pattern
    assert ("runs on the CPU" in log) != cli.has_gpu()


def test_raw_inputs_shapes_and_outputs(cli):
    cli.model([helper.make_node("Neg", ["in:0"], ["../y"])], {"in:0": ("f", ["n", 2])}, ["../y"])
    np.arange(6, dtype="f").tofile("x.raw")
    shapes = "--minShapes=in:0:1x2 --optShapes=*:2x2 --maxShapes='in:0':4x2"
    trtexec(cli, f"--onnx=model.onnx {shapes} --saveEngine=E --skipInference")
    run = f"--loadEngine=E {ONE_PASS} --loadInputs='in:0':x.raw"
    log = trtexec(cli, f"{run} --shapes=in:0:3x2 --exportOutput=o.json --dumpOutput --dumpRawBindingsToFile")
    assert exported("o.json") == [{"name": "../y", "dimensions": "3x2", "values": [0, -1, -2, -3, -4, -5]}]
    assert "../y: (3x2)" in log
    assert np.fromfile(".._y.output.3.2.fp32.raw", "f")[5] == -5
    assert "24 bytes" in trtexec(cli, run, "FAILED")


def test_an_engine_with_open_shapes_is_timed_at_the_shapes_given(cli):
    cli.model([helper.make_node("Neg", ["x"], ["y"])], {"x": ("f", ["n", 2])})
    cli.ok("build", "model.onnx", "-o", "E")
    np.array([1, np.nan, np.inf, -np.inf, 0.5, 2], "f").tofile("x.raw")
    files = "--loadInputs=x:x.raw --exportOutput=o.json"
    assert "Total" in trtexec(cli, f"--loadEngine=E {ONE_PASS} --shapes=x:3x2 {files} --dumpProfile")
    np.testing.assert_array_equal(exported("o.json")[0]["values"], -np.fromfile("x.raw", "f"))


@pytest.mark.parametrize("flag", ["--streams=300", "--percentile=50,200", "--percentile=x", "--idleTime=x"])
def test_a_bad_flag_for_timing_is_refused_before_the_build(cli, flag):
    trtexec(cli, f"--onnx={cli.identity([2])} --saveEngine=E {flag}", "FAILED")
    assert not Path("E").exists()


def test_generated_inputs_are_seeded_and_idle_flags_get_a_notice(cli):
    line = f"--fp16 --workspace=64 {ONE_PASS} --onnx={cli.example}/shapes.onnx --exportOutput="
    assert "--workspace has no effect here" in trtexec(cli, line + "a.json")
    trtexec(cli, line + "b.json")
    assert exported("a.json") == exported("b.json")
    assert len(set(exported("a.json")[0]["values"])) == 4


def test_int8_without_scales_is_for_timing_only(cli):
    line = f"--onnx={cli.example}/shapes.onnx --int8 {ONE_PASS} --profilingVerbosity=detailed"
    assert "good for timing only" in trtexec(cli, line + " --exportLayerInfo=l.json")
    assert "Int8" in {layer["Inputs"][0]["Format/Datatype"] for layer in exported("l.json")["Layers"]}


def test_an_engine_with_made_up_scales_is_timed_and_never_run(cli):
    weights = {"w": np.random.default_rng(0).normal(size=(8, 8, 1, 1)).astype(np.float32)}
    cli.model(
        [helper.make_node("Conv", ["x", "w"], ["y"])], {"x": ("float32", [1, 8, 4, 4])}, constants=weights
    )
    x = np.random.default_rng(1).uniform(0, 255, (1, 8, 4, 4)).astype(np.float32)
    given = ["--input", cli.save("x.npy", x)]
    trtexec(cli, f"--onnx=model.onnx --int8 {ONE_PASS} --saveEngine=made_up.engine")
    assert "good for timing only" in trtexec(cli, f"--loadEngine=made_up.engine {ONE_PASS}")
    cli.ok("bench", "made_up.engine", "--iterations", 1)
    cli.ok("explain", "made_up.engine")
    cli.ok("build", "made_up.engine", "-o", "again.engine")
    for engine in ("made_up.engine", "again.engine"):
        cli.fails("run", engine, *given, error="made-up-scales", says=["--calib"])

    expected = cli.outputs("model.onnx", *given)[0]
    cli.ok("calibrate", "model.onnx", "--data", "x.npy", "--method", "minmax", "-o", "real.cache")
    for flags in (["--calib", "real.cache"], ["--data", "x.npy"], ["--precision", "fp32"]):
        cli.ok("build", "made_up.engine", *flags, "-o", "real.engine")
        assert np.linalg.norm(cli.outputs("real.engine", *given)[0] - expected) < 0.03 * np.linalg.norm(
            expected
        )


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ("--FP16", "Unknown option: --FP16"),
        ("--sparsity=on", "disable, enable or force"),
        ("--iterations 3", "Unknown option: 3"),
        ("--minShapes=x:2", "--optShapes"),
        ("--shapes=z:2", '"z"'),
        ("--useDLACore=2", "0 and 1"),
        ("--plugins=gone.so", "gone.so"),
        ("--int8 --calib=gone", "does not exist"),
    ],
)
def test_failures(cli, flags, says):
    assert says in trtexec(cli, f"--onnx={cli.identity([2])} {flags}", "FAILED")


def test_exports_have_the_keys_of_real_ones(cli):
    real = cli.shared("data/trt/export")
    files = (
        "--exportTimes=t.json --exportProfile=p.json --exportLayerInfo=l.json --profilingVerbosity=detailed"
    )
    assert "Total" in trtexec(cli, f"--onnx={cli.example}/shapes.onnx {ONE_PASS} {files} --dumpProfile")
    assert list(exported("t.json")[0]) == list(exported(real / "resnet-qat.times.json")[0])
    assert list(map(list, exported("p.json")[:2])) == list(
        map(list, exported(real / "resnet-qat.profile.json")[:2])
    )
    assert sum(row["percentage"] for row in exported("p.json")[1:]) == pytest.approx(100, abs=0.01)
    ours, theirs = exported("l.json"), exported(real / "mnist-trt10.layer-info.json")
    assert ours.keys() == theirs.keys()
    assert set.intersection(*map(set, theirs["Layers"])) <= ours["Layers"][0].keys()
    assert ours["Layers"][0]["Inputs"][0].keys() == theirs["Layers"][0]["Inputs"][0].keys()
    older = exported(real / "resnet-qat.layer-info.json")
    for kind, optional in [
        ("Convolution", set()),
        ("Pooling", {"BlendFactor", "AverageCountExcludesPadding"}),
    ]:
        mine, their = (next(x for x in f["Layers"] if x.get("ParameterType") == kind) for f in (ours, older))
        assert their.keys() - optional <= mine.keys()


def line_shapes(log):
    return {re.sub(r"\d[\d.e+-]*", "0", line[22:]).rstrip() for line in log.splitlines() if line[:1] == "["}


def test_the_log_has_the_line_shapes_of_a_real_one(cli):
    logs = cli.shared("data/trt/logs").glob("trt10-*.log")
    real = set().union(*(line_shapes(path.read_text()) for path in logs))
    log = trtexec(cli, f"--onnx={cli.example}/shapes.onnx --duration=0 --warmUp=0 --dumpProfile")
    summary = log[log.index("Starting inference") : log.index("Layer\n") + len("Layer")]
    assert len(line_shapes(summary)) > 15
    assert line_shapes(summary) - real == set()
    options = line_shapes(log[: log.index("Pumice version")])
    assert {line.split(":")[0] for line in options} - {line.split(":")[0] for line in real} == set()


def test_every_flag_of_the_fact_sheet_is_known(cli):
    sheet = cli.shared("facts/trtexec.md").read_text()
    flags = set(re.findall(r"--\w+\b(?!\{)", sheet[sheet.index("## Flags") : sheet.index("## Exit status")]))
    # Caffe and UFF models, and a loadable that only TensorRT can make, are refused.
    refused = {"--deploy", "--model", "--output", "--uff", "--uffInput", "--uffNHWC", "--buildDLAStandalone"}
    done = cli.call("--help", *(flags - refused), program=cli.program.with_name("pumice-trtexec"))
    assert len(flags) > 80
    assert done.returncode == 0, done.stderr


def test_layer_information_has_the_attributes_of_a_convolution(cli):
    conv = helper.make_node("Conv", ["x", "w"], ["c"], group=2, strides=[2, 1], pads=[1, 0, 2, 0])
    cli.model(
        [conv, helper.make_node("Relu", ["c"], ["y"])],
        {"x": ("f", [1, 8, 9, 9])},
        constants={"w": np.ones((6, 4, 3, 1), "f")},
    )
    trtexec(
        cli, "--onnx=model.onnx --fp16 --skipInference --profilingVerbosity=detailed --exportLayerInfo=l.json"
    )
    [layer] = [layer for layer in exported("l.json")["Layers"] if layer.get("ParameterType") == "Convolution"]
    assert (layer["Activation"], layer["HasReLU"]) == ("RELU", 1)
    keys = ["Kernel", "PrePadding", "PostPadding", "Stride", "Dilation", "OutMaps", "Groups", "Weights"]
    assert [layer[key] for key in keys] == [
        [3, 1],
        [1, 0],
        [2, 0],
        [2, 1],
        [1, 1],
        6,
        2,
        {"Type": "Half", "Count": 72},
    ]


@pytest.mark.parametrize("flag", ["plugins", "staticPlugins", "dynamicPlugins"])
def test_plugins_are_loaded(cli, flag):
    model = onnx.load(
        cli.model([helper.make_node("Roll", ["x"], ["y"], domain="example")], {"x": ("f", [3])})
    )
    model.opset_import.append(helper.make_opsetid("example", 1))
    onnx.save(model, "model.onnx")
    np.arange(3, dtype="f").tofile("x.raw")
    line = f"--onnx=model.onnx {ONE_PASS} --loadInputs=x:x.raw --exportOutput=o.json"
    trtexec(cli, f"{line} --{flag}={cli.program.with_name('libexample-plugin.so')}")
    assert exported("o.json")[0]["values"] == [2, 0, 1]


@pytest.mark.parametrize("mode", ["enable", "force"])
def test_a_sparse_qdq_model_lists_its_eligible_layers(cli, mode):
    model = cli.shared("cases/yolo_tiny_sparse_qdq/model.onnx")
    flags = f"--saveEngine=E --int8 --fp16 --sparsity={mode} --useCudaGraph --verbose {ONE_PASS}"
    log = trtexec(cli, f"--onnx={model} {flags}")
    assert int(re.search(r"\(Sparsity\) Found (\d+) layer", log)[1]) >= 12
    assert "Layers Running on GPU" in log
    assert "timing only" not in log
    assert "Engine deserialized" in trtexec(cli, f"--loadEngine=E {ONE_PASS}")


@pytest.mark.parametrize("case", ["slim_resnet_dense", "slim_resnet_pruned"])
def test_a_model_needs_no_other_flag(cli, case):
    assert "Throughput: " in trtexec(cli, f"--onnx={cli.shared(f'cases/{case}/model.onnx')} --duration=0")


def test_two_runs_of_a_depthwise_model_can_be_compared(cli):
    line = f"--fp16 --workspace=64 {ONE_PASS} --onnx={cli.shared('cases/depthwise_n68/model.onnx')}"
    for name in ("a.json", "b.json"):
        trtexec(cli, f"{line} --exportOutput={name}")
    assert exported("a.json") == exported("b.json")
    assert exported("a.json")[0]["dimensions"] == "1x68x32x32"
    assert np.isfinite(exported("a.json")[0]["values"]).all()


def test_each_profile_has_its_own_range(cli):
    cli.model([helper.make_node("Neg", ["x"], ["y"])], {"x": ("f", ["n", 2])}, ["y"])
    first = "--profile=0 --minShapes=x:1x2 --optShapes=x:1x2 --maxShapes=x:2x2"
    second = "--profile=1 --maxShapes=x:16x2 --optShapes=x:8x2 --minShapes=x:3x2"
    log = trtexec(
        cli, f"--onnx=model.onnx {second} {first} --saveEngine=E {ONE_PASS} --dumpOptimizationProfile"
    )
    assert "y with dimensions 1x2" in log
    assert "Model input x (profile 1): min=3x2, opt=8x2, max=16x2" in log
    assert "y with dimensions 8x2" in trtexec(cli, f"--loadEngine=E --useProfile=1 {ONE_PASS}")
    assert "y with dimensions 5x2" in trtexec(cli, f"--loadEngine=E --useProfile=1 --shapes=x:5x2 {ONE_PASS}")
    assert "5x2" in trtexec(cli, f"--loadEngine=E --shapes=x:5x2 {ONE_PASS}", "FAILED")
    assert "has 2 profiles" in trtexec(cli, "--loadEngine=E --useProfile=2", "FAILED")
    assert "profile 0 has no shapes" in trtexec(cli, f"--onnx=model.onnx {second}", "FAILED")
    assert "twice" in trtexec(cli, f"--onnx=model.onnx {first} {first}", "FAILED")


def test_a_shape_tensors_shapes_are_its_values(cli):
    inputs = {"x": ("f", [12]), "size": (np.int64, [2])}
    cli.model([helper.make_node("Reshape", ["x", "size"], ["y"])], inputs, ["y"])
    assert "y with dimensions 3x4" in trtexec(
        cli, f"--onnx=model.onnx --optShapes=size:3x4 --saveEngine=E {ONE_PASS}"
    )
    assert "y with dimensions 3x4" in trtexec(cli, f"--loadEngine=E --shapes=size:3x4 {ONE_PASS}")
    assert '"size"' in trtexec(cli, f"--loadEngine=E --shapes=size:2x6 {ONE_PASS}", "FAILED")
    sizes = "--minShapes=size:1x1 --optShapes=size:2x6 --maxShapes=size:12x12"
    assert "y with dimensions 2x6" in trtexec(cli, f"--onnx=model.onnx {sizes} {ONE_PASS}")
    assert "2 values" in trtexec(cli, "--onnx=model.onnx --optShapes=size:3x2x2", "FAILED")


def test_an_engine_can_be_looked_at_without_a_run(cli):
    trtexec(cli, f"--onnx={cli.identity([2])} --saveEngine=E --skipInference")
    log = trtexec(cli, "--loadEngine=E --timeDeserialize")
    assert "Engine deserialized in" in log and "Starting inference" not in log
    log = trtexec(cli, "--loadEngine=E --getPlanVersionOnly")
    assert re.search(r"Plan was created with Pumice version \d", log) and "deserialized" not in log


def test_a_newer_flag_is_idle_or_refused_as_the_help_says(cli):
    idle = "--useManagedMemory --allocationStrategy=runtime --vc --runtimePlatform=SameAsBuild"
    assert trtexec(cli, f"--onnx={cli.identity([2])} --skipInference {idle}").count("has no effect") == 3
    usage = cli.call("-h", program=cli.program.with_name("pumice-trtexec")).stdout
    listed = set(re.findall(r"--\w+", usage.split("Refused:")[1]))
    assert {"--safe", "--stripWeights", "--loadRefOutputs", "--uff"} <= listed
    for flag in listed:
        assert re.search(f"{flag} is refused: .*\n.*fix: ", trtexec(cli, f"{flag}=1", "FAILED"))


def test_io_formats_choose_the_types_and_layouts(cli):
    model = cli.model([helper.make_node("Neg", ["x"], ["y"])], {"x": ("float32", ["n", 2, 5, 6])})
    x = np.arange(180, dtype=np.float16).reshape(3, 5, 6, 2)
    x.tofile("x.bin")
    line = f"--onnx={model} --shapes=x:3x2x5x6 --loadInputs=x:x.bin --exportOutput=out.json {ONE_PASS}"
    trtexec(cli, f"{line} --inputIOFormats=fp16:chw16+hwc --outputIOFormats=fp16:chw --saveEngine=engine")
    (output,) = exported("out.json")
    assert output["dimensions"] == "3x2x5x6" and output["values"] == (-np.moveaxis(x, -1, 1)).ravel().tolist()
    trtexec(cli, line.replace(f"--onnx={model}", "--loadEngine=engine"))
    assert exported("out.json") == [output]
    assert "would be misread" in trtexec(cli, f"{line} --inputIOFormats=fp16:hwc8", "FAILED")
    assert "2 entries" in trtexec(cli, f"{line} --inputIOFormats=fp16:chw,fp16:chw", "FAILED")
    log = trtexec(
        cli, f"--onnx={model} --inputIOFormats=int8:dla_hwc4 --outputIOFormats=int8:chw32 {ONE_PASS}"
    )
    assert '"x" stays float32' in log and '"y" stays in the format chw' in log
