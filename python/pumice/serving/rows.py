"""Batch inference over a table, whose rows are samples."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import pumice
from pumice import _native
from pumice._arrays import Array
from pumice._options import ImageOptions, flags_of
from pumice._samples import Slot, fitted_sample
from pumice.serving.batching import Arrays, Batcher


def _column(cells: list[Array]) -> Array:
    if len({cell.shape for cell in cells}) == 1:
        return np.stack(cells)
    ragged = np.empty(len(cells), object)
    for index, cell in enumerate(cells):
        ragged[index] = cell
    return ragged


class RowRunner:
    """`columns` gives the column of each input. A cell is one sample with no batch axis, or a file's path."""

    def __init__(self, engine: pumice.Engine, columns: Mapping[str, str], image: ImageOptions) -> None:
        self.engine, self.batcher, self.columns, self.image = engine, Batcher(engine), columns, image
        self.slots = [Slot(info.name, info.dtype.name, info.open_shape) for info in engine.inputs]

    def __call__(self, table: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs take the place of the columns of samples. Paths and all other columns stay."""
        for name, column in self.columns.items():
            if column not in table:
                raise pumice.BadInputError(
                    "input-missing",
                    f'the data has no column "{column}" for the input "{name}"',
                    f"give columns= the one of {list(table)} that feeds it",
                )
        count = len(next(iter(table.values())))
        if count == 0:
            return {}
        used = {column for column in self.columns.values() if not isinstance(table[column][0], str)}
        kept = {column: cells for column, cells in table.items() if column not in used}
        if taken := [info.name for info in self.engine.outputs if info.name in kept]:
            raise pumice.BadInputError(
                "output-name",
                f"the outputs {taken} would replace columns of the data",
                "rename those columns",
            )
        answers = []
        for answer in self.batcher.run([self._sample(table, row) for row in range(count)]):
            if isinstance(answer, pumice.Error):
                raise answer
            answers.append(answer)
        for info in self.engine.outputs:
            has_batch = self.batcher.most_rows > 0 or info.max_shape[:1] == (1,) == info.min_shape[:1]
            kept[info.name] = _column(
                [each[info.name][0] if has_batch else each[info.name] for each in answers]
            )
        return kept

    def _sample(self, table: Mapping[str, Any], row: int) -> Arrays:
        sample = {}
        for slot in self.slots:
            cell, source = table[self.columns[slot.name]][row], f'a cell of "{self.columns[slot.name]}"'
            if isinstance(cell, str):
                cell, source = self._read(cell, slot), f'"{cell}"'
            array = sample[slot.name] = fitted_sample(cell, slot, source)
            if self.batcher.most_rows and len(array) != 1:
                raise pumice.BadInputError(
                    "data-shape", f"{source} holds {len(array)} samples", "give each sample a row of its own"
                )
        return sample

    def _read(self, path: str, slot: Slot) -> Array:
        shape = [1, *slot.shape[1:]] if slot.shape and self.batcher.most_rows else slot.shape
        return _native.read_input(path, slot.name, slot.type_name, shape, flags_of(self.image, ImageOptions))
