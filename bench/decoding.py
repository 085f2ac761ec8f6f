"""Times each token of a decoder shaped as Llama 3.2 1B is, from Python, beside the GPU's own copy rate.

The scores after the last token are checked against those of the same tokens taken as one prompt, which other
kernels compute. It needs PyTorch for the copy, and about 20 GB of host memory.
"""

import argparse
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import pumice
from networks.decoder import Sizes, write_decoder
from pumice._options import ShapeProfile

MOST_ERROR = 0.02


def copy_rate() -> float:
    """The bytes that a copy reads and writes in a second."""
    import torch

    source = torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
    copy = source.clone()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(20):
        copy.copy_(source)
    end.record()
    end.synchronize()
    return 20 * 2 * source.nbytes / start.elapsed_time(end) * 1000


def build(bits: int, args: argparse.Namespace) -> tuple[pumice.Engine, int]:
    """Also gives how many bytes of weights each token reads."""
    most = args.cached + args.tokens
    shapes = {"batch": [1], "room": [2 * args.cached]}
    prompt: ShapeProfile = {
        "shapes": {**shapes, "tokens": [args.cached]},
        "min_shapes": {"tokens": [2]},
        "max_shapes": {"tokens": [most]},
    }
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "decoder.onnx"
        weight_bytes = write_decoder(model, Sizes(layers=args.layers, vocabulary=args.vocabulary), bits)
        engine = pumice.build(
            model,
            precision="fp16",
            carry={"present.*": "past_key_values.*"},
            shapes={**shapes, "tokens": [1]},
            extra_profiles=[prompt],
            candidates=args.candidates,
            strip=True,
        )
    return engine, weight_bytes


def scores_after(sequence: pumice.Sequence, tokens: np.ndarray, total: int) -> np.ndarray:
    lengths = {"last_positions": np.array([total - 1], np.int32), "total": np.array(total, np.int32)}
    return sequence.run({"input_ids": tokens, **lengths})["logits"]


def time_tokens(engine: pumice.Engine, args: argparse.Namespace) -> tuple[float, float, float]:
    """The seconds for a token and for the prompt, and the relative error of the last scores."""
    most = args.cached + args.tokens
    tokens = np.random.default_rng(0).integers(args.vocabulary, size=(1, most))
    sequence = engine.create_sequence()
    times = []
    for total in (args.cached, args.cached, args.cached, *range(args.cached + 1, most + 1)):
        start = time.perf_counter()
        scores = scores_after(sequence, tokens[:, 0 if total == args.cached else total - 1 : total], total)
        times.append(time.perf_counter() - start)
    sequence.reset()
    expected = scores_after(sequence, tokens, most).astype(np.float32)
    error = float(np.linalg.norm(scores - expected) / np.linalg.norm(expected))
    return statistics.median(times[3:]), times[2], error


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--bits", type=int, nargs="+", default=[16, 4], choices=[16, 8, 4], help="of the weights"
    )
    parser.add_argument("--cached", type=int, default=1024, help="the tokens of the prompt")
    parser.add_argument("--tokens", type=int, default=64, help="how many are timed after it")
    parser.add_argument("--layers", type=int, default=Sizes.layers)
    parser.add_argument("--vocabulary", type=int, default=Sizes.vocabulary)
    parser.add_argument("--candidates", type=int, default=4, help="kernels to time for each layer")
    parser.add_argument("--layer-times", action="store_true", help="also print each layer's time")
    args = parser.parse_args()

    with ThreadPoolExecutor() as threads:
        built = list(threads.map(lambda bits: build(bits, args), args.bits))
    rate = copy_rate()
    print(f"Measured on {pumice.devices()['cuda:0'].description}. A copy moves {rate / 1e9:.0f} GB/s.")
    print("bits  ms a token  weights, GB/s  of a copy's  prompt, ms    error")
    errors = []
    for bits, (engine, weight_bytes) in zip(args.bits, built, strict=True):
        token, prompt, error = time_tokens(engine, args)
        moved = weight_bytes / token
        print(
            f"{bits:4} {1000 * token:11.3f} {moved / 1e9:14.0f} {moved / rate:12.0%}"
            f" {1000 * prompt:11.2f} {error:8.1e}"
        )
        errors.append(error)
        if args.layer_times:
            lengths = {
                "last_positions": np.array([args.cached], np.int32),
                "total": np.array(args.cached + 1, np.int32),
            }
            print(engine.bench(lengths, duration=0.1, warmup_ms=50, layers=True))
    return 0 if all(error < MOST_ERROR for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
