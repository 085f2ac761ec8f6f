"""Serves a model over HTTP with the Open Inference (KServe v2) protocol, on Ray Serve."""

import argparse
import logging
import os
import re
import signal
import sys
from typing import Any

import pumice
from pumice.serving.service import DEFAULT_MAX_REQUEST_BYTES


def _shape(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.rpartition("=")
    if not re.fullmatch(r"\d+([xX,]\d+)*", sizes):
        raise argparse.ArgumentTypeError(f"{text!r} is not like NAME=1x3x224x224")
    return name, [int(size) for size in re.split("[xX,]", sizes)]


def parse_arguments(arguments: list[str] | None) -> dict[str, Any]:
    """The keywords of `pumice.ray.serve`, with "model" and "address"."""
    parser = argparse.ArgumentParser("pumice-serve", description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("model", metavar="MODEL", help="an ONNX file or an engine")
    add = parser.add_argument_group("serving").add_argument
    add("--name", help="the model's name in URLs (default: its file's)")
    add("--host", help="the address to listen on (default: 127.0.0.1); the server has no authentication")
    add("--port", type=int, help="default: 8000")
    add("--address", help="the Ray cluster to join (default: RAY_ADDRESS, or else a local one)")
    add("--replicas", type=int, metavar="N", help="default: 1")
    add("--gpus", type=float, metavar="N", help="for each replica (default: 1 if the cluster has any)")
    add("--threads", type=int, metavar="N", help="cores for each replica (default: 1)")
    add("--max-batch-size", type=int, metavar="N", help="rows in a run, and so in a request (default: 32)")
    add("--batch-wait-ms", type=float, metavar="MS", help="how long a request waits for others (default: 0)")
    add("--no-batching", dest="batching", action="store_false", help="run each request by itself")
    add("--max-request-bytes", type=int, metavar="N", help=f"default: {DEFAULT_MAX_REQUEST_BYTES}")
    add = parser.add_argument_group(
        "building, as for `pumice build`, whose engines it also takes"
    ).add_argument
    for flag in "--device", "--target", "--precision", "--sparsity", "--calib", "--cache-dir":
        add(flag)
    for flag in "shape", "min-shape", "max-shape":
        add(
            f"--{flag}", dest=flag.replace("-", "_") + "s", type=_shape, action="append", metavar="NAME=SHAPE"
        )
    add("--plugin", dest="plugins", action="append", metavar="FILE", help="at the same path on every machine")

    options = vars(parser.parse_args(arguments))
    for name in options.keys() & {"shapes", "min_shapes", "max_shapes"}:
        shapes = dict(options[name])
        options[name] = shapes[""] if list(shapes) == [""] else shapes
    return options


def _serve_until_stopped(options: dict[str, Any]) -> None:
    if address := options.pop("address", None):
        os.environ["RAY_ADDRESS"] = address
    from pumice.ray import serve

    with serve(options.pop("model"), **options) as server:
        # Ray's own handler would end the process, and leave the model on the cluster.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        print(f"serving {server.url}/v2/models/{server.name}", flush=True)
        while True:
            signal.pause()


def main(arguments: list[str] | None = None) -> int:
    options = parse_arguments(arguments)
    logging.getLogger("pumice").addHandler(notes := logging.StreamHandler())
    notes.setFormatter(logging.Formatter("note: %(message)s"))
    try:
        _serve_until_stopped(options)
    except pumice.Error as error:
        print(f"error[{error.id}]: {error.cause}\n  fix: {error.fix}", file=sys.stderr)
        return 2 if isinstance(error, pumice.BadInputError | pumice.UnsupportedError) else 1
    except (ModuleNotFoundError, ConnectionError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        pass
    return 0


if __name__ == "__main__":
    sys.exit(main())
