"""The configs and tokenizers that a folder needs and a single file leaves out."""

from dataclasses import replace
from typing import Any

from genkit.checkpoint import architectures, families, prediction
from genkit.checkpoint.architectures import clip
from genkit.checkpoint.architectures.unet import UNetArchitecture
from genkit.checkpoint.model import (
    MODEL_INDEX,
    SCHEDULER_CONFIG,
    UNET,
    VAE,
    Checkpoint,
    OtherPrediction,
    SideFile,
    json_file,
)
from genkit.runtime.errors import InputError

Files = dict[str, SideFile]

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
_VAE = {
    "_class_name": "AutoencoderKL",
    "block_out_channels": [128, 256, 512, 512],
    "down_block_types": ["DownEncoderBlock2D"] * 4,
    "up_block_types": ["UpDecoderBlock2D"] * 4,
    "layers_per_block": 2,
}


def folder_files(checkpoint: Checkpoint) -> Files:
    """Every config and tokenizer file of the model: its own, and else its family's."""
    own = dict(checkpoint.files)
    if not checkpoint.has_unet:
        config = not own and checkpoint.is_bare_denoiser and denoiser_config(checkpoint)
        return {"config.json": config} if config else own
    family = families.unet_family(checkpoint)
    if not family and f"{UNET}/config.json" not in own:
        raise InputError(
            f"{checkpoint.name} has no configs and is not SD 1.x, SD 2.x or SDXL, so its "
            "architecture is unknown. Use it as a diffusers folder."
        )
    described = {path.partition("/")[0] for path in own}
    standard = _standard_files(checkpoint, family) if family else {}
    files = {p: file for p, file in standard.items() if p.partition("/")[0] not in described} | own
    return with_scheduler(checkpoint, files)


def denoiser_config(checkpoint: Checkpoint) -> SideFile | None:
    """A transformer's, from its shapes, if we know its family."""
    family = families.architecture_of(checkpoint)
    if not family.denoiser_config:
        return None
    try:
        config = family.denoiser_config(checkpoint.shapes(family.denoiser))
    except KeyError as error:
        raise InputError(f"{checkpoint.name} lacks {error}. Download it again.") from error
    return json_file({"_class_name": family.network, **config})


def with_scheduler(checkpoint: Checkpoint, files: Files) -> Files:
    """The files, with a scheduler that says what the U-Net predicts if that is known."""
    stored = replace(checkpoint, files=files)
    config, predicts = stored.config(SCHEDULER_CONFIG), families.known_prediction(checkpoint)
    agrees = bool(config) and prediction.of_scheduler(config) is predicts
    if isinstance(predicts, OtherPrediction):
        return files if agrees else files | _edm_files(stored, predicts)
    zero_snr = prediction.has_zero_snr(checkpoint)
    if agrees and bool(config.get("rescale_betas_zero_snr")) == zero_snr:
        return files
    wanted = {"prediction_type": predicts, "rescale_betas_zero_snr": zero_snr} if predicts else {}
    spacing = {"timestep_spacing": "trailing"} if zero_snr else {}
    return files | {SCHEDULER_CONFIG: json_file((config or _SCHEDULER) | wanted | spacing)}


def _edm_files(checkpoint: Checkpoint, predicts: OtherPrediction) -> Files:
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


def _standard_files(checkpoint: Checkpoint, family: UNetArchitecture) -> Files:
    side = families.native_side(checkpoint)
    measured = {"sample_size": side // 8, "in_channels": families.input_channels(checkpoint)}
    gated = {"attention_type": "gated"} if families.is_gated(checkpoint) else {}
    configs = {
        UNET: family.unet_config | measured | gated,
        VAE: _VAE | {"sample_size": side, "scaling_factor": family.latent_scale},
        **family.clip_configs,
    }
    index: dict[str, Any] = {
        "_class_name": pipeline_class(checkpoint),
        "scheduler": ["diffusers", "DDIMScheduler"],
        UNET: ["diffusers", family.network],
        VAE: ["diffusers", "AutoencoderKL"],
        **family.pipeline_settings,
    }
    files = {f"{name}/config.json": json_file(config) for name, config in configs.items()}
    for encoder, config in family.clip_configs.items():
        tokenizer = encoder.replace("text_encoder", "tokenizer")
        index[encoder] = ["transformers", config["architectures"][0]]
        index[tokenizer] = ["transformers", "CLIPTokenizer"]
        files |= {f"{tokenizer}/{name}": f for name, f in clip.tokenizer_files(config).items()}
    return files | {MODEL_INDEX: json_file(index)}


def pipeline_class(checkpoint: Checkpoint) -> str:
    task = {9: "Inpaint", 8: "InstructPix2Pix"}.get(families.input_channels(checkpoint), "")
    family = families.unet_family(checkpoint) or architectures.OTHER_UNET
    return f"{family.pipeline_stem}{task}Pipeline"
