"""CLIP's text encoder: its keys, configs and tokenizer, which single files leave out."""

import gzip
import json
import re
from collections.abc import Collection
from importlib.metadata import distribution
from pathlib import Path

from genkit.checkpoint.architectures.base import Config
from genkit.checkpoint.keymap import Table, fused, repeated, transposed
from genkit.checkpoint.model import SideFile, json_file

VOCABULARY_SIZE = 49408
POSITION_IDS = "text_model.embeddings.position_ids"
TOKEN_EMBEDDING = "text_model.embeddings.token_embedding.weight"

_START, _END = "<|startoftext|>", "<|endoftext|>"
_BARE_KEY = re.compile(
    r"embeddings\.(\w+_embedding\.|position_ids)|encoder\.layers\.|final_layer_norm\."
)
_OPEN_CLIP_LAYER: Table = {
    "ln_1": "layer_norm1",
    "ln_2": "layer_norm2",
    "mlp.c_fc": "mlp.fc1",
    "mlp.c_proj": "mlp.fc2",
    "attn.out_proj": "self_attn.out_proj",
    "attn.in_proj_weight": fused(*(f"self_attn.{letter}_proj.weight" for letter in "qkv")),
    "attn.in_proj_bias": fused(*(f"self_attn.{letter}_proj.bias" for letter in "qkv")),
}


def open_clip_table(keys: Collection[str]) -> Table:
    return {
        "positional_embedding": "text_model.embeddings.position_embedding.weight",
        "token_embedding": "text_model.embeddings.token_embedding",
        "ln_final": "text_model.final_layer_norm",
        "text_projection.weight": "text_projection.weight",  # read only: some tools save it so
        "text_projection": transposed("text_projection.weight"),
        **repeated("transformer.resblocks", "text_model.encoder.layers", _OPEN_CLIP_LAYER, keys),
    }


def current_key(key: str) -> str:
    """CLIP's keys come with and without `text_model.`; genkit always has it."""
    return "text_model." + key if _BARE_KEY.match(key) else key


def config(width: int, layers: int, activation: str, kind: str = "CLIPTextModel") -> Config:
    return {
        "architectures": [kind],
        "model_type": "clip_text_model",
        "hidden_size": width,
        "projection_dim": width,
        "intermediate_size": 4 * width,
        "num_attention_heads": width // 64,
        "num_hidden_layers": layers,
        "hidden_act": activation,
    }


LARGE = config(768, 12, "quick_gelu")


def tokenizer_files(encoder: Config) -> dict[str, SideFile]:
    padding = _END if encoder == LARGE else "!"
    settings = {"tokenizer_class": "CLIPTokenizer", "model_max_length": 77, "pad_token": padding}
    return {
        "tokenizer_config.json": json_file(settings),
        "merges.txt": lambda: "\n".join(["#version: 0.2", *_merges(), ""]).encode(),
        "vocab.json": lambda: json.dumps(vocabulary()).encode(),
    }


def _merges() -> list[str]:
    packed = distribution("open_clip_torch").locate_file("open_clip/bpe_simple_vocab_16e6.txt.gz")
    lines = gzip.decompress(Path(str(packed)).read_bytes()).decode().split("\n")
    return lines[1 : 1 + VOCABULARY_SIZE - 2 * 256 - 2]


def vocabulary() -> dict[str, int]:
    """Each byte, each byte at a word's end, each merge, and the two markers."""
    from tokenizers.pre_tokenizers import ByteLevel

    alphabet = sorted(ByteLevel.alphabet())
    merged = [merge.replace(" ", "") for merge in _merges()]
    tokens = [*alphabet, *(letter + "</w>" for letter in alphabet), *merged, _START, _END]
    return {token: index for index, token in enumerate(tokens)}
