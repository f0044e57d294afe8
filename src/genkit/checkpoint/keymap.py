"""How a single file's keys and diffusers' keys name the same weight, from the architecture.

Each function gives (single-file prefix, diffusers prefix) pairs, which serve both directions.
"""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

Pairs = list[tuple[str, str]]

_UNET_RESNET = [
    ("in_layers.0", "norm1"),
    ("in_layers.2", "conv1"),
    ("emb_layers.1", "time_emb_proj"),
    ("out_layers.0", "norm2"),
    ("out_layers.3", "conv2"),
    ("skip_connection", "conv_shortcut"),
]
_VAE_RESNET = [(same, same) for same in ("norm1", "conv1", "norm2", "conv2")] + [
    ("nin_shortcut", "conv_shortcut")
]
_VAE_ATTENTION = [
    ("norm", "group_norm"),
    ("q", "to_q"),
    ("k", "to_k"),
    ("v", "to_v"),
    ("proj_out", "to_out.0"),
]
_OPEN_CLIP_LAYER = [
    ("ln_1", "layer_norm1"),
    ("ln_2", "layer_norm2"),
    ("mlp.c_fc", "mlp.fc1"),
    ("mlp.c_proj", "mlp.fc2"),
    ("attn.out_proj", "self_attn.out_proj"),
    ("attn.in_proj_weight", "self_attn.qkv_proj.weight"),  # still to be split in three
    ("attn.in_proj_bias", "self_attn.qkv_proj.bias"),
]
_MOST_LEVELS = 6
_MOST_CLIP_LAYERS = 48


def renamed(key: str, prefixes: dict[str, str]) -> str:
    """The key with its longest known prefix replaced; unchanged if it has none."""
    parts = key.split(".")
    for length in range(len(parts), 0, -1):
        if (prefix := ".".join(parts[:length])) in prefixes:
            return ".".join([prefixes[prefix], *parts[length:]])
    return key


def backwards(pairs: Pairs) -> dict[str, str]:
    return {diffusers: single for single, diffusers in pairs}


def _within(single: str, diffusers: str, pairs: Pairs) -> Pairs:
    return [(f"{single}.{a}", f"{diffusers}.{b}") for a, b in pairs]


def _numbers(pattern: str, keys: Iterable[str]) -> set[int]:
    return {int(found[1]) for key in keys if (found := re.match(pattern, key))}


