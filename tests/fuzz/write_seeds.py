"""write_seeds.py PUMICE FOLDER: writes a first corpus for each reader that scripts/fuzz runs."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

NODE_TESTS = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"
ENGINES = [
    "basic_conv_with_padding",
    "maxpool_2d_ceil",
    "if",
    "lstm_defaults",
    "nonzero_example",
    "attention_4d",
]
FUNCTIONS = """
    <ir_version: 10, opset_import: ["" : 18, "local" : 1]>
    seed (float[n, 4] x) => (float[n, 4] y) <float s = {0.5}, int8 z = {1}, float[4] w = {1, 2, 3, 4}> {
        q = QuantizeLinear (x, s, z) d = DequantizeLinear (q, s, z) y = local.Block <slope = 0.5> (d, w) }
    <domain: "local", opset_import: ["" : 18]>
    Block <slope: float = 0.25> (x, w) => (y) { m = Mul (x, w) y = LeakyRelu <alpha: float = @slope> (m) }"""


def write_models(folder: Path) -> None:
    """Each node test as it is, with its inputs as constants, and with its sizes open."""
    onnx.save(onnx.parser.parse_model(FUNCTIONS), folder / "functions.onnx")
    for test in sorted(NODE_TESTS.iterdir()):
        # These repeat a few simple operators at length, and would take most of the time.
        if "expanded" in test.name:
            continue
        model = onnx.load(test / "model.onnx")
        if not all(each.type.HasField("tensor_type") for each in model.graph.input):
            continue
        onnx.save(model, folder / f"{test.name}.onnx")
        values = [
            onnx.load_tensor(test / "test_data_set_0" / f"input_{i}.pb")
            for i in range(len(model.graph.input))
        ]
        model.graph.initializer.extend(values[1:])
        for size in model.graph.input[0].type.tensor_type.shape.dim if values else []:
            size.dim_param = f"n{size.dim_value}"
        onnx.save(model, folder / f"{test.name}-open.onnx")
        model.graph.initializer.extend(values[:1])
        onnx.save(model, folder / f"{test.name}-constant.onnx")


def main(pumice: str, corpus: Path) -> None:
    for reader in ("onnx", "engine", "npy", "calibration"):
        (corpus / reader).mkdir(parents=True)
    write_models(corpus / "onnx")
    builds = {name: [NODE_TESTS / f"test_{name}" / "model.onnx"] for name in ENGINES}
    builds["range"] = [corpus / "onnx" / "functions.onnx", "--min-shape", "1x4", "--max-shape", "8x4"]
    for name, arguments in builds.items():
        engine = corpus / "engine" / f"{name}.engine"
        subprocess.run(
            [pumice, "build", *arguments, "--device", "cpu", "-o", engine], check=True, capture_output=True
        )
    for index, element in enumerate(["<f4", ">i8", "|b1", "<f2", "|u1"]):
        np.save(corpus / "npy" / f"{index}.npy", np.ones((2, 3, 1)[:index], element, order="CF"[index % 2]))
    (corpus / "calibration" / "plain").write_text(
        "TRT-8600-EntropyCalibration2\nimage:0: 3c00f9f4\nconv: 3DD5BE9B\n"
    )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
