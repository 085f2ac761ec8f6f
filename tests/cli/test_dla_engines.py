"""Engines for a DLA as they are saved, run, timed and verified, by pumice and by pumice-trtexec."""

import os
import re

import numpy as np
import pytest
from dla_models import Net, relative_error
from test_trtexec import ONE_PASS, exported, trtexec


def mixed(cli):
    net = Net(cli, [1, 8, 8, 8]).conv(8, 16).add("Relu").add("Transpose", perm=[1, 0, 2, 3])
    return net.add("Transpose", perm=[1, 0, 3, 2]).conv(16, 8)


@pytest.mark.parametrize("target", ["orin", "xavier", "nv_full"])
def test_a_saved_engine_runs_and_says_where(cli, target):
    net = mixed(cli)
    assert 1e-5 < net.error_against_cpu("--target", target) < 2e-3
    first = np.load("out/output_0.npy")
    assert "in 2 subgraphs" in cli.ok("build", "model.onnx", "--target", target, "--strip", "-o", "e").stdout
    notes = cli.ok("run", "e", "-i", "x.npy", "-o", "out", "--device", "dla").stderr
    assert ("bit-accurate" if target == "nv_full" else "approximate") in notes
    assert f"on this machine's {'GPU' if cli.has_gpu() else 'CPU'}" in notes
    np.testing.assert_allclose(np.load("out/output_0.npy"), first, atol=1e-6)


def test_an_engine_is_rebuilt_for_its_own_target_or_another_device(cli):
    cli.ok(
        "build", mixed(cli).save(), "--target", "xavier", "--jetpack", "5.1.1", "--dla-core", "1", "-o", "e"
    )
    summary = cli.ok("build", "e", "-o", "again").stdout
    assert "core 1 of Xavier's DLA" in summary
    assert "JetPack 5.1.1" in summary
    assert cli.json("explain", "e", "--target", "nv_full", "--dla-core", "0")["target"] == "nv_full"
    assert cli.json("explain", "e", "--device", "cpu", "--no-run")["dla_subgraphs"] == 0


def test_samples_calibrate_a_target_that_has_only_int8(cli):
    net = mixed(cli)
    data = cli.save("data.npy", net.random.normal(size=(8, 8, 8, 8)).astype("f"))
    assert net.explain("--target", "nv_small", "--data", data)["dla_subgraphs"] == 2
    assert net.error_against_cpu("--target", "nv_small", "--data", data) < 0.08


def test_a_noisy_tensor_keeps_its_scale_for_a_target_that_has_only_int8(cli):
    net = Net(cli, [1, 8, 8, 8]).add("Add", 400.0).conv(8, 8, 1)
    data = "--data", cli.save("data.npy", net.random.normal(size=(8, 8, 8, 8)).astype("f"))
    calibrate = "calibrate", net.save(), *data, "-o", "cache"
    build = "build", "model.onnx", "--target", "nv_large", "--no-gpu-fallback", "-o", "e"
    assert "stays in floating point" in cli.ok(*calibrate).stderr
    cli.fails(*build, "--calib", "cache", error="dla-no-fallback", says=["its --target has only INT8"])
    assert "keeps its scale" in cli.ok(*calibrate, "--target", "nv_large").stderr
    cli.ok(*build, "--calib", "cache")
    assert "keeps its scale" in cli.ok(*build, *data).stderr
    cli.fails(*calibrate, "--target", "nv_lrage", error="target-device", says=["nv_large"])


@pytest.mark.parametrize("target", ["orin", "nv_full"])
def test_bench_gives_the_estimate_and_calls_it_one(cli, target):
    flags = (mixed(cli).save(), "--target", target)
    report = cli.json("bench", *flags, "--layers")
    assert (report["time_source"], report["simulated"], report["dla_subgraphs"]) == ("estimated", True, 2)
    assert report["compute_ms"]["median"] == pytest.approx(
        sum(layer["time_ms"] for layer in report["layers"])
    )
    assert {layer["time_source"] for layer in report["layers"] if layer["device"] == "dla"} == {"estimated"}
    assert report["simulation_ms"] > 0
    assert "estimated, not measured" in cli.ok("bench", *flags).stdout


def test_each_subgraph_of_an_open_target_is_a_loadable_that_runs(cli):
    cli.ok("build", mixed(cli).save(), "--target", "nv_full", "-o", "e", "--loadable-dir", "dla")
    assert sorted(os.listdir("dla")) == ["subgraph_0.nvdla", "subgraph_1.nvdla"]
    cli.ok("dla-run", "dla/subgraph_0.nvdla", "--target", "nv_full", "--output-dir", "raw")
    assert os.path.getsize("raw/output_0.bin") >= 16 * 8 * 8 * 2


@pytest.mark.parametrize("has_output_scale", [True, False])
def test_what_build_prints_is_enough_to_use_an_int8_loadable(cli, has_output_scale):
    net = Net(cli, [1, 8, 4, 4]).conv(8, 8)
    flags = "--target", "nv_small", "--calib", net.cache(without=[] if has_output_scale else [net.last])
    text = cli.ok("build", net.save(), *flags, "-o", "e", "--loadable-dir", ".").stdout
    buffer = r"put \d .*: INT8 8x4x4, line stride 32, surface stride 128, scale (\S+), zero point 0"
    scale, *output_scales = map(float, re.findall(buffer, text))
    assert len(output_scales) == (1 if has_output_scale else 2)
    codes = net.random.integers(-60, 60, (4, 4, 8), np.int8)
    codes.tofile("x.bin")
    cli.ok("dla-run", "subgraph_0.nvdla", "--target", "nv_small", "--input", "x.bin", "--output-dir", "raw")
    actual = sum(
        np.fromfile(f"raw/output_{i}.bin", np.int8)[:128] * step for i, step in enumerate(output_scales)
    )
    [expected] = cli.outputs(
        "e", "-i", cli.save("x.npy", (codes * scale).astype("f").transpose(2, 0, 1)[None])
    )
    np.testing.assert_allclose(actual.reshape(4, 4, 8), expected[0].transpose(1, 2, 0), atol=1e-5)


