"""The keys of AutoencoderKL, which most families share."""

import re
from collections.abc import Collection

from genkit.checkpoint.keymap import Link, Table, numbers, within
from genkit.checkpoint.weight import Weight

_RESNET = {same: same for same in ("norm1", "conv1", "norm2", "conv2")} | {
    "nin_shortcut": "conv_shortcut"
}
_ATTENTION = {"norm": "group_norm", "q": "to_q", "k": "to_k", "v": "to_v", "proj_out": "to_out.0"}
_ATTENTION_WEIGHT = re.compile(r".*\.attentions\.0\.to_(q|k|v|out\.0)\.weight")


def table(keys: Collection[str]) -> Table:
    """The original numbers the decoder's levels backwards."""
    levels = 1 + max(numbers(r"(?:en|de)coder\.(?:down|up)(?:_blocks)?\.(\d+)\.", keys), default=3)
    links: dict[str, str | Link] = {}
    for half in ("encoder", "decoder"):
        middle = f"{half}.mid_block"
        links[f"{half}.norm_out"] = f"{half}.conv_norm_out"
        links |= within(f"{half}.mid.block_1", f"{middle}.resnets.0", _RESNET)
        links |= within(f"{half}.mid.block_2", f"{middle}.resnets.1", _RESNET)
        links |= within(f"{half}.mid.attn_1", f"{middle}.attentions.0", _ATTENTION)
    for level in range(levels):
        for way, original, diffusers in (
            ("down", f"encoder.down.{level}", f"encoder.down_blocks.{level}"),
            ("up", f"decoder.up.{levels - 1 - level}", f"decoder.up_blocks.{level}"),
        ):
            links[f"{original}.{way}sample"] = f"{diffusers}.{way}samplers.0"
            for i in range(4):
                links |= within(f"{original}.block.{i}", f"{diffusers}.resnets.{i}", _RESNET)
    return links


def current_key(key: str) -> str:
    """Old folders have other names for the attention's four weights."""
    for old, new in (("query", "to_q"), ("key", "to_k"), ("value", "to_v")):
        key = key.replace(f".attentions.0.{old}.", f".attentions.0.{new}.")
    return key.replace(".attentions.0.proj_attn.", ".attentions.0.to_out.0.")


def shaped_for(key: str, weight: Weight) -> Weight:
    """The attention's weights are 1×1 convolutions in the original, and linear in diffusers."""
    if re.fullmatch(r".*\.attn_1\.(q|k|v|proj_out)\.weight", key):
        return weight.reshaped(*weight.shape[:2], 1, 1)
    return weight.reshaped(*weight.shape[:2]) if _ATTENTION_WEIGHT.fullmatch(key) else weight
