"""What a model's random operators draw from one run of an engine to the next."""

import multiprocessing

import numpy as np
import onnx.parser
import pytest

import pumice
from package_models import one_input

MODEL = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 15]>
    noise (float[64] x) => (float[64] y) { n = RandomNormalLike (x) y = Add (x, n) }""")


def three_runs(engine):
    return np.stack([engine.run({"x": np.zeros(64, np.float32)})["y"] for _ in range(3)])


def test_each_run_draws_anew_and_a_seed_repeats_them_all(tmp_path):
    engine = pumice.build(MODEL, seed=7)
    first = three_runs(engine)
    assert len(np.unique(first)) == first.size
    engine.save(tmp_path / "noise.engine")
    np.testing.assert_array_equal(three_runs(pumice.load(tmp_path / "noise.engine", seed=7)), first)
    assert not np.isin(three_runs(pumice.load(tmp_path / "noise.engine", seed=8)), first).any()


def test_engines_with_no_seed_draw_different_numbers():
    assert not np.isin(three_runs(pumice.build(MODEL)), three_runs(pumice.build(MODEL))).any()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_draws_other_numbers_than_its_parent():
    engine = pumice.build(MODEL, device="cpu")
    three_runs(engine)
    forking = multiprocessing.get_context("fork")
    results = forking.Queue()
    child = forking.Process(target=lambda: results.put(three_runs(engine)), daemon=True)
    child.start()
    assert not np.array_equal(results.get(timeout=60), three_runs(engine))
    child.join()


@pytest.mark.parametrize(
    "options", [{}, {"shapes": (4,), "extra_profiles": [{"shapes": (40,)}, {"shapes": (400,)}]}]
)
def test_a_run_on_another_plan_draws_anew(options):
    model = one_input("y = RandomNormalLike (x)", np.zeros(4, np.float32), ["length"])
    engine = pumice.build(model, seed=7, **options)
    starts = [engine.run(np.zeros(length, np.float32))["y"][:4] for length in (4, 40, 400)]
    assert len(np.unique(starts)) == 12


def test_a_run_with_more_room_draws_anew():
    body = "n = RandomNormal <shape = [4]> () r = Range (zero, x, one) y = Concat <axis = 0> (n, r)"
    model = one_input(body, np.float32(1), weights={"zero": np.float32(0), "one": np.float32(1)})
    engine = pumice.build(model, seed=7)
    starts = [engine.run(np.array(count, np.float32))["y"][:4] for count in (1, 1_000_000)]
    assert len(np.unique(starts)) == 8
