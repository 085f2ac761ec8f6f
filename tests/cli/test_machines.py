"""Other people's GPUs and compilers. A stand-in driver reports each one's attributes, and runs nothing."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

HERE = Path(__file__).parent
ROOT = HERE.parents[1]

# Name, sm, multiprocessors, MHz, the memory's MHz and bits, KiB for a block, MiB, and 1 if it is integrated.
# An Orin's memory figures are as false here as its driver's are.
NANO = "Orin", 87, 8, 1020, 612, 128, 163, 7623, 1
NANO_4GB = "Orin", 87, 4, 1020, 612, 64, 163, 3600, 1
NX = "Orin", 87, 8, 1173, 918, 256, 163, 15656, 1
AGX = "Orin", 87, 16, 1300, 1300, 128, 163, 62841, 1
AGX_AT_30_WATTS = "Orin", 87, 8, 612, 612, 256, 163, 30623, 1
THOR = "NVIDIA Thor", 110, 20, 1575, 0, 0, 227, 125772, 1
SPARK = "NVIDIA GB10", 121, 48, 2500, 8533, 256, 99, 122570, 1
T4 = "Tesla T4", 75, 40, 1590, 5001, 256, 64, 15360, 0
RTX_2080_TI = "NVIDIA GeForce RTX 2080 Ti", 75, 68, 1545, 7000, 352, 64, 11264, 0
A40 = "NVIDIA A40", 86, 84, 1740, 7251, 384, 99, 46068, 0
A10G = "NVIDIA A10G", 86, 80, 1710, 6251, 384, 99, 23028, 0
L4 = "NVIDIA L4", 89, 58, 2040, 6251, 192, 99, 23034, 0
L40S = "NVIDIA L40S", 89, 142, 2520, 9001, 384, 99, 46068, 0
RTX_4090 = "NVIDIA GeForce RTX 4090", 89, 128, 2520, 10501, 384, 99, 24564, 0
H100 = "NVIDIA H100 80GB HBM3", 90, 132, 1980, 2619, 5120, 227, 81559, 0
FUTURE = "NVIDIA Future", 150, 200, 2500, 14001, 512, 227, 98304, 0


def machine(*gpus, cuda=13000):
    """The environment of a process that sees these GPUs."""
    folder = Path.cwd() / "driver"
    folder.mkdir(exist_ok=True)
    names = set(re.findall(r'"(cu\w+)"', (ROOT / "src/targets/cuda/runtime/driver.cpp").read_text()))
    (folder / "rest.c").write_text(
        "".join(f"__attribute__((weak)) int {n}() {{ return 0; }}\n" for n in names)
    )
    rows = ",".join(f'{{"{name}",{",".join(map(str, rest))}}}' for name, *rest in gpus)
    flags = "-shared", "-fPIC", f"-DGPUS={rows}", f"-DVERSION={cuda}", "-o", folder / "libcuda.so.1"
    subprocess.run(["cc", *flags, HERE / "stand_in_driver.c", folder / "rest.c"], check=True)
    paths = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    return {**os.environ, "LD_LIBRARY_PATH": paths, "XDG_CACHE_HOME": str(folder)}


def ok(cli, env, *arguments):
    done = cli.call(*arguments, env=env)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def model(cli):
    weights = np.random.default_rng(0).standard_normal((16, 16, 3, 3), np.float32)
    conv = helper.make_node("Conv", ["x", "w"], ["y"])
    return cli.model([conv], {"x": ("float32", [1, 16, 8, 8])}, constants={"w": weights})


def nvrtc(cli, version):
    """The path that `pumice devices` gives for it."""
    found = re.search(rf"NVRTC\s+{version}[.\d]*\s+\((.*?)\)", cli.ok("devices").stdout)
    if not found:
        pytest.skip(f"needs NVRTC {version}, which scripts/test installs")
    return found[1]


def peaks(cli, env, model, *flags):
    """The GB/s, FP16 TFLOPS and INT8 TOPS that a plan goes by."""
    done = ok(cli, env, "explain", model, "--device", "cuda", "--no-run", "--json", "-", *flags)
    roofline = json.loads(done.stdout)["roofline"]
    # Plans count on 88% of the bandwidth.
    return roofline["memory_gb_per_s"] / 0.88, *(
        roofline["tera_operations"][kind] for kind in ("fp16", "int8")
    )


@pytest.mark.parametrize(
    ("gpu", "datasheet"),
    [
        (NANO, (102, 17, 33)),
        (NANO_4GB, (51, 8.5, 17)),
        (NX, (102, 19, 38)),
        (AGX, (205, 43, 85)),
        (AGX_AT_30_WATTS, (205, 10, 20)),
        (SPARK, (273, 125, 250)),
        (A40, (696, 150, 299)),
        (A10G, (600, 70, 140)),
        (L4, (300, 121, 242)),
        (L40S, (864, 362, 733)),
        (RTX_4090, (1008, 165, 661)),
    ],
)
def test_a_plan_goes_by_the_datasheet(cli, model, gpu, datasheet):
    assert peaks(cli, machine(gpu), model) == pytest.approx(datasheet, rel=0.04)


def test_only_geforce_cards_halve_fp16(cli, model):
    for gpu, ratio in (T4, 2), (RTX_2080_TI, 4):
        _, fp16, int8 = peaks(cli, machine(gpu), model)
        assert int8 / fp16 == pytest.approx(ratio)


@pytest.mark.parametrize(
    ("target", "gpu"),
    [("orin-nano", NANO), ("Orin-NX", NX), ("orin-agx", AGX), ("thor", THOR)],
)
def test_a_named_jetson_is_planned_as_on_the_board(cli, model, target, gpu):
    on_board = peaks(cli, machine(gpu), model)
    for other in RTX_4090, AGX_AT_30_WATTS if gpu != AGX else NANO:
        assert peaks(cli, machine(other), model, "--target", target) == pytest.approx(on_board)


def test_sm_101_is_thor(cli, model):
    assert peaks(cli, machine((THOR[0], 101, *THOR[2:]), cuda=12080), model) == peaks(
        cli, None, model, "--target", "thor"
    )


def test_a_jetson_is_tuned_only_on_itself(cli, model):
    nvrtc(cli, 12)
    flags = "build", model, "--target", "orin-nano", "--candidates", 1, "-o", "engine"
    assert "driver: started" not in ok(cli, machine(RTX_4090), *flags).stderr
    assert "driver: started" in ok(cli, machine(NANO, cuda=12020), *flags).stderr


def test_the_chosen_gpu_is_built_for_and_tuned_on(cli, model):
    nvrtc(cli, 13)
    env = machine(T4, H100)
    for command in ("build", model, "-o", "engine"), ("bench", model, "--iterations", 1, "--warmup", 0):
        done = ok(cli, env, *command, "--gpu", 1, "--candidates", 1)
        assert "cuda (sm_90)" in done.stdout
        assert re.findall(r"started GPU (\d)", done.stderr) == ["1"]
    assert "cuda (sm_75)" in ok(cli, env, "build", model, "--no-tune", "-o", "engine").stdout
    for flags in (), ("--target", "sm_87"):
        done = cli.call("build", model, "--gpu", 2, *flags, "-o", "other", env=env)
        assert done.returncode != 0 and "there is no GPU 2" in done.stderr


def test_a_gpu_that_is_newer_than_nvrtc_tunes_an_older_target(cli, model):
    nvrtc(cli, 13)
    env = machine(FUTURE, cuda=15000)
    done = ok(cli, env, "build", model, "--target", "sm_89", "--candidates", 2, "-o", "engine")
    assert "were timed on NVIDIA Future" in done.stderr
    assert set(re.findall("driver: loaded (.*)", done.stderr)) == {"PTX"}
    cli.fails("build", model, "-o", "other", env=env, error="no-nvrtc", says=["sm_150"], status=1)


def test_each_target_gets_the_oldest_compiler_that_suits_it(cli, model):
    for version in 12.2, 12.6, 13:
        nvrtc(cli, version)

    def driver(env, *flags):
        done = ok(cli, env, "build", model, "--no-tune", "-o", "engine", *flags)
        return re.search(r"^driver +it needs a driver for (.*)", done.stdout, re.MULTILINE)[1]

    desktop = machine(RTX_4090)
    assert re.match(r"CUDA 12 \(JetPack 6\).*NVRTC 12\.[012] ", driver(desktop, "--target", "orin-nano"))
    assert re.search(r"NVRTC 12\.[456] ", driver(desktop, "--target", "sm_90"))
    assert driver(desktop, "--target", "thor").startswith("CUDA 13")
    assert driver(desktop).startswith("CUDA 13")
    assert driver(machine(RTX_4090, cuda=12060)).startswith("CUDA 12")


def test_a_compiler_can_be_named(cli, model):
    library = Path(nvrtc(cli, 12.6))
    if not library.is_absolute():
        pytest.skip("NVRTC 12.6 is on the loader's path")
    flags = "build", model, "--no-tune", "--cache-dir", "cache", "-o", "engine", "--nvrtc"
    for path in library, library.parent, os.path.relpath(library):
        assert "NVRTC 12.6 compiled it" in cli.ok(*flags, path, "--target", "orin-nx").stdout
    cli.fails(*flags, library, "--target", "thor", error="no-nvrtc", says=["NVRTC 12.6", "sm_110"], status=1)
    for path in "missing", model:
        cli.fails(*flags, path, "--target", "orin-nx", error="no-nvrtc", says=[path])


def test_a_rebuild_in_memory_keeps_the_named_compiler(cli, model):
    library = nvrtc(cli, 12.6)
    nvrtc(cli, 13)
    env = machine(RTX_4090)
    tiny = cli.save("tiny.npy", np.full((1, 16, 8, 8), 1e-7, np.float32))
    flags = "--precision", "fp16", "--no-tune", "--cache-dir", "cache"
    assert (
        "built again in memory" in ok(cli, env, "run", model, "-i", tiny, *flags, "--nvrtc", library).stderr
    )
    kernels = [path.read_bytes() for path in Path("cache").rglob("*") if path.is_file()]
    assert {found for kernel in kernels for found in re.findall(rb"release (\d+\.\d)", kernel)} == {b"12.6"}


ENQUEUE = """
import ctypes, sys, numpy as np, pumice
engine = pumice.build("model.onnx", tune=False)
memory = np.zeros(4096, np.float32)
memory = memory[-memory.ctypes.data % 256 // 4 :][:2048]
driver = ctypes.CDLL("libcuda.so.1")
driver.map_host_memory(ctypes.c_size_t(memory.ctypes.data), ctypes.c_size_t(memory.nbytes))

class Frame:
    def __init__(self, array, **more):
        self.__cuda_array_interface__ = {**array.__array_interface__, **more}

x, y = memory[:256], memory[1024:1280]
try:
    engine.enqueue({"x": eval(sys.argv[1])}, {"y": eval(sys.argv[2])})
except pumice.Error as error:
    print(error.id)
"""


@pytest.mark.parametrize(
    ("gpu", "arrays", "calls", "error"),
    [
        (NANO, ("x", "y"), ["used mapped memory"] * 2, ""),
        (RTX_4090, ("x", "y"), ["copied mapped memory"] * 2, ""),
        (
            NANO,
            ("Frame(x, stream=77)", "Frame(y, stream=1)"),
            ["waited for stream 77", *["used mapped memory"] * 2],
            "",
        ),
        (NANO, ("x.copy()", "y"), [], "buffer-device"),
        (NANO, ("Frame(x)", "Frame(y, data=(memory[-8:].ctypes.data, False))"), [], "buffer-size"),
        (NANO, ("Frame(x)", "Frame(y, data=(y.ctypes.data, True))"), [], "buffer-layout"),
        (NANO, ("Frame(memory[:512:2])", "y"), [], "buffer-layout"),
    ],
)
def test_enqueue_takes_mapped_memory_and_cuda_arrays(cli, gpu, arrays, calls, error):
    nvrtc(cli, 13)
    cli.model([helper.make_node("Relu", ["x"], ["y"])], {"x": ("float32", [256])})
    env = {**machine(gpu), "PYTHONPATH": str(ROOT / "build/python")}
    done = cli.call("-c", ENQUEUE, *arrays, program=sys.executable, env=env)
    assert (done.returncode, done.stdout.strip()) == (0, error), done.stderr
    assert re.findall("driver: ((?:used|copied|waited) .*)", done.stderr) == calls


def test_the_self_test_passes_where_results_are_right(cli):
    report = cli.ok("self-test", "--device", "cpu", "--threads", 1, "--iterations", 1).stdout
    assert report.count(" right\n") == 7 and "PASSED: 7 builds on cpu" in report


def test_the_self_test_fails_on_a_gpu_that_computes_nothing(cli):
    nvrtc(cli, 12)
    done = cli.call("self-test", "--no-tune", "--iterations", 1, env=machine(NANO, cuda=12020))
    assert done.returncode == 1 and "cuda:0: Orin, sm_87" in done.stdout, done.stderr
    assert done.stdout.count(" WRONG\n") == 7 and "FAILED: 7 of 7" in done.stdout, done.stdout
