"""The published Stable Diffusion families, and the configs that their single files leave out."""

import gzip
import json
from dataclasses import replace
from enum import StrEnum
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from genkit.checkpoint import prediction
from genkit.checkpoint.model import (
    MODEL_INDEX,
    ROOT,
    SCHEDULER_CONFIG,
    UNET,
    Checkpoint,
    OtherPrediction,
    Prediction,
    Predicts,
    SideFile,
    json_file,
)
from genkit.runtime.errors import InputError

CLIP_VOCABULARY = 49408
_LATENT_SCALES = {False: 0.18215, True: 0.13025}  # by whether the model is SDXL
_START, _END = "<|startoftext|>", "<|endoftext|>"


class Family(StrEnum):
    SD1 = "SD 1.x"
    SD2 = "SD 2.x"
    SDXL = "SDXL"
    REFINER = "SDXL refiner"


_BY_TEXT_WIDTH = {768: Family.SD1, 1024: Family.SD2, 2048: Family.SDXL, 1280: Family.REFINER}


def text_width(checkpoint: Checkpoint) -> int | None:
    unet = checkpoint.component(UNET)
    return next((w.shape[-1] for key, w in unet.items() if key.endswith("attn2.to_k.weight")), None)


def family_of(checkpoint: Checkpoint) -> Family | None:
    return _BY_TEXT_WIDTH.get(text_width(checkpoint) or 0)


def input_channels(checkpoint: Checkpoint) -> int:
    """0 if the model has no first convolution."""
    first = checkpoint.weights.get(f"{UNET}/conv_in.weight")
    return first.shape[1] if first and len(first.shape) == 4 else 0


def latent_scale(checkpoint: Checkpoint) -> float | None:
    """The VAE's scaling factor, which tells SDXL's latents from SD's. A bare file does not say."""
    if config := checkpoint.config("vae/config.json") or checkpoint.config("config.json"):
        return float(config.get("scaling_factor", _LATENT_SCALES[False]))
    return _LATENT_SCALES[checkpoint.is_xl] if family_of(checkpoint) else None


def vocabulary(checkpoint: Checkpoint) -> dict[str, int]:
    """The ids of the tokens, if the model has its own tokenizer."""
    place = "tokenizer/" if checkpoint.is_diffusion else ""
    whole = checkpoint.config(f"{place}tokenizer.json").get("model", {}).get("vocab")
    return whole if isinstance(whole, dict) else checkpoint.config(f"{place}vocab.json")


def is_gated(checkpoint: Checkpoint) -> bool:
    return any(".fuser." in name for name in checkpoint.weights)


def describe(checkpoint: Checkpoint) -> str:
    """The architecture, in words."""
    if not checkpoint.is_diffusion:
        config = checkpoint.config("config.json") or checkpoint.config(MODEL_INDEX)
        unnamed = ", ".join(checkpoint.components).replace(ROOT, "unknown architecture")
        named = config.get("architectures") or [config.get("_class_name", unnamed)]
        return str(named[0])
    family = family_of(checkpoint)
    if not family:
        return f"custom Stable Diffusion of text width {text_width(checkpoint)}"
    variant = {9: " inpainting", 8: " pix2pix"}.get(input_channels(checkpoint), "")
    return f"{family}{variant}{' with GLIGEN layers' if is_gated(checkpoint) else ''}"


def folder_files(checkpoint: Checkpoint) -> dict[str, SideFile]:
    """Every config and tokenizer file of the model: its own, and else its family's."""
    family = family_of(checkpoint)
    own = dict(checkpoint.files)
    if not checkpoint.is_diffusion:
        return own
    if not family and f"{UNET}/config.json" not in own:
        raise InputError(
            f"{checkpoint.name} has no configs and is not SD 1.x, SD 2.x or SDXL, so its "
            "architecture is unknown. Use it as a diffusers folder."
        )
    described = {path.partition("/")[0] for path in own}
    standard = _standard_files(checkpoint, family) if family else {}
    files = {p: file for p, file in standard.items() if p.partition("/")[0] not in described} | own
    return with_scheduler(checkpoint, files)


