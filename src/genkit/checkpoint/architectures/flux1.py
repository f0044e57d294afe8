"""FLUX.1: dev, schnell, Kontext, Fill and their fine-tunes."""

from collections.abc import Collection

from genkit.checkpoint.architectures import vae
from genkit.checkpoint.architectures.base import (
    Architecture,
    Config,
    Shapes,
    block_count,
    comfy_prefix,
)
from genkit.checkpoint.keymap import Table, fused, repeated, swapped, within
from genkit.checkpoint.model import OtherPrediction


def qk_norms(original: str, diffusers: str) -> Table:
    """Files call their parameter `scale` or `weight`. The first is the one written."""
    norms = {f"{original}.query_norm": f"{diffusers}_q", f"{original}.key_norm": f"{diffusers}_k"}
    return norms | {f"{ours}.scale": f"{theirs}.weight" for ours, theirs in norms.items()}


EMBEDDER = {"in_layer": "linear_1", "out_layer": "linear_2"}
ENDS: Table = {
    "img_in": "x_embedder",
    "txt_in": "context_embedder",
    "final_layer.linear": "proj_out",
    "final_layer.adaLN_modulation.1": swapped("norm_out.linear"),
}
JOINT_ATTENTION: Table = {
    "img_attn.qkv": fused("attn.to_q", "attn.to_k", "attn.to_v"),
    "txt_attn.qkv": fused("attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj"),
    "img_attn.proj": "attn.to_out.0",
    "txt_attn.proj": "attn.to_add_out",
    **qk_norms("img_attn.norm", "attn.norm"),
    **qk_norms("txt_attn.norm", "attn.norm_added"),
}
_DOUBLE: Table = {
    **JOINT_ATTENTION,
    "img_mod.lin": "norm1.linear",
    "txt_mod.lin": "norm1_context.linear",
    "img_mlp.0": "ff.net.0.proj",
    "img_mlp.2": "ff.net.2",
    "txt_mlp.0": "ff_context.net.0.proj",
    "txt_mlp.2": "ff_context.net.2",
}
_SINGLE: Table = {
    "modulation.lin": "norm.linear",
    "linear1": fused("attn.to_q", "attn.to_k", "attn.to_v", "proj_mlp", sizes=(1, 1, 1, 4)),
    "linear2": "proj_out",
    **qk_norms("norm", "attn.norm"),
}


def _table(keys: Collection[str]) -> Table:
    return {
        **ENDS,
        **within("time_in", "time_text_embed.timestep_embedder", EMBEDDER),
        **within("vector_in", "time_text_embed.text_embedder", EMBEDDER),
        **within("guidance_in", "time_text_embed.guidance_embedder", EMBEDDER),
        **repeated("double_blocks", "transformer_blocks", _DOUBLE, keys),
        **repeated("single_blocks", "single_transformer_blocks", _SINGLE, keys),
    }


def shared_config(shapes: Shapes) -> Config:
    width, channels = shapes["x_embedder.weight"]
    (head,) = shapes["transformer_blocks.0.attn.norm_q.weight"]
    return {
        "in_channels": channels,
        "out_channels": shapes["proj_out.weight"][0],
        "num_layers": block_count("transformer_blocks", shapes),
        "num_single_layers": block_count("single_transformer_blocks", shapes),
        "attention_head_dim": head,
        "num_attention_heads": width // head,
        "joint_attention_dim": shapes["context_embedder.weight"][1],
        "guidance_embeds": any(".guidance_embedder." in key for key in shapes),
    }


def _config(shapes: Shapes) -> Config:
    pooled = shapes["time_text_embed.text_embedder.linear_1.weight"][1]
    return shared_config(shapes) | {"pooled_projection_dim": pooled}


FLUX1 = Architecture(
    name="flux1",
    title="FLUX.1",
    pipelines=r"Flux(?!\d|Prior)\w*",
    network="FluxTransformer2DModel",
    signatures=(
        ("double_blocks.0.img_mod.lin.weight", "img_in.weight", "vector_in.in_layer.weight",
         "final_layer.linear.weight"),
        ("single_transformer_blocks.0.proj_mlp.weight", "x_embedder.weight", "proj_out.weight",
         "time_text_embed.text_embedder.linear_1.weight"),
    ),
    prediction=OtherPrediction.FLOW,
    latent_scale=0.3611,
    denoiser_table=_table,
    vae_table=vae.table,
    denoiser_config=_config,
    text_encoders={comfy_prefix("clip_l"): "text_encoder", comfy_prefix("t5xxl"): "text_encoder_2"},
    block_lists={"transformer_blocks": "double", "single_transformer_blocks": "single"},
    lora_prefixes={"text_encoder_2": "lora_te3_"},  # kohya numbers T5 as in SD 3
)  # fmt: skip
