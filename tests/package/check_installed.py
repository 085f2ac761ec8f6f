"""scripts/test-install runs this with the Python of a new environment, which has Pumice and ONNX Runtime."""

import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np

import pumice

ROOT = Path(__file__).absolute().parents[2]
CIFAR = ROOT.parent / "shared/data/cifar10"
PACKAGE, PROGRAMS = Path(pumice.__file__).resolve().parent, Path(sys.executable).parent


def call(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout


def normalised(pixels):
    mean, deviation = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    return ((pixels / np.float32(255) - mean) / deviation).transpose(0, 3, 1, 2)


def check_answers(model, batches, labels=None):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    session = onnxruntime.InferenceSession(model)
    name, output = session.get_inputs()[0].name, session.get_outputs()[0].name
    expected = np.concatenate([session.run([output], {name: batch})[0] for batch in batches])
    for precision, tolerance in ("fp32", 1e-5), ("fp16", 5e-3):
        engine = pumice.build(model, precision=precision, shapes={name: batches[0].shape})
        assert precision in str(engine.explain())
        engine.save("model.engine")
        engine = pumice.load("model.engine")
        logits = np.concatenate([engine.run({name: batch})[output] for batch in batches])
        error = np.linalg.norm(logits - expected) / np.linalg.norm(expected)
        print(f"{model.name}, {precision}: {error:.1e} from ONNX Runtime")
        assert error < tolerance
        if labels is not None:
            own, peers = ((scores.argmax(1) == labels).mean() for scores in (logits, expected))
            print(f"  top-1 on {len(labels)} images: {own:.2%}, and {peers:.2%} in ONNX Runtime")
            assert abs(own - peers) <= 0.002


def check_libraries():
    """The machine that built the wheel has its own copies, which must not be the ones that load."""
    everywhere = r"lib(c|m|mvec|dl|rt|pthread|gcc_s|stdc\+\+)\.so"
    for file in [*PACKAGE.glob("_native*.so"), *PACKAGE.glob("lib/libpumice*.so"), *PACKAGE.glob("bin/*")]:
        for name, path in re.findall(r"(\S+) => (\S+)", call("ldd", file)):
            assert re.match(everywhere, name) or Path(path).resolve().is_relative_to(PACKAGE), (
                file,
                name,
                path,
            )
    assert f"{PACKAGE}/lib/libdnnl" in Path("/proc/self/maps").read_text()
    assert list(PACKAGE.glob("share/doc/libdnnl*/copyright"))


def check_programs():
    shapes = ROOT / "examples/shapes"
    assert call(PROGRAMS / "pumice", "--version") == f"pumice {metadata.version('pumice')}\n"
    flags = "--input", shapes / "star.png", "--labels", shapes / "labels.txt", "--top", 1
    assert "star" in call(PROGRAMS / "pumice", "run", shapes / "shapes.onnx", *flags)
    assert "PASSED" in call(PROGRAMS / "pumice-trtexec", f"--onnx={shapes / 'shapes.onnx'}", "--duration=0")
    assert "--max-batch-size" in call(PROGRAMS / "pumice-serve", "--help")


def check_contents():
    assert PACKAGE.is_relative_to(Path(sys.prefix).resolve())
    for file in "py.typed", "_native.pyi", "include/pumice/plugin.h", "lib/cmake/Pumice/PumiceConfig.cmake":
        assert (PACKAGE / file).exists(), file
    (entry,) = metadata.entry_points(group="torch_dynamo_backends", name="pumice")
    assert entry.value == "pumice.torch_backend:backend"


if __name__ == "__main__":
    check_contents()
    random = np.random.default_rng(0)
    check_answers(
        ROOT / "tests/cli/format1/model.onnx", random.standard_normal((2, 8, 3, 16, 16), np.float32)
    )
    if CIFAR.exists():
        images, labels = np.load(CIFAR / "test_images.npy")[:1000], np.load(CIFAR / "test_labels.npy")[:1000]
        check_answers(CIFAR / "resnet20.onnx", normalised(images).reshape(-1, 8, 3, 32, 32), labels)
    else:
        print(f"skipped ResNet-20, which needs {CIFAR}")
    check_libraries()
    check_programs()
