"""Running the commands that rewrite an ONNX file, and looking at what they write."""

import json

import numpy as np
import onnx

from harness import make_model


def typed_model(body, inputs, **options):
    """As make_model(), with the types of its outputs and inner tensors, as exporters write them."""
    model = make_model(body, inputs, **options)
    for node in model.graph.node:
        node.name = f"{node.op_type.lower()}_{next(name for name in node.output if name)}"
    for output in model.graph.output:
        output.ClearField("type")
    return onnx.shape_inference.infer_shapes(model, data_prop=True)


def rewrite(pumice, command, model, *flags):
    """Gives the report, with the new model under "model". That must pass ONNX's checker."""
    output = pumice.new_path(".onnx")
    done = pumice.call(command, pumice.path_of(model), "-o", output, "--threads", 1, "--json", "-", *flags)
    assert done.returncode == 0, done.stderr
    onnx.checker.check_model(output, full_check=True)
    return json.loads(done.stdout) | {"model": onnx.load(output), "path": output}


def refusal(pumice, command, model, *flags, status=2):
    """The message of a command that fails and writes nothing."""
    path = pumice.path_of(model)
    before = sorted(pumice.folder.iterdir())
    done = pumice.call(command, path, *flags)
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    assert sorted(pumice.folder.iterdir()) == before
    return done.stderr


def saved(pumice, array):
    np.save(path := pumice.new_path(".npy"), array)
    return path


def explained(pumice, path, *flags):
    done = pumice.call("explain", path, "--no-run", "--json", "-", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def operators(model):
    return [node.op_type for node in model.graph.node]


def constants(model):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def nodes_under(report, rule):
    return [entry["node"] for entry in report["nodes"] if entry["rule"] == rule]
