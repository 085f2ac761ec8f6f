"""Makes this folder's model, labels and picture: a small CNN, trained on drawings that it makes itself.

It needs PyTorch and Pillow, and takes under a minute.
"""

import math
import random
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn

# The distance of each corner from the centre.
SHAPES = {"circle": [1.0] * 32, "triangle": [1.0] * 3, "square": [1.0] * 4, "star": [1.0, 0.4] * 5}
SIZE, STEPS, BATCH = 32, 900, 32
FOLDER = Path(__file__).parent
Colour = tuple[int, ...]


def draw(name: str, size: int, ink: Colour, paper: Colour) -> Image.Image:
    radius, turn = random.uniform(0.28, 0.47), random.uniform(0, math.tau)
    x, y = (random.uniform(radius, 1 - radius) for _ in range(2))
    corners = []
    for i, reach in enumerate(SHAPES[name]):
        angle = turn + math.tau * i / len(SHAPES[name])
        corners.append((x + radius * reach * math.cos(angle), y + radius * reach * math.sin(angle)))
    picture = Image.new("RGB", (3 * size, 3 * size), paper)
    ImageDraw.Draw(picture).polygon([(3 * size * a, 3 * size * b) for a, b in corners], ink)
    return picture.reduce(3)


def samples(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    labels = [random.randrange(len(SHAPES)) for _ in range(count)]
    pictures = []
    for label in labels:
        colours = [tuple(random.randrange(low, low + 110) for _ in range(3)) for low in (0, 146)]
        random.shuffle(colours)
        pictures.append(np.asarray(draw(list(SHAPES)[label], SIZE, *colours)))
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2) / 255, torch.tensor(labels)


def block(c_in: int, c_out: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(c_in, c_out, 3, stride, 1, bias=False), nn.BatchNorm2d(c_out), nn.ReLU())


def main() -> None:
    random.seed(0)
    torch.manual_seed(0)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, len(SHAPES))
    model = nn.Sequential(
        block(3, 16, 2), block(16, 16, 1), nn.MaxPool2d(2), block(16, 32, 1), block(32, 32, 2), *head
    )
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=STEPS)
    for _ in range(STEPS):
        images, labels = samples(BATCH)
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images), labels, label_smoothing=0.02).backward()
        optimiser.step()
        schedule.step()

    images, labels = samples(500)
    print(f"{(model.eval()(images).argmax(1) == labels).float().mean():.1%} of 500 new drawings are right")
    names = {"input_names": ["image"], "output_names": ["logits"]}
    torch.onnx.export(model, (images[:1],), FOLDER / "shapes.onnx", opset_version=17, dynamo=False, **names)
    (FOLDER / "labels.txt").write_text("".join(f"{name}\n" for name in SHAPES))
    draw("star", 128, (250, 200, 40), (20, 40, 90)).save(FOLDER / "star.png")


if __name__ == "__main__":
    main()
