"""Which weights of several models correspond, and whether the models can be merged at all."""

import itertools
import re
from collections.abc import Sequence
from enum import StrEnum

from genkit.checkpoint import families
from genkit.checkpoint.architectures.unet import CONV_IN, SPARE_TEXT_LAYERS
from genkit.checkpoint.kinds import LORA, TEXTUAL_INVERSION, kind_of
from genkit.checkpoint.model import (
    EXTRA,
    VAE,
    Checkpoint,
    component_of,
    is_denoiser,
    is_text_encoder,
)
from genkit.checkpoint.weight import Weight
from genkit.runtime.errors import InputError

_GATED = re.compile(r"\.fuser\.|/position_net\.")
# Some models of a family have these and some do not, as FLUX.1 dev and schnell.
_OF_A_VARIANT = re.compile(r"\.guidance_embedder\.|^text_encoder\w*/lm_head\.")
_BUFFER = re.compile(r"position_ids$|\.attn\.(masked_)?bias$|inv_freq$|num_batches_tracked$")


class Part(StrEnum):
    """The role of a component, under the name of the option that sets its ratio."""

    UNET = "unet"  # the denoiser, which may be a transformer
    CLIP = "clip"  # every text encoder
    VAE = "vae"
    MODEL = "model"  # all of a model without a denoiser


def is_buffer(name: str) -> bool:
    return bool(_BUFFER.search(name))


def part_of(name: str, has_denoiser: bool = True) -> Part | None:
    """None for what is never blended: buffers, stray keys, the safety checker."""
    component = component_of(name)
    if is_buffer(name):
        return None
    if not has_denoiser:
        return Part.MODEL
    if is_text_encoder(component) or name.startswith(SPARE_TEXT_LAYERS):
        return Part.CLIP
    return Part.UNET if is_denoiser(component) else Part.VAE if component == VAE else None


def blended_components(models: Sequence[Checkpoint]) -> list[str]:
    """Those that have a role, in any of the models."""
    return sorted({c for model in models for c in model.components if part_of(f"{c}/")})


def is_of_a_variant(name: str) -> bool:
    return bool(_OF_A_VARIANT.search(name))


def is_optional(name: str) -> bool:
    """A weight that a sound model of the family may lack."""
    is_spare = name == "text_encoder/text_projection.weight" or component_of(name) == EXTRA
    return is_spare or is_of_a_variant(name) or bool(_GATED.search(name))


def require_whole(models: Sequence[Checkpoint]) -> None:
    options = {LORA: "--lora", "VAE": "--vae-from", "CLIP": "--clip-from"}
    any_diffusion = any(model.denoiser for model in models)
    for model in models:
        kind = kind_of(model)
        if any_diffusion and kind == TEXTUAL_INVERSION:
            raise InputError(f"{model.name} is a {kind}, not a whole model. Leave it out.")
        if kind == LORA or (any_diffusion and kind in options):
            raise InputError(
                f"{model.name} is a {kind}, not a whole model. Give it to {options[kind]}, "
                "with a whole model to put it in."
            )


def require_same_architecture(models: Sequence[Checkpoint]) -> None:
    first = models[0]
    for other in models[1:]:
        types = {model.config("config.json").get("model_type") for model in (first, other)} - {None}
        kinds = {
            (m.denoiser, families.family_of(m), families.text_width(m)) for m in (first, other)
        }
        if len(kinds) > 1 or len(types) > 1:
            raise different(first, other)


def different(first: Checkpoint, other: Checkpoint, detail: str = "") -> InputError:
    both = [f"{m.name} ({families.describe(m)})" for m in (first, other)]
    return InputError(
        f"{' and '.join(both)} have different architectures{detail}. Use models of one kind."
    )


def require_same_components(models: Sequence[Checkpoint]) -> None:
    """A component may be absent from a model, but not incomplete or of another shape."""
    for component in blended_components(models):
        having = [model for model in models if component in model.components]
        names = {
            n for m in having for n in m.weights if component_of(n) == component and part_of(n)
        }
        for name in sorted(names):
            holders = [model for model in having if name in model.weights]
            shapes = [_comparable_shape(name, model.weights[name]) for model in holders]
            for model, shape in zip(holders, shapes, strict=True):
                if shape != shapes[0]:
                    raise different(holders[0], model, f" ({name} is {shapes[0]} and {shape})")
        for model in having:
            if missing := sorted(n for n in names if n not in model.weights and not is_optional(n)):
                holder = next(other for other in having if missing[0] in other.weights)
                raise InputError(
                    f"{model.name} lacks {len(missing)} of the {component} weights, such as "
                    f"{holder.weights[missing[0]].origin}. It is damaged, or another kind."
                )


def _comparable_shape(name: str, weight: Weight) -> tuple[int, ...]:
    """Inpainting and pix2pix models differ only in how many channels they take in."""
    return weight.shape[:1] + weight.shape[2:] if name == CONV_IN else weight.shape


def require_same_tokens(models: Sequence[Checkpoint]) -> None:
    """Row 7 of two embedding tables blends only if it is the same word in both."""
    known = [(model, tokens) for model in models if (tokens := families.vocabulary(model))]
    for (first, ours), (other, theirs) in itertools.pairwise(known):
        if moved := [token for token, index in ours.items() if theirs.get(token, index) != index]:
            raise InputError(
                f"{first.name} and {other.name} give {len(moved)} tokens different numbers, such "
                f"as '{moved[0]}'. Use models with one tokenizer."
            )
