"""What a file is for, from its keys: a whole model, a part of one, or an adapter."""

import re

from genkit.checkpoint.model import ROOT, Checkpoint

LORA, TEXTUAL_INVERSION = "LoRA", "textual inversion"

_ANY_ADAPTER = re.compile(r"lora[._]|\.(hada|lokr)_")
# AUTOMATIC1111's two formats, SDXL's, diffusers' `<token>`, and any of them inside a LoRA.
_EMBEDDING = re.compile(r"emb_params|string_to_param\..+|clip_[lg]|t5xxl|<.+>|bundle_emb\..+")
_CLIP_WIDTHS = (768, 1024, 1280)


def is_embedding(key: str) -> bool:
    return bool(_EMBEDDING.fullmatch(key))


def kind_of(checkpoint: Checkpoint) -> str:
    keys = checkpoint.component(ROOT)
    if checkpoint.is_diffusion:
        return "Stable Diffusion"
    if any(map(_ANY_ADAPTER.search, checkpoint.weights)):
        return LORA
    # diffusers names the tensor after its token, which may be any word.
    one_word = len(keys) == 1 and all(
        "." not in key and len(w.shape) in (1, 2) and w.shape[-1] in _CLIP_WIDTHS
        and w.count <= 77 * w.shape[-1]
        for key, w in keys.items()
    )  # fmt: skip
    if one_word or (keys and all(map(is_embedding, keys))):
        return TEXTUAL_INVERSION
    if "decoder.conv_in.weight" in keys and "encoder.conv_in.weight" in keys:
        return "VAE"
    if any(key.startswith(("controlnet_", "control_model.", "input_hint_block.")) for key in keys):
        return "ControlNet"
    is_clip = any(key.endswith("embeddings.token_embedding.weight") for key in keys)
    return "CLIP" if is_clip else "model"
