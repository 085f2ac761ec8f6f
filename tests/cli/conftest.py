import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]


class Cli:
    """Runs `pumice` as a user does, in a folder of its own, and makes small models for it."""

    program = ROOT / "build/pumice"
    example = ROOT / "examples/shapes"

    def __init__(self, folder):
        self.folder = folder

    def call(self, *arguments, program=None, **options):
        command = [program or self.program, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)

    def ok(self, *arguments):
        done = self.call(*arguments)
        assert done.returncode == 0, done.stderr
        return done

    def json(self, *arguments):
        return json.loads(self.ok(*arguments, "--json", "-").stdout)

    def fails(self, *arguments, error, says=(), status=2, **options):
        """One message with a fix, nothing on standard output, and no file left behind."""
        before = sorted(os.listdir())
        done = self.call(*arguments, **options)
        assert (done.returncode, done.stdout) == (status, ""), done.stderr
        assert done.stderr.count("error[") == 1, done.stderr
        for words in (f"error[{error}", "fix:", *says):
            assert words in done.stderr
        assert sorted(os.listdir()) == before

    def outputs(self, *arguments):
        self.ok("run", *arguments, "--output-dir", "out")
        return [np.load(f"out/output_{i}.npy") for i in range(len(os.listdir("out")))]

    def has_gpu(self):
        return ["cuda:0", "available"] in [
            line.split()[:2] for line in self.ok("devices").stdout.splitlines()
        ]

    @staticmethod
    def shared(relative):
        path = ROOT.parent / "shared" / relative
        if not path.exists():
            pytest.skip(f"needs {ROOT.parent / 'shared'}")
        return path

    @staticmethod
    def model(nodes, inputs, outputs=("y",), constants=None, path="model.onnx"):
        """`inputs` maps a name to (dtype, shape)."""
        graph = helper.make_graph(
            nodes,
            "test",
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
                for name, (dtype, shape) in inputs.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            [numpy_helper.from_array(value, name) for name, value in (constants or {}).items()],
        )
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
        return path

    def identity(self, shape, dtype="float32"):
        return self.model([helper.make_node("Identity", ["x"], ["y"])], {"x": (dtype, shape)})

    @staticmethod
    def save(name, array):
        np.save(name, array)
        return name


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Cli(tmp_path)
