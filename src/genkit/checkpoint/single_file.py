"""The original single-file layout of Stable Diffusion, to and from genkit's names."""

import re
from collections.abc import Mapping

from genkit.checkpoint import keymap
from genkit.checkpoint.model import EXTRA, UNET, VAE, Checkpoint, component_of
from genkit.checkpoint.weight import Weight, joined, narrowed

Weights = dict[str, Weight]

UNET_PREFIX = "model.diffusion_model."
_VAE_PREFIX = "first_stage_model."
_SD1_CLIP = "cond_stage_model.transformer."
_SD2_CLIP = "cond_stage_model.model."
_SDXL_CLIP = "conditioner.embedders.0.transformer."
_SDXL_OPEN_CLIP = "conditioner.embedders.1.model."
_REFINER_OPEN_CLIP = "conditioner.embedders.0.model."
_TEXT_PREFIXES = {
    _SD1_CLIP: "text_encoder",
    _SD2_CLIP: "text_encoder",
    _SDXL_CLIP: "text_encoder",
    _SDXL_OPEN_CLIP: "text_encoder_2",
    _REFINER_OPEN_CLIP: "text_encoder_2",
}
# SD 2 reads its encoder one layer early, so diffusers has no place for the rest.
_UNUSED = re.compile(
    r".*\.logit_scale$|cond_stage_model\.model\.(text_projection|transformer\.resblocks\.23\.)"
    r"|.*\.transformer\.text_projection|first_stage_model\.(?!encoder|decoder|(post_)?quant_conv)"
)
_VAE_ATTENTION = re.compile(r".*\.attentions\.0\.to_(q|k|v|out\.0)\.weight")
POSITION_IDS = "text_model.embeddings.position_ids"


def is_stable_diffusion(keys: Mapping[str, object]) -> bool:
    return any(re.match(re.escape(UNET_PREFIX) + "(in|out)put_blocks", key) for key in keys)


def unpack(stored: Weights) -> tuple[Weights, dict[str, str]]:
    """The weights under genkit's names, and the key that each U-Net and VAE weight had."""
    left = {key: weight for key, weight in stored.items() if not _UNUSED.match(key)}

    def take(prefix: str) -> Weights:
        return {
            key.removeprefix(prefix): left.pop(key) for key in [*left] if key.startswith(prefix)
        }

    unet, vae = take(UNET_PREFIX), take(_VAE_PREFIX)
    unet_names = dict(keymap.unet(keymap.UnetShape.of_single_file(unet)))
    keys = {f"{UNET}/{keymap.renamed(key, unet_names)}": UNET_PREFIX + key for key in unet}
    weights = {name: stored[key] for name, key in keys.items()}
    for old, (key, weight) in zip(vae, unpack_vae(vae).items(), strict=True):
        weights[f"{VAE}/{key}"], keys[f"{VAE}/{key}"] = weight, _VAE_PREFIX + old
    for prefix, component in _TEXT_PREFIXES.items():
        encoder = take(prefix)
        encoder = _unpack_open_clip(encoder) if _is_open_clip(prefix) else encoder
        weights |= {f"{component}/{keymap.current_clip_key(k)}": w for k, w in encoder.items()}
    unused = {key: weight for key, weight in stored.items() if key in left or _UNUSED.match(key)}
    return weights | {f"{EXTRA}/{key}": weight for key, weight in unused.items()}, keys


def pack(checkpoint: Checkpoint) -> Weights:
    """The single file's tensors. Components that it has no place for are left out."""
    unet, vae = checkpoint.component(UNET), checkpoint.component(VAE)
    stored = checkpoint.component(EXTRA)
    for component, weights, prefix, pairs in (
        (UNET, unet, UNET_PREFIX, keymap.unet(keymap.UnetShape.of_diffusers(unet))),
        (VAE, vae, _VAE_PREFIX, keymap.vae(vae)),
    ):
        names = keymap.backwards(pairs)
        for key, weight in weights.items():
            derived = prefix + keymap.renamed(key, names)
            as_kernel = component == VAE and _VAE_ATTENTION.fullmatch(key)
            stored[checkpoint.file_keys.get(f"{component}/{key}", derived)] = (
                weight.reshaped(*weight.shape[:2], 1, 1) if as_kernel else weight
            )
    for prefix in text_prefixes(checkpoint):
        encoder = checkpoint.component(_TEXT_PREFIXES[prefix])
        encoder = _pack_open_clip(encoder) if _is_open_clip(prefix) else encoder
        stored |= {prefix + key: weight for key, weight in encoder.items()}
    return stored


def has_place_for(name: str) -> bool:
    return component_of(name) in (UNET, VAE, EXTRA, *_TEXT_PREFIXES.values())


def text_prefixes(checkpoint: Checkpoint) -> list[str]:
    """Where this family keeps its text encoders."""
    components = checkpoint.components
    if "text_encoder_2" in components:
        has_both = "text_encoder" in components
        return [_SDXL_CLIP, _SDXL_OPEN_CLIP] if has_both else [_REFINER_OPEN_CLIP]
    if checkpoint.is_xl:
        return [_SDXL_CLIP]
    linear_projection = any(
        key.endswith("proj_in.weight") and len(weight.shape) == 2
        for key, weight in checkpoint.component(UNET).items()
    )
    return [_SD2_CLIP if linear_projection else _SD1_CLIP]


def unpack_vae(stored: Weights) -> Weights:
    """A VAE in any spelling, under diffusers' current keys."""
    names = dict(keymap.vae(stored))
    weights = {keymap.current_vae_key(keymap.renamed(k, names)): w for k, w in stored.items()}
    return {
        key: weight.reshaped(*weight.shape[:2]) if _VAE_ATTENTION.fullmatch(key) else weight
        for key, weight in weights.items()
    }


def _is_open_clip(prefix: str) -> bool:
    return prefix.endswith(".model.")


def _transposed(weight: Weight) -> Weight:
    return weight.changed(weight.shape[::-1], lambda tensor: tensor.T)


def _unpack_open_clip(stored: Weights) -> Weights:
    names = dict(keymap.open_clip())
    weights = {}
    for old, weight in stored.items():
        if old == "text_projection.weight":  # some tools save it as transformers does
            weights[old] = weight
        elif "qkv_proj" in (key := keymap.renamed(old, names)):
            rows = weight.shape[0] // 3
            for index, letter in enumerate("qkv"):
                weights[key.replace("qkv", letter)] = narrowed(weight, 0, index * rows, rows)
        else:
            weights[key] = _transposed(weight) if old == "text_projection" else weight
    return weights


def _pack_open_clip(weights: Weights) -> Weights:
    names = keymap.backwards(keymap.open_clip())
    stored = {}
    for key, weight in weights.items():
        if ".q_proj." in key:
            parts = [weights[key.replace(".q_proj.", f".{letter}_proj.")] for letter in "qkv"]
            stored[keymap.renamed(key.replace(".q_proj.", ".qkv_proj."), names)] = joined(parts)
        elif not re.search(r"\.[kv]_proj\.|position_ids", key):
            is_projection = key == "text_projection.weight"
            stored[keymap.renamed(key, names)] = _transposed(weight) if is_projection else weight
    return stored
