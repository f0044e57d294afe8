"""Z-Image and Z-Image Turbo."""

from collections.abc import Collection

from genkit.checkpoint.architectures import vae
from genkit.checkpoint.architectures.base import (
    Architecture,
    Config,
    Shapes,
    block_count,
    comfy_prefix,
)
from genkit.checkpoint.architectures.flux1 import FLUX1
from genkit.checkpoint.keymap import Link, Table, fused, repeated, within
from genkit.checkpoint.model import OtherPrediction

_BLOCK_LISTS = ("noise_refiner", "context_refiner", "layers")
_ATTENTION: Table = {
    "qkv": fused("to_q", "to_k", "to_v"),
    "out": "to_out.0",
    "q_norm": "norm_q",
    "k_norm": "norm_k",
}


def _table(keys: Collection[str]) -> Table:
    links: dict[str, str | Link] = {end: f"all_{end}.2-1" for end in ("x_embedder", "final_layer")}
    for blocks in _BLOCK_LISTS:
        links |= repeated(blocks, blocks, within("attention", "attention", _ATTENTION), keys)
    return links


def _config(shapes: Shapes) -> Config:
    width, patch_values = shapes["all_x_embedder.2-1.weight"]
    heads = width // shapes["layers.0.attention.norm_q.weight"][0]
    return {
        "in_channels": patch_values // 4,
        "dim": width,
        "n_layers": block_count("layers", shapes),
        "n_refiner_layers": block_count("noise_refiner", shapes),
        "n_heads": heads,
        "n_kv_heads": heads,
        "cap_feat_dim": shapes["cap_embedder.0.weight"][0],
    }


Z_IMAGE = Architecture(
    name="z-image",
    title="Z-Image",
    pipelines=r"ZImage\w*",
    network="ZImageTransformer2DModel",
    signatures=(
        ("cap_pad_token", "final_layer.linear.weight"),
        ("cap_pad_token", "all_final_layer.2-1.linear.weight"),
    ),
    prediction=OtherPrediction.FLOW,
    latent_scale=FLUX1.latent_scale,
    denoiser_table=_table,
    vae_table=vae.table,
    denoiser_config=_config,
    text_encoders={comfy_prefix("qwen3_4b"): "text_encoder"},
    unused=r"(.*\.)?norm_final\.weight",
    block_lists={name: name for name in _BLOCK_LISTS},
)
