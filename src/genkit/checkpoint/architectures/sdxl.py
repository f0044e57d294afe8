"""SDXL and its refiner."""

from dataclasses import replace

from genkit.checkpoint.architectures import clip, unet
from genkit.checkpoint.architectures.base import Config

_CLIP_G = clip.config(1280, 32, "gelu", "CLIPTextModelWithProjection")


def _unet(widths: tuple[int, ...], text_width: int, added: int, depth: int | list[int]) -> Config:
    return unet.config(widths, (1, 2), text_width) | {
        "attention_head_dim": [width // 64 for width in widths],
        "use_linear_projection": True,
        "addition_embed_type": "text_time",
        "addition_time_embed_dim": 256,
        "projection_class_embeddings_input_dim": added,
        "transformer_layers_per_block": depth,
    }


SDXL = unet.UNetArchitecture(
    name="sdxl",
    title="SDXL",
    pipelines=r"StableDiffusionXL\w*",
    pipeline_stem="StableDiffusionXL",
    native_side=1024,
    latent_scale=0.13025,
    unet_config=_unet((320, 640, 1280), text_width=2048, added=2816, depth=[1, 2, 10]),
    clip_configs={"text_encoder": clip.LARGE, "text_encoder_2": _CLIP_G},
    pipeline_settings={"text_encoder": [None, None], "tokenizer": [None, None]},
)
REFINER = replace(
    SDXL,
    title="SDXL refiner",
    pipeline_stem="StableDiffusionXLImg2Img",
    unet_config=_unet((384, 768, 1536, 1536), text_width=1280, added=2560, depth=4),
    clip_configs={"text_encoder_2": _CLIP_G},
    pipeline_settings=SDXL.pipeline_settings
    | {"requires_aesthetics_score": True, "force_zeros_for_empty_prompt": False},
)
