"""Runs each ONNX file of some folders in ONNX Runtime and Pumice, on seeded inputs, and counts the verdicts.

It suits other projects' test data, which comes without inputs. The exit status is 1 if Pumice crashes.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import resource
import signal
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import pumice

NOT_RUN = "ONNX Runtime does not run it"
LEFT_OUT = "left out: classical ML, strings or opset 6"
ADVISED = "agrees, once it is given the shapes or the axes that it asks for"
# Pumice's random numbers are not ONNX Runtime's, so only the shapes of such a model's outputs are compared.
RANDOM_OPERATORS = ("Random", "Bernoulli", "Multinomial")
# Each open size, and the bounds of each integer, take these values in turn.
OPEN_SIZES = (3, 1, 8, 32)
INTEGER_RANGES = ((0, 3), (1, 3), (0, 2), (1, 2), (0, 1))
SECONDS = 60


def seeded_input(declared, open_size, integers, random):
    tensor = declared.type.tensor_type
    shape = [
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else open_size
        for size in tensor.shape.dim
    ]
    element = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if element.kind == "O":
        return np.full(shape, "text", element)
    if element.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    if element.kind in "iu":
        return np.asarray(random.integers(*((0, 100) if element.itemsize == 1 else integers), shape), element)
    return np.asarray(random.uniform(-1 if shape else 0.1, 1, shape), element)


def run_in_onnx_runtime(path, graph):
    """Gives the first seeded inputs that it accepts, and its outputs."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    needed = {each.name for each in session.get_inputs()}
    for open_size, integers in itertools.product(OPEN_SIZES, INTEGER_RANGES):
        random = np.random.default_rng(0)
        inputs = {
            x.name: seeded_input(x, open_size, integers, random) for x in graph.input if x.name in needed
        }
        try:
            return inputs, dict(
                zip((y.name for y in session.get_outputs()), session.run(None, inputs), strict=True)
            )
        except Exception as error:
            last_error = error
    raise last_error


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def is_left_out(model):
    standard_opsets = [each.version for each in model.opset_import if each.domain in ("", "ai.onnx")]
    ports = [*model.graph.input, *model.graph.output]
    return (
        any(opset < 7 for opset in standard_opsets)
        or any(node.domain == "ai.onnx.ml" for node in nodes_of(model.graph))
        or any(port.type.tensor_type.elem_type == onnx.TensorProto.STRING for port in ports)
    )


def difference(actual, expected, tolerance):
    """Says how an output differs, or gives None. The tolerance is on the relative L2 error of floats."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype} {actual.shape}, not {expected.dtype} {expected.shape}"
    if tolerance is None:
        return None
    if expected.dtype.kind != "f":
        return f"{np.sum(actual != expected)} of {actual.size} differ" if np.any(actual != expected) else None
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return "its NaNs or infinities differ"
    expected = expected[finite].astype(np.float64)
    error = np.linalg.norm(actual[finite] - expected) / max(np.linalg.norm(expected), 1e-6)
    return None if error <= tolerance else f"off by {error:.3g}"


def tolerance_for(model):
    nodes = list(nodes_of(model.graph))
    if any(node.op_type.startswith(RANDOM_OPERATORS) or drops_at_random(node) for node in nodes):
        return None
    elements = {port.type.tensor_type.elem_type for port in [*model.graph.input, *model.graph.output]}
    elements |= {attribute.i for node in nodes for attribute in node.attribute if attribute.name == "to"}
    return 5e-3 if onnx.TensorProto.FLOAT16 in elements else 1e-4


def drops_at_random(node):
    return node.op_type == "Dropout" and len(node.input) > 2


def run_in_pumice(path, inputs, device):
    """Gives the verdict if the outputs agree, and the outputs."""
    options = {"device": device, "threads": 1, "precision": "fp32", "tune": False}
    try:
        return "agrees", pumice.build(path, **options).run(inputs)
    except pumice.BadInputError as error:
        if error.id not in ("shape-needed", "value-needed"):
            raise
        values = {name: x for name, x in inputs.items() if f"--value {name}=" in error.fix}
    rest = {name: x for name, x in inputs.items() if name not in values}
    shapes = {name: x.shape for name, x in rest.items()}
    return ADVISED, pumice.build(path, shapes=shapes, values=values, **options).run(rest)


def judge(path, device, report):
    """Calls `report` with the verdict so far, since either runtime may end the process."""
    try:
        model = onnx.load(path, load_external_data=False)
        inputs, expected = run_in_onnx_runtime(path, model.graph)
    except Exception:
        return
    report("crashed", "")
    try:
        agreement, actual = run_in_pumice(path, inputs, device)
    except pumice.Error as error:
        refusal = LEFT_OUT if is_left_out(model) else "refused"
        report(
            "crashed" if isinstance(error, pumice.InternalError) else refusal, f"{error.id}: {error.cause}"
        )
        return
    found = {name: difference(actual[name], value, tolerance_for(model)) for name, value in expected.items()}
    faults = [f"{name}: {fault}" for name, fault in found.items() if fault]
    report("differs" if faults else agreement, "; ".join(faults))


def judge_in_own_process(path, device):
    receiver, sender = multiprocessing.Pipe(duplex=False)
    if os.fork() == 0:
        try:
            signal.alarm(SECONDS)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            judge(path, device, lambda *verdict: sender.send(verdict))
        finally:
            os._exit(0)
    sender.close()
    verdict = NOT_RUN, ""
    try:
        while True:
            verdict = receiver.recv()
    except EOFError:
        os.wait()
        return verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, help="folders, or single models")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--json", type=Path, help="gets each file's verdict")
    options = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    verdicts = {}
    for path in options.paths:
        for model in sorted(path.rglob("*.onnx")) if path.is_dir() else [path]:
            verdict, detail = verdicts[str(model)] = judge_in_own_process(model, options.device)
            if verdict in ("refused", "differs", "crashed"):
                print(f"{model}: {verdict}: {' '.join(detail.split())[:400]}", flush=True)
    counts = Counter(verdict for verdict, _ in verdicts.values())
    for verdict, count in counts.most_common():
        print(f"{count:6} {verdict}")
    if options.json:
        options.json.write_text(json.dumps(verdicts, indent=1))
    return int(counts["crashed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
