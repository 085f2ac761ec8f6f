import shutil

import pytest


@pytest.mark.parametrize("contents", [None, b"not a library"])
def test_without_its_module_the_cpu_says_what_is_missing(cli, contents):
    installed = cli.folder / "installed"
    installed.mkdir()
    for path in [cli.program, *cli.program.parent.glob("libpumice_*.so*")]:
        if path.name != "libpumice_cpu.so":
            shutil.copy(path, installed)
    if contents:
        (installed / "libpumice_cpu.so").write_bytes(contents)
    program = installed / "pumice"

    devices = cli.call("devices", program=program)
    assert devices.returncode == 0
    assert "libpumice_cpu.so" in devices.stdout
    arguments = ["build", cli.example / "shapes.onnx", "--device", "cpu", "-o", "shapes.engine"]
    cli.fails(*arguments, program=program, error="cpu-unavailable", says=["libpumice_cpu.so"], status=1)
