"""The provider in ONNX Runtime, on the best device present. scripts/test-hosts builds it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

import pumice
import pumice.onnxruntime
from harness import ROOT, assert_close, data_sets, floats, ints, make_model, run_in_onnx_runtime
from manual import all_blocks
from manual_files import PRELUDE, write_files
from package_models import classifier, images, lookup, one_input
from test_shared_models import CASES

try:
    pumice.onnxruntime.library_path()
except pumice.Error:
    pytest.skip("needs the provider; scripts/test-hosts builds it", allow_module_level=True)

REFUSED = (Fail, InvalidArgument)
BUILDING = "an engine is being built"


def session_of(model, config=None, whole=True, **options):
    """With `whole`, ONNX Runtime may run no node itself."""
    settings = pumice.onnxruntime.session_options(threads=1, **options)
    settings.intra_op_num_threads = 1
    settings.log_severity_level = 1
    for key, value in {"session.disable_cpu_ep_fallback": int(whole), **(config or {})}.items():
        settings.add_session_config_entry(key, str(value))
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, settings, enable_fallback=False)


def check(session, model, tolerance=1e-5, **inputs):
    assert_close(session.run(None, inputs), run_in_onnx_runtime(model, inputs), tolerance)


def with_ml_domain(model):
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 1))
    return model


def split_model(batch="batch"):
    """Pumice lacks the operator in its middle, and one path goes around that."""
    body = """[before] a = MatMul(x, w)  [strange] b = ai.onnx.ml.Binarizer <threshold = 0.1> (a)
              [after] c = MatMul(b, w)  y = Add(a, c)"""
    return with_ml_domain(one_input(body, floats(2, 8), [batch, 8], weights={"w": floats(8, 8)}))


@pytest.mark.parametrize("folder", CASES)
def test_shared_models_run_whole(folder):
    session = session_of(folder / "model.onnx")
    for inputs, expected in data_sets(folder):
        assert_close(session.run(None, inputs), expected, float((folder / "tolerance").read_text()))


def test_a_model_with_a_strange_operator_is_split_and_the_log_says_why(capfd):
    check(session_of(split_model(), whole=False), split_model(), x=floats(3, 8))
    log = capfd.readouterr().err
    assert log.count("is left to ONNX Runtime") == 1 and 'Binarizer "strange" is left' in log
    assert log.count("of the model's nodes") == 2
    with pytest.raises(REFUSED, match="fallback"):
        session_of(split_model())


DECLINED = {
    # Pumice has CumSum, but not along an axis that comes from a layer.
    "CumSum": """r = Relu(x)  s = ReduceMean <keepdims = 0> (r)  a = Cast <to = 7> (s)
                 n = CumSum(r, a)  y = Neg(n)""",
    # An engine would have to be built again for each axis that ONNX Runtime computes.
    "ReduceSum": """r = Relu(x)  m = ReduceMax (r)  b = ai.onnx.ml.Binarizer(m)  c = Cast <to = 7> (b)
                    one = Constant <value = int64[1] {1}> ()  a = Reshape(c, one)  y = ReduceSum(r, a)""",
    "Cast": "r = Relu(x)  t = Cast <to = 8> (r)  f = Cast <to = 1> (t)  y = Neg(f)",
    "If": """r = Relu(x)  s = ReduceSum <keepdims = 0> (r)  c = Cast <to = 9> (s)
             y = If (c) <then_branch = a () => (float[9, 9] p) { p = ai.onnx.ml.Binarizer(r) },
                         else_branch = b () => (float[9, 9] q) { q = Neg(r) }>""",
    # A sequence cannot leave an engine.
    "SequenceConstruct": """r = Relu(x)  y = SequenceConstruct(r, x)""",
}


@pytest.mark.parametrize("operator", DECLINED)
def test_a_use_that_the_importer_refuses_is_left_to_onnx_runtime(operator, capfd):
    model = with_ml_domain(one_input(DECLINED[operator], floats(9, 9)))
    inputs = {"x": floats(9, 9)}
    (actual,), (expected,) = (
        session_of(model, whole=False).run(None, inputs),
        run_in_onnx_runtime(model, inputs),
    )
    assert_close([np.asarray(actual)], [np.asarray(expected)])
    log = capfd.readouterr().err
    assert f'] {operator} "' in log and '] Relu "' not in log and "of the model's nodes" in log


def test_functions_and_loops_run_in_one_engine(capfd):
    body = """t = local.Twice(x)  go = Constant <value = bool {1}> ()
              y = Loop (trips, go, t) <body = step (int64 i, bool c, float[4] v) => (bool d, float[4] u) {
                  d = Identity(c)  m = Mul(v, w)  u = Add(m, x) }>"""
    functions = '<domain: "local", opset_import: ["" : 13]> Twice (a) => (b) { b = Add(a, a) }'
    weights = {"w": floats(4, seed=1), "trips": np.int64(3)}
    model = make_model(body, {"x": floats(4)}, weights=weights, functions=functions)
    check(session_of(model), model, x=floats(4))
    log = capfd.readouterr().err
    assert "is left to" not in log and log.count("of the model's nodes") == 1


def test_open_sizes_take_few_builds(capfd):
    session = session_of(classifier())
    for rows in [2, *range(1, 17), 2]:
        check(session, classifier(), image=images(rows))
    # One engine is for 2 rows. The other is open, and adds plans for up to 8 and 16.
    log = capfd.readouterr().err
    assert (log.count(BUILDING), log.count("building a plan")) == (2, 2)


def test_sizes_that_no_range_serves_get_engines_of_their_own():
    inputs = {"a": floats(2), "b": floats(2)}
    model = make_model("y = Add(a, b)", inputs, shapes={"a": ["m"], "b": ["n"]})
    session = session_of(model)
    for a, b in (3, 3), (4, 4), (4, 1), (1, 2), (0, 1), (2, 2):
        check(session, model, a=floats(a), b=floats(b, seed=1))
    with pytest.raises(REFUSED, match="Add"):
        session.run(None, {"a": floats(2), "b": floats(3)})
    check(session, model, a=floats(4), b=floats(4, seed=1))


def test_a_range_in_the_options_reaches_every_part(capfd):
    session = session_of(split_model(), whole=False, max_shapes="x=8x8", layer_precisions="after=fp16")
    for rows in 1, 8:
        check(session, split_model(), 1e-2, x=floats(rows, 8))
    assert BUILDING not in capfd.readouterr().err
    check(session, split_model(), 1e-2, x=floats(9, 8))


def test_a_stale_shape_inside_the_model_is_not_trusted(capfd):
    stale = split_model()
    stale.graph.value_info.append(onnx.helper.make_tensor_value_info("b", onnx.TensorProto.FLOAT, [1, 8]))
    session = session_of(stale, whole=False)
    for rows in 1, 3, 2, 5, 4:
        check(session, split_model(), x=floats(rows, 8))
    # Each of the two parts has an engine for its first shapes, and an open one.
    assert capfd.readouterr().err.count(BUILDING) == 4


def test_an_input_that_decides_a_shape_may_change():
    model = make_model("r = Relu(x)  y = Reshape(r, to)", {"x": floats(12), "to": ints(3, 4)})
    session = session_of(model)
    for to in ints(3, 4), ints(2, 6), ints(3, 4):
        check(session, model, x=floats(12), to=to)


def test_a_weight_that_may_be_overridden_is():
    model = make_model(
        "y = MatMul(x, w)", {"x": floats(2, 4), "w": floats(4, 4)}, weights={"w": floats(4, 4)}
    )
    session = session_of(model)
    check(session, model, x=floats(2, 4))
    check(session, model, x=floats(2, 4), w=floats(4, 4, seed=1))


def test_options_reach_the_build():
    inputs = {"image": images(2)}
    (exact, _), (rounded, _) = (
        session_of(classifier(2), precision=each).run(None, inputs) for each in ("fp32", "fp16")
    )
    assert_close([rounded], [exact], 1e-2)
    assert not np.array_equal(rounded, exact)


@pytest.mark.parametrize(
    "option", [{"precison": "fp16"}, {"precision": "fp17"}, {"max_shapes": "pixels=4x3x8x8"}]
)
def test_a_bad_option_fails_the_session(option):
    with pytest.raises(REFUSED, match=r"precison|fp17|pixels"):
        session_of(classifier(), whole=False, **option)


def test_tensors_keep_the_models_layout():
    with pytest.raises(REFUSED, match="own types and layouts"):
        session_of(classifier(), io_layouts="image=nhwc")


def test_a_failed_run_leaves_the_session_usable():
    session = session_of(lookup())
    with pytest.raises(REFUSED, match="index"):
        session.run(None, {"x": ints(9)})
    check(session, lookup(), x=ints(3))


def test_threads_share_a_session():
    session = session_of(classifier())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: check(session, classifier(), image=images(1 + seed % 4, seed)), range(40)))


def save_context(model, folder, embeds, **options):
    config = {"enable": 1, "file_path": folder / "saved.onnx", "embed_mode": int(embeds)}
    session_of(model, {f"ep.context_{key}": value for key, value in config.items()}, whole=False, **options)
    return folder / "saved.onnx"


@pytest.mark.parametrize("embeds", [True, False])
def test_an_ep_context_model_holds_the_engines(tmp_path, embeds, capfd):
    saved = save_context(split_model(), tmp_path, embeds, max_shapes="x=4x8")
    assert [node.op_type for node in onnx.load(saved).graph.node] == ["EPContext", "Binarizer", "EPContext"]
    assert len(list(tmp_path.glob("*.engine"))) == (0 if embeds else 2)
    capfd.readouterr()
    session = session_of(saved, whole=False)
    check(session, split_model(), x=floats(3, 8))
    assert "built" not in capfd.readouterr().err
    check(session, split_model(), x=floats(5, 8))


def test_an_ep_context_model_with_open_sizes_builds_as_it_runs(tmp_path):
    check(session_of(save_context(classifier(), tmp_path, embeds=False)), classifier(), image=images(3))


def test_onnx_runtimes_compiler_saves_an_engine(tmp_path):
    options = pumice.onnxruntime.session_options(threads=1)
    compiler = onnxruntime.ModelCompiler(options, classifier(2).SerializeToString(), True)
    check(session_of(compiler.compile_to_bytes()), classifier(2), image=images(2))


def test_an_engine_outside_the_models_folder_is_refused(tmp_path):
    saved = onnx.load(save_context(classifier(2), tmp_path, embeds=False))
    (place,) = (each for each in saved.graph.node[0].attribute if each.name == "ep_cache_context")
    place.s = b"../" + place.s
    (tmp_path / "inner").mkdir()
    onnx.save(saved, tmp_path / "inner/saved.onnx")
    with pytest.raises(REFUSED, match="outside the model's folder"):
        session_of(tmp_path / "inner/saved.onnx")


@pytest.mark.skipif("cuda:0" not in pumice.devices(), reason="needs a GPU")
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_tensors_on_the_gpu_follow_the_callers_stream(precision):
    torch = pytest.importorskip("torch")
    stream = torch.cuda.Stream()
    model = one_input(
        "p = MatMul(x, w)  q = Relu(p)  y = MatMul(q, w)", floats(4, 64), weights={"w": floats(64, 64)}
    )
    session = session_of(model, precision=precision, user_compute_stream=stream.cuda_stream)
    x, y = torch.zeros(4, 64, device="cuda"), torch.zeros(4, 64, device="cuda")
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, x.shape, x.data_ptr())
    binding.bind_output("y", "cuda", 0, np.float32, y.shape, y.data_ptr())
    # The second input overflows FP16, so its run must be repeated with a wider engine.
    for values in floats(4, 64), floats(4, 64) * 5e4:
        source = torch.from_numpy(values).cuda()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(10**8)
            x.copy_(source)
        session.run_with_iobinding(binding)
        assert_close([y.cpu().numpy()], run_in_onnx_runtime(model, {"x": values}), 1e-2)


@pytest.mark.skipif(not pumice.devices()["nvrtc"].available, reason="needs NVRTC")
def test_each_gpu_is_offered_and_the_chosen_one_holds_the_tensors(tmp_path, monkeypatch):
    """A stand-in for the driver runs nothing, but says what it was asked."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "tests/cli")
    from test_machines import H100, L4, machine

    onnx.save(split_model(2), "split.onnx")
    code = """import numpy as np, onnxruntime, pumice.onnxruntime
options = pumice.onnxruntime.session_options(gpu=1, tune=False)
session = onnxruntime.InferenceSession("split.onnx", options, enable_fallback=False)
binding = session.io_binding()
binding.bind_cpu_input("x", np.ones((2, 8), np.float32))
binding.bind_output("y", "cuda", 1)
session.run_with_iobinding(binding)
print([each.ep_metadata.get("gpu") for each in onnxruntime.get_ep_devices() if "Pumice" in each.ep_name])
print(binding.get_outputs()[0].device_name(), binding.copy_outputs_to_cpu()[0].shape)"""
    environment = machine(H100, L4) | {"PYTHONPATH": str(ROOT / "build/python")}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "['0', '1']\ncuda (2, 8)\n"), done.stderr
    assert "started GPU 1" in done.stderr and "started GPU 0" not in done.stderr


def test_the_manual(tmp_path):
    write_files(tmp_path)
    shown = [
        each.text for each in all_blocks() if each.page == "docs/onnxruntime.md" and each.language == "python"
    ]
    package = f"import sys; sys.path.insert(0, {str(ROOT / 'build/python')!r})\n"
    expected = 'np.testing.assert_allclose(logits, pumice.run("model.onnx", batch)["logits"], atol=1e-2)\n'
    assert shown
    for code in shown:
        subprocess.run([sys.executable, "-c", package + PRELUDE + code + expected], cwd=tmp_path, check=True)
