"""The acceptance cases and the published models of ../shared, which a checkout need not have."""

import onnx
import pytest

from harness import SHARED, assert_close

FOLDERS = sorted(
    model.parent for pattern in ("cases/*", "data/models/*") for model in SHARED.glob(f"{pattern}/model.onnx")
)
CASES = [pytest.param(folder, id=folder.name) for folder in FOLDERS] or [
    pytest.param(None, marks=pytest.mark.skip(reason=f"needs {SHARED}"))
]


def numbered_tensors(data_set, stem):
    count = len(list(data_set.glob(f"{stem}_*.pb")))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(data_set / f"{stem}_{i}.pb")) for i in range(count)]


def check_folder(pumice, folder, tolerance, *flags):
    graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
    weights = {tensor.name for tensor in graph.initializer}
    names = [each.name for each in graph.input if each.name not in weights]
    data_sets = sorted(folder.glob("test_data_set_*"))
    assert data_sets
    for data_set in data_sets:
        inputs = dict(zip(names, numbered_tensors(data_set, "input"), strict=True))
        actual = pumice.run(folder / "model.onnx", inputs, *flags)
        assert_close(actual, numbered_tensors(data_set, "output"), tolerance)


@pytest.mark.parametrize("folder", CASES)
def test_fp32(pumice, folder):
    check_folder(pumice, folder, float((folder / "tolerance").read_text()))


@pytest.mark.parametrize("folder", [case for case in CASES if "qdq" not in (case.id or "")])
def test_fp16(pumice, folder):
    check_folder(pumice, folder, 2e-2, "--precision", "fp16")
