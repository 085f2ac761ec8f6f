"""The Ray Data stage, on a local cluster of two nodes."""

import os
import select
import signal
import socket

import numpy as np
import pytest
import ray
from PIL import Image

import pumice
import pumice.ray
from package_models import assert_near, classifier, images, logits_of

ROWS = 3000


@pytest.fixture(scope="module")
def model(two_nodes):
    return pumice.ray.SharedModel(classifier(), max_batch_size=8, device="cpu", threads=2)


def table(rows):
    parts = zip(np.array_split(np.arange(rows), 100), np.array_split(images(rows), 100), strict=True)
    import pyarrow

    def block(ids, pixels):
        return pyarrow.table({"id": ids, "pixels": pyarrow.FixedShapeTensorArray.from_numpy_ndarray(pixels)})

    return ray.data.from_arrow([block(*part) for part in parts])


def stage_workers():
    """Of this cluster, as Ray lists them."""
    actors = ray._private.state.actors().values()
    return [each for each in actors if "PumiceStage" in each["ActorClassName"] and each["State"] == "ALIVE"]


def check_rows(batches):
    ids, logits = (np.concatenate([batch[name] for batch in batches]) for name in ("id", "logits"))
    assert sorted(ids) == list(range(ROWS))
    alone = pumice.run(classifier(), images(ROWS), device="cpu", threads=1)["logits"]
    assert_near(logits, alone[ids])


def test_two_nodes_give_what_one_process_does_with_one_build(model):
    scored = pumice.ray.infer(table(ROWS), model, columns="pixels", workers=2)
    batches, nodes = [], set()
    for batch in scored.iter_batches(batch_size=100):
        batches.append(batch)
        nodes |= {worker["Address"]["NodeID"] for worker in stage_workers()}
    assert list(batches[0]) == ["id", "logits", "best"] and len(nodes) == 2
    check_rows(batches)
    assert model.builds() == {"cpu": 1}


def test_no_row_is_lost_when_a_worker_is_killed(model, tmp_path):
    class Doomed(pumice.ray.SharedModel):
        """The first worker to reach its 20th batch dies there, holding rows that it has not handed on."""

        def engine(self):
            engine = super().engine()
            run, runs = engine.run, []

            def run_or_die(inputs):
                runs.append(None)
                if len(runs) == 20 and not (tmp_path / "killed").exists():
                    (tmp_path / "killed").touch()
                    os.kill(os.getpid(), signal.SIGKILL)
                return run(inputs)

            engine.run = run_or_die
            return engine

    doomed = object.__new__(Doomed)
    vars(doomed).update(vars(model))
    check_rows(
        list(pumice.ray.infer(table(ROWS), doomed, columns={"image": "pixels"}, workers=2).iter_batches())
    )
    assert (tmp_path / "killed").exists() and model.builds() == {"cpu": 1}


def test_a_folder_of_images(two_nodes, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (11, 8, 8, 3), np.uint8)
    (tmp_path / "cats").mkdir()
    (tmp_path / "notes.txt").touch()
    for index, picture in enumerate(pixels):
        Image.fromarray(picture).save(tmp_path / "cats" / f"{index:02}.PNG")
    rows = pumice.ray.infer(tmp_path, classifier(4), workers=1, device="cpu", mean=0.5).take_all()
    rows.sort(key=lambda row: row["path"])
    assert rows[3]["path"] == str(tmp_path / "cats/03.PNG")
    expected = logits_of((pixels.transpose(0, 3, 1, 2) / 255 - 0.5).astype(np.float32))
    assert_near(np.array([row["logits"] for row in rows], np.float32), expected)


def test_a_job_asks_nothing_of_prometheus(model, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as prometheus:
        monkeypatch.setenv("RAY_PROMETHEUS_HOST", f"http://127.0.0.1:{prometheus.getsockname()[1]}")
        assert pumice.ray.infer(table(100), model, columns="pixels", workers=1).materialize().count() == 100
        assert select.select([prometheus], [], [], 1)[0] == []


def test_a_model_that_cannot_be_built_raises_its_own_error(two_nodes):
    with pytest.raises(pumice.BadInputError, match="but 32x3x9x9 was given"):
        pumice.ray.infer(ray.data.range(1), classifier(), shapes=(1, 3, 9, 9), device="cpu")
