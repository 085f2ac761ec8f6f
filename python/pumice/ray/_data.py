"""A stage of Ray Data."""

import os
from collections.abc import Mapping
from typing import Any

import ray

import pumice
from pumice import _native
from pumice._model import Source
from pumice._options import Path, in_range, is_path, path_text
from pumice.ray._model import SharedModel, shared
from pumice.serving.rows import RowRunner


class PumiceStage(RowRunner):
    """Ray shows this name in its progress and its statistics."""

    def __init__(self, model: SharedModel, columns: Mapping[str, str]) -> None:
        super().__init__(model.engine(), columns, model.image)


def _columns_of(inputs: list[str], columns: Mapping[str, str] | str | None) -> dict[str, str]:
    if isinstance(columns, str):
        if len(inputs) != 1:
            raise pumice.BadInputError(
                "input-count",
                f"one column or folder is given, but the model's inputs are {inputs}",
                "give a data set, and columns= by input name",
            )
        return {inputs[0]: columns}
    if unknown := [name for name in columns or {} if name not in inputs]:
        raise pumice.BadInputError("input-name", f"the model has no inputs {unknown}", f"use {inputs}")
    return {name: (columns or {}).get(name, name) for name in inputs}


def _sample_files(folder: Path) -> list[str]:
    if not os.path.isdir(folder):
        raise pumice.BadInputError(
            "data-unreadable",
            f'"{path_text(folder)}" is not a folder',
            "give a folder, or a ray.data.Dataset",
        )
    return _native.sample_files(os.path.abspath(path_text(folder)))


def infer(
    data: Any,
    model: Source | SharedModel,
    *,
    columns: Mapping[str, str] | str | None = None,
    workers: int | None = None,
    **options: Any,
) -> Any:
    """A data set with a column for each of the model's outputs, in place of the columns of its inputs.

    `data` is a `ray.data.Dataset`, or a folder of images or tensors at the same path on every machine, whose
    rows get a column "path". `columns` names the column of each input, where that is not the input's name.
    Without `workers`, Ray adds them as it can. `options` are those of `SharedModel`.
    """
    files = _sample_files(data) if is_path(data) else None
    pool = {} if workers is None else {"size": in_range("workers", workers, 1, 10**6)}
    model = shared(model, options)
    if files is not None:
        # A block is what a worker takes at once, and what is run again if it dies.
        blocks = min(-(-len(files) // model.max_batch_size), 1000)
        data, columns = (
            ray.data.from_items([{"path": file} for file in files], override_num_blocks=blocks),
            "path",
        )
    return data.map_batches(
        PumiceStage,
        fn_constructor_args=(model, _columns_of([info.name for info in model.inputs()], columns)),
        batch_size=model.max_batch_size,
        batch_format="numpy",
        udf_modifying_row_count=False,
        compute=ray.data.ActorPoolStrategy(**pool),
        **model.resources,
    )