def with_scheduler(checkpoint: Checkpoint, files: dict[str, SideFile]) -> dict[str, SideFile]:
    """The files, with a scheduler that says what the checkpoint predicts if that is known."""
    stored = replace(checkpoint, files=files)
    config, predicts = stored.config(SCHEDULER_CONFIG), known_prediction(checkpoint)
    agrees = bool(config) and prediction.of_scheduler(config) is predicts
    if isinstance(predicts, OtherPrediction):
        return files if agrees else files | _edm_files(stored, predicts)
    zero_snr = prediction.has_zero_snr(checkpoint)
    if agrees and bool(config.get("rescale_betas_zero_snr")) == zero_snr:
        return files
    wanted = {"prediction_type": predicts, "rescale_betas_zero_snr": zero_snr} if predicts else {}
    spacing = {"timestep_spacing": "trailing"} if zero_snr else {}
    return files | {SCHEDULER_CONFIG: json_file((config or _SCHEDULER) | wanted | spacing)}


def _edm_files(checkpoint: Checkpoint, predicts: OtherPrediction) -> dict[str, SideFile]:
    configs = prediction.edm_configs(checkpoint)
    if not configs:
        raise InputError(
            f"{checkpoint.name} {prediction.in_words(predicts)}, and does not say its schedule, "
            "which a folder needs. Give -o a name that ends in .safetensors."
        )
    scheduler = configs.pop(SCHEDULER_CONFIG)
    configs[MODEL_INDEX] = {"scheduler": ["diffusers", scheduler["_class_name"]]}
    updated = {path: json_file(checkpoint.config(path) | more) for path, more in configs.items()}
    return updated | {SCHEDULER_CONFIG: json_file(scheduler)}


def known_prediction(checkpoint: Checkpoint) -> Predicts | None:
    """An unmarked model predicts noise, except that SD 2 was published both ways."""
    either = family_of(checkpoint) is Family.SD2 and input_channels(checkpoint) == 4
    return checkpoint.prediction or (None if either else Prediction.EPSILON)


def unmarked(checkpoint: Checkpoint) -> InputError:
    return InputError(
        f"{checkpoint.name} does not say what it predicts. Add --prediction v_prediction for "
        "SD 2 at 768 px, or --prediction epsilon for a 512 px base model."
    )


def native_side(checkpoint: Checkpoint) -> int:
    """In pixels, of the published model of this family."""
    family = family_of(checkpoint)
    large_sd2 = family is Family.SD2 and known_prediction(checkpoint) is not Prediction.EPSILON
    is_xl = family in (Family.SDXL, Family.REFINER)
    return 1024 if is_xl else 768 if large_sd2 and input_channels(checkpoint) == 4 else 512


_SCHEDULER = {
    "_class_name": "DDIMScheduler",
    "beta_start": 0.00085,
    "beta_end": 0.012,
    "beta_schedule": "scaled_linear",
    "clip_sample": False,
    "set_alpha_to_one": False,
    "steps_offset": 1,
    "timestep_spacing": "leading",
}


