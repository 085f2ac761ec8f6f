"""Models of the library transformers, made from their configurations."""

import torch
from torch import nn
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForTextEncoding,
    BertConfig,
    BertModel,
    LlamaConfig,
    LlamaModel,
    SegformerConfig,
    SegformerForSemanticSegmentation,
    WhisperConfig,
)
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from zoo import VOCABULARY


class FirstOutput(nn.Module):
    """Calls a model with its inputs by name, and returns the first field of its answer."""

    def __init__(self, model: nn.Module, *names: str) -> None:
        super().__init__()
        self.model = model
        self.names = names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def bert_base() -> nn.Module:
    return FirstOutput(BertModel(BertConfig(vocab_size=VOCABULARY)), "input_ids", "attention_mask")


def text_model(model_type: str) -> nn.Module:
    """The default configuration of that type, with a small vocabulary. Of a translator it is the encoder."""
    config = AutoConfig.for_model(model_type, vocab_size=VOCABULARY, pad_token_id=0, use_cache=False)
    maker = AutoModelForTextEncoding if config.is_encoder_decoder else AutoModel
    return FirstOutput(maker.from_config(config), "input_ids", "attention_mask")


def llama_prefill() -> nn.Module:
    """Two layers of a model with a billion weights."""
    config = LlamaConfig(
        hidden_size=2048,
        intermediate_size=8192,
        num_attention_heads=32,
        num_key_value_heads=8,
        num_hidden_layers=2,
        vocab_size=VOCABULARY,
        use_cache=False,
    )
    return FirstOutput(LlamaModel(config), "input_ids", "attention_mask")


def segformer_b0() -> nn.Module:
    return FirstOutput(SegformerForSemanticSegmentation(SegformerConfig(num_labels=19)), "pixel_values")


def whisper_encoder() -> nn.Module:
    config = WhisperConfig(d_model=512, encoder_layers=6, encoder_attention_heads=8, encoder_ffn_dim=2048)
    return FirstOutput(WhisperEncoder(config), "input_features")
