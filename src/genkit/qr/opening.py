"""The ControlNet that goes with a model, checked from the headers."""

from genkit.checkpoint import architectures, families
from genkit.checkpoint.model import ROOT, Checkpoint
from genkit.checkpoint.reading import RunsOn, open_checkpoint
from genkit.diffusion.model_defaults import DEFAULTS_FILE, read_defaults
from genkit.qr.settings import DEFAULT_CONTROLNET, SCANNING_WEIGHT
from genkit.runtime.errors import InputError


def open_controlnet(
    model: Checkpoint, name: str | None = None, runs_on: RunsOn | None = None
) -> Checkpoint:
    """The named one, or else the model's own companion, or else QR Code Monster."""
    name = name or read_defaults(model).controlnet
    if not name and families.family_of(model) is not architectures.SD1:
        raise InputError(
            f"QR Code Monster fits SD 1.x, and {model.name} is {families.describe(model)}. "
            "Name a ControlNet that fits with --controlnet."
        )
    controlnet = open_checkpoint(name or DEFAULT_CONTROLNET, runs_on=runs_on)
    config = controlnet.config("config.json")
    if config.get("_class_name") != "ControlNetModel" or ROOT not in controlnet.components:
        raise InputError(
            f"{controlnet.name} is not a ControlNet in a diffusers folder or hub repo."
        )
    if config.get("cross_attention_dim") != families.text_width(model):
        raise InputError(
            f"{controlnet.name} was made for another architecture than {model.name} "
            f"({families.describe(model)}). Name one that fits with --controlnet."
        )
    scanning_weight_for(controlnet)
    return controlnet


def scanning_weight_for(controlnet: Checkpoint) -> float:
    """The λ₁ in its own defaults, or else the authors'."""
    weight = controlnet.config(DEFAULTS_FILE).get("scanning_weight", SCANNING_WEIGHT)
    if not isinstance(weight, int | float):
        raise InputError(
            f"{DEFAULTS_FILE} in {controlnet.name} is damaged: scanning_weight is not a number."
        )
    return float(weight)