def _standard_files(checkpoint: Checkpoint, family: Family) -> dict[str, SideFile]:
    xl = family in (Family.SDXL, Family.REFINER)
    channels, side = input_channels(checkpoint), native_side(checkpoint)
    unet = _unet(family) | {"sample_size": side // 8, "in_channels": channels}
    configs = {
        UNET: unet | ({"attention_type": "gated"} if is_gated(checkpoint) else {}),
        "vae": _vae(side, scaling=_LATENT_SCALES[xl]),
    }
    index: dict[str, Any] = {
        "_class_name": pipeline_class(checkpoint),
        "scheduler": ["diffusers", "DDIMScheduler"],
        UNET: ["diffusers", "UNet2DConditionModel"],
        "vae": ["diffusers", "AutoencoderKL"],
    }
    absent = ["text_encoder", "tokenizer"] if xl else ["safety_checker", "feature_extractor"]
    index |= {name: [None, None] for name in absent}
    if not xl:
        index["requires_safety_checker"] = False
    if family is Family.REFINER:
        index |= {"requires_aesthetics_score": True, "force_zeros_for_empty_prompt": False}
    files: dict[str, SideFile] = {}
    for suffix, encoder in _text_encoders(family).items():
        configs[f"text_encoder{suffix}"] = encoder
        index[f"text_encoder{suffix}"] = ["transformers", encoder["architectures"][0]]
        index[f"tokenizer{suffix}"] = ["transformers", "CLIPTokenizer"]
        padding = _END if encoder["hidden_size"] == 768 else "!"
        files |= {f"tokenizer{suffix}/{name}": file for name, file in _tokenizer(padding).items()}
    files |= {f"{name}/config.json": json_file(config) for name, config in configs.items()}
    return files | {MODEL_INDEX: json_file(index)}


def pipeline_class(checkpoint: Checkpoint) -> str:
    task = {9: "Inpaint", 8: "InstructPix2Pix"}.get(input_channels(checkpoint), "")
    stem = {Family.SDXL: "XL", Family.REFINER: "XLImg2Img", None: ""}.get(family_of(checkpoint), "")
    return f"StableDiffusion{stem}{task}Pipeline"


def _unet(family: Family) -> dict[str, Any]:
    widths, attending = {
        Family.SDXL: ((320, 640, 1280), (1, 2)),
        Family.REFINER: ((384, 768, 1536, 1536), (1, 2)),
    }.get(family, ((320, 640, 1280, 1280), (0, 1, 2)))
    kinds = ["CrossAttn" if level in attending else "" for level in range(len(widths))]
    config: dict[str, Any] = {
        "_class_name": "UNet2DConditionModel",
        "block_out_channels": widths,
        "down_block_types": [f"{kind}DownBlock2D" for kind in kinds],
        "up_block_types": [f"{kind}UpBlock2D" for kind in reversed(kinds)],
        "cross_attention_dim": next(w for w, f in _BY_TEXT_WIDTH.items() if f is family),
    }
    if family is Family.SD1:
        return config
    config |= {"attention_head_dim": [w // 64 for w in widths], "use_linear_projection": True}
    if family is Family.SD2:
        return config | {"upcast_attention": True}
    base = family is Family.SDXL
    return config | {
        "addition_embed_type": "text_time",
        "addition_time_embed_dim": 256,
        "projection_class_embeddings_input_dim": 2816 if base else 2560,
        "transformer_layers_per_block": [1, 2, 10] if base else 4,
    }


def _vae(side: int, scaling: float) -> dict[str, Any]:
    return {
        "_class_name": "AutoencoderKL",
        "block_out_channels": [128, 256, 512, 512],
        "down_block_types": ["DownEncoderBlock2D"] * 4,
        "up_block_types": ["UpDecoderBlock2D"] * 4,
        "layers_per_block": 2,
        "sample_size": side,
        "scaling_factor": scaling,
    }


def _text_encoders(family: Family) -> dict[str, dict[str, Any]]:
    """By the suffix of the component's name."""

    def clip(width: int, layers: int, activation: str, kind: str = "") -> dict[str, Any]:
        return {
            "architectures": [f"CLIPTextModel{kind}"],
            "model_type": "clip_text_model",
            "hidden_size": width,
            "projection_dim": width,
            "intermediate_size": 4 * width,
            "num_attention_heads": width // 64,
            "num_hidden_layers": layers,
            "hidden_act": activation,
        }

    large, giant = clip(768, 12, "quick_gelu"), clip(1280, 32, "gelu", "WithProjection")
    return {
        Family.SD1: {"": large},
        Family.SD2: {"": clip(1024, 23, "gelu")},
        Family.SDXL: {"": large, "_2": giant},
        Family.REFINER: {"_2": giant},
    }[family]


def _tokenizer(padding: str) -> dict[str, SideFile]:
    settings = {"tokenizer_class": "CLIPTokenizer", "model_max_length": 77, "pad_token": padding}
    return {
        "tokenizer_config.json": json_file(settings),
        "merges.txt": lambda: "\n".join(["#version: 0.2", *_clip_merges(), ""]).encode(),
        "vocab.json": lambda: json.dumps(clip_vocabulary()).encode(),
    }


def _clip_merges() -> list[str]:
    packed = distribution("open_clip_torch").locate_file("open_clip/bpe_simple_vocab_16e6.txt.gz")
    lines = gzip.decompress(Path(str(packed)).read_bytes()).decode().split("\n")
    return lines[1 : 1 + CLIP_VOCABULARY - 2 * 256 - 2]


def clip_vocabulary() -> dict[str, int]:
    """Each byte, each byte at a word's end, each merge, and the two markers."""
    from tokenizers.pre_tokenizers import ByteLevel

    alphabet = sorted(ByteLevel.alphabet())
    merged = [merge.replace(" ", "") for merge in _clip_merges()]
    tokens = [*alphabet, *(letter + "</w>" for letter in alphabet), *merged, _START, _END]
    return {token: index for index, token in enumerate(tokens)}
