"""Baking a LoRA into a model: W + strength · (alpha / rank) · up · down."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from genkit.checkpoint import families, keymap
from genkit.checkpoint.model import ROOT, UNET, Checkpoint, component_of, key_of
from genkit.checkpoint.reading import open_checkpoint
from genkit.checkpoint.weight import Weight
from genkit.runtime.errors import InputError, require_range

if TYPE_CHECKING:
    from torch import Tensor

_PART = re.compile(
    r"(?P<module>.+?)[._](?:(?:lora[._]|lora_linear_layer\.)(?P<half>down|up|A|B)"
    r"(?:\.default)?\.weight|alpha)"
)
_ROLES = {"down": "down", "A": "down", "up": "up", "B": "up", None: "alpha"}
_ANY_ADAPTER = re.compile(r"lora[._]|\.(hada|lokr)_")
_PREFIXES = {
    UNET: ("lora_unet_", "unet_", "base_model_model_", ""),
    "text_encoder": ("lora_te_", "lora_te1_", "text_encoder_"),
    "text_encoder_2": ("lora_te2_", "text_encoder_2_"),
    ROOT: ("base_model_model_", ""),
}


@dataclass(frozen=True)
class Lora:
    name: str
    strength: float = 1.0

    def __post_init__(self) -> None:
        require_range("A LoRA's strength", self.strength, -10, 10)

    @classmethod
    def parse(cls, text: str) -> Lora:
        """`PATH` or `PATH:STRENGTH`."""
        found = re.fullmatch(r"(.+):\s*([-+]?(?:\d+\.?\d*|\.\d+))", text)
        lora = cls(found[1], float(found[2])) if found else cls(text)
        if ":" in Path(lora.name).name and not Path(lora.name).exists():
            raise InputError(
                f"--lora takes PATH or PATH:SCALE, such as style.safetensors:0.8, not '{text}'."
            )
        return lora


def is_lora(checkpoint: Checkpoint) -> bool:
    return not checkpoint.is_diffusion and any(map(_ANY_ADAPTER.search, checkpoint.weights))


def bake(checkpoint: Checkpoint, lora: Lora) -> Checkpoint:
    """The model with the LoRA added. Every one of its modules must fit."""
    adapter = open_checkpoint(lora.name)
    modules = _modules(adapter)
    targets = _targets(checkpoint)
    misfits = [
        module
        for module, parts in modules.items()
        if module not in targets or not _fits(checkpoint.weights[targets[module]], parts)
    ]
    if misfits:
        raise InputError(
            f"{len(misfits)} of the {len(modules)} modules in {adapter.name} do not fit "
            f"{checkpoint.name} ({families.describe(checkpoint)}), such as {misfits[0]}. "
            "Use a LoRA made for this architecture."
        )
    weights = dict(checkpoint.weights)
    for module, parts in modules.items() if lora.strength else ():
        name = targets[module]
        weights[name] = _baked(weights[name], parts, lora.strength * _peft_scale(adapter, name))
    return replace(
        checkpoint,
        weights=weights,
        sources=checkpoint.sources + adapter.sources,
        origins=checkpoint.origins + adapter.origins,
    )


def _modules(adapter: Checkpoint) -> dict[str, dict[str, Weight]]:
    if not is_lora(adapter):
        raise InputError(f"{adapter.name} is not a LoRA. Give --lora a LoRA file.")
    modules: dict[str, dict[str, Weight]] = defaultdict(dict)
    for name, weight in adapter.weights.items():
        part = _PART.fullmatch(key_of(name))
        if not part:
            raise InputError(
                f"{adapter.name} is not a plain LoRA or LoCon (it holds {key_of(name)}); "
                "LoHa, LoKr and DoRA are not supported."
            )
        module = re.sub(r"\.to_out$", ".to_out.0", part["module"].replace(".processor.", "."))
        modules[module.replace(".", "_")][_ROLES[part["half"]]] = weight
    return modules


def _targets(checkpoint: Checkpoint) -> dict[str, str]:
    """Each weight by every name that LoRA trainers give its module."""
    original = keymap.backwards(
        keymap.unet(keymap.UnetShape.of_diffusers(checkpoint.component(UNET)))
    )
    targets: dict[str, str] = {}
    for name in checkpoint.weights:
        if name.endswith(".weight"):
            module = key_of(name).removesuffix(".weight")
            spellings = module, keymap.renamed(module, original), module.removeprefix("text_model.")
            for prefix in _PREFIXES.get(component_of(name), ()):
                targets |= {prefix + spelling.replace(".", "_"): name for spelling in spellings}
    return targets


def _fits(weight: Weight, parts: dict[str, Weight]) -> bool:
    if not {"up", "down"} <= parts.keys() or min(len(parts[p].shape) for p in ("up", "down")) < 2:
        return False
    up, down = parts["up"], parts["down"]
    rank, rows = down.shape[0], weight.shape[0]
    return up.count == rows * rank > 0 and down.count * rows == weight.count * rank


def _peft_scale(adapter: Checkpoint, name: str) -> float:
    """diffusers keeps alpha and rank in the metadata, where kohya has a tensor."""
    config = json.loads(adapter.metadata.get("lora_adapter_metadata", "{}"))
    component = component_of(name)

    def setting(usual: str, exceptions: str) -> float:
        for pattern, value in (config.get(f"{component}.{exceptions}") or {}).items():
            if name.endswith(f"{pattern}.weight"):
                return float(value)
        return float(config.get(f"{component}.{usual}", 1))

    power = 0.5 if config.get(f"{component}.use_rslora") else 1
    return float(setting("lora_alpha", "alpha_pattern") / setting("r", "rank_pattern") ** power)


def _baked(weight: Weight, parts: dict[str, Weight], strength: float) -> Weight:
    def compute() -> Tensor:
        import torch

        up, down, base = (
            torch.cat([*w.floats()]).view(w.shape[0], -1)
            for w in (parts["up"], parts["down"], weight)
        )
        rank = len(down)
        alpha = float(parts["alpha"].read()) if "alpha" in parts else rank
        return base.addmm_(up, down, alpha=strength * alpha / rank)

    return Weight.computed(weight.dtype_once_changed, weight.shape, compute, weight.origin)
