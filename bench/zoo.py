"""The benchmark models, with seeded weights, so that they can be made on any machine.

python3 bench/zoo.py NAME BATCH OUT.onnx
"""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
import torchvision
from torch import nn

from tiny_yolo import TinyYoloV7


class SlimBlock(nn.Module):
    """Pre-activation bottleneck whose input channels are selected, as network slimming leaves it."""

    def __init__(self, c_in: int, c_out: int, widths: tuple[int, int, int], stride: int) -> None:
        super().__init__()
        kept, a, b = widths
        self.norm = nn.BatchNorm2d(c_in)
        self.register_buffer("kept", torch.randperm(c_in)[:kept].sort().values)
        self.selects = kept < c_in
        self.body = nn.Sequential(
            *(nn.ReLU(), nn.Conv2d(kept, a, 1, bias=False), nn.BatchNorm2d(a)),
            *(nn.ReLU(), nn.Conv2d(a, b, 3, stride, 1, bias=False), nn.BatchNorm2d(b)),
            *(nn.ReLU(), nn.Conv2d(b, c_out, 1, bias=False)),
        )
        same = stride == 1 and c_in == c_out
        self.skip = nn.Identity() if same else nn.Conv2d(c_in, c_out, 1, stride, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.norm(x)
        if self.selects:
            y = y.index_select(1, self.kept)
        return self.body(y) + self.skip(x)


def resnet164(pruned: float) -> nn.Module:
    def width(full: int) -> int:
        if not pruned:
            return full
        return max(1, min(full, round(full * (1 - pruned) * (0.6 + 0.8 * torch.rand(1).item()))))

    layers, c_in = [nn.Conv2d(3, 16, 3, padding=1, bias=False)], 16
    for planes, stride in (16, 1), (32, 2), (64, 2):
        for i in range(18):
            widths = width(c_in), width(planes), width(planes)
            layers.append(SlimBlock(c_in, 4 * planes, widths, stride if i == 0 else 1))
            c_in = 4 * planes
    head = [nn.BatchNorm2d(c_in), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(c_in, 10)]
    return nn.Sequential(*layers, *head)


# name: (constructor, input size)
MODELS: dict[str, tuple[Callable[[], nn.Module], int]] = {
    "resnet18": (torchvision.models.resnet18, 224),
    "resnet50": (torchvision.models.resnet50, 224),
    "resnext101": (torchvision.models.resnext101_32x8d, 224),
    "mobilenet_v2": (torchvision.models.mobilenet_v2, 224),
    "vgg16": (torchvision.models.vgg16_bn, 224),
    "vit_b16": (torchvision.models.vit_b_16, 224),
    "resnet164": (lambda: resnet164(0), 32),
    "resnet164_pruned50": (lambda: resnet164(0.5), 32),
    "resnet164_pruned90": (lambda: resnet164(0.9), 32),
    "yolov7_tiny": (TinyYoloV7, 640),
}


def prune_two_of_four(weight: torch.Tensor) -> None:
    """Keeps the two largest of each four input channels, where those divide into fours."""
    if weight.shape[1] % 4 == 0:
        groups = weight.unflatten(1, (-1, 4))
        groups.scatter_(2, groups.abs().topk(2, dim=2, largest=False).indices, 0.0)


def make(name: str, batch: int, sparse: bool = False) -> tuple[nn.Module, torch.Tensor]:
    """An eval-mode model with realistic activation ranges and no all-zero layer, and an input for it."""
    torch.manual_seed(0)
    constructor, size = MODELS[name]
    model = constructor()
    with torch.no_grad():
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = 1.0
                nn.init.uniform_(module.weight, 0.1, 0.5)
                nn.init.normal_(module.bias, getattr(model, "norm_bias", 0.1), 0.1)
            elif isinstance(module, nn.Linear) and not module.weight.any():
                nn.init.normal_(module.weight, std=0.02)
            if sparse and isinstance(module, nn.Conv2d | nn.Linear):
                prune_two_of_four(module.weight)
        model.train()(torch.randn(4, 3, size, size))  # Sets the running statistics.
    return model.eval(), torch.randn(batch, 3, size, size)


def export(model: nn.Module, image: torch.Tensor, path: Path, any_batch: bool = False) -> None:
    outputs = getattr(model, "output_names", ["output"])
    open_axes = {name: {0: "batch"} for name in ["input", *outputs]} if any_batch else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The exporter announces its successor.
        torch.onnx.export(
            model,
            (image,),
            str(path),
            input_names=["input"],
            output_names=outputs,
            dynamic_axes=open_axes,
            opset_version=17,
            dynamo=False,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes a benchmark model as ONNX.")
    parser.add_argument("name", choices=MODELS)
    parser.add_argument("batch", type=int)
    parser.add_argument("output", type=Path)
    parser.add_argument("--sparse", action="store_true", help="with 2:4 weights")
    args = parser.parse_args()
    export(*make(args.name, args.batch, args.sparse), args.output)


if __name__ == "__main__":
    main()
