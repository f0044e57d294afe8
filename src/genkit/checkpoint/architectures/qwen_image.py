"""Qwen-Image and its editing models. The denoiser has the same keys in every layout."""

from collections.abc import Collection

from genkit.checkpoint.architectures.base import (
    Architecture,
    Config,
    Shapes,
    block_count,
    comfy_prefix,
)
from genkit.checkpoint.keymap import Link, Table, numbers, within
from genkit.checkpoint.model import OtherPrediction

_RESNET = {
    "residual.0": "norm1",
    "residual.2": "conv1",
    "residual.3": "norm2",
    "residual.6": "conv2",
    "shortcut": "conv_shortcut",
}
_ENDS = {
    "conv1": "conv_in",
    "head.0": "norm_out",
    "head.2": "conv_out",
    "middle.1": "mid_block.attentions.0",
}


def _vae_table(keys: Collection[str]) -> Table:
    """Wan's video VAE. Its decoder has four levels, each of three resnets and an upsampler."""
    links: dict[str, str | Link] = {"conv1": "quant_conv", "conv2": "post_quant_conv"}
    for half in ("encoder", "decoder"):
        links |= within(half, half, _ENDS)
        for i in range(2):
            links |= within(f"{half}.middle.{2 * i}", f"{half}.mid_block.resnets.{i}", _RESNET)
    for n in numbers(r"encoder\.(?:downsamples|down_blocks)\.(\d+)\.", keys):
        links[f"encoder.downsamples.{n}"] = f"encoder.down_blocks.{n}"
        links |= within(f"encoder.downsamples.{n}", f"encoder.down_blocks.{n}", _RESNET)
    for level in range(4):
        block = f"decoder.up_blocks.{level}"
        links[f"decoder.upsamples.{4 * level + 3}"] = f"{block}.upsamplers.0"
        for i in range(3):
            links |= within(f"decoder.upsamples.{4 * level + i}", f"{block}.resnets.{i}", _RESNET)
    return links


def _config(shapes: Shapes) -> Config:
    width, channels = shapes["img_in.weight"]
    (head,) = shapes["transformer_blocks.0.attn.norm_q.weight"]
    return {
        "in_channels": channels,
        "out_channels": shapes["proj_out.weight"][0] // 4,
        "num_layers": block_count("transformer_blocks", shapes),
        "attention_head_dim": head,
        "num_attention_heads": width // head,
        "joint_attention_dim": shapes["txt_norm.weight"][0],
    }


QWEN_IMAGE = Architecture(
    name="qwen-image",
    title="Qwen-Image",
    pipelines=r"QwenImage(?!\d)\w*",
    network="QwenImageTransformer2DModel",
    signatures=(
        (
            "transformer_blocks.0.txt_mod.1.weight",
            "txt_norm.weight",
            "img_in.weight",
            "proj_out.weight",
        ),
    ),
    prediction=OtherPrediction.FLOW,
    vae_table=_vae_table,
    denoiser_config=_config,
    text_encoders={comfy_prefix("qwen25_7b"): "text_encoder"},
    unused=r".*__index_timestep_zero__",  # ComfyUI's marker of Edit 2511
    block_lists={"transformer_blocks": "double"},
)
