"""Answers a question with a decoder that export.py wrote, one token at a time.

    python3 generate.py smol "What is pumice?"

It needs the packages pumice and transformers, of which it uses only the tokenizer.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from transformers import AutoTokenizer

import pumice

MOST_TOKENS = 2048


def build(model: Path, precision: Literal["fp32", "fp16", "bf16"]) -> pumice.Engine:
    """One profile takes a single new token, and the other a prompt. Each has kernels of its own."""
    prompt: pumice.ShapeProfile = {
        "min_shapes": {"tokens": [2], "past": [0], "total": [2]},
        "shapes": {"batch": [1], "tokens": [64], "past": [0], "total": [64]},
        "max_shapes": {"tokens": [MOST_TOKENS], "past": [MOST_TOKENS], "total": [MOST_TOKENS]},
    }
    return pumice.build(
        model,
        precision=precision,
        carry={"present.*": "past_key_values.*"},
        shapes={"batch": 1, "tokens": 1, "past": f"0:255:{MOST_TOKENS}", "total": f"1:256:{MOST_TOKENS}"},
        extra_profiles=[prompt],
    )


def generate(engine: pumice.Engine, tokens: list[int]) -> Iterator[int]:
    """Yields the likeliest next token, again and again. The sequence keeps the cache."""
    sequence = engine.create_sequence()
    past = 0
    while (total := past + len(tokens)) <= MOST_TOKENS:
        inputs = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(past, total)[None],
        }
        past, tokens = total, [int(sequence.run(inputs)["logits"].argmax())]
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description="Generates text.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("question")
    parser.add_argument("--precision", default="fp32", help="fp16 is faster on a GPU")
    parser.add_argument("--tokens", type=int, default=64, help="the longest answer")
    args = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(args.folder)
    chat = [{"role": "user", "content": args.question}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
    engine = build(args.folder / "model.onnx", args.precision)
    answer: list[int] = []
    start = time.perf_counter()
    for token in generate(engine, prompt):
        answer.append(token)
        if token == tokenizer.eos_token_id or len(answer) == args.tokens:
            break
    print(tokenizer.decode(answer, skip_special_tokens=True))
    print(f"{len(answer)} tokens in {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()
