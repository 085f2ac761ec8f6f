"""Schedules the benchmark: everything is prepared side by side, and then timed with nothing else running."""

import argparse
import ctypes
import json
import math
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import TypeVar

import compare_report
import driver
import zoo
from driver import PumiceError
from engines import Engines, files_of
from peers import Peer, PeerFigures, PeerJob
from prepare import ModelFiles
from rows import Measurement, Row
from workers import WorkerError, Workers

Key = TypeVar("Key")
PEER_MODES = {"both": ("compile", "cudnn"), "compile": ("compile",), "cudnn": ("cudnn",), "none": ()}
# A peer holds about 2 GB of the host's memory and 1 GB of the GPU's until its turn.
MOST_WAITING_PEERS = 36


def grouped(rows: Iterable[Row], key: Callable[[Row], Key]) -> dict[Key, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def by_case(rows: Iterable[Row]) -> dict[tuple[str, int], list[Row]]:
    """The rows of one model and batch share a peer."""
    return grouped(rows, lambda row: (row.build.model, row.build.batch))


def by_contest(rows: Iterable[Row]) -> list[list[Row]]:
    """The rows of one model, batch and target share a cache, and take turns at being timed."""
    return list(grouped(rows, lambda row: (row.build.model, row.build.batch, row.build.target)).values())


class Comparison:
    def __init__(self, args: argparse.Namespace, rows: Sequence[Row], in_depth: bool = False) -> None:
        """`args.device` is cuda or cpu. In depth, each row also gets estimates and cuDNN's convolutions."""
        self.args = args
        self.rows = rows
        self.in_depth = in_depth
        self.start = time.monotonic()
        self.deadline = self.start + (args.prepare_limit or math.inf)
        self.gpu = driver.Pumice(args.pumice, args.timeout).gpu() if args.device == "cuda" else None
        self.peer_modes = PEER_MODES[args.peer] if args.device == "cuda" else ()
        self.peer_count = len(by_case(row for row in rows if row.has_peer)) if self.peer_modes else 0

        args.work.mkdir(parents=True, exist_ok=True)
        self.engine_folder = tempfile.TemporaryDirectory(dir=args.work)
        folder = Path(self.engine_folder.name)
        self.ours = Engines("pumice", args.pumice, args, folder, self.deadline)
        self.baseline = None
        if args.baseline:
            self.baseline = Engines("baseline", args.baseline, args, folder, self.deadline)
            for row in rows:
                row.baseline = Measurement()
        self.workers = self.make_workers()

    def make_workers(self) -> Workers:
        modules = ["prepare", "seeded", "torch.onnx", *(["peer"] if self.peer_count else [])]
        modules += sorted({zoo.entry(row.build.model).module() for row in self.rows})
        environment = {
            "TORCHINDUCTOR_CACHE_DIR": str(self.args.work.resolve() / "caches/inductor"),
            # With one thread, Inductor starts no processes of its own, each of which would import PyTorch.
            "TORCHINDUCTOR_COMPILE_THREADS": str(max(1, self.args.threads // max(1, self.peer_count))),
        }
        return Workers(modules, environment)

    def log(self, text: str) -> None:
        print(f"[{time.monotonic() - self.start:4.0f} s] {text}", file=sys.stderr, flush=True)

    def seconds_left(self) -> float:
        return min(self.args.timeout, self.deadline - time.monotonic())

    def sides(self, row: Row) -> list[tuple[Engines, Measurement]]:
        theirs = [(self.baseline, row.baseline)] if self.baseline and row.baseline else []
        return [(self.ours, row.ours), *theirs]

    def export(self, files: ModelFiles, rows: list[Row], threads: int) -> None:
        precisions = {row.build.precision for row in rows}
        if files.missing(precisions):
            self.workers.call(self.seconds_left(), "prepare:prepare_in_worker", files, precisions, threads)

    def build_contest(self, rows: list[Row], side: int, exports: dict[ModelFiles, Future[None]]) -> None:
        for row in rows:
            engines, measurement = self.sides(row)[side]
            files = files_of(row.build, self.args.work)
            try:
                # A calibration that failed does not stop the rows that need none.
                if (failure := exports[files].exception()) and files.missing([row.build.precision]):
                    raise failure
                engines.build_and_check(row.build, measurement)
                if self.in_depth and engines is self.ours:
                    row.estimated_ms, row.roofline_ms = engines.estimate(row.build)
            except (PumiceError, WorkerError, OSError) as error:
                measurement.failure = str(error)
                self.log(f"{engines.name} failed on {row.build.file_name()}: {str(error).strip()[-300:]}")

    def peer_of(self, rows: list[Row]) -> Peer | None:
        if not self.peer_modes or not any(row.has_peer for row in rows):
            return None
        build = rows[0].build
        job = PeerJob(build.model, build.batch, self.peer_modes, self.args.tune_alone, self.in_depth)
        return Peer(job, rows[0].peer)

    def prepare(self, rows: list[Row], peers: list[Peer]) -> None:
        rows = sorted(rows, key=lambda row: -zoo.entry(row.build.model).effort)
        peers = sorted(peers, key=lambda peer: -zoo.entry(peer.job.model).effort)
        needs = grouped(rows, lambda row: files_of(row.build, self.args.work))
        cores = self.args.threads
        threads = max(1, cores // len(needs))
        with (
            ThreadPoolExecutor(cores) as exporters,
            ThreadPoolExecutor(cores) as compilers,
            ThreadPoolExecutor(1 if self.args.tune_alone else self.args.jobs) as builders,
        ):
            exports = {files: exporters.submit(self.export, files, needs[files], threads) for files in needs}
            readied = [
                compilers.submit(lambda peer: peer.get_ready(self.workers, self.seconds_left()), peer)
                for peer in peers
            ]
            contests = defaultdict(list)
            for contest in by_contest(rows):
                contests[exports[files_of(contest[0].build, self.args.work)]].append(contest)
            # The baseline's builds run beside ours, so that both meet the same load.
            built = [
                builders.submit(self.build_contest, contest, side, exports)
                for export in as_completed(contests)
                for contest in contests[export]
                for side in range(len(self.sides(contest[0])))
            ]
            for what, jobs in ("exports", list(exports.values())), ("builds", built), ("peers", readied):
                for job in jobs:
                    if (failure := job.exception()) and not isinstance(failure, WorkerError):
                        raise failure
                if jobs:
                    self.log(f"the {what} are ready")

    def time_contest(self, rows: list[Row]) -> None:
        turns = [
            (engines, row.build, measurement) for row in rows for engines, measurement in self.sides(row)
        ]
        # Every other round runs backwards, so that a card that is warming up favours none.
        for _ in range(self.args.rounds or min(len(turns), 2)):
            for engines, build, measurement in turns:
                engines.time(build, measurement)
            turns.reverse()

    def time_onnx_runtime(self, row: Row) -> None:
        files = files_of(row.build, self.args.work)
        if not files.missing([]):
            session = driver.onnx_runtime(files.path(".onnx"), self.args.threads)
            ms = driver.session_ms(session, files.feed(row.build.batch), self.args.duration)
            row.peer.peer_ms["onnxruntime"] = ms

    def time_case(self, rows: list[Row], peer: Peer | None) -> None:
        for contest in by_contest(rows):
            self.time_contest(contest)
            self.save()
        if peer:
            peer.take_turn(self.args.timeout)
        elif self.args.device == "cpu" and self.args.peer != "none":
            self.time_onnx_runtime(rows[0])
        self.save()
        for row in rows:
            self.log(compare_report.row_line(row))

    def save(self) -> None:
        """After every measurement, so that a run that is cut short keeps what it has."""
        if self.args.json:
            rows = [row.as_json() for row in self.rows]
            results = {"gpu": self.gpu, "threads": self.args.threads, "rows": rows}
            driver.write_atomically(self.args.json, json.dumps(results, indent=1))

    def run_wave(self, cases: list[list[Row]]) -> None:
        for rows in cases:
            figures = PeerFigures()
            for row in rows:
                row.peer = figures
        peers = [self.peer_of(rows) for rows in cases]
        try:
            self.prepare([row for rows in cases for row in rows], [peer for peer in peers if peer])
            self.save()
            for rows, peer in zip(cases, peers, strict=True):
                self.time_case(rows, peer)
        finally:
            self.workers.stop_all()

    def run(self) -> bool:
        for folder in self.args.details, self.args.json and self.args.json.parent:
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
        if self.gpu:
            # While one process holds the driver open, the others start much sooner.
            ctypes.CDLL("libcuda.so.1").cuInit(0)
        if self.peer_count:
            self.workers.make_sure_of_gpu(self.args.timeout)
            self.log("PyTorch is loaded")
        cases = list(by_case(self.rows).values())
        size = MOST_WAITING_PEERS if self.peer_count > MOST_WAITING_PEERS else len(cases)
        with self.engine_folder:
            for first in range(0, len(cases), size):
                self.run_wave(cases[first : first + size])
        machine = self.gpu or f"cpu, {self.args.threads} threads"
        print(f"Measured on {machine}, in {time.monotonic() - self.start:.0f} s\n")
        print(compare_report.text(self.rows))
        return not any(row.has_failed() for row in self.rows)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    driver.add_common_arguments(parser)
    cores = driver.core_count()
    add = parser.add_argument
    add("--peer", choices=PEER_MODES, default="both", help="PyTorch's modes")
    add(
        "--baseline", type=Path, metavar="PROGRAM", help="another pumice, which builds and times each row too"
    )
    add("--threads", type=int, default=cores)
    add("--jobs", type=int, default=max(2, cores // 2), help="builds at once")
    add(
        "--tune-alone",
        action="store_true",
        help="each build and peer has the GPU to itself to choose kernels",
    )
    add("--prepare-limit", type=float, metavar="S", help="after so many seconds, time only what is ready")
    add("--duration", type=float, default=0.3, help="seconds to time an engine for in each round")
    add("--rounds", type=int, help="default: 2 where engines are compared with each other, otherwise 1")
    add(
        "--work",
        type=Path,
        default=driver.ROOT / "build/zoo",
        help="keeps the exported models and the caches",
    )
    add(
        "--details",
        type=Path,
        metavar="DIR",
        help="for each engine's `explain` and `bench --layers`, as JSON",
    )
    add("--json", type=Path)
