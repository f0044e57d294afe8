"""From a user's choice to a checkpoint that is known to be runnable. No network is loaded yet."""

from dataclasses import replace

from genkit.checkpoint import architectures, configs, families, kinds, lora, prediction
from genkit.checkpoint.model import (
    MODEL_INDEX,
    TEXT_ENCODERS,
    UNET,
    VAE,
    Checkpoint,
    OtherPrediction,
)
from genkit.checkpoint.reading import open_checkpoint
from genkit.checkpoint.unread import with_unread_finite
from genkit.diffusion.settings import DEFAULT_MODEL, ModelChoice, Size
from genkit.runtime.errors import InputError

SAFETY_CHECKER = "safety_checker"


def open_model(choice: ModelChoice, default: str = DEFAULT_MODEL) -> Checkpoint:
    components = [UNET, VAE, *TEXT_ENCODERS, *([SAFETY_CHECKER] if choice.safety_checker else [])]
    runs_on = choice.device, choice.dtype
    return runnable(open_checkpoint(choice.name or default, components, runs_on), choice)


def runnable(checkpoint: Checkpoint, choice: ModelChoice) -> Checkpoint:
    """The checkpoint with all its configs and the chosen LoRAs."""
    if not checkpoint.has_unet:
        kind = kinds.kind_of(checkpoint)
        what = f"a {kind}, " if kind in (kinds.LORA, kinds.TEXTUAL_INVERSION) else ""
        advice = "Give it to --lora." if kind == kinds.LORA else "Try --model mini."
        raise InputError(f"{checkpoint.name} is {what}not a Stable Diffusion model. {advice}")
    if isinstance(checkpoint.prediction, OtherPrediction):
        raise InputError(
            f"{checkpoint.name} {prediction.in_words(checkpoint.prediction)}, which genkit cannot "
            "sample. Use a model that predicts noise or v."
        )
    checkpoint = prediction.overridden(checkpoint, choice.prediction)
    checkpoint = replace(checkpoint, files=configs.folder_files(checkpoint))
    _require_text_to_image(checkpoint)
    index = checkpoint.config(MODEL_INDEX)
    optional = ["text_encoder_2", *([SAFETY_CHECKER] if choice.safety_checker else [])]
    # A single file never has the safety checker that its folder named.
    promised = [name for name in optional if f"{name}/config.json" in checkpoint.files]
    for component in (VAE, "text_encoder", *(n for n in promised if any(index.get(n) or ()))):
        if component not in checkpoint.components:
            raise InputError(
                f"{checkpoint.name} has no {component}. Download it again, or add one with "
                "`genkit merge --vae-from` or `--clip-from`."
            )
    if choice.loras:  # which may reach layers that are never read
        checkpoint = with_unread_finite(checkpoint, checkpoint)
    for adapter in choice.loras:
        checkpoint = lora.bake(checkpoint, adapter)
    return checkpoint


def require_size(checkpoint: Checkpoint, size: Size | None) -> None:
    if size and (levels := checkpoint.config(f"{VAE}/config.json").get("block_out_channels")):
        size.require_drawable(2 ** (len(levels) - 1))


def _require_text_to_image(checkpoint: Checkpoint) -> None:
    latent_channels = checkpoint.config(f"{VAE}/config.json").get("latent_channels", 4)
    is_refiner = families.family_of(checkpoint) is architectures.REFINER
    if is_refiner or families.input_channels(checkpoint) != latent_channels:
        raise InputError(
            f"{checkpoint.name} ({families.describe(checkpoint)}) edits pictures and cannot draw "
            "one from text alone. Use a text-to-image model."
        )
