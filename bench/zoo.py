"""The benchmark's models. Their weights are seeded, so they can be made on any machine.

    python3 bench/zoo.py NAME BATCH OUT.onnx

This list imports no model library, so reading it is quick. seeded.py makes the models.
"""

import argparse
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

VOCABULARY = 1000


@dataclass(frozen=True)
class Input:
    name: str
    # The shape of one sample.
    shape: tuple[int, ...]
    # A mask keeps the first half or more of each row.
    values: Literal["normal", "tokens", "mask"] = "normal"


@dataclass(frozen=True)
class Entry:
    # MODULE:FUNCTION, which is called with the options.
    constructor: str
    inputs: tuple[Input, ...]
    large_batch: int
    # How long it takes to export and compile, from 1 to 5. The longest jobs start first.
    effort: int
    options: dict[str, Any] = field(default_factory=dict)

    def module(self) -> str:
        return self.constructor.partition(":")[0]


def floats(*shape: int) -> tuple[Input, ...]:
    return (Input("input", shape),)


def image(size: int = 224) -> tuple[Input, ...]:
    return floats(3, size, size)


def text(length: int) -> tuple[Input, ...]:
    return Input("input_ids", (length,), "tokens"), Input("attention_mask", (length,), "mask")


def from_timm(name: str, effort: int, size: int = 224, large_batch: int = 64, **options: float) -> Entry:
    return Entry("timm:create_model", image(size), large_batch, effort, {"model_name": name, **options})


def resnet164(pruned: float) -> Entry:
    return Entry("networks.slim_resnet:resnet164", image(32), 128, 4, {"pruned": pruned})


# One model of each family that people deploy.
WIDE = {
    "resnet50": Entry("torchvision.models:resnet50", image(), 128, 2),
    "yolov8n": Entry("networks.yolo_v8:YoloV8", image(640), 32, 4, {"width": 16}),
    "yolov8s": Entry("networks.yolo_v8:YoloV8", image(640), 16, 4, {"width": 32}),
    "efficientnet_b0": from_timm("efficientnet_b0", 4),
    "mobilenet_v3": from_timm("mobilenetv3_large_100", 4),
    "convnext_tiny": from_timm("convnext_tiny", 3, ls_init_value=0.3),
    "regnet_y": from_timm("regnety_016", 3),
    "swin_tiny": from_timm("swin_tiny_patch4_window7_224", 5),
    "dinov2_small": from_timm("vit_small_patch14_dinov2", 2, 518, 8, init_values=0.3),
    "unet": Entry("networks.unet:UNet", image(512), 8, 2),
    "deeplab_v3": Entry("networks.deeplab:DeepLabV3", image(512), 8, 4),
    "segformer_b0": Entry("networks.hugging_face:segformer_b0", image(512), 8, 5),
    "video_r3d": Entry("torchvision.models.video:r3d_18", floats(3, 16, 112, 112), 8, 1),
    "diffusion": Entry("networks.diffusion:diffusion", floats(4, 64, 64), 8, 4),
    "text_reader": Entry("networks.text_reader:TextReader", floats(3, 32, 320), 64, 1),
    "bert_base": Entry("networks.hugging_face:bert_base", text(384), 32, 3),
    "whisper_encoder": Entry("networks.hugging_face:whisper_encoder", floats(80, 3000), 8, 2),
    "llama_prefill": Entry("networks.hugging_face:llama_prefill", text(1024), 8, 3),
}
MODELS = WIDE | {
    "resnet18": Entry("torchvision.models:resnet18", image(), 128, 1),
    "resnext101": Entry("torchvision.models:resnext101_32x8d", image(), 32, 3),
    "mobilenet_v2": Entry("torchvision.models:mobilenet_v2", image(), 128, 2),
    "vgg16": Entry("torchvision.models:vgg16_bn", image(), 32, 3),
    "vit_b16": Entry("torchvision.models:vit_b_16", image(), 64, 3),
    "resnet164": resnet164(0),
    "resnet164_pruned50": resnet164(0.5),
    "resnet164_pruned90": resnet164(0.9),
    "yolov7_tiny": Entry("networks.tiny_yolo:TinyYoloV7", image(640), 16, 3),
}
GROUPS = {"wide": WIDE, "all": MODELS}


def entry(name: str) -> Entry:
    """Besides the zoo's own names, LIBRARY.NAME is any model of timm, torchvision or transformers."""
    library, _, own_name = name.partition(".")
    if library == "timm":
        return from_timm(own_name, 3)
    if library == "torchvision":
        return Entry("torchvision.models:get_model", image(), 64, 3, {"name": own_name})
    if library == "transformers":
        return Entry("networks.hugging_face:text_model", text(256), 32, 3, {"model_type": own_name})
    if name not in MODELS:
        raise ValueError(
            f'the zoo has no "{name}"; it has {", ".join([*GROUPS, *MODELS])}, '
            "and timm.NAME, torchvision.NAME and transformers.MODEL_TYPE"
        )
    return MODELS[name]


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes a benchmark model as ONNX.")
    parser.add_argument("name")
    parser.add_argument("batch", type=int)
    parser.add_argument("output", type=Path)
    parser.add_argument("--sparse", action="store_true", help="with 2:4 weights")
    args = parser.parse_args()

    import seeded

    model = seeded.make(args.name, args.sparse)
    seeded.export(model, seeded.inputs(args.name, args.batch), args.output)


if __name__ == "__main__":
    main()
