"""The ways in which a caller may give an engine's inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

from pumice._errors import BadInputError


def by_name(given: Any, names: Sequence[str], role: str = "input") -> dict[str, Any]:
    """From a mapping, from a list or a tuple in the order of `names`, or from one array alone."""
    if isinstance(given, Mapping):
        return dict(given)
    arrays = given if isinstance(given, list | tuple) else [given]
    if len(arrays) != len(names):
        raise BadInputError(
            f"{role}-count",
            f"the number of {role}s is {len(arrays)}, but the engine has {len(names)}",
            f"give a dict with the keys {list(names)}, or a list in that order",
        )
    return dict(zip(names, arrays, strict=True))
