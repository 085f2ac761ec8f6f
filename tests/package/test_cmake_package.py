"""`cmake --install`, and `find_package(Pumice)` from another project."""

import os
import re
import subprocess

import numpy as np
import onnx
import pytest

from harness import ROOT
from package_models import assert_near, classifier, logits_of


def call(*command, check=True, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


def installed(folder, *components):
    """Moved afterwards, as to another machine."""
    for component in components:
        call(
            "cmake",
            "--install",
            ROOT / "build",
            "--prefix",
            folder / "first",
            "--strip",
            "--component",
            component,
        )
    return (folder / "first").rename(folder / "moved")


def loaded_by(file):
    return dict(re.findall(r"(\S+) => (\S+)", call("ldd", file).stdout))


def find_package(folder, prefix, arguments):
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(User NONE)\n"
        f"find_package(Pumice {arguments})\n"
        "get_target_property(needs Pumice::compiler INTERFACE_LINK_LIBRARIES)\n"
        "get_target_property(more Pumice::runtime INTERFACE_LINK_LIBRARIES)\n"
        'message(STATUS "needs ${needs}, ${more}")\n'
    )
    return call("cmake", "-S", folder, "-B", folder / "build", f"-DCMAKE_PREFIX_PATH={prefix}", check=False)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return installed(tmp_path_factory.mktemp("whole"), "runtime", "cpu", "compiler", "programs")


def test_the_runtime_is_small_and_needs_no_compiler(tmp_path):
    prefix = installed(tmp_path, "runtime")
    library = prefix / "lib/libpumice_runtime.so"
    everywhere = r"lib(c|m|dl|pthread|gcc_s|stdc\+\+)\.so"
    others = {name: path for name, path in loaded_by(library).items() if not re.match(everywhere, name)}
    assert {name.partition(".")[0] for name in others} == {"libfmt", "libxxhash"}
    assert not re.search(rb"protobuf|libnvrtc", library.read_bytes())
    files = [*prefix.rglob("*.so"), ROOT / "build/libpumice_cpu.so", *others.values()]
    assert sum(map(os.path.getsize, files)) < 5_000_000
    assert 'no component "compiler"' in find_package(tmp_path, prefix, "REQUIRED COMPONENTS compiler").stderr


def test_another_project_links_the_runtime_and_runs_an_engine(whole, tmp_path):
    onnx.save(classifier(2), tmp_path / "model.onnx")
    call(whole / "bin/pumice", "build", "model.onnx", "-o", "model.engine", "--device", "cpu", cwd=tmp_path)
    prefix, build = installed(tmp_path, "runtime", "cpu"), tmp_path / "build"
    call(
        "cmake",
        "-S",
        ROOT / "examples/runtime_only",
        "-B",
        build,
        "-G",
        "Ninja",
        f"-DCMAKE_PREFIX_PATH={prefix}",
    )
    call("cmake", "--build", build)
    printed = call(build / "run-engine", tmp_path / "model.engine").stdout
    assert_near(np.float32(printed.split()), logits_of(np.ones((2, 3, 8, 8), np.float32)).ravel())
    assert loaded_by(build / "run-engine")["libpumice_runtime.so"].startswith(str(prefix))


def test_the_whole_package_needs_nothing_of_the_source_tree(whole, tmp_path):
    found = find_package(tmp_path, whole, "0.1 REQUIRED COMPONENTS compiler")
    assert "needs Pumice::runtime, more-NOTFOUND" in found.stdout, found.stderr
    assert not [file for file in whole.rglob("*.cmake") if str(ROOT) in file.read_text()]
    for program in "pumice", "pumice-trtexec":
        assert loaded_by(whole / "bin" / program)["libpumice_compiler.so"].startswith(str(whole))


def test_public_headers_include_only_each_other_and_the_standard_library(whole):
    headers = {f'"pumice/{file.name}"': file for file in (whole / "include/pumice").iterdir()}
    for file in headers.values():
        for included in re.findall(r"#include (\S+)", file.read_text()):
            assert included in headers or re.fullmatch("<[a-z_]+>", included), file.name
    umbrella = headers.pop('"pumice/pumice.h"').read_text()
    assert [name for name in headers if name not in umbrella] == []
