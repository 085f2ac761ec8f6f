"""The speed-ups that Pumice is held to."""

from dataclasses import dataclass, replace


@dataclass(frozen=True, order=True)
class Build:
    model: str
    batch: int
    precision: str = "fp16"
    weights: str = "dense"
    target: str = "native"

    def form(self) -> str:
        words = [self.precision.upper().replace("-QDQ", " Q/DQ")]
        words += ["2:4"] if self.weights == "sparse" else []
        return " ".join(words + ([] if self.target == "native" else [self.target]))


@dataclass(frozen=True)
class Goal:
    ours: Build
    # None is the peer.
    against: Build | None
    at_least: float


def over_peer(at_least: float, ours: Build) -> Goal:
    return Goal(ours, None, at_least)


def over_dense(at_least: float, dense: Build) -> Goal:
    return Goal(replace(dense, weights="sparse"), dense, at_least)


def over_wider(at_least: float, pruned: str, wider: Build) -> Goal:
    return Goal(replace(wider, model=pruned), wider, at_least)


# In the order of measuring: the first need no peer, which is still compiling.
GPU_GOALS = [
    over_wider(1.05, "resnet164_pruned50", Build("resnet164", 1)),
    over_wider(1.2, "resnet164_pruned50", Build("resnet164", 128)),
    over_wider(1.0, "resnet164_pruned90", Build("resnet164_pruned50", 1)),
    over_dense(1.1, Build("yolov7_tiny", 16, "int8-qdq")),
    over_peer(1.9, Build("resnet50", 128)),
    over_peer(3.2, Build("resnet50", 128, "int8")),
    over_peer(3.5, Build("resnet50", 128, "int8", "sparse")),
    over_peer(2.0, Build("resnet50", 1)),
    over_peer(1.0, Build("resnet50", 128, target="sm_87")),
    over_peer(3.0, Build("mobilenet_v2", 128)),
    over_peer(2.0, Build("mobilenet_v2", 1)),
    over_peer(1.3, Build("resnext101", 32)),
    over_peer(1.1, Build("vit_b16", 64)),
    over_peer(1.2, Build("vit_b16", 1)),
    over_peer(2.5, Build("resnet164", 1)),
    over_dense(1.25, Build("vgg16", 32, "int8")),
    over_dense(1.3, Build("vgg16", 32)),
    over_wider(1.0, "resnet164_pruned50", Build("resnet164", 1, target="sm_86")),
    over_wider(1.0, "resnet164_pruned50", Build("resnet164", 1, "tf32", target="sm_86")),
]
# Zoo models that have no goal. Their estimates are still checked.
OTHER_BUILDS = [Build("resnet18", 128)]
# The geometric mean over ONNX Runtime.
CPU_GOAL = 1.1
