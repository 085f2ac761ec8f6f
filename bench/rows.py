"""What the benchmark builds, and what it measures of each build."""

import itertools
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import zoo
from peers import PeerFigures

# The largest relative L2 error against FP32. The 8-bit limit only catches a broken kernel: with seeded
# weights the noise of quantization is not a measure of accuracy, which accuracy.py checks on trained models.
TOLERANCES = {
    "fp32": 1e-4,
    "tf32": 1e-2,
    "fp16": 1e-2,
    "bf16": 8e-2,
    "int8": 0.2,
    "int8-qdq": 0.2,
    "fp8": 0.2,
}
# Both sparse kinds have the same 2:4 weights. The second is built with --sparsity off.
WEIGHTS = ("dense", "sparse", "sparse-off")


@dataclass(frozen=True, order=True)
class Build:
    model: str
    batch: int
    precision: str = "fp16"
    weights: str = "dense"
    target: str = "native"

    def form(self) -> str:
        words = [self.precision.upper().replace("-QDQ", " Q/DQ")]
        words += {"dense": [], "sparse": ["2:4"], "sparse-off": ["2:4 off"]}[self.weights]
        return " ".join(words + ([] if self.target == "native" else [self.target]))

    def file_name(self) -> str:
        return f"{self.model}.{self.batch}.{self.precision}.{self.weights}.{self.target}"


@dataclass
class Measurement:
    """One build, by one `pumice`."""

    rounds_ms: list[float] = field(default_factory=list)
    error: float | None = None
    build_s: float | None = None
    build_cpu_s: float | None = None
    # Whether the build began with an empty cache.
    is_cold: bool = False
    failure: str = ""
    bench: dict[str, Any] = field(default_factory=dict)

    @property
    def ms(self) -> float | None:
        return statistics.median(self.rounds_ms) if self.rounds_ms else None

    def as_json(self) -> dict[str, Any]:
        return {"ms": self.ms} | asdict(self)


@dataclass
class Row:
    build: Build
    has_peer: bool = True
    ours: Measurement = field(default_factory=Measurement)
    baseline: Measurement | None = None
    peer: PeerFigures = field(default_factory=PeerFigures)
    # What the cost model says when nothing is timed.
    estimated_ms: float | None = None
    roofline_ms: float | None = None

    def has_failed(self) -> bool:
        """The baseline may be an old or a faulty program, so its failures are only shown."""
        return bool(self.ours.failure or (self.peer.peer_failures and not self.peer.peer_ms))

    def as_json(self) -> dict[str, Any]:
        rest = {
            "estimated_ms": self.estimated_ms,
            "roofline_ms": self.roofline_ms,
            "baseline": self.baseline.as_json() if self.baseline else None,
        }
        return asdict(self.build) | self.ours.as_json() | asdict(self.peer) | rest


@dataclass(frozen=True)
class Choices:
    """Every combination of these is built. A batch is a number, or "large" for the model's own."""

    batches: Sequence[str]
    precisions: Sequence[str]
    weights: Sequence[str]
    targets: Sequence[str]
    # Whether each dense float build is joined by its compressed forms.
    compression: bool = False


def kind_of(word: str) -> str:
    if word == "large" or word.isdigit():
        return "batches"
    if word in TOLERANCES:
        return "precisions"
    if word in WEIGHTS:
        return "weights"
    if word == "native" or word.startswith("sm_"):
        return "targets"
    raise ValueError(f'"{word}" is no batch, precision, kind of weights or target')


def builds_of_model(model: str, words: Sequence[str], defaults: Choices) -> list[Build]:
    """The words replace the defaults of their kinds."""
    large_batch = zoo.entry(model).large_batch

    def chosen(kind: str) -> Sequence[str]:
        return [word for word in words if kind_of(word) == kind] or getattr(defaults, kind)

    forms = list(itertools.product(chosen("precisions"), chosen("weights")))
    if defaults.compression:
        floats = [precision for precision, _ in forms if "8" not in precision]
        forms += [("int8", "dense"), *itertools.product(floats, ("sparse", "sparse-off"))]
    return [
        Build(model, large_batch if batch == "large" else int(batch), *form, target)
        for batch, target, form in itertools.product(chosen("batches"), chosen("targets"), forms)
    ]


def builds_of(requests: Sequence[str], defaults: Choices) -> list[Build]:
    """A request is NAME[:WORD,...]. A group stands for those of its models that no other request names."""
    parsed = [request.replace(":", ",").split(",") for request in requests]
    named = {name for name, *_ in parsed}
    builds = []
    for name, *words in parsed:
        models = [model for model in zoo.GROUPS[name] if model not in named] if name in zoo.GROUPS else [name]
        builds += [build for model in models for build in builds_of_model(model, words, defaults)]
    return list(dict.fromkeys(builds))
