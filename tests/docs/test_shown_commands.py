"""Runs the manual's commands as they are written, on small models. What cannot run skips, and says why."""

import functools
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

import pumice
from harness import ROOT
from manual import all_blocks, blocks_in, programs_of
from manual_files import PRELUDE, write_files

RUN, NOT_COMMANDS = {"sh", "python"}, {"cpp", "cmake", "json", "jsonc", "pyi", "text"}
# Only these start, so that a new line of the manual cannot make CI install or fetch anything.
PROGRAMS = {"pumice", "pumice-trtexec", "build/pumice", "build/pumice-trtexec", "c++"}

# Each pattern is looked for in a line of shell, or in a whole block of Python.
SKIPPED = {
    r"^scripts/(setup|test)\b": "it installs and builds, as CI itself has done",
    r"^pip (install|wheel) ": "it is a whole build and an installation, which scripts/test-install does",
    r"^cmake --install ": "it writes outside the tree; tests/package installs into a folder of its own",
    r"^cmake .*--toolchain": "it needs an Arm root file system; scripts/cross-aarch64 makes one",
    r"^scripts/gpu-": "it is for a GPU machine",
    r"^(\S+=\S+ )?python3? bench/": "it is a benchmark: it needs an idle machine, and a GPU or large models",
    r"run_random_networks": "it takes minutes; tests/python/test_random_networks.py runs a few seeds",
    r"^python3 examples/(export_timm.py|generate/)": "it needs PyTorch, and downloads a model",
    r"^examples/walkthroughs/": "test_walkthroughs.py runs it",
    r"^pumice-serve |^curl |pumice\.ray|tritonclient": "it needs Ray; scripts/test-ray runs it",
    r"^scripts/build-host |^tritonserver |pumice\.onnxruntime": "scripts/test-hosts tests the plugins",
    r"import (pumice\.)?torch": "it needs PyTorch, and a network of the reader's own",
}
# These run where `pumice devices` has the device.
NEEDS = {r"--(against|device) cuda": "cuda:0", r"pumice build .*--target (sm_|orin-)": "nvrtc"}
# Where a page's model.onnx is not the usual one.
MODELS = {"docs/plugins.md": "rolling.onnx", "docs/decoding.md": "decoder.onnx"}

BLOCKS = [block for block in all_blocks() if block.language in RUN]


@functools.cache
def available_devices():
    return {name for name, device in pumice.devices().items() if device.available}


def reason_to_skip(command):
    reasons = [reason for pattern, reason in SKIPPED.items() if re.search(pattern, command)]
    needs = {device for pattern, device in NEEDS.items() if re.search(pattern, command)}
    return next(iter(reasons + [f"it needs {device}" for device in needs - available_devices()]), None)


def commands_to_run(block):
    return [command for command in block.commands() if not reason_to_skip(command)]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    write_files(folder := tmp_path_factory.mktemp("manual"))
    return folder


def run_block(block, files, folder):
    shutil.copytree(files, folder, dirs_exist_ok=True)
    for name in "build", "examples", "include":
        (folder / name).symlink_to(ROOT / name)
    shutil.copy(files / MODELS.get(block.page, "model.onnx"), folder / "model.onnx")
    environment = os.environ | {
        "PATH": f"{ROOT / 'build'}:{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT / "build/python"),
        "XDG_CACHE_HOME": str(files.parent / "cache"),
        "OMP_NUM_THREADS": "1",
    }
    for command in commands_to_run(block):
        if block.language == "sh":
            assert set(programs_of(command)) <= PROGRAMS, f"add to PROGRAMS, or to SKIPPED: {command}"
            words = ["bash", "-euo", "pipefail", "-c", command]
        else:
            words = [sys.executable, "-c", PRELUDE + command]
        done = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, f"{block}: {command}\n{done.stdout[-2000:]}\n{done.stderr}"


@pytest.mark.parametrize("block", [block for block in BLOCKS if commands_to_run(block)], ids=str)
def test_a_block_runs(block, files, tmp_path):
    run_block(block, files, tmp_path)


@pytest.mark.parametrize(
    ("block", "command"),
    [
        pytest.param(block, command, id=f"{block}+{index}")
        for block in BLOCKS
        for index, command in enumerate(block.commands())
        if reason_to_skip(command)
    ],
)
def test_a_command_that_cannot_run_names_real_scripts_and_flags(block, command):
    if block.language == "python":
        compile(command, str(block), "exec")
    else:
        words = shlex.split(command, comments=True)
        scripts = [word for word in words if re.match("(bench|scripts|examples)/", word)]
        # The benchmarks share flags, through the modules beside them.
        modules = [module for script in scripts for module in (ROOT / script).parent.glob("*.py")]
        source = "".join((ROOT / file).read_text() for file in [*scripts, *modules])
        flags = [word.partition("=")[0] for word in words if word.startswith("--")]
        assert not scripts or [flag for flag in flags if flag not in source] == []
    pytest.skip(f"{block.page}: {reason_to_skip(command)}")


def test_every_block_says_what_it_is():
    assert [str(block) for block in all_blocks() if block.language not in RUN | NOT_COMMANDS] == []


@pytest.mark.parametrize("pattern", [*SKIPPED, *NEEDS])
def test_each_exception_is_still_needed(pattern):
    assert any(re.search(pattern, command) for block in BLOCKS for command in block.commands())


@pytest.mark.parametrize(
    ("language", "text", "says"),
    [
        ("sh", "pumice devices\npumice build model.onnx \\\n  -o new.engine --fp16", "--fp16"),
        ("sh", "pumice devices && true", "add to PROGRAMS"),
        ("python", "pumice.compile('model.onnx')", "no attribute"),
    ],
)
def test_a_wrong_or_unknown_command_fails(language, text, says, files, tmp_path):
    (block,) = blocks_in("new.md", f"Some text.\n\n```{language}\n{text}\n```\n")
    with pytest.raises(AssertionError, match=says):
        run_block(block, files, tmp_path)
