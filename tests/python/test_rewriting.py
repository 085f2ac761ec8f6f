"""What the commands that rewrite an ONNX file share: the file that they write, and their report."""

import numpy as np
import onnx
import pytest

from harness import assert_close, floats, ints, run_in_onnx_runtime
from rewriting import refusal, rewrite, saved, typed_model

X = {"x": floats(1, 4, 6, 6)}
SAMPLES = floats(32, 4, 6, 6, seed=1)
W = {"w": floats(128, 4, 1, 1)}


def quantized(pumice, model, *flags):
    return rewrite(pumice, "quantize", model, "--data", saved(pumice, SAMPLES), "--device", "cpu", *flags)


def annotated_model():
    body = """
        a = Conv(x, w)
        b = local.Twice(a)
        y = If(flag) <then_branch = yes () => (float[1, 128, 6, 6] t) { t = Neg(b) },
                      else_branch = no () => (float[1, 128, 6, 6] e) { e = Add(b, a) }>"""
    function = '<domain: "local", opset_import: ["" : 13]> Twice (p) => (q) { q = Add(p, p) }'
    model = typed_model(body, X, weights=W | {"flag": np.array(False)}, functions=function)
    model.doc_string = model.graph.doc_string = model.graph.node[0].doc_string = "naïve"
    model.graph.initializer[0].doc_string = "the weights"
    onnx.helper.set_model_props(model, {"author": "someone"})
    model.graph.node[0].metadata_props.add(key="scope", value="stem")
    model.graph.node[1].ClearField("name")
    return model


def test_a_model_that_needs_no_rewrite_comes_back_as_it_was(pumice):
    model = annotated_model()
    assert rewrite(pumice, "dla-prepare", model)["model"] == model


def test_what_is_not_edited_survives_an_edit(pumice):
    model = annotated_model()
    new = quantized(pumice, model)["model"]
    conv = next(node for node in new.graph.node if node.op_type == "Conv")
    assert (conv.doc_string, conv.metadata_props) == ("naïve", model.graph.node[0].metadata_props)
    assert (new.metadata_props, new.functions) == (model.metadata_props, model.functions)
    assert (new.graph.value_info, new.graph.node[-2:]) == (model.graph.value_info, model.graph.node[-2:])
    assert_close(run_in_onnx_runtime(new, X), run_in_onnx_runtime(model, X), 0.02)


def test_external_data_goes_beside_the_new_model_and_the_old_is_safe(pumice):
    model = typed_model("a = Conv(x, w) y = Add(a, big)", X, weights=W | {"big": floats(1, 128, 6, 6)})
    expected = run_in_onnx_runtime(model, X)
    (folder := pumice.folder / "old").mkdir()
    onnx.save(model, path := folder / "model.onnx", save_as_external_data=True, location="weights.data")
    for output in ("model.onnx", "weights.data", "weights"):
        assert "would replace" in refusal(pumice, "dla-prepare", path, "-o", folder / output)
    report = quantized(pumice, path, "--float-weights")
    assert report["files"] == [str(report["path"]), f"{report['path']}.data"]
    (folder / "weights.data").unlink()
    assert_close(run_in_onnx_runtime(onnx.load(report["path"]), X), expected, 0.02)


def as_old_format(model):
    """Its weights are also inputs."""
    model.ir_version = 3
    del model.opset_import[1:]
    for tensor in model.graph.initializer:
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        )
    return model


def test_an_old_model_lists_its_new_weights_as_inputs(pumice):
    weights = W | {"k": floats(128, 1, 1)}
    model = as_old_format(typed_model("a = Conv(x, w) y = Add(a, k)", X, opset=7, weights=weights))
    new = rewrite(pumice, "dla-prepare", model)["model"]
    assert {i.name for i in new.graph.input} == {"x"} | {t.name for t in new.graph.initializer}
    assert (new.ir_version, len(new.graph.node)) == (3, 1)
    assert_close(run_in_onnx_runtime(new, X), run_in_onnx_runtime(model, X))
    assert [i.name for i in quantized(pumice, model)["model"].graph.input] == ["x"]


OLD_FORMS = {
    7: """b = BatchNormalization<spatial = 1>(x, g, g, g, g)
          u = Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(b)
          s = Slice<starts = [1], ends = [9], axes = [2]>(u)
          p = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 0.5>(s)
          c = Clip<max = 0.7>(p)
          d = Dropout<ratio = 0.2>(c)
          e, f = Split<axis = 1, split = [1, 3]>(d)
          r = ReduceSum<axes = [1]>(f)
          q = Squeeze<axes = [1]>(r)
          n = Unsqueeze<axes = [0]>(q)
          t, places = TopK<k = 3>(n)
          z = Softmax<axis = 2>(t)""",
    9: 'u = Upsample<mode = "linear">(x, grow) z = LogSoftmax<axis = 3>(u)',
    10: "z = Resize(x, shrink)",
    11: """r = Resize<mode = "linear">(x, none, none, sizes)
           z = If(flag) <
               then_branch = yes () => (float[1, 4, 9] t) { t = ReduceSum<axes = [3], keepdims = 0>(r) },
               else_branch = no () => (float[1, 4, 9] e) {
                   m = ReduceMax<axes = [3]>(r) e = Squeeze<axes = [3]>(m) }>""",
}