@dataclass(frozen=True)
class UnetShape:
    layers: int  # resnets in a down block; an up block has one more
    attending_up_blocks: frozenset[int]

    @classmethod
    def of_single_file(cls, keys: Iterable[str]) -> "UnetShape":
        keys = list(keys)
        downsamplers = _numbers(r"input_blocks\.(\d+)\.0\.op\.", keys)
        stride = math.gcd(*downsamplers) or 3
        attending = _numbers(r"output_blocks\.(\d+)\.1\.(?!conv\.)", keys)
        attending |= _numbers(r"output_blocks\.(\d+)\.2\.conv\.", keys)
        return cls(stride - 1, frozenset(block // stride for block in attending))

    @classmethod
    def of_diffusers(cls, keys: Iterable[str]) -> "UnetShape":
        keys = list(keys)
        layers = max(_numbers(r"up_blocks\.\d+\.resnets\.(\d+)\.", keys), default=2)
        return cls(layers, frozenset(_numbers(r"up_blocks\.(\d+)\.attentions\.", keys)))


def unet(shape: UnetShape) -> Pairs:
    return [
        ("time_embed.0", "time_embedding.linear_1"),
        ("time_embed.2", "time_embedding.linear_2"),
        ("label_emb.0.0", "add_embedding.linear_1"),
        ("label_emb.0.2", "add_embedding.linear_2"),
        ("input_blocks.0.0", "conv_in"),
        *_within("middle_block.0", "mid_block.resnets.0", _UNET_RESNET),
        ("middle_block.1", "mid_block.attentions.0"),
        *_within("middle_block.2", "mid_block.resnets.1", _UNET_RESNET),
        ("out.0", "conv_norm_out"),
        ("out.2", "conv_out"),
        *(pair for level in range(_MOST_LEVELS) for pair in _unet_level(level, shape)),
    ]


def _unet_level(level: int, shape: UnetShape) -> Iterator[tuple[str, str]]:
    first = level * (shape.layers + 1)
    down, up = f"down_blocks.{level}", f"up_blocks.{level}"
    attends = level in shape.attending_up_blocks
    for i in range(shape.layers):
        yield from _within(f"input_blocks.{first + i + 1}.0", f"{down}.resnets.{i}", _UNET_RESNET)
        yield f"input_blocks.{first + i + 1}.1", f"{down}.attentions.{i}"
    yield f"input_blocks.{first + shape.layers + 1}.0.op", f"{down}.downsamplers.0.conv"
    for i in range(shape.layers + 1):
        yield from _within(f"output_blocks.{first + i}.0", f"{up}.resnets.{i}", _UNET_RESNET)
        yield f"output_blocks.{first + i}.1", f"{up}.attentions.{i}"
    yield f"output_blocks.{first + shape.layers}.{1 + attends}.conv", f"{up}.upsamplers.0.conv"


def vae(keys: Iterable[str]) -> Pairs:
    """`keys` may be in either spelling; a single file numbers the decoder's levels backwards."""
    levels = 1 + max(_numbers(r"(?:en|de)coder\.(?:down|up)(?:_blocks)?\.(\d+)\.", keys), default=3)
    pairs: Pairs = []
    for half in ("encoder", "decoder"):
        middle = f"{half}.mid_block"
        pairs += [(f"{half}.norm_out", f"{half}.conv_norm_out")]
        pairs += _within(f"{half}.mid.block_1", f"{middle}.resnets.0", _VAE_RESNET)
        pairs += _within(f"{half}.mid.block_2", f"{middle}.resnets.1", _VAE_RESNET)
        pairs += _within(f"{half}.mid.attn_1", f"{middle}.attentions.0", _VAE_ATTENTION)
    for level in range(levels):
        for way, single, diffusers in (
            ("down", f"encoder.down.{level}", f"encoder.down_blocks.{level}"),
            ("up", f"decoder.up.{levels - 1 - level}", f"decoder.up_blocks.{level}"),
        ):
            pairs += [(f"{single}.{way}sample", f"{diffusers}.{way}samplers.0")]
            for i in range(4):
                pairs += _within(f"{single}.block.{i}", f"{diffusers}.resnets.{i}", _VAE_RESNET)
    return pairs


def open_clip() -> Pairs:
    pairs = [
        ("positional_embedding", "text_model.embeddings.position_embedding.weight"),
        ("token_embedding", "text_model.embeddings.token_embedding"),
        ("ln_final", "text_model.final_layer_norm"),
        ("text_projection", "text_projection.weight"),  # still to be transposed
    ]
    for i in range(_MOST_CLIP_LAYERS):
        single, diffusers = f"transformer.resblocks.{i}", f"text_model.encoder.layers.{i}"
        pairs += _within(single, diffusers, _OPEN_CLIP_LAYER)
    return pairs


def current_vae_key(key: str) -> str:
    """Old folders have other names for the attention's four weights."""
    for old, new in (("query", "to_q"), ("key", "to_k"), ("value", "to_v")):
        key = key.replace(f".attentions.0.{old}.", f".attentions.0.{new}.")
    return key.replace(".attentions.0.proj_attn.", ".attentions.0.to_out.0.")


def current_clip_key(key: str) -> str:
    """CLIP's keys come with and without `text_model.`; genkit always has it."""
    bare = key.startswith(("embeddings.", "encoder.", "final_layer_norm."))
    return "text_model." + key if bare else key
