"""Starts the server with batching and without, and loads each from concurrent clients on loopback.

Each client sends one row, as a binary tensor, as soon as it has its last answer. Each is checked against
the engine in this process. Arguments that are not listed here go to the server, such as --precision fp16.
"""

import argparse
import http.client
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import pumice
from pumice.serving.__main__ import parse_arguments
from pumice.serving.batching import Batcher
from pumice.serving.protocol import JSON_LENGTH, datatype_of
from pumice.serving.sharing import Recipe

HOST = "127.0.0.1"
WARMUP_S = 2


@dataclass
class Question:
    body: bytes
    json_length: int
    answer: np.ndarray[Any, Any]

    def is_answered_by(self, reply: http.client.HTTPResponse) -> bool:
        body = reply.read()
        if reply.status != 200:
            return False
        given = np.frombuffer(body, self.answer.dtype, self.answer.size, int(reply.headers[JSON_LENGTH]))
        expected = self.answer.ravel().astype(np.float64)
        return bool(np.linalg.norm(given - expected) <= 1e-2 * np.linalg.norm(expected))


def questions_for(arguments: list[str], count: int, most_rows: int = 1) -> list[Question]:
    """A different one for each client, so that an answer that reaches the wrong client is a failure."""
    given = parse_arguments(arguments)
    options: Any = {name: given[name] for name in given.keys() & pumice.BuildOptions.__annotations__.keys()}
    batcher = Batcher(
        pumice.load(Recipe.of(given["model"], given.get("max_batch_size", 32), options).build())
    )
    (info,), questions = batcher.engine.inputs, []
    for seed in range(count):
        random = np.random.default_rng(seed)
        rows = random.normal(random.normal(), 1, (1 + seed % most_rows, *info.shape[1:])).astype(info.dtype)
        (outputs,) = batcher.run([{info.name: rows}])
        if isinstance(outputs, pumice.Error):
            raise outputs
        entry = {"name": info.name, "datatype": datatype_of(info), "shape": rows.shape}
        inputs = [{**entry, "parameters": {"binary_data_size": rows.nbytes}}]
        text = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
        questions.append(Question(text + rows.tobytes(), len(text), next(iter(outputs.values()))))
    return questions


@contextmanager
def server(arguments: list[str], package_folder: str | None = None) -> Iterator[int]:
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
    command = [sys.executable, "-m", "pumice.serving", *arguments, "--name", "model", "--port", str(port)]
    environment = {**os.environ, "PYTHONPATH": package_folder} if package_folder else None
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            if not process.stdout or not process.stdout.readline().startswith("serving"):
                sys.exit("error: the server did not start")
            yield port
        finally:
            process.terminate()


def ask_until(port: int, question: Question, start: float, end: float) -> tuple[list[float], int]:
    """The seconds of each right answer that came between those times, and how many others there were."""
    seconds, failures, headers = [], 0, {JSON_LENGTH: str(question.json_length)}
    with closing(http.client.HTTPConnection(HOST, port, timeout=60)) as connection:
        while (sent := time.monotonic()) < end:
            try:
                connection.request("POST", "/v2/models/model/infer", question.body, headers)
                is_right = question.is_answered_by(connection.getresponse())
            except (OSError, http.client.HTTPException):
                is_right = False
                connection.close()
            failures += not is_right
            if is_right and start <= (now := time.monotonic()) <= end:
                seconds.append(now - sent)
    return seconds, failures


def measure(port: int, questions: list[Question], duration_s: float) -> dict[str, float]:
    with ThreadPoolExecutor(len(questions)) as pool:
        start = time.monotonic() + WARMUP_S
        clients = list(pool.map(lambda each: ask_until(port, each, start, start + duration_s), questions))
    ms = 1000 * np.concatenate([seconds for seconds, _ in clients])
    median, p99 = np.percentile(ms, [50, 99]) if len(ms) else (np.nan, np.nan)
    failures = sum(count for _, count in clients)
    rows = sum(len(seconds) * len(each.answer) for (seconds, _), each in zip(clients, questions, strict=True))
    rates = {"requests_per_s": len(ms) / duration_s, "rows_per_s": rows / duration_s}
    return {**rates, "median_ms": median, "p99_ms": p99, "failures": failures}


def print_table(results: dict[str, dict[str, float]], clients: int) -> None:
    headings = "requests/s", "rows/s", "median ms", "p99 ms", "failures"
    print(f"{f'{clients} clients':16}" + "".join(f"{heading:>12}" for heading in headings))
    for name, figures in results.items():
        print(f"{name:16}" + "".join(f"{figure:12.0f}" for figure in figures.values()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model", help="with one input")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--duration", type=float, default=15, help="seconds for each server")
    parser.add_argument(
        "--baseline", metavar="FOLDER", help="also load the server of the package pumice there"
    )
    parser.add_argument("--json", type=Path, help="also write the results there")
    args, flags = parser.parse_known_args()

    questions = questions_for([args.model, *flags], args.clients)
    servers = {
        "batching": server([args.model, *flags]),
        "no batching": server([args.model, *flags, "--no-batching"]),
    }
    if args.baseline:
        servers["baseline"] = server([args.model, *flags], args.baseline)
    results = {}
    for name, starting in servers.items():
        with starting as port:
            results[name] = measure(port, questions, args.duration)
    print_table(results, args.clients)
    if args.json:
        args.json.write_text(json.dumps(results, indent=2) + "\n")
    return int(any(figures["failures"] for figures in results.values()))


if __name__ == "__main__":
    sys.exit(main())
