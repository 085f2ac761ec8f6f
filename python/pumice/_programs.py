"""Starts the programs, which lie inside the package, beside their libraries."""

import os
import signal
import sys


def _become(name: str) -> None:
    # Python ignores these, and a program would inherit that.
    for ignored in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(__file__), "bin", name)
    os.execv(program, [program, *sys.argv[1:]])


def pumice() -> None:
    _become("pumice")


def trtexec() -> None:
    _become("pumice-trtexec")
