"""Baking a LoRA into a model: W + strength · (alpha / rank) · up · down."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from genkit.checkpoint import families, keymap, kinds
from genkit.checkpoint.model import ROOT, UNET, Checkpoint, component_of, key_of
from genkit.checkpoint.peft_config import PeftConfig
from genkit.checkpoint.reading import PEFT_PREFIX, open_checkpoint
from genkit.checkpoint.weight import Weight
from genkit.runtime import progress
from genkit.runtime.errors import InputError, require_range

if TYPE_CHECKING:
    from torch import Tensor

_ROLES = {
    "down": r"[._](lora[._]|lora_linear_layer\.)(down|A)(\.default)?\.weight",
    "up": r"[._](lora[._]|lora_linear_layer\.)(up|B)(\.default)?\.weight",
    "alpha": r"[._]alpha",
    "up_bias": r"\.lora_B(\.default)?\.bias",
    "embedding_down": r"\.lora_embedding_A",
    "embedding_up": r"\.lora_embedding_B",
    # PEFT saves these whole: `modules_to_save`, trained biases and resized embeddings.
    "weight": r"(\.base_layer)?\.weight",
    "bias": r"(\.base_layer)?\.bias",
}
_WHOLE = ("weight", "bias")
_PART = re.compile(rf"(?P<module>.+?)(?:{'|'.join(f'(?P<{r}>{p})' for r, p in _ROLES.items())})")
_BARE = ("base_model_model_", "")  # of an adapter that was saved from one network
_PREFIXES = {
    UNET: ("lora_unet_", "unet_", *_BARE),
    "text_encoder": ("lora_te_", "lora_te1_", "text_encoder_", *_BARE),
    "text_encoder_2": ("lora_te2_", "text_encoder_2_", *_BARE),
    ROOT: _BARE,
}

Parts = dict[str, Weight]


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


def bake(checkpoint: Checkpoint, lora: Lora) -> Checkpoint:
    """The model with the LoRA added. Every one of its modules must fit."""
    adapter = open_checkpoint(lora.name)
    config = PeftConfig.of(adapter)
    modules = _modules(adapter, config)
    targets = _targets(checkpoint)
    weights, misfits = dict(checkpoint.weights), []
    for module, parts in modules.items():
        candidates = targets.get(module.replace(".", "_"), [])
        each = (_baked(weights, at, module, parts, config, lora.strength) for at in candidates)
        baked = next(filter(None, each), None)
        if not baked:
            misfits.append(module)
        elif lora.strength:
            weights |= baked
    if misfits:
        raise InputError(
            f"{len(misfits)} of the {len(modules)} modules in {adapter.name} do not fit "
            f"{checkpoint.name} ({families.describe(checkpoint)}), such as {misfits[0]}. "
            "Use a LoRA made for this architecture."
        )
    return replace(
        checkpoint,
        weights=weights,
        sources=checkpoint.sources + adapter.sources,
        origins=checkpoint.origins + adapter.origins,
    )


def _modules(adapter: Checkpoint, config: PeftConfig) -> dict[str, Parts]:
    if (kind := kinds.kind_of(adapter)) != kinds.LORA:
        what = f"a {kind}, " if kind == kinds.TEXTUAL_INVERSION else ""
        raise InputError(f"{adapter.name} is {what}not a LoRA. Give --lora a LoRA file.")
    modules: dict[str, Parts] = defaultdict(dict)
    embeddings = []
    for name, weight in adapter.weights.items():
        key = key_of(name)
        if kinds.is_embedding(key):
            embeddings.append(key.split(".")[key.startswith("bundle_emb.")])
            continue
        part = _PART.fullmatch(key)
        role = next((role for role in _ROLES if part and part[role]), None)
        if not part or not role or (role in _WHOLE and not config.entries):
            raise InputError(
                f"{adapter.name} is not a plain LoRA or LoCon (it holds {key}); "
                "LoHa, LoKr and DoRA are not supported."
            )
        module = re.sub(r"\.to_out$", ".to_out.0", part["module"].replace(".processor.", "."))
        modules[module][role] = weight
    if embeddings:
        progress.notice(
            f"{adapter.name} bundles a textual inversion, which is not baked in: "
            f"{progress.some(list(dict.fromkeys(embeddings)))}."
        )
    by_peft = any(m.startswith(PEFT_PREFIX) and "alpha" not in p for m, p in modules.items())
    if by_peft and not config.entries:  # older diffusers scripts left the prefix on, with no config
        progress.notice(
            f"{adapter.name} has PEFT's key names and no adapter_config.json beside it, "
            "so alpha is taken to equal the rank."
        )
    return modules


def _targets(checkpoint: Checkpoint) -> dict[str, list[str]]:
    """The modules that each name may mean, in every spelling that LoRA trainers use."""
    original = keymap.backwards(
        keymap.unet(keymap.UnetShape.of_diffusers(checkpoint.component(UNET)))
    )
    targets: dict[str, list[str]] = defaultdict(list)
    for name in checkpoint.weights:
        if name.endswith(".weight"):
            module = key_of(name).removesuffix(".weight")
            spellings = {
                module,
                keymap.renamed(module, original),
                module.removeprefix("text_model."),
            }
            for prefix in _PREFIXES.get(component_of(name), ()):
                for spelling in spellings:
                    targets[prefix + spelling.replace(".", "_")].append(
                        name.removesuffix(".weight")
                    )
    return targets


def _baked(
    weights: Parts, target: str, module: str, parts: Parts, config: PeftConfig, strength: float
) -> dict[str, Weight] | None:
    """The target's weight and bias as the module changes them; None if it does not fit."""
    component = component_of(target)
    own = {role: weights.get(f"{target}.{role}") for role in _WHOLE}
    changed = {}
    for role, base in own.items():
        if role in parts:
            if not base or base.shape != parts[role].shape:
                return None
            changed[role] = _paired(base, parts[role], lambda a, b: a.lerp(b, strength))
    if parts.keys() - set(_WHOLE):
        up, down = (parts.get(half) or parts.get(f"embedding_{half}") for half in ("up", "down"))
        weight, bias = (changed.get(role) or own[role] for role in _WHOLE)
        if not (up and down and weight) or min(len(up.shape), len(down.shape)) < 2:
            return None
        # Embeddings and GPT-2's Conv1D store a weight as (in, out), and its heads do not.
        transposed = "embedding_up" in parts or (
            bool(config.get(component, "fan_in_fan_out")) and "lm_head" not in target
        )
        rank, rows = down.shape[0], weight.shape[-1 if transposed else 0]
        if not (up.count == rows * rank > 0 and down.count * rows == weight.count * rank):
            return None
        inside = module.removeprefix(PEFT_PREFIX).removeprefix(f"{component}.")
        scale = strength * (1 if "alpha" in parts else config.scale(component, inside, rank))
        changed["weight"] = _plus_product(weight, up, down, parts.get("alpha"), scale, transposed)
        if "up_bias" in parts:
            if not bias or bias.shape != parts["up_bias"].shape:
                return None
            changed["bias"] = _paired(bias, parts["up_bias"], lambda a, b: a + scale * b)
    return {f"{target}.{role}": weight for role, weight in changed.items()}


def _paired(weight: Weight, other: Weight, combine: Callable[[Tensor, Tensor], Tensor]) -> Weight:
    def chunks() -> Iterator[Tensor]:
        return map(combine, weight.floats(), other.floats())

    return Weight(weight.dtype_once_changed, weight.shape, chunks, weight.origin)


def _plus_product(
    weight: Weight, up: Weight, down: Weight, alpha: Weight | None, scale: float, transposed: bool
) -> Weight:
    def compute() -> Tensor:
        import torch

        b, a, base = (torch.cat([*w.floats()]).view(w.shape[0], -1) for w in (up, down, weight))
        factor = scale * float(alpha.read()) / len(a) if alpha else scale
        return base.addmm_(*((a.T, b.T) if transposed else (b, a)), alpha=factor)

    return Weight.computed(weight.dtype_once_changed, weight.shape, compute, weight.origin)
