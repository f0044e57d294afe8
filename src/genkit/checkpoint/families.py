"""Which family an opened model is of, and what follows from that."""

from genkit.checkpoint import architectures
from genkit.checkpoint.architectures import Architecture, unet
from genkit.checkpoint.architectures.base import Blocks
from genkit.checkpoint.model import (
    MODEL_INDEX,
    ROOT,
    UNET,
    Checkpoint,
    OtherPrediction,
    Prediction,
    Predicts,
)
from genkit.runtime.errors import InputError


def family_of(checkpoint: Checkpoint) -> Architecture | None:
    """None unless its denoiser is of a published family."""
    if checkpoint.has_unet or not checkpoint.denoiser:
        return unet_family(checkpoint)
    found = architectures.recognise(checkpoint.shapes(checkpoint.denoiser))
    network = checkpoint.config(f"{checkpoint.denoiser}/config.json").get("_class_name")
    return found if found and network in (None, found.network) else None


def unet_family(checkpoint: Checkpoint) -> unet.UNetArchitecture | None:
    width = text_width(checkpoint)
    return next((family for family in architectures.UNETS if family.text_width == width), None)


def architecture_of(checkpoint: Checkpoint) -> Architecture:
    """Its family, or else what holds for any model of its kind."""
    other = architectures.OTHER_UNET if checkpoint.has_unet else architectures.OTHER_TRANSFORMER
    return family_of(checkpoint) or other


def blocks_of(checkpoint: Checkpoint) -> Blocks:
    family = architecture_of(checkpoint)
    return family.blocks(checkpoint.component(family.denoiser))


def text_width(checkpoint: Checkpoint) -> int | None:
    return unet.text_width(checkpoint.shapes(UNET))


def input_channels(checkpoint: Checkpoint) -> int:
    """0 if the model has no first convolution."""
    first = checkpoint.weights.get(unet.CONV_IN)
    return first.shape[1] if first and len(first.shape) == 4 else 0


def latent_scale(checkpoint: Checkpoint) -> float | None:
    """The VAE's scaling factor, which tells SDXL's latents from SD's. A bare file does not say."""
    is_bare = not checkpoint.denoiser and ROOT in checkpoint.components
    if config := checkpoint.config("config.json" if is_bare else "vae/config.json"):
        unstated = architectures.SD1.latent_scale if config.get("latent_channels", 4) == 4 else None
        return config.get("scaling_factor", unstated) or None
    return architecture_of(checkpoint).latent_scale


def vocabulary(checkpoint: Checkpoint) -> dict[str, int]:
    """The ids of the tokens, if the model has its own tokenizer."""
    place = "tokenizer/" if checkpoint.denoiser else ""
    whole = checkpoint.config(f"{place}tokenizer.json").get("model", {}).get("vocab")
    return whole if isinstance(whole, dict) else checkpoint.config(f"{place}vocab.json")


def is_gated(checkpoint: Checkpoint) -> bool:
    """Whether it has GLIGEN's gated self-attention layers."""
    return any(".fuser." in name for name in checkpoint.weights)


def describe(checkpoint: Checkpoint) -> str:
    """The architecture, in words."""
    if family := family_of(checkpoint):
        variant = {9: " inpainting", 8: " pix2pix"}.get(input_channels(checkpoint), "")
        return f"{family.title}{variant}{' with GLIGEN layers' if is_gated(checkpoint) else ''}"
    other = architecture_of(checkpoint).title
    if checkpoint.has_unet:
        return f"{other} of text width {text_width(checkpoint)}"
    config = checkpoint.config("config.json") or checkpoint.config(MODEL_INDEX)
    parts = ", ".join(checkpoint.components).replace(ROOT, "unknown architecture")
    unnamed = other if checkpoint.denoiser else parts
    return str((config.get("architectures") or [config.get("_class_name", unnamed)])[0])


def known_prediction(checkpoint: Checkpoint) -> Predicts | None:
    """What the model says, or else what every model of its family predicts."""
    usual = architecture_of(checkpoint).prediction
    if checkpoint.has_unet and input_channels(checkpoint) != 4:
        usual = Prediction.EPSILON  # also SD 2's inpainting and depth models
    # Trainers write `epsilon` into the metadata of flow-matching models too.
    return usual if usual is OtherPrediction.FLOW else checkpoint.prediction or usual


def unmarked(checkpoint: Checkpoint) -> InputError:
    return InputError(
        f"{checkpoint.name} does not say what it predicts. Add --prediction v_prediction for "
        "SD 2 at 768 px, or --prediction epsilon for a 512 px base model."
    )


def native_side(checkpoint: Checkpoint) -> int:
    """In pixels, of the published U-Net of this family."""
    family = unet_family(checkpoint) or architectures.OTHER_UNET
    large_sd2 = (
        family is architectures.SD2 and known_prediction(checkpoint) is not Prediction.EPSILON
    )
    return 768 if large_sd2 and input_channels(checkpoint) == 4 else family.native_side
