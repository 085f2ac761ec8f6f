"""Times the peer on a GPU: PyTorch in FP16, channels-last, replayed as one CUDA graph.

    python3 bench/peer.py cudnn|compile NAME:BATCH...

`cudnn` folds batch norm and uses cuDNN's fused conv+bias(+add)+ReLU with benchmark mode on.
`compile` is torch.compile with frozen weights. The peer's figure is the faster of the two.
Input and output stay on the device. Prints the median GPU time and the error against FP32.
"""

import argparse
import copy
import functools
import json
import statistics
from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import fx, nn
from torch._inductor.compile_fx import compile_fx
from torch.fx.experimental.optimization import fuse

import zoo

Outputs: TypeAlias = torch.Tensor | tuple[torch.Tensor, ...]
WARMUP_REPLAYS = 20
# A layer that is timed alone takes its inputs from this many copies, so that large ones are not still in L2.
INPUT_SETS = 8


class FusedConv(nn.Module):
    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, x: torch.Tensor, residual: torch.Tensor | None = None) -> torch.Tensor:
        c = self.conv
        geometry = c.bias, c.stride, c.padding, c.dilation, c.groups
        if residual is None:
            return torch.cudnn_convolution_relu(x, c.weight, *geometry)
        return torch.cudnn_convolution_add_relu(x, c.weight, residual, 1.0, *geometry)


def fuse_for_cudnn(model: nn.Module) -> nn.Module:
    try:
        traced = fuse(model)
    except Exception:  # Not traceable: cuDNN and cuBLAS run it layer by layer.
        return model
    modules = dict(traced.named_modules())

    def is_a(node: fx.Node, kind: type) -> bool:
        return (
            isinstance(node, fx.Node) and node.op == "call_module" and isinstance(modules[node.target], kind)
        )

    def is_lone_conv(node: fx.Node) -> bool:
        return is_a(node, nn.Conv2d) and len(node.users) == 1 and modules[node.target].bias is not None

    for relu in [n for n in traced.graph.nodes if is_a(n, nn.ReLU)]:
        source = relu.args[0]
        if is_lone_conv(source):
            conv, args = source, source.args
        elif getattr(source.target, "__name__", "") in ("add", "iadd") and is_lone_conv(source.args[0]):
            conv, args = source.args[0], (source.args[0].args[0], source.args[1])
        else:
            continue
        traced.add_submodule(f"fused_{conv.name}", FusedConv(modules[conv.target]))
        with traced.graph.inserting_before(relu):
            relu.replace_all_uses_with(traced.graph.call_module(f"fused_{conv.name}", args))
        for dead in dict.fromkeys((relu, source, conv)):
            traced.graph.erase_node(dead)
    traced.recompile()
    return traced


def graph_time_ms(call: Callable[[], Outputs], repeats: int = 100) -> tuple[float, Outputs]:
    """Median GPU time of `call` replayed as a CUDA graph, and its result."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = call()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(WARMUP_REPLAYS + repeats + 1)]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    times = [marks[i].elapsed_time(marks[i + 1]) for i in range(WARMUP_REPLAYS, len(marks) - 1)]
    return statistics.median(times), result


def flattened(outputs: Outputs) -> torch.Tensor:
    parts = outputs if isinstance(outputs, tuple) else (outputs,)
    return torch.cat([part.float().flatten() for part in parts])


def convolutions_ms(model: nn.Module, image: torch.Tensor) -> float:
    """The sum of cuDNN's times for the model's convolutions, each timed alone with what it fuses."""
    calls: list[tuple[nn.Module, tuple[torch.Tensor, ...]]] = []
    layers = [module for module in model.modules() if isinstance(module, FusedConv | nn.Conv2d)]
    hooks = [layer.register_forward_pre_hook(lambda *call: calls.append(call)) for layer in layers]
    model(image)
    for hook in hooks:
        hook.remove()

    def alone_ms(layer: nn.Module, inputs: tuple[torch.Tensor, ...]) -> float:
        sets = [[tensor.clone() for tensor in inputs] for _ in range(INPUT_SETS)]
        return graph_time_ms(lambda: tuple(layer(*given) for given in sets), 5)[0] / INPUT_SETS

    keys = [f"{layer} {[tensor.shape for tensor in inputs]}" for layer, inputs in calls]
    times = {key: alone_ms(*call) for key, call in dict(zip(keys, calls, strict=True)).items()}
    return sum(times[key] for key in keys)


def measure(mode: str, name: str, batch: int, wait_for_gpu: Callable[[], None]) -> dict[str, float]:
    """Nothing is tuned or timed before `wait_for_gpu` returns."""
    model, image = zoo.make(name, batch)
    image = image.cuda()
    with torch.backends.cudnn.flags(enabled=True, benchmark=False):
        expected = flattened(copy.deepcopy(model).cuda()(image))
    if mode == "cudnn":
        model = fuse_for_cudnn(model)
    model = model.cuda().half().to(memory_format=torch.channels_last)
    image = image.half().contiguous(memory_format=torch.channels_last)

    def inductor(graph: fx.GraphModule, inputs: list[torch.Tensor]) -> Callable[..., Outputs]:
        # Inductor's kernels tune themselves when they are first run.
        compiled = compile_fx(graph, inputs, config_patches={"freezing": True})
        wait_for_gpu()
        return compiled

    if mode == "compile":
        torch.compiler.reset()
        with torch._inductor.config.patch(freezing=True):
            model = torch.compile(model, dynamic=False, backend=inductor)
            model(image)
    wait_for_gpu()
    ms, output = graph_time_ms(lambda: model(image))
    figures = {"ms": ms, "error": ((flattened(output) - expected).norm() / expected.norm()).item()}
    return figures | ({"convolutions_ms": convolutions_ms(model, image)} if mode == "cudnn" else {})


@functools.cache
def take_turn() -> None:
    torch.cuda.synchronize()
    print("ready", flush=True)
    input()


def main() -> None:
    parser = argparse.ArgumentParser(description="Times PyTorch on a GPU.")
    parser.add_argument("mode", choices=["cudnn", "compile"])
    parser.add_argument("jobs", nargs="+", metavar="NAME:BATCH")
    parser.add_argument("--json", action="store_true", help="print a JSON object on each line")
    parser.add_argument(
        "--take-turn", action="store_true", help="print 'ready' and read a line before timing"
    )
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.benchmark_limit = 0
    for job in args.jobs:
        name, batch = job.split(":")
        with torch.no_grad():
            figures = measure(args.mode, name, int(batch), take_turn if args.take_turn else lambda: None)
        if args.json:
            line = json.dumps({"model": name, "batch": int(batch)} | figures)
        else:
            line = "{:8}{:20}batch {:>4} {ms:8.3f} ms  error {error:.1e}".format(
                args.mode, name, batch, **figures
            )
        print(line, flush=True)


if __name__ == "__main__":
    main()
