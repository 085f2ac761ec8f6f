"""bench/accuracy.py, on the best device present."""

import shutil
import sys

import numpy as np
import onnx
from onnx import numpy_helper


def accuracy(cli, *arguments):
    return cli.call(cli.example.parents[1] / "bench/accuracy.py", *arguments, program=sys.executable)


def test_a_trained_resnet_keeps_its_top_1_in_fp16(cli):
    folder = cli.shared("data/cifar10")
    done = accuracy(cli, "--cifar", folder / "resnet56.onnx", folder, "--precisions", "fp16")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "against 92.6%" in done.stdout


def test_a_wrong_answer_fails_the_check(cli):
    data = cli.folder / "case/test_data_set_0"
    data.mkdir(parents=True)
    shutil.move(cli.identity([2]), "case")
    (cli.folder / "case/tolerance").write_text("0.0001")
    onnx.save_tensor(numpy_helper.from_array(np.float32([1, 2])), data / "input_0.pb")
    for second, status in (2, 0), (2.001, 1), (np.nan, 1):
        onnx.save_tensor(numpy_helper.from_array(np.float32([1, second])), data / "output_0.pb")
        assert accuracy(cli, "--cases", "case", "--precisions", "fp32").returncode == status
