"""The blocks of docs/serving.md, which tests/docs must skip. Only the port is changed, to a free one."""

import json
import os
import shlex
import socket
import subprocess
import sys

import pytest

from manual import all_blocks
from manual_files import PRELUDE, write_files

SHOWN = [text for block in all_blocks() if block.page == "docs/serving.md" for text in block.commands()]


def shown(words):
    (command,) = (command for command in SHOWN if words in command)
    return command


def run_python(code, folder):
    subprocess.run([sys.executable, "-c", PRELUDE + code], cwd=folder, check=True, timeout=900)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    write_files(folder := tmp_path_factory.mktemp("manual"))
    return folder


def test_the_data_stage(files):
    before = """
import pumice.ray, ray
pumice.ray.start(num_cpus=6)  # The manual asks for four workers.
dataset = ray.data.from_items([{"pixels": row} for row in batch])
"""
    after = """
import pyarrow.parquet
assert pyarrow.parquet.read_table("scores").shape == (4, 2)
assert [row["logits"].shape for row in scored.take_all()] == [(10,)] * len(batch)
"""
    run_python(before + shown("pumice.ray.infer") + after, files)


def test_the_server(files):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
    serve, curl, client = (shown(words).replace("8000", port) for words in ("pumice-serve", "curl", "triton"))
    assert all(port in command for command in (serve, curl, client))
    command = [sys.executable, "-m", "pumice.serving", *shlex.split(serve)[1:]]
    with subprocess.Popen(command, cwd=files, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout.readline().startswith("serving")
            metadata = subprocess.check_output(shlex.split(curl), env=os.environ | {"no_proxy": "127.0.0.1"})
            assert json.loads(metadata)["inputs"][0]["shape"] == [-1, 3, 224, 224]
            check = 'np.testing.assert_allclose(logits, pumice.run("model.onnx", batch)["logits"], atol=1e-2)'
            run_python(client + check, files)
        finally:
            server.terminate()
