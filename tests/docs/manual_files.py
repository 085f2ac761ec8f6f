"""The files and the variables that the manual's commands take for granted."""

import shutil
import subprocess

import numpy as np
import onnx
from PIL import Image

from harness import ROOT, floats, make_model

# What a Python block may use without defining it.
PRELUDE = """
import numpy as np, onnx, pumice
batch = samples = np.load("samples.npy")
token = np.array([[2]])
"""
DECODER = """<ir_version: 10, opset_import: ["": 23]>
    step (int64[batch, tokens] input_ids, float[batch, 1, past, 2] "past_key_values.0")
    => (float[?, ?, ?, ?] logits, float[?, ?, ?, ?] "present.0")
    <float[3, 2] table = {1, 2, 3, 4, 5, 6}, int64[1] heads = {1}> {
        rows = Gather(table, input_ids)
        new = Unsqueeze(rows, heads)
        "present.0" = Concat<axis = 2>("past_key_values.0", new)
        logits = Attention(new, "present.0", "present.0")
    }"""


def classifier():
    """An ImageNet classifier in outline, with an open batch and PyTorch's kind of node names."""
    body = """
        a = Conv <strides = [4, 4]> (input, stem)        b = Relu(a)
        c = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (b, first)  d = Relu(c)
        e = Conv <pads = [1, 1, 1, 1]> (d, second)       f = Add(d, e)  g = Relu(f)
        h = GlobalAveragePool(g)  i = Flatten(h)         logits = Gemm <transB = 1> (i, fc)"""
    shapes = {"stem": (32, 3, 4, 4), "first": (96, 32, 3, 3), "second": (96, 96, 3, 3), "fc": (10, 96)}
    weights = {
        name: floats(*shape) * np.float32(2 / np.prod(shape[1:]) ** 0.5) for name, shape in shapes.items()
    }
    inputs, open_shape = {"input": floats(1)}, {"input": ["batch", 3, 224, 224]}
    model = make_model(body, inputs, outputs="float[batch, 10] logits", weights=weights, shapes=open_shape)
    names = {"a": "/stem/conv", "c": "/layer2/conv1", "e": "/layer2/conv2", "logits": "/head/fc"}
    for node in model.graph.node:
        node.name = names.get(node.output[0], f"/{node.op_type}_{node.output[0]}")
    return model


def write_files(folder):
    def pumice(*words):
        subprocess.run([ROOT / "build/pumice", *words], cwd=folder, check=True, capture_output=True)

    for name in "model", "dense", "resnet50":
        onnx.save(classifier(), folder / f"{name}.onnx")
    body = "c = Conv <strides = [8, 8]> (x, w) s = Sigmoid(c) y = Reshape(s, rows)"
    weights = {"w": floats(14, 3, 8, 8), "rows": np.int64([1, 14, -1])}
    onnx.save(make_model(body, {"x": floats(1, 3, 64, 64)}, weights=weights), folder / "yolo.onnx")
    rolling = make_model("y = example.Roll(x)", {"x": floats(1, 3, 224, 224)})
    rolling.opset_import.append(onnx.helper.make_opsetid("example", 1))
    onnx.save(rolling, folder / "rolling.onnx")
    onnx.save(onnx.parser.parse_model(DECODER), folder / "decoder.onnx")
    pointwise = make_model("y = Conv(x, w)", {"x": floats(1, 32, 4, 4)}, weights={"w": floats(32, 32, 1, 1)})
    onnx.save(pointwise, folder / "net.onnx")

    samples = floats(8, 3, 224, 224)
    np.save(folder / "samples.npy", samples)
    np.save(folder / "net.npy", floats(2, 32, 4, 4))
    for name in "x", "photo":
        np.save(folder / name, samples[:1])
    for name in "samples", "photos":
        (folder / name).mkdir()
    for index, sample in enumerate(samples[:4]):
        np.save(folder / f"samples/{index}", sample)
        pixels = (sample.transpose(1, 2, 0) * 127 + 128).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"photos/{index}.jpg")
    shutil.copy(folder / "photos/0.jpg", folder / "photo.jpg")
    (folder / "labels.txt").write_text("".join(f"class {index}\n" for index in range(10)))
    (folder / "image.bin").write_bytes(bytes(32 * 4 * 4))

    pumice("build", "model.onnx", "--device", "cpu", "-o", "model.engine")
    pumice("calibrate", "model.onnx", "--data", "samples", "-o", "model.cache")
    pumice("prune", "dense.onnx", "--channels", "0.5", "-o", "pruned.onnx")
    pumice("calibrate", "net.onnx", "--data", "net.npy", "-o", "net.cache")
    pumice("build", "net.onnx", "--target=nv_large", "--calib=net.cache", "-onet.engine", "--loadable-dir=.")
    (folder / "subgraph_0.nvdla").rename(folder / "net.nvdla")
