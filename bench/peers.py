"""Runs peer.py for many models. They are all made and compiled at once, and then have the GPU in turn."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

# A mode of peer.py, a model and a batch.
PeerJob = tuple[str, str, int]


class Peers:
    def __init__(self, jobs: Sequence[PeerJob], cores: int) -> None:
        self.queued = list(jobs)
        self.cores = cores
        self.started: dict[PeerJob, subprocess.Popen[str]] = {}
        self.start_some()

    def start_some(self) -> None:
        jobs, self.queued = self.queued[: self.cores], self.queued[self.cores :]
        threads = str(max(2, self.cores // max(1, len(jobs))))
        environment = os.environ | {"OMP_NUM_THREADS": threads, "TORCHINDUCTOR_COMPILE_THREADS": threads}
        script = Path(__file__).with_name("peer.py")
        for mode, model, batch in jobs:
            command = [sys.executable, str(script), mode, f"{model}:{batch}", "--json", "--take-turn"]
            self.started[mode, model, batch] = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
            )

    def results(self) -> Iterator[tuple[PeerJob, dict[str, Any] | None]]:
        """The figures are None for a job that failed, which has printed why."""
        while self.started:
            for process in self.started.values():
                assert process.stdout
                next((line for line in process.stdout if line == "ready\n"), None)
            for job, process in self.started.items():
                lines = process.communicate("\n")[0].splitlines()
                yield job, json.loads(lines[-1]) if process.returncode == 0 else None
            self.started = {}
            self.start_some()
