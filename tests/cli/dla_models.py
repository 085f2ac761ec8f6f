"""Small networks for the DLA's tests, and questions about their reports."""

import struct
from pathlib import Path

import numpy as np
from onnx import helper


class Net:
    """A chain of nodes from the input "x". Each node has the name of its result."""

    def __init__(self, cli, shape):
        self.cli, self.shape = cli, list(shape)
        self.nodes, self.constants, self.last = [], {}, "x"
        self.random = np.random.default_rng(0)

    def add(self, op, *operands, name=None, reads=None, **attributes):
        """An operand is a tensor's name or a constant."""
        name = name or f"{op.lower()}{len(self.nodes)}"
        inputs = [reads or self.last]
        for operand in operands:
            if not isinstance(operand, str):
                array = np.asarray(operand)
                operand = f"{name}.{len(inputs)}"
                self.constants[operand] = array.astype("f") if array.dtype == "d" else array
            inputs.append(operand)
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        self.last = name
        return self

    def conv(self, c_in, c_out, size=3, sparse=False, **attributes):
        weights = self.random.normal(size=(c_out, c_in, size, size)) / np.sqrt(c_in * size * size)
        if sparse:
            weights[:, ::2] = 0
        attributes.setdefault("pads", [size // 2] * 4)
        return self.add("Conv", weights, **attributes)

    def save(self):
        return self.cli.model(self.nodes, {"x": ("f", self.shape)}, [self.last], self.constants)

    def cache(self, without=()):
        names = [name for name in ["x", *(node.name for node in self.nodes)] if name not in without]
        lines = [f"{name}: {struct.pack('>f', 0.035).hex()}" for name in names]
        Path("cache").write_text("\n".join(["TRT-8600-EntropyCalibration2", *lines, ""]))
        return "cache"

    def explain(self, *flags):
        return self.cli.json("explain", self.save(), *flags)

    def error_against_cpu(self, *flags, shape=None):
        x = self.cli.save("x.npy", self.random.normal(size=shape or self.shape).astype("f"))
        [expected] = self.cli.outputs(self.save(), "-i", x, "--device", "cpu")
        [actual] = self.cli.outputs("model.onnx", "-i", x, *flags)
        return relative_error(actual, expected)


def relative_error(actual, expected):
    return np.linalg.norm(np.subtract(actual, expected)) / np.linalg.norm(expected)


def layer_of(report, node):
    return next(layer for layer in report["layers"] if node in layer["nodes"])


def reasons(layer, prefix=""):
    """The declined decisions, as "rule: why" lines."""
    declined = (d for d in layer["decisions"] if not d["applied"] and d["rule"].startswith(prefix))
    return "\n".join(f"{decision['rule']}: {decision['why']}" for decision in declined)


def on_dla(report):
    return {node for layer in report["layers"] if layer["device"] == "dla" for node in layer["nodes"]}
