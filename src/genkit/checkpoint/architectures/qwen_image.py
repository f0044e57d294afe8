"""Qwen-Image and its editing models."""

from genkit.checkpoint.architectures.base import Architecture

QWEN_IMAGE = Architecture(
    "qwen-image",
    "Qwen-Image",
    r"QwenImage(?!\d)\w*",
    (
        (
            "transformer_blocks.0.txt_mod.1.weight",
            "txt_norm.weight",
            "img_in.weight",
            "proj_out.weight",
        ),
    ),
)
