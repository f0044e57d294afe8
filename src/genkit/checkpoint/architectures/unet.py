"""What Stable Diffusion 1, 2 and XL share: the U-Net's keys and blocks, and a file's layout."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from genkit.checkpoint.architectures import vae
from genkit.checkpoint.architectures.base import Architecture, Blocks, Config, Shapes, TableFor
from genkit.checkpoint.keymap import KeyMap, Link, Table, numbers, within
from genkit.checkpoint.model import EXTRA, UNET, Checkpoint, Prediction, Predicts

CONV_IN = f"{UNET}/conv_in.weight"
SPARE_TEXT_LAYERS = (f"{EXTRA}/cond_stage_model.", f"{EXTRA}/conditioner.")

_SD1_CLIP = "cond_stage_model.transformer."
_SD2_CLIP = "cond_stage_model.model."
_SDXL_CLIP = "conditioner.embedders.0.transformer."
_SDXL_OPEN_CLIP = "conditioner.embedders.1.model."
_REFINER_OPEN_CLIP = "conditioner.embedders.0.model."
_TEXT_ENCODERS = {
    **dict.fromkeys((_SD1_CLIP, _SD2_CLIP, _SDXL_CLIP), "text_encoder"),
    **dict.fromkeys((_SDXL_OPEN_CLIP, _REFINER_OPEN_CLIP), "text_encoder_2"),
}
_RESNET = {
    "in_layers.0": "norm1",
    "in_layers.2": "conv1",
    "emb_layers.1": "time_emb_proj",
    "out_layers.0": "norm2",
    "out_layers.3": "conv2",
    "skip_connection": "conv_shortcut",
}
_MAX_LEVELS = 6


def _table(keys: Collection[str]) -> Table:
    links: dict[str, str | Link] = {
        "time_embed.0": "time_embedding.linear_1",
        "time_embed.2": "time_embedding.linear_2",
        "label_emb.0.0": "add_embedding.linear_1",
        "label_emb.0.2": "add_embedding.linear_2",
        "input_blocks.0.0": "conv_in",
        **within("middle_block.0", "mid_block.resnets.0", _RESNET),
        "middle_block.1": "mid_block.attentions.0",
        **within("middle_block.2", "mid_block.resnets.1", _RESNET),
        "out.0": "conv_norm_out",
        "out.2": "conv_out",
    }
    layers, attending = _shape(keys)
    for level in range(_MAX_LEVELS):
        first, down, up = level * (layers + 1), f"down_blocks.{level}", f"up_blocks.{level}"
        for i in range(layers):
            links |= within(f"input_blocks.{first + i + 1}.0", f"{down}.resnets.{i}", _RESNET)
            links[f"input_blocks.{first + i + 1}.1"] = f"{down}.attentions.{i}"
        links[f"input_blocks.{first + layers + 1}.0.op"] = f"{down}.downsamplers.0.conv"
        for i in range(layers + 1):
            links |= within(f"output_blocks.{first + i}.0", f"{up}.resnets.{i}", _RESNET)
            links[f"output_blocks.{first + i}.1"] = f"{up}.attentions.{i}"
        upsampler = f"output_blocks.{first + layers}.{1 + (level in attending)}.conv"
        links[upsampler] = f"{up}.upsamplers.0.conv"
    return links


def _shape(keys: Collection[str]) -> tuple[int, set[int]]:
    """The resnets in a down block (an up block has one more), and the up blocks that attend."""
    if not numbers(r"(?:in|out)put_blocks\.(\d+)\.", keys):
        layers = max(numbers(r"up_blocks\.\d+\.resnets\.(\d+)\.", keys), default=2)
        return layers, numbers(r"up_blocks\.(\d+)\.attentions\.", keys)
    stride = math.gcd(*numbers(r"input_blocks\.(\d+)\.0\.op\.", keys)) or 3
    attending = numbers(r"output_blocks\.(\d+)\.(?:1\.(?!conv\.)|2\.conv\.)", keys)
    return stride - 1, {block // stride for block in attending}


def text_width(shapes: Shapes) -> int | None:
    """Of cross-attention. It tells the families apart, since their keys are the same."""
    return next((s[-1] for key, s in shapes.items() if key.endswith("attn2.to_k.weight")), None)


def config(widths: tuple[int, ...], attending: tuple[int, ...], text_width: int) -> Config:
    kinds = ["CrossAttn" if level in attending else "" for level in range(len(widths))]
    return {
        "_class_name": "UNet2DConditionModel",
        "block_out_channels": widths,
        "down_block_types": [f"{kind}DownBlock2D" for kind in kinds],
        "up_block_types": [f"{kind}UpBlock2D" for kind in reversed(kinds)],
        "cross_attention_dim": text_width,
    }


@dataclass(frozen=True, eq=False, kw_only=True)
class UNetArchitecture(Architecture):
    denoiser: ClassVar[str] = UNET

    pipeline_stem: str = "StableDiffusion"  # before the task, and `Pipeline`
    pipeline_settings: Config = field(default_factory=dict)
    native_side: int = 512  # pixels
    unet_config: Config = field(default_factory=dict)
    clip_configs: Mapping[str, Config] = field(default_factory=dict)  # by component

    signatures: tuple[tuple[str, ...], ...] = (
        ("input_blocks.0.0.weight", "out.2.weight"),
        ("conv_in.weight", "time_embedding.linear_1.weight", "conv_out.weight"),
    )
    network: str = "UNet2DConditionModel"
    prediction: Predicts | None = Prediction.EPSILON
    denoiser_table: TableFor = _table
    vae_table: TableFor = vae.table
    vae_prefixes: tuple[str, ...] = ("first_stage_model.",)
    text_encoders: Mapping[str, str] = field(default_factory=_TEXT_ENCODERS.copy)
    # SD 2 reads its encoder one layer early, so diffusers has no place for the rest.
    unused: str = (
        r".*\.logit_scale$|cond_stage_model\.model\.(text_projection|transformer\.resblocks\.23\.)"
        r"|.*\.transformer\.text_projection|first_stage_model\.(?!encoder|decoder|(post_)?quant_conv)"
    )

    @property
    def text_width(self) -> int | None:
        return self.unet_config.get("cross_attention_dim")

    def locate(self, shapes: Shapes) -> tuple[str, bool] | None:
        found = super().locate(shapes)
        return found if found and self.text_width in (None, text_width(shapes)) else None

    def text_prefixes(self, checkpoint: Checkpoint) -> dict[str, str]:
        """From the weights, so that a U-Net of any size is written as its nearest family is."""
        if "text_encoder_2" in checkpoint.components:
            has_both = "text_encoder" in checkpoint.components
            prefixes = [_SDXL_CLIP, _SDXL_OPEN_CLIP] if has_both else [_REFINER_OPEN_CLIP]
        else:
            shapes = checkpoint.shapes(UNET).items()
            is_linear = any(key.endswith("proj_in.weight") and len(s) == 2 for key, s in shapes)
            prefixes = [_SDXL_CLIP if checkpoint.is_xl else _SD2_CLIP if is_linear else _SD1_CLIP]
        return {_TEXT_ENCODERS[prefix]: prefix for prefix in prefixes}

    def blocks(self, keys: Collection[str]) -> Blocks:
        """IN00 … M00 … OUT11, by the original's numbers."""
        original = KeyMap(_table(keys)).original_key
        found = {k: m for k in keys if (m := re.match(r"(in|out)put_blocks\.(\d+)\.", original(k)))}
        side = range(1 + max((int(m[2]) for m in found.values()), default=0))
        numbered = {key: f"{m[1].upper()}{int(m[2]):02}" for key, m in found.items()}
        numbered |= {key: "M00" for key in keys if key.startswith("mid_block.")}
        return Blocks(
            [*(f"IN{n:02}" for n in side), "M00", *(f"OUT{n:02}" for n in side)], numbered
        )