@pytest.mark.parametrize("opset", OLD_FORMS)
def test_an_old_opset_is_raised_with_the_same_results(pumice, opset):
    weights = {
        "g": floats(4, low=0.5),
        "grow": np.float32([1, 1, 2, 3]),
        "shrink": np.float32([1, 1, 0.6, 0.6]),
    }
    weights |= {"none": np.float32([]), "sizes": ints(1, 4, 9, 5), "flag": np.array(True)}
    body = f"a = Conv(other, w) {OLD_FORMS[opset]}"
    model = typed_model(body, X | {"other": X["x"]}, opset=opset, outputs="a, z", weights=W | weights)
    data = saved(pumice, SAMPLES)
    new = rewrite(pumice, "quantize", model, "--data", f"x={data}", "--data", f"other={data}")["model"]
    assert new.opset_import[0].version == 13
    inputs = X | {"other": X["x"]}
    assert_close(run_in_onnx_runtime(new, inputs)[1:], run_in_onnx_runtime(model, inputs)[1:])


def classifier(batch="n"):
    weights = {"w": floats(144, 10)}
    return typed_model("f = Flatten(x) y = MatMul(f, w)", X, weights=weights, shapes={"x": [batch, 4, 6, 6]})


@pytest.mark.parametrize("batch", ["n", 3])
def test_the_report_gives_the_error_and_the_score_that_onnx_runtime_finds(pumice, batch):
    test = floats(20, 4, 6, 6, seed=2)
    labels = run_in_onnx_runtime(classifier(), {"x": test})[0].argmax(1)
    labels[:5] = (labels[:5] + 1) % 10
    (text := pumice.new_path(".txt")).write_bytes(
        ("\ufefffile,class\r\n" + "".join(f"{i}.png,{label}\r\n" for i, label in enumerate(labels))).encode()
    )
    flags = ["--test-data", saved(pumice, test), "--labels", text if batch == 3 else saved(pumice, labels)]
    report = quantized(pumice, classifier(batch), *flags)
    assert (report["fit_samples"], report["test_samples"], report["test_source"]) == (32, 20, "test-data")
    report["model"].graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    before, after = (run_in_onnx_runtime(model, {"x": test})[0] for model in (classifier(), report["model"]))
    error = np.linalg.norm(after - before) / np.linalg.norm(before)
    assert report["errors"][0]["relative"] == pytest.approx(error, rel=0.02)
    assert (report["before"]["top1"], report["after"]["top1"]) == (0.75, (after.argmax(1) == labels).mean())
    assert report["after"]["bytes"] == report["path"].stat().st_size


def test_without_test_data_a_few_samples_are_held_out_or_seeded(pumice):
    path = pumice.path_of(classifier())
    held = pumice.call(
        "quantize", path, "--data", saved(pumice, SAMPLES), "-o", "a.onnx", "--target", "sm_87"
    )
    assert "fitted to 30 samples; outputs measured on 2 held out" in held.stdout
    assert "time on sm_87 (estimated)" in held.stdout
    few = pumice.call("quantize", path, "--data", saved(pumice, SAMPLES[:3]), "-o", "b.onnx")
    assert "fitted to 3 samples; outputs measured on 4 seeded random inputs" in few.stdout


def test_a_held_out_sample_is_not_fitted_to(pumice):
    outlier = SAMPLES.copy()
    outlier[15] *= 1000
    flags = ["--method", "minmax", "--device", "cpu"]
    models = [
        rewrite(pumice, "quantize", classifier(), "--data", saved(pumice, data), *flags)["model"]
        for data in (SAMPLES, outlier)
    ]
    assert models[0] == models[1]


@pytest.mark.parametrize(
    ("labels", "words"),
    [(ints(1, 2), "2 labels for 32 samples"), (np.full(32, 10), "0 to 9"), (floats(32), "not whole numbers")],
)
def test_wrong_labels_are_refused(pumice, labels, words):
    flags = ["--data", saved(pumice, SAMPLES), "--labels", saved(pumice, labels), "-o", "out.onnx"]
    assert words in refusal(pumice, "quantize", classifier(), *flags)
