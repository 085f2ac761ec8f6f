"""Exports a Hugging Face decoder to ONNX, with its key/value cache as inputs and outputs.

    python3 export.py HuggingFaceTB/SmolLM2-135M-Instruct smol

The folder then holds model.onnx and tokenizer.json. The names are those that Optimum gives.
"""

import argparse
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache, PreTrainedModel


class Step(torch.nn.Module):
    """Takes new tokens and the cache. Gives the scores of the next token, and the longer cache."""

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, tokens: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, past: list[torch.Tensor]
    ) -> tuple[torch.Tensor, ...]:
        cache = DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        answer = self.model(tokens, mask, positions, cache, use_cache=True, logits_to_keep=1)
        return answer.logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def export(model: PreTrainedModel, path: Path) -> None:
    config = model.config
    parts = [f"{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ("key", "value")]
    new, old = 3, 5
    past = [
        torch.zeros(2, config.num_key_value_heads, old, config.head_dim, dtype=model.dtype) for _ in parts
    ]
    tokens = torch.zeros(2, new, dtype=torch.int64)
    torch.onnx.export(
        Step(model).eval(),
        (tokens, torch.ones(2, old + new, dtype=torch.int64), tokens + old, past),
        path,
        input_names=["input_ids", "attention_mask", "position_ids", *(f"past_key_values.{p}" for p in parts)],
        output_names=["logits", *(f"present.{p}" for p in parts)],
        dynamic_shapes=(
            {0: "batch", 1: "tokens"},
            {0: "batch", 1: "total"},
            {0: "batch", 1: "tokens"},
            [{0: "batch", 2: "past"} for _ in parts],
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Exports a decoder with its cache.")
    parser.add_argument("model", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    AutoTokenizer.from_pretrained(args.model).save_pretrained(args.folder)
    export(AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32), args.folder / "model.onnx")


if __name__ == "__main__":
    main()
