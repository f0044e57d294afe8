"""Which weights of several models correspond, and whether the models can be merged at all."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum

from genkit.checkpoint import families, keymap, lora, single_file
from genkit.checkpoint.model import (
    EXTRA,
    ROOT,
    TEXT_ENCODERS,
    UNET,
    VAE,
    Checkpoint,
    component_of,
    key_of,
)
from genkit.checkpoint.weight import Weight
from genkit.runtime import progress
from genkit.runtime.errors import InputError

FIRST_CONVOLUTION = f"{UNET}/conv_in.weight"
_GATED = re.compile(r"\.fuser\.|/position_net\.")
_BUFFER = re.compile(r"position_ids$|\.attn\.(masked_)?bias$|inv_freq$|num_batches_tracked$")


class Part(StrEnum):
    """What one ratio applies to."""

    UNET = "unet"
    CLIP = "clip"
    VAE = "vae"
    MODEL = "model"  # all of a model that is not Stable Diffusion


def part_of(name: str, is_diffusion: bool = True) -> Part | None:
    """None for what is never blended: buffers, stray keys, the safety checker."""
    component = component_of(name)
    if _BUFFER.search(name):
        return None
    if not is_diffusion:
        return Part.MODEL
    spare_text_layer = name.startswith((f"{EXTRA}/cond_stage_model.", f"{EXTRA}/conditioner."))
    if component in TEXT_ENCODERS or spare_text_layer:
        return Part.CLIP
    return {UNET: Part.UNET, VAE: Part.VAE}.get(component)


def is_optional(name: str) -> bool:
    """A weight that a sound model of the family may lack."""
    unused_projection = name == "text_encoder/text_projection.weight"
    return component_of(name) == EXTRA or unused_projection or bool(_GATED.search(name))


def kind_of(checkpoint: Checkpoint) -> str:
    keys = checkpoint.component(ROOT)
    if checkpoint.is_diffusion:
        return "Stable Diffusion"
    if lora.is_lora(checkpoint):
        return "LoRA"
    if "decoder.conv_in.weight" in keys and "encoder.conv_in.weight" in keys:
        return "VAE"
    if any(key.startswith(("controlnet_", "control_model.", "input_hint_block.")) for key in keys):
        return "ControlNet"
    is_clip = any(key.endswith("embeddings.token_embedding.weight") for key in keys)
    return "CLIP" if is_clip else "model"


def require_same_kind(models: Sequence[Checkpoint]) -> None:
    options = {"LoRA": "--lora", "VAE": "--vae-from", "CLIP": "--clip-from"}
    any_diffusion = any(model.is_diffusion for model in models)
    for model in models:
        kind = kind_of(model)
        if kind == "LoRA" or (any_diffusion and kind in options):
            raise InputError(
                f"{model.name} is a {kind}, not a whole model. Give it to {options[kind]}."
            )
    first = models[0]
    for other in models[1:]:
        types = {model.config("config.json").get("model_type") for model in (first, other)} - {None}
        widths = {families.text_width(model) for model in (first, other)}
        if first.is_diffusion != other.is_diffusion or len(types) > 1 or len(widths) > 1:
            raise different(first, other)


def different(first: Checkpoint, other: Checkpoint, detail: str = "") -> InputError:
    return InputError(
        f"{first.name} ({families.describe(first)}) and {other.name} ({families.describe(other)}) "
        f"have different architectures{detail}. Only models of one architecture merge."
    )


def require_same_components(models: Sequence[Checkpoint]) -> None:
    """A component may be absent from a model, but not incomplete or of another shape."""
    for component in (UNET, VAE, *TEXT_ENCODERS):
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
    return weight.shape[:1] + weight.shape[2:] if name == FIRST_CONVOLUTION else weight.shape


def donated(donor: Checkpoint, part: Part, receiver: Checkpoint) -> Checkpoint:
    """The VAE or text encoders of a whole model, a bare VAE or a bare CLIP."""
    bare, kind = donor.component(ROOT), kind_of(donor)
    files = {path: file for path, file in donor.files.items() if "/" in path}
    if donor.is_diffusion:
        weights = {name: w for name, w in donor.weights.items() if part_of(name) is part}
    elif (part, kind) == (Part.VAE, "VAE"):
        vae = single_file.unpack_vae(bare)
        own: tuple[str, ...] = ("encoder.", "decoder.", "quant_conv.", "post_quant_conv.")
        weights = {f"{VAE}/{key}": weight for key, weight in vae.items() if key.startswith(own)}
    elif (part, kind) == (Part.CLIP, "CLIP"):
        text = {keymap.current_clip_key(key): weight for key, weight in bare.items()}
        second = receiver.weights.get("text_encoder_2/text_model.final_layer_norm.weight")
        is_second = second and second.shape == text["text_model.final_layer_norm.weight"].shape
        own = ("text_model.", "text_projection.") if is_second else ("text_model.",)
        component = TEXT_ENCODERS[bool(is_second)]
        weights = {f"{component}/{key}": w for key, w in text.items() if key.startswith(own)}
    else:
        weights = {}
    if not weights:
        raise InputError(f"{donor.name} has no {part.upper()} for --{part}-from to take.")
    return replace(donor, weights=weights, files=files)


def aligned(first: Checkpoint, other: Checkpoint) -> Checkpoint:
    """Those of another model's weights that blend with the first's, under the first's names.

    A task's head blends only with a head for the same task.
    """
    renamed = _under_names_of(first, other)
    same_task = all(
        first.config("config.json").get(key) == other.config("config.json").get(key)
        for key in ("architectures", "id2label")
    )
    body = _body(first)
    shared = {}
    for name, weight in renamed.items():
        own, is_body = first.weights.get(name), key_of(name).startswith(body)
        if own and own.shape != weight.shape and is_body:
            raise different(first, other, f" ({key_of(name)} is {own.shape} and {weight.shape})")
        if own and own.shape == weight.shape and (is_body or same_task):
            shared[name] = weight
    unshared = [
        sorted(key_of(name) for name in names if name not in shared and not _BUFFER.search(name))
        for names in (first.weights, renamed)
    ]
    layers = [
        k for keys in unshared for k in keys if k.startswith(body) and re.search(r"\.\d+\.", k)
    ]
    if layers or not shared:
        raise different(first, other, f" (only one has {(layers or unshared[0])[0]})")
    if unshared[0]:
        progress.notice(f"Kept as they are in {first.name}: {progress.some(unshared[0], 8)}.")
    if unshared[1]:
        progress.notice(f"Not taken from {other.name}: {progress.some(unshared[1], 8)}.")
    return replace(other, weights=shared)


def _modern(name: str) -> str:
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace(
        "LayerNorm.beta", "LayerNorm.bias"
    )


def _prefix(model: Checkpoint) -> str:
    """The module that most keys are in, which in a model with a head is its body."""
    return Counter(key_of(name).split(".")[0] for name in model.weights).most_common(1)[0][0] + "."


def _body(first: Checkpoint) -> tuple[str, ...]:
    """The prefixes of the first model's body. A bare model is all body."""
    inside = sum(key_of(name).startswith(_prefix(first)) for name in first.weights)
    embeds_outside = any(
        re.search(r"embed|^wte\.|^shared\.", key_of(name))
        and not key_of(name).startswith(_prefix(first))
        for name in first.weights
    )
    return ("",) if embeds_outside or 2 * inside <= len(first.weights) else (_prefix(first),)


def _under_names_of(first: Checkpoint, other: Checkpoint) -> dict[str, Weight]:
    """Bare models have no prefix on their keys, and old ones call LayerNorm's gamma and beta."""
    spelling = {_modern(name): name for name in first.weights}

    def respelled(old: str, new: str) -> dict[str, Weight]:
        changed = {_modern(n).replace(f"/{old}", f"/{new}", 1): w for n, w in other.weights.items()}
        return {spelling.get(name, name): weight for name, weight in changed.items()}

    choices = [respelled("", ""), respelled(_prefix(other), ""), respelled("", _prefix(first))]
    return max(choices, key=lambda weights: len(weights.keys() & first.weights.keys()))
