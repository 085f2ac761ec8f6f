"""Exports a pretrained ImageNet classifier to ONNX, with its labels, and prints how to classify a photograph.

pip install torch timm onnx
python3 examples/export_timm.py resnet50.a1_in1k resnet50.onnx
"""

import argparse
import warnings
from pathlib import Path

import timm
import torch
from timm.data import ImageNetInfo, resolve_data_config


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Exports a pretrained model of timm, with an open batch size."
    )
    parser.add_argument("model", help="such as resnet50.a1_in1k or resnet18.a1_in1k")
    parser.add_argument("output", type=Path, help="the ONNX file; the labels go beside it")
    args = parser.parse_args()

    model = timm.create_model(args.model.removeprefix("timm/"), pretrained=True).eval()
    data = resolve_data_config(model=model)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The exporter announces its successor.
        torch.onnx.export(
            model,
            (torch.zeros(1, *data["input_size"]),),
            str(args.output),
            input_names=["image"],
            output_names=["logits"],
            dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )
    labels, classes = args.output.with_suffix(".labels.txt"), ImageNetInfo()
    labels.write_text("".join(f"{classes.index_to_description(i)}\n" for i in range(classes.num_classes())))

    mean, deviation = (",".join(map(str, data[key])) for key in ("mean", "std"))
    print(
        f"build/pumice run {args.output} --precision fp16 --input PHOTO.jpg --labels {labels} \\\n"
        f"  --crop-fraction {data['crop_pct']} --interpolation {data['interpolation']}"
        f" --mean {mean} --std {deviation}"
    )


if __name__ == "__main__":
    main()
