"""Small models for the tests of the Python package."""

import numpy as np

from harness import floats, make_model, run_in_onnx_runtime


def classifier(batch="batch"):
    """From "image", batch x 3 x 8 x 8, to "logits" and "best"."""
    body = """c = Conv <pads = [1, 1, 1, 1]> (image, filter)  r = Relu(c)  g = GlobalAveragePool(r)
              f = Flatten(g)  logits = MatMul(f, matrix)  best = ArgMax <axis = 1, keepdims = 0> (logits)"""
    weights = {"filter": floats(16, 3, 3, 3), "matrix": floats(16, 5)}
    shapes = {"image": [batch, 3, 8, 8]}
    model = make_model(body, {"image": images(1)}, outputs="logits, best", weights=weights, shapes=shapes)
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def images(count, seed=0):
    return floats(count, 3, 8, 8, seed=seed)


def logits_of(batch):
    return run_in_onnx_runtime(classifier(), {"image": np.asarray(batch)})[0]


def one_input(body, example, shape=None, opset=17, **others):
    """From "x" to "y"."""
    return make_model(body, {"x": example}, opset, shapes=shape and {"x": shape}, **others)


def lookup():
    """Ten times each index, which must be from 0 to 4."""
    table = {"table": np.arange(5, dtype=np.float32) * 10}
    return one_input("y = Gather(table, x)", np.zeros(1, np.int64), ["batch"], weights=table)


def assert_near(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, strict=True)
