"""A decoder with a key/value cache and seeded weights, in the operators that ONNX Runtime's builder writes.

It is written as ONNX directly, since exporting a billion weights takes minutes.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

BLOCK = 32
MOST_POSITIONS = 4096


@dataclass(frozen=True)
class Sizes:
    """The defaults are those of Llama 3.2 1B."""

    layers: int = 16
    width: int = 2048
    hidden: int = 8192
    heads: int = 32
    key_heads: int = 8
    vocabulary: int = 128256

    @property
    def head(self) -> int:
        return self.width // self.heads


class Writer:
    """Collects the nodes, and appends the weights to a file beside the model."""

    def __init__(self, path: Path, bits: int) -> None:
        self.data = path.with_suffix(".data")
        self.data.write_bytes(b"")
        self.bits = bits
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        # Of the products' weights, which each token reads whole.
        self.product_bytes = 0

    def weight(self, array: np.ndarray) -> str:
        tensor = numpy_helper.from_array(array[:0], f"weight{len(self.weights)}")
        tensor.ClearField("raw_data")
        tensor.dims[0] = len(array)
        tensor.data_location = TensorProto.EXTERNAL
        place = {"location": self.data.name, "offset": self.data.stat().st_size, "length": array.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        with self.data.open("ab") as file:
            array.tofile(file)
        self.weights.append(tensor)
        return tensor.name

    def random_bytes(self, *shape: int) -> np.ndarray:
        return self.random.bit_generator.random_raw(np.prod(shape) // 8).view(np.uint8).reshape(shape)

    def uniform(self, bound: float, *shape: int) -> np.ndarray:
        return np.linspace(-bound, bound, 256, dtype=np.float16)[self.random_bytes(*shape)]

    def node(self, op: str, *inputs: str, outputs: tuple[str, ...] = ("",), **attributes: Any) -> str:
        """Gives the first output."""
        name = f"{op}{len(self.nodes)}"
        self.nodes.append(
            helper.make_node(op, inputs, (outputs[0] or name, *outputs[1:]), name, **attributes)
        )
        return outputs[0] or name

    def norm(self, x: str, width: int) -> str:
        return self.node("RMSNormalization", x, self.weight(1 + self.uniform(0.2, width)))

    def product(self, x: str, depth: int, filters: int, name: str = "") -> str:
        bound = (3 / depth) ** 0.5
        if self.bits == 16:
            self.product_bytes += 2 * depth * filters
            return self.node("MatMul", x, self.weight(self.uniform(bound, depth, filters)), outputs=(name,))
        codes = self.random_bytes(filters, depth // BLOCK, BLOCK * self.bits // 8)
        # Scales of both signs keep the mean of the weights at zero.
        scales = self.uniform(bound / 2 ** (self.bits - 2), filters, depth // BLOCK)
        self.product_bytes += codes.nbytes + scales.nbytes
        form = {"K": depth, "N": filters, "bits": self.bits, "block_size": BLOCK, "domain": "com.microsoft"}
        return self.node("MatMulNBits", x, self.weight(codes), self.weight(scales), outputs=(name,), **form)


def write_decoder(path: Path, sizes: Sizes, bits: int = 16) -> int:
    """Gives how many bytes of weights each token reads."""
    w = Writer(path, bits)
    angles = np.outer(
        np.arange(MOST_POSITIONS), 500000.0 ** -np.linspace(0, 1, sizes.head // 2, endpoint=False)
    )
    tables = [w.weight(table(angles).astype(np.float16)) for table in (np.cos, np.sin)]
    caches = [f"{layer}.{part}" for layer in range(sizes.layers) for part in ("key", "value")]
    x = w.node("Gather", w.weight(w.uniform(1, sizes.vocabulary, sizes.width)), "input_ids")
    for key, value in zip(caches[::2], caches[1::2], strict=True):
        normalised = w.norm(x, sizes.width)
        counts = sizes.heads, sizes.key_heads, sizes.key_heads
        mixed = w.node(
            "GroupQueryAttention",
            *(w.product(normalised, sizes.width, count * sizes.head) for count in counts),
            *(f"past_key_values.{key}", f"past_key_values.{value}", "last_positions", "total", *tables),
            outputs=("", f"present.{key}", f"present.{value}"),
            domain="com.microsoft",
            num_heads=sizes.heads,
            kv_num_heads=sizes.key_heads,
            do_rotary=1,
        )
        x = w.node("Add", x, w.product(mixed, sizes.width, sizes.width))
        normalised = w.norm(x, sizes.width)
        gate, up = (w.product(normalised, sizes.width, sizes.hidden) for _ in range(2))
        hidden = w.node("Mul", w.node("Mul", gate, w.node("Sigmoid", gate)), up)
        x = w.node("Add", x, w.product(hidden, sizes.hidden, sizes.width))
    last = w.node("Gather", x, w.node("Constant", value_ints=[-1]), axis=1)
    w.product(w.norm(last, sizes.width), sizes.width, sizes.vocabulary, "logits")

    declare = helper.make_tensor_value_info
    inputs = [
        declare("input_ids", TensorProto.INT64, ["batch", "tokens"]),
        declare("last_positions", TensorProto.INT32, ["batch"]),
        declare("total", TensorProto.INT32, []),
    ]
    outputs = [declare("logits", TensorProto.FLOAT16, ["batch", 1, sizes.vocabulary])]
    for cache in caches:
        shape: list[str | int] = ["batch", sizes.key_heads, "room", sizes.head]
        inputs.append(declare(f"past_key_values.{cache}", TensorProto.FLOAT16, shape))
        outputs.append(declare(f"present.{cache}", TensorProto.FLOAT16, shape))
    graph = helper.make_graph(w.nodes, "decoder", inputs, outputs, w.weights)
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    path.write_bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())
    return w.product_bytes
