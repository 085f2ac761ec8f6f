"""Pumice on Ray: batch inference with Ray Data, and a server on Ray Serve. See docs/serving.md."""

from importlib.util import find_spec

if find_spec("ray") is None:
    raise ModuleNotFoundError(
        "pumice.ray needs Ray: install Pumice with its extra, as pumice[ray]", name="ray"
    )

from pumice.ray._cluster import start
from pumice.ray._data import infer
from pumice.ray._model import SharedModel
from pumice.ray._serve import Server, application, serve

__all__ = ["Server", "SharedModel", "application", "infer", "serve", "start"]
