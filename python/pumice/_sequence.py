"""Runs that each go on from the last."""

from collections.abc import Mapping
from typing import Any

from pumice import _native
from pumice._arrays import Array


class Sequence:
    """Made by `Engine.create_sequence`. One thread uses it at a time.

    It keeps the outputs that the option `carry` names on the engine's device, and gives them to the next run.
    """

    def __init__(self, engine: _native.Engine) -> None:
        self._native = _native.RunSequence(engine)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """Takes NumPy arrays for the inputs that are not carried, and gives the outputs that are not.

        In the first run, a carried input that grows is empty, and any other holds zeros. One that is given
        takes the place of what was kept.
        """
        return self._native.run(dict(inputs))

    def carried(self) -> dict[str, Array]:
        """Copies of what the next run would take, by the inputs' names."""
        return self._native.carried()

    def reset(self) -> None:
        """The next run is a first one again."""
        self._native.reset()
