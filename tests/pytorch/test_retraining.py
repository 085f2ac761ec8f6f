"""pumice.torch. These skip without PyTorch; scripts/test-torch installs it and runs them."""

import copy
import io
import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

torch = pytest.importorskip("torch", reason="needs PyTorch; run scripts/test-torch")

from torch import nn  # noqa: E402

import pumice.torch as pt  # noqa: E402

MASKED = ["block.first", "block.second", "classify"]


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1, bias=False) for _ in range(2))
        self.norm = nn.BatchNorm2d(width)

    def forward(self, x):
        return (self.norm(self.second(self.first(x).relu())) + x).relu()


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.block, self.classify = nn.Conv2d(3, 32, 3, padding=1), Block(32), nn.Linear(32, 3)

    def forward(self, x):
        return self.classify(self.block(self.stem(x).relu()).mean((2, 3)))


def batch(size=16):
    """The class is the brightest colour."""
    labels = torch.randint(3, (size,))
    return torch.randn(size, 3, 8, 8) + nn.functional.one_hot(labels, 3)[:, :, None, None], labels


def train(model, optimizer, steps):
    for _ in range(steps):
        images, labels = batch()
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()


def run_pumice(*arguments):
    program = Path(__file__).resolve().parents[2] / "build/pumice"
    return subprocess.run([program, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def zeros(model):
    return [model.get_submodule(name).weight.detach() == 0 for name in MASKED]


def assert_two_of_four(model, expected=None):
    for i, zero in enumerate(zeros(model)):
        assert (zero.unflatten(1, (-1, 4)).sum(2) == 2).all()
        assert expected is None or torch.equal(zero, expected[i])


@pytest.fixture
def model():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    return Classifier()


def test_prune_keeps_the_largest_and_says_what_it_skips(model):
    dense = model.block.first.weight.detach().clone()
    report = pt.prune(model, skip=["class*"])
    assert report.changed == MASKED[:2]
    assert list(report.skipped) == ["classify", "stem"]
    assert "3 input channels" in str(report)
    largest = dense.abs().unflatten(1, (-1, 4)).topk(2, dim=2).values.sum()
    assert model.block.first.weight.abs().sum().item() == pytest.approx(largest.item())
    with pytest.raises(ValueError, match="'nothing'"):
        pt.prune(model, skip=["nothing"])


@pytest.mark.parametrize("kind", [torch.optim.AdamW, lambda p, lr: torch.optim.SGD(p, lr, momentum=0.9)])
def test_masks_hold_through_an_optimizer_that_has_momentum_already(model, kind):
    optimizer = kind(model.parameters(), lr=0.01)
    train(model, optimizer, 2)
    pt.prune(model)
    masks, before = zeros(model), model.classify.weight.detach().clone()
    train(model, optimizer, 3)
    assert_two_of_four(model, masks)
    assert not torch.equal(before, model.classify.weight)


def test_masks_hold_in_copies_and_in_attention(model):
    model.attention = nn.MultiheadAttention(32, 4)
    assert "attention.in_proj_weight" in pt.prune(model).changed
    pt.quantize(model, batch()[0])
    file = io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    for other in copy.deepcopy(model), torch.load(file, weights_only=False):
        for parameter in other.parameters():
            parameter.grad = torch.ones_like(parameter)
        torch.optim.SGD(other.parameters(), 0.1).step()
        assert_two_of_four(other, zeros(model))
        for weight in other.attention.in_proj_weight, other.attention.out_proj.weight:
            assert (weight == 0).float().mean() == 0.5


def test_a_checkpoint_brings_its_masks_and_quantizers_into_a_plain_model(model, tmp_path):
    pt.prune(model)
    pt.quantize(model, [batch()])
    train(model, torch.optim.SGD(model.parameters(), 0.01), 2)
    torch.save({"epoch": 1, "state_dict": model.state_dict()}, tmp_path / "checkpoint.pt")
    resumed = Classifier()
    assert pt.load_checkpoint(resumed, tmp_path / "checkpoint.pt").changed == MASKED
    images = batch()[0]
    assert torch.equal(resumed.eval()(images), model.eval()(images))
    train(resumed.train(), torch.optim.Adam(resumed.parameters()), 2)
    assert_two_of_four(resumed, zeros(model))


def test_loads_the_mask_buffers_of_asp(model):
    state = dict(model.state_dict())
    for name in MASKED:
        weight = state[f"{name}.weight"]
        state[f"{name}.__weight_mma_mask"] = torch.zeros_like(weight, dtype=torch.bool)
        state[f"{name}.__weight_mma_mask"][:, 1::2] = True
        state[f"{name}.__weight_mma_pruned_p"] = torch.zeros_like(weight)
    # ASP's masks are all ones until they are computed.
    state["stem.__weight_mma_mask"] = torch.ones_like(state["stem.weight"], dtype=torch.bool)
    loaded = Classifier()
    report = pt.load_checkpoint(loaded, {f"module.{name}": value for name, value in state.items()})
    assert (report.changed, list(report.skipped)) == (MASKED, ["stem"])
    train(loaded, torch.optim.Adam(loaded.parameters()), 2)
    assert_two_of_four(loaded, [~state[f"{name}.__weight_mma_mask"] for name in MASKED])

    other = nn.Sequential(nn.Linear(4, 4))
    with pytest.raises(ValueError, match=r"lacks '0\.weight'"):
        pt.load_checkpoint(other, state)
    assert list(other.state_dict()) == ["0.weight", "0.bias"]


def test_fake_quantization_rounds_forwards_and_passes_gradients_back():
    layer = nn.Linear(4, 1, bias=False)
    layer.weight.data = torch.tensor([[1.27, 0.504, -0.016, 0.0]])
    pt.quantize(layer, torch.full((1, 4), 127.0), percentile=100)
    x = torch.tensor([[1.4, 2.5, 200.0, 1.0]], requires_grad=True)
    y = layer(x)
    assert y.item() == pytest.approx(1.27 * 1 + 0.5 * 2 - 0.02 * 127)
    y.backward()
    assert layer.weight.grad.tolist() == [[1, 2, 127, 1]]
    assert x.grad[0].tolist() == pytest.approx([1.27, 0.5, 0, 0])
    pt.calibrate(layer, [torch.ones(1, 4), torch.full((1, 4), 5.0)])
    assert layer.input_amax.item() == 5
    with pytest.raises(ValueError, match="already"):
        pt.quantize(layer, x)


@pytest.mark.parametrize("prunes_first", [True, False])
def test_training_ends_in_sparse_int8_layers_that_match_pytorch(model, tmp_path, prunes_first):
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    steps = [lambda: pt.prune(model), lambda: pt.quantize(model, [batch(), batch()])]
    for step in steps if prunes_first else reversed(steps):
        step()
    train(model, optimizer, 30)
    model.block.norm.eval()
    path = tmp_path / "model.onnx"
    pt.export(model, batch(2)[0], path)
    assert model.training
    assert not model.block.norm.training

    images, labels = batch(64)
    expected = model.eval()(images).detach().numpy()
    assert (expected.argmax(1) == labels.numpy()).mean() > 0.9
    onnx.checker.check_model(path, full_check=True)
    graph = onnx.load(path).graph
    dequantized = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    assert [node.input[1] in dequantized for node in graph.node if node.op_type == "Add"] == [True]
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    peer = onnxruntime.InferenceSession(path, options).run(None, {"input": images.numpy()})[0]
    np.save(tmp_path / "images.npy", images.numpy())
    run_pumice("build", path, "--shape", "64x3x8x8", "-o", tmp_path / "engine")
    run_pumice("run", tmp_path / "engine", "--input", tmp_path / "images.npy", "--output-dir", tmp_path)
    for output in peer, np.load(tmp_path / "output_0.npy"):
        assert np.linalg.norm(output - expected) < 1e-3 * np.linalg.norm(expected)
    plan = json.loads(run_pumice("explain", path, "--target", "sm_87", "--sparsity", "always", "--json", "-"))
    sparse = [layer["precision"] for layer in plan["layers"] if (layer.get("sparsity") or {}).get("used")]
    assert sparse == ["int8"] * len(MASKED)
