"""What genkit knows about a family of diffusion models. The defaults suit any transformer."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from genkit.checkpoint.keymap import Table
from genkit.checkpoint.model import TRANSFORMER, Checkpoint, Predicts

Shapes = Mapping[str, tuple[int, ...]]
Config = dict[str, Any]
TableFor = Callable[[Collection[str]], Table]  # from a network's keys, in either spelling

_BLOCK = re.compile(r"(\w*(?:blocks?|layers?|refiner))\.(\d+)\.")
_OUTPUT_LAYER = re.compile(r"(all_)?final_|(proj|norm|conv|conv_norm)_out\.|(head|last)\.")


@dataclass(frozen=True)
class Blocks:
    """The denoiser's blocks in the order that they run, under the names that `--blocks` uses."""

    names: list[str]
    numbered: Mapping[str, str]  # the block of each key that is inside one

    def of(self, key: str) -> str:
        """Embeddings go with the first block, and the output layers with the last."""
        return self.numbered.get(key) or self.names[-1 if _OUTPUT_LAYER.match(key) else 0]


@dataclass(frozen=True, eq=False, kw_only=True)
class Architecture:
    denoiser: ClassVar[str] = TRANSFORMER  # the component

    name: str
    title: str  # for people
    pipelines: str = ""  # a pattern for the class names of diffusers' pipelines
    network: str = ""  # diffusers' class for the denoiser
    # Keys that together only this family's denoiser has: the original ones, then diffusers'.
    signatures: tuple[tuple[str, ...], ...] = ()
    prediction: Predicts | None = None  # of a model that does not say
    latent_scale: float | None = None  # the VAE's scaling factor

    denoiser_table: TableFor = lambda keys: {}
    vae_table: TableFor = lambda keys: {}
    denoiser_config: Callable[[Shapes], Config] | None = None  # from diffusers' keys
    # Where an all-in-one file keeps the other components. The first of each is the one written.
    vae_prefixes: tuple[str, ...] = ("vae.", "first_stage_model.")
    text_encoders: Mapping[str, str] = field(default_factory=dict)  # components by prefix
    unused: str = r"(?!)"  # a pattern for a file's keys that diffusers has no place for

    block_lists: Mapping[str, str] = field(default_factory=dict)  # short names, in running order
    lora_prefixes: Mapping[str, str] = field(default_factory=dict)  # beyond the usual ones

    def locate(self, shapes: Shapes) -> tuple[str, bool] | None:
        """The prefix of this family's denoiser, and whether its keys are the original ones."""
        for spelling, (first, *others) in enumerate(self.signatures):
            for prefix in (key.removesuffix(first) for key in shapes if key.endswith(first)):
                if prefix[-1:] in ("", ".") and all(prefix + key in shapes for key in others):
                    return prefix, spelling == 0
        return None

    def text_prefixes(self, checkpoint: Checkpoint) -> dict[str, str]:
        """Where to write each text encoder in a single file."""
        return {component: prefix for prefix, component in reversed([*self.text_encoders.items()])}

    def blocks(self, keys: Collection[str]) -> Blocks:
        found = {key: (m[1], int(m[2])) for key in keys if (m := _BLOCK.match(key))}
        order = list(dict.fromkeys([*self.block_lists, *sorted(n for n, _ in found.values())]))
        places = sorted(set(found.values()), key=lambda place: (order.index(place[0]), place[1]))
        names = {(n, index): f"{self.block_lists.get(n, n)}.{index}" for n, index in places}
        return Blocks([*names.values()] or ["all"], {key: names[at] for key, at in found.items()})


def block_count(block_list: str, shapes: Shapes) -> int:
    return len({key.split(".")[1] for key in shapes if key.startswith(block_list + ".")})


def comfy_prefix(text_encoder: str) -> str:
    """In ComfyUI's all-in-one files."""
    return f"text_encoders.{text_encoder}.transformer."