@pytest.mark.parametrize("target", ["orin", "nv_full"])
def test_verify_judges_the_layers_inside_a_subgraph(cli, target):
    model = Net(cli, [1, 8, 8, 8]).conv(8, 8).conv(8, 8).add("Erf").conv(8, 8).save()
    report = cli.json("verify", model, "--target", target)
    assert report["passed"]
    assert [layer["verdict"] for layer in report["layers"]] == ["right"] * len(report["layers"])
    assert all(0 < layer["own_error"] < 1e-3 for layer in report["layers"] if layer["device"] == "dla")
    assert sum(layer["device"] == "dla" for layer in report["layers"]) >= 3


def test_trtexec_says_why_layers_fall_back_and_marks_every_time(cli):
    files = "--exportTimes=t.json --exportProfile=p.json --dumpProfile --saveEngine=e"
    log = trtexec(cli, f"--onnx={mixed(cli).save()} --useDLACore=1 --allowGPUFallback --verbose {files}")
    assert re.findall(r"\[DlaLayer\] (.*)", log) == ["{ForeignNode[conv0...relu1]}", "{ForeignNode[conv4]}"]
    assert re.search(r"layer transpose2.* is not supported on DLA, falling back to GPU\. .*the batch", log)
    timed = re.findall(r".*(?:Throughput:|Latency:|Time:|Walltime:|latency:|=== Profile).*", log)
    assert len(timed) >= 10
    assert all(line.endswith("(estimated)") for line in timed)
    assert exported("t.json")[0]["timeSource"] == exported("p.json")[0]["timeSource"] == "estimated"
    assert exported("t.json")[0]["computeMs"] == pytest.approx(cli.json("explain", "e")["time_ms"], rel=1e-4)
    assert "rebuilt" not in trtexec(cli, f"--loadEngine=e --useDLACore=0 {ONE_PASS}")
    assert "0 and 1" in trtexec(cli, "--loadEngine=e --useDLACore=64", "FAILED")


@pytest.mark.parametrize(
    ("flags", "verdict", "says"),
    [
        ("--memPoolSize=dlaSRAM:0.5,workspace:1024MiB", "PASSED", "in 1 subgraph"),
        ("--memPoolSize=dlaGlobalDRAM:4K --allowGPUFallback", "PASSED", "the pool dlaGlobalDRAM has 4096"),
        ("--memPoolSize=dlaLocalDRAM:4K", "FAILED", "inner tensors of its subgraph take 8192 bytes"),
        ("--memPoolSize=dlaSRAM:3", "FAILED", "a power of 2"),
        ("--memPoolSize=dlaSRAM:2", "FAILED", "Orin's DLA has 1 MiB"),
        ("--memPoolSize=dlaSRAM:big", "FAILED", "a number of MiB"),
        ("--memPoolSize=sram:1", "FAILED", "dlaSRAM"),
        ("--layerDeviceTypes=conv1:DLA,*:GPU", "PASSED", "Switching to GPU for layer conv0"),
        ("--layerDeviceTypes=conv1:NPU", "FAILED", "dla, gpu"),
        ("--layerPrecisions=conv1:fp32", "FAILED", "asks for fp32"),
        ("--dlaTarget=xavier --jetpack=4.6.1", "PASSED", "stand in for those of 4.6.1"),
        ("--int8", "PASSED", "good for timing only"),
        ("--useDLACore=64", "FAILED", "the valid ids are 0 and 1"),
        ("--buildDLAStandalone", "FAILED", "--loadable-dir"),
    ],
)
def test_trtexec_flags(cli, flags, verdict, says):
    model = Net(cli, [1, 16, 16, 16]).conv(16, 16).conv(16, 16).save()
    assert says in trtexec(cli, f"--onnx={model} --useDLACore=0 {ONE_PASS} {flags}", verdict)


def test_the_sparse_detectors_line(cli):
    case = cli.shared("cases/yolo_tiny_sparse_calib")
    flags = "--profilingVerbosity=detailed --sparsity=force --verbose --allowGPUFallback --useDLACore=0"
    log = trtexec(cli, f"--onnx={case}/model.onnx --int8 --fp16 --calib={case}/calibration.cache {flags}")
    assert int(re.search(r"\(Sparsity\) Found (\d+) layer", log)[1]) >= 12
    assert "[DlaLayer] {ForeignNode[stem...head]}" in log
    assert "bound by memory" in log


def test_mnists_line(cli):
    model = cli.shared("data/models/mnist-8/model.onnx")
    log = trtexec(cli, f"--onnx={model} --verbose --fp16 --useDLACore=0 --allowGPUFallback")
    assert re.findall(r"\[GpuLayer\] (.*)", log) == ["Times212_reshape0"]


def test_the_depthwise_line_gives_the_same_output_on_the_dla(cli):
    model = cli.shared("cases/depthwise_n68/model.onnx")
    line = f"--fp16 --workspace=64 {ONE_PASS} --onnx={model} --exportOutput="
    trtexec(cli, line + "gpu.json")
    assert "in 1 subgraph" in trtexec(cli, line + "dla.json --useDLACore=0")
    assert relative_error(exported("dla.json")[0]["values"], exported("gpu.json")[0]["values"]) < 1e-3
