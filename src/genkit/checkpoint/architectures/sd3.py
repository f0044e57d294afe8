"""Stable Diffusion 3 and 3.5."""

import math
from collections.abc import Collection

from genkit.checkpoint.architectures import vae
from genkit.checkpoint.architectures.base import (
    Architecture,
    Config,
    Shapes,
    block_count,
    comfy_prefix,
)
from genkit.checkpoint.keymap import Table, fused, numbers, repeated, swapped, within
from genkit.checkpoint.model import OtherPrediction

_EMBEDDER = {"mlp.0": "linear_1", "mlp.2": "linear_2"}
_ATTENTION: Table = {
    "qkv": fused("to_q", "to_k", "to_v"),
    "proj": "to_out.0",
    "ln_q": "norm_q",
    "ln_k": "norm_k",
}
_CONTEXT_ATTENTION: Table = {
    "qkv": fused("add_q_proj", "add_k_proj", "add_v_proj"),
    "proj": "to_add_out",
    "ln_q": "norm_added_q",
    "ln_k": "norm_added_k",
}
_MLP = {"fc1": "net.0.proj", "fc2": "net.2"}
_BLOCK: Table = {
    "x_block.adaLN_modulation.1": "norm1.linear",
    "context_block.adaLN_modulation.1": "norm1_context.linear",
    **within("x_block.attn", "attn", _ATTENTION),
    **within("x_block.attn2", "attn2", _ATTENTION),
    **within("context_block.attn", "attn", _CONTEXT_ATTENTION),
    **within("x_block.mlp", "ff", _MLP),
    **within("context_block.mlp", "ff_context", _MLP),
}
_LAST_BLOCK = {"context_block.adaLN_modulation.1": swapped("norm1_context.linear")}


def _table(keys: Collection[str]) -> Table:
    last = max(numbers(r"(?:joint|transformer)_blocks\.(\d+)\.", keys), default=0)
    return {
        "pos_embed": "pos_embed.pos_embed",
        "x_embedder.proj": "pos_embed.proj",
        "final_layer.linear": "proj_out",
        "final_layer.adaLN_modulation.1": swapped("norm_out.linear"),
        **within("t_embedder", "time_text_embed.timestep_embedder", _EMBEDDER),
        **within("y_embedder", "time_text_embed.text_embedder", _EMBEDDER),
        **repeated("joint_blocks", "transformer_blocks", _BLOCK, keys),
        **within(f"joint_blocks.{last}", f"transformer_blocks.{last}", _LAST_BLOCK),
    }


def _config(shapes: Shapes) -> Config:
    width, channels, patch, _ = shapes["pos_embed.proj.weight"]
    norm = shapes.get("transformer_blocks.0.attn.norm_q.weight")
    head = norm[0] if norm else min(64, width)
    return {
        "patch_size": patch,
        "in_channels": channels,
        "out_channels": shapes["proj_out.weight"][0] // patch**2,
        "num_layers": block_count("transformer_blocks", shapes),
        "attention_head_dim": head,
        "num_attention_heads": width // head,
        "joint_attention_dim": shapes["context_embedder.weight"][1],
        "caption_projection_dim": width,
        "pooled_projection_dim": shapes["time_text_embed.text_embedder.linear_1.weight"][1],
        "pos_embed_max_size": math.isqrt(shapes["pos_embed.pos_embed"][1]),
        "dual_attention_layers": sorted(numbers(r"transformer_blocks\.(\d+)\.attn2\.", shapes)),
        "qk_norm": norm and "rms_norm",
    }


SD3 = Architecture(
    name="sd3",
    title="SD 3",
    pipelines=r"StableDiffusion3\w*",
    network="SD3Transformer2DModel",
    signatures=(
        ("joint_blocks.0.context_block.attn.qkv.weight", "y_embedder.mlp.0.weight",
         "final_layer.linear.weight"),
        ("pos_embed.proj.weight", "time_text_embed.text_embedder.linear_1.weight",
         "transformer_blocks.0.norm1_context.linear.weight", "proj_out.weight"),
    ),
    prediction=OtherPrediction.FLOW,
    latent_scale=1.5305,
    denoiser_table=_table,
    vae_table=vae.table,
    denoiser_config=_config,
    vae_prefixes=("first_stage_model.", "vae."),
    text_encoders={
        comfy_prefix("clip_l"): "text_encoder",
        comfy_prefix("clip_g"): "text_encoder_2",
        comfy_prefix("t5xxl"): "text_encoder_3",
    },
    block_lists={"transformer_blocks": "joint"},
)  # fmt: skip
