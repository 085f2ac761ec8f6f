"""Runs that each go on from the last. They use a GPU where there is one."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import pumice

CARRY = {"new_*": "old_*"}
HEADER = '<ir_version: 10, opset_import: ["": 24, "com.microsoft": 1]> step '
GROWING = """
    (float[batch, 4, tokens, 8] q, float[batch, 2, tokens, 8] k, float[batch, 2, past, 8] old_k,
     float[batch, 2, past, 8] old_v)
    => (float[batch, 4, tokens, 8] y, float[?, ?, ?, ?] new_k, float[?, ?, ?, ?] new_v)
    { v = Neg(k)  y, new_k, new_v = Attention(q, k, v, "", old_k, old_v) }"""
SCATTERED = """
    (float[batch, 4, tokens, 8] q, float[batch, 2, tokens, 8] k, int64[batch] start,
     float[batch, 2, 16, 8] old_k)
    => (float[batch, 4, tokens, 8] y, float[batch, 2, 16, 8] new_k)
    { new_k = TensorScatter(old_k, k, start)  y = Attention(q, new_k, new_k) }"""
# As PyTorch exports index_copy.
INDEXED = """
    (float[batch, 4, tokens, 8] q, float[batch, 2, tokens, 8] k, int64[tokens, 1] places,
     float[batch, 2, 16, 8] old_k)
    => (float[batch, 4, tokens, 8] y, float[batch, 2, 16, 8] new_k) {
        old = Transpose<perm = [2, 1, 0, 3]>(old_k)
        fresh = Transpose<perm = [2, 1, 0, 3]>(k)
        new = ScatterND(old, places, fresh)
        new_k = Transpose<perm = [2, 1, 0, 3]>(new)
        y = Attention(q, new_k, new_k)
    }"""
GROUPED = """
    (float[batch, tokens, 32] rows, int32[batch] last, int32 total, float[batch, 2, room, 8] old_k,
     float[batch, 2, room, 8] old_v)
    => (float[batch, tokens, 32] y, float[?, ?, ?, ?] new_k, float[?, ?, ?, ?] new_v) {
        k, v = Split<axis = 2, num_outputs = 2>(rows)
        y, new_k, new_v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(
            rows, k, v, old_k, old_v, last, total)
    }"""
RECURRENT = """
    (float[batch, 4, tokens, 8] q, float[batch, 8] old_h) => (float[batch, 8] y, float[batch, 8] new_h) {
        axes = Constant<value_ints = [1, 2]>()
        mean = ReduceMean<keepdims = 0>(q, axes)
        sum = Add(mean, old_h)
        new_h = Tanh(sum)
        y = Sub(new_h, old_h)
    }"""
FORMS = {
    "growing": GROWING,
    "scattered": SCATTERED,
    "indexed": INDEXED,
    "grouped": GROUPED,
    "recurrent": RECURRENT,
}
FIRST_SHAPES = {"growing": (2, 2, 0, 8), "recurrent": (2, 8)}


def model_of(form):
    return onnx.parser.parse_model(HEADER + FORMS[form]).SerializeToString()


def engine_of(form, **options):
    shapes = {"batch": 2, "tokens": "1:1:4"} | {"growing": {"past": "0:4:16"}, "grouped": {"room": 16}}.get(
        form, {}
    )
    return pumice.build(model_of(form), carry=CARRY, shapes=shapes, tune=False, **options)


def steps(names, counts=(3, 1, 1, 1, 1, 2, 1)):
    random = np.random.default_rng(0)
    past = 0
    for tokens in counts:
        inputs = {
            "q": random.normal(size=(2, 4, tokens, 8)).astype(np.float32),
            "k": random.normal(size=(2, 2, tokens, 8)).astype(np.float32),
            "rows": random.normal(size=(2, tokens, 32)).astype(np.float32),
            "start": np.array([past, past + 1]),
            "places": np.arange(past, past + tokens)[:, None],
            "last": np.full(2, past + tokens - 1, np.int32),
            "total": np.array(past + tokens, np.int32),
        }
        yield {name: array for name, array in inputs.items() if name in names}
        past += tokens


def check_against_onnx_runtime(form, sequence, tolerance, counts):
    session = onnxruntime.InferenceSession(model_of(form))
    names = [each.name for each in session.get_inputs()]
    first = np.zeros(FIRST_SHAPES.get(form, (2, 2, 16, 8)), np.float32)
    kept = {name: first for name in names if name.startswith("old_")}
    for inputs in steps(names, counts):
        expected, *carried = session.run(None, inputs | kept)
        kept = dict(zip(kept, carried, strict=True))
        outputs = sequence.run(inputs)
        assert list(outputs) == ["y"]
        np.testing.assert_allclose(outputs["y"], expected, atol=tolerance)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 1e-2)])
@pytest.mark.recent_onnx_runtime
def test_each_form_of_cache_gives_onnx_runtimes_answers(form, precision, tolerance):
    sequence = engine_of(form, precision=precision).create_sequence()
    check_against_onnx_runtime(form, sequence, tolerance, (3, 1, 1, 1, 1, 1, 1))
    sequence.reset()
    check_against_onnx_runtime(form, sequence, tolerance, (2, 1, 1))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("io_types", [None, "fp16"])
def test_a_gpu_writes_only_the_new_part_of_a_cache(form, io_types):
    report = engine_of(form, precision="fp16", target="sm_87", io_types=io_types).explain(run=False)
    decisions = report["decisions"] + [each for layer in report["layers"] for each in layer["decisions"]]
    applied = {each["applied"] for each in decisions if each["rule"] == "gpu-carry-in-place"}
    assert applied == {form != "recurrent"}


def test_a_sequence_goes_on_from_what_another_kept():
    engine = engine_of("growing")
    first, second = engine.create_sequence(), engine.create_sequence()
    prompt, step = steps(["q", "k"], (3, 1))
    assert first.carried() == {}
    first.run(prompt)
    kept = first.carried()
    np.testing.assert_array_equal(kept["old_k"], prompt["k"].transpose(2, 0, 1, 3))
    np.testing.assert_array_equal(second.run(step | kept)["y"], first.run(step)["y"])


def test_a_run_that_is_refused_loses_nothing():
    sequence = engine_of("growing").create_sequence()
    prompt, too_long = steps(["q", "k"], (3, 5))
    sequence.run(prompt)
    with pytest.raises(pumice.BadInputError, match="q"):
        sequence.run(too_long)
    np.testing.assert_array_equal(sequence.carried()["old_k"], prompt["k"].transpose(2, 0, 1, 3))


@pytest.mark.recent_onnx_runtime
def test_a_saved_engine_still_carries(tmp_path):
    engine_of("growing", strip=True).save(tmp_path / "step.engine")
    check_against_onnx_runtime(
        "growing", pumice.load(tmp_path / "step.engine").create_sequence(), 1e-5, (2, 1)
    )


def test_an_overflow_in_a_later_run_is_mended_and_the_cache_is_kept():
    graph = """(float[1, 4] x, float[past, 4] old_rows) => (float[1, 4] y, float[?, 4] new_rows)
        <float[4, 4] w = {9, 0, 0, 0, 0, 9, 0, 0, 0, 0, 9, 0, 0, 0, 0, 9}, int64[1] axes = {0}> {
            once = MatMul(x, w)
            bent = Relu(once)
            twice = MatMul(bent, w)
            new_rows = Concat<axis = 0>(old_rows, twice)
            y = ReduceSum(new_rows, axes)
        }"""
    model = onnx.parser.parse_model(HEADER + graph).SerializeToString()
    sequence = pumice.build(model, carry=CARRY, shapes={"past": "0:2:8"}, precision="fp16").create_sequence()
    total = 0
    for value in (1, 2, 20000, 3000):
        total += 81 * value
        np.testing.assert_allclose(
            sequence.run({"x": np.full((1, 4), value, np.float32)})["y"], total, rtol=2e-3
        )


@pytest.mark.parametrize(
    ("carry", "words"),
    [
        ({"old_*": "new_*"}, 'names "old_\\*", which is no output'),
        ({"new_h": "state"}, '"state", which is no input'),
        ({"new_h": "q"}, "with 2 axes"),
        ({"new_h": "old_h", "y": "old_h"}, "takes another output too"),
    ],
)
def test_a_wrong_pair_is_named(carry, words):
    with pytest.raises(pumice.BadInputError, match=words):
        pumice.build(model_of("recurrent"), carry=carry, shapes={"batch": 2, "tokens": 1})


def test_an_engine_that_carries_nothing_has_no_sequence():
    with pytest.raises(pumice.BadInputError, match="--carry"):
        pumice.build(model_of("recurrent"), shapes={"batch": 2, "tokens": 1}).create_sequence()
