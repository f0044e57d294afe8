"""The ControlNet that goes with a model, checked from the headers."""

from dataclasses import replace

from genkit.checkpoint import architectures, families, kinds
from genkit.checkpoint.architectures import unet
from genkit.checkpoint.keymap import KeyMap, numbers
from genkit.checkpoint.model import ROOT, UNET, Checkpoint, Layout, json_file
from genkit.checkpoint.reading import RunsOn, open_checkpoint
from genkit.diffusion.backbones import family_for, names_a_pipeline
from genkit.diffusion.backbones.family import FlowFamily
from genkit.diffusion.backbones.other import only_from_text
from genkit.diffusion.model_defaults import DEFAULTS_FILE, read_defaults
from genkit.qr.settings import DEFAULT_CONTROLNET, SCANNING_WEIGHT, Guidance, Method
from genkit.runtime.errors import InputError

NO_CONTROLNET = "none"
QR_MONSTERS: dict[architectures.Architecture, str] = {
    architectures.SD1: DEFAULT_CONTROLNET,
    architectures.SDXL: "monster-labs/control_v1p_sdxl_qrcode_monster",
}
_HINT = "controlnet_cond_embedding"


def open_controlnet(
    model: Checkpoint, name: str | None = None, runs_on: RunsOn | None = None
) -> Checkpoint | None:
    """The named one, or else the model's own companion, or else its family's QR Code Monster.

    None if the name is `none` or the family has no ControlNet. Steering is then through x₀ alone.
    """
    if names_a_pipeline(model):
        if not isinstance(family_for(model), FlowFamily):
            raise only_from_text(model.name)
        if name not in (None, NO_CONTROLNET):
            raise InputError(
                f"--controlnet is for SD 1.x, SD 2.x and SDXL. Leave it out for {model.name}."
            )
        return None
    name = name or read_defaults(model).controlnet
    name = name or QR_MONSTERS.get(families.architecture_of(model), NO_CONTROLNET)
    if name == NO_CONTROLNET:
        return None
    controlnet = open_checkpoint(name, runs_on=runs_on)
    if controlnet.layout is Layout.FILE and kinds.kind_of(controlnet) == kinds.CONTROLNET:
        controlnet = _from_single_file(controlnet, model)
    config = controlnet.config("config.json")
    if config.get("_class_name") != "ControlNetModel" or ROOT not in controlnet.components:
        raise InputError(f"{controlnet.name} is not a ControlNet. Name one with --controlnet.")
    if unet.text_width(controlnet.shapes(ROOT)) != families.text_width(model):
        raise InputError(
            f"{controlnet.name} was made for another architecture than {model.name} "
            f"({families.describe(model)}). Name one that fits with --controlnet."
        )
    scanning_weight_for(controlnet)
    return controlnet


def _from_single_file(file: Checkpoint, model: Checkpoint) -> Checkpoint:
    """A ControlNet copies its U-Net's encoder, so it has that U-Net's key map and config."""
    stored = {key.removeprefix("control_model."): w for key, w in file.component(ROOT).items()}
    hints = sorted(numbers(r"input_hint_block\.(\d+)\.", stored))
    layers = ["conv_in", *(f"blocks.{i}" for i in range(len(hints) - 2)), "conv_out"]
    key_map = KeyMap({
        **families.architecture_of(model).denoiser_table(model.component(UNET)),
        **{f"input_hint_block.{i}": f"{_HINT}.{n}" for i, n in zip(hints, layers, strict=False)},
        **{f"zero_convs.{i}.0": f"controlnet_down_blocks.{i}"
           for i in numbers(r"zero_convs\.(\d+)\.", stored)},
        "middle_block_out.0": "controlnet_mid_block",
    })  # fmt: skip
    weights = {k: w for old in stored.items() for k, w in key_map.to_diffusers(*old).items()}
    # Every second block of the hint's encoder halves the size, and sets the next width.
    halving = sorted(numbers(rf"{_HINT}\.blocks\.(\d+)\.", weights))[1::2]
    widening = [
        f"{_HINT}.{layer}.weight" for layer in ("conv_in", *(f"blocks.{i}" for i in halving))
    ]
    config = model.config(f"{UNET}/config.json") | {
        "_class_name": "ControlNetModel",
        "conditioning_embedding_out_channels": [
            weights[k].shape[0] for k in widening if k in weights
        ],
    }
    return replace(
        file,
        weights={f"{ROOT}/{key}": weight for key, weight in weights.items()},
        files={"config.json": json_file(config), **file.files},
    )


def scanning_weight_for(controlnet: Checkpoint) -> float:
    """The λ₁ in its own defaults, or else the authors'."""
    weight = controlnet.config(DEFAULTS_FILE).get("scanning_weight", SCANNING_WEIGHT)
    if not isinstance(weight, int | float):
        raise InputError(
            f"{DEFAULTS_FILE} in {controlnet.name} is damaged: scanning_weight is not a number."
        )
    return float(weight)


def require_controlnet_free(guidance: Guidance) -> None:
    """Refuse the settings that steering through x₀ alone would ignore."""
    given = {
        "--method controlnet": guidance.method is Method.CONTROLNET,
        "--scanning-weight": guidance.scanning_weight is not None,
        "--perceptual-weight": guidance.perceptual_weight != Guidance.perceptual_weight,
    }
    if option := next(filter(given.get, given), None):
        raise InputError(
            f"{option} needs a ControlNet, and none is in use. Leave it out; --control-scale sets "
            "how hard the picture is steered."
        )
