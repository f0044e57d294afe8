"""Stable Diffusion 3 and 3.5."""

from genkit.checkpoint.architectures.base import Architecture

SD3 = Architecture(
    "sd3",
    "SD 3",
    r"StableDiffusion3\w*",
    (
        (
            "joint_blocks.0.context_block.attn.qkv.weight",
            "y_embedder.mlp.0.weight",
            "final_layer.linear.weight",
        ),
        (
            "pos_embed.proj.weight",
            "time_text_embed.text_embedder.linear_1.weight",
            "transformer_blocks.0.norm1_context.linear.weight",
            "proj_out.weight",
        ),
    ),
)
