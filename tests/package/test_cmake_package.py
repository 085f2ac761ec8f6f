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
    return call(
        "cmake", "-GNinja", "-S", folder, "-B", folder / "build", f"-DCMAKE_PREFIX_PATH={prefix}", check=False
    )


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return installed(tmp_path_factory.mktemp("whole"), "runtime", "cpu", "compiler", "tensorrt", "programs")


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
        "-GNinja",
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


def compiles(source, *flags):
    return call(
        "c++",
        "-fsyntax-only",
        "-Wall",
        "-Wextra",
        "-Wpedantic",
        *flags,
        "-xc++",
        "-",
        input=source,
        check=False,
    )


def test_public_headers_compile_as_cpp17(whole):
    source = """#include <pumice/pumice.h>
        float sum(const pumice::Tensor& tensor) {
          float total = tensor.elements<float>()[0];
          for (const float each : tensor.elements<float>()) total += each;
          return total;
        }"""
    assert compiles(source, "-std=c++17", f"-I{whole}/include").stderr == ""


def test_the_libraries_export_only_their_own_names_and_mark_the_private_ones(whole):
    for library in "runtime", "compiler":
        exported = call("nm", "-Dj", "--defined-only", whole / f"lib/libpumice_{library}.so").stdout.split()
        assert [name for name in exported if not re.match(r"_Z[A-Z]+6pumice|PUMICE_", name)] == []
    # A front end needs nothing private.
    for user in whole / "lib/libpumice_tensorrt.so", ROOT / "build/example-build-and-run":
        versions = re.findall(r"@(PUMICE\S+)", call("nm", "-Du", user).stdout)
        assert set(versions) == {"PUMICE_0.1"}


def test_every_function_of_the_public_headers_is_exported_as_public(whole):
    exported = call("nm", "-DC", "--defined-only", *whole.glob("lib/libpumice_[rc][uo]*.so")).stdout
    public = set(re.findall(r"pumice::(\w+)(?:\[\S+\])?\(.*@@PUMICE_0", exported))
    for header in (whole / "include/pumice").iterdir():
        assert set(re.findall(r"(?m)^(?!extern|using)\w[\w:<> ]* (\w+)\(", header.read_text())) <= public, (
            header.name
        )


def test_a_program_for_tensorrt_7_is_told_of_its_core_and_its_fallbacks(whole, tmp_path):
    onnx.save(classifier(2), tmp_path / "model.onnx")
    call(
        "cmake",
        "-GNinja",
        "-S",
        ROOT / "examples/tensorrt",
        "-B",
        tmp_path,
        "-G",
        "Ninja",
        f"-DCMAKE_PREFIX_PATH={whole}",
    )
    call("cmake", "--build", tmp_path)
    command = tmp_path / "build-for-dla", tmp_path / "model.onnx", tmp_path / "model.engine"
    refused = call(*command, 64, check=False)
    assert refused.returncode == 1 and "the valid ids are 0 and 1" in refused.stderr
    built = call(*command, 0)
    assert built.stdout == "image: 2 3 8 8\nlogits: 2 5\nbest: 2\n"
    assert built.stderr.count("This is Pumice") == 1
    assert re.search(r"A DLA would leave best .*ArgMax", built.stderr) and "in fp16" in built.stderr


def test_adding_a_layer_fails_to_compile_with_the_alternative(whole):
    source = (
        "#include <NvInfer.h>\nvoid add(nvinfer1::INetworkDefinition& n) { n.addSoftMax(*n.getInput(0)); }"
    )
    errors = compiles(source, "-std=c++11", f"-I{whole}/include/pumice-tensorrt").stderr
    assert "no INetworkDefinition::addSoftMax" in errors and "put the layer in the ONNX model" in errors
    assert errors.count("error:") == 1 and "warning:" not in errors
