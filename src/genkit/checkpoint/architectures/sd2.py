"""Stable Diffusion 2.x."""

from dataclasses import replace

from genkit.checkpoint.architectures import clip
from genkit.checkpoint.architectures.sd1 import SD1

SD2 = replace(
    SD1,
    name="sd2",
    title="SD 2.x",
    prediction=None,  # it was published both ways: noise at 512 px, and v at 768 px
    unet_config=SD1.unet_config
    | {
        "cross_attention_dim": 1024,
        "attention_head_dim": [5, 10, 20, 20],
        "use_linear_projection": True,
        "upcast_attention": True,
    },
    clip_configs={"text_encoder": clip.config(1024, 23, "gelu")},
)
