"""A model as genkit holds it, whatever its layout on disk."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any

from genkit.checkpoint.weight import Weight
from genkit.runtime.errors import InputError
from genkit.runtime.provenance import Origin

SideFile = Callable[[], bytes]

UNET, VAE = "unet", "vae"
TEXT_ENCODERS = ("text_encoder", "text_encoder_2")
ROOT = "model"  # weights at the top of a folder, or in a file that is not Stable Diffusion
EXTRA = "extra"  # a single file's tensors that no diffusers component has
MODEL_INDEX = "model_index.json"
SCHEDULER_CONFIG = "scheduler/scheduler_config.json"


class Layout(StrEnum):
    FILE = "file"
    FOLDER = "folder"


class Prediction(StrEnum):
    EPSILON = "epsilon"
    V = "v_prediction"


class OtherPrediction(StrEnum):
    """Models that merge with their own kind and convert, and that genkit cannot sample."""

    SAMPLE = "sample"
    FLOW = "flow"
    EDM = "edm"
    EDM_V = "edm_v_prediction"
    UNKNOWN = "unknown"


Predicts = Prediction | OtherPrediction


@dataclass(frozen=True)
class Checkpoint:
    """Weights are named `component/key`, with diffusers' keys: `unet/conv_in.weight`."""

    name: str
    layout: Layout
    weights: Mapping[str, Weight]
    # Configs and tokenizers by their path in a folder. Most single files have none.
    files: Mapping[str, SideFile] = field(default_factory=dict)
    metadata: Mapping[str, str] = field(default_factory=dict)
    prediction: Predicts | None = None  # None if the model does not say
    zero_snr: bool = False
    sources: tuple[Path, ...] = ()
    origins: tuple[Origin, ...] = ()  # the same files, by the name of each model that was opened
    # The key that each weight had in its single file, so that a merge keeps them all.
    file_keys: Mapping[str, str] = field(default_factory=dict)
    # Every file that came with the weights, needed or not. It is for `inspect`, never an output.
    carried: Mapping[str, SideFile] = field(default_factory=dict)

    def component(self, component: str) -> dict[str, Weight]:
        prefix = component + "/"
        return {n.removeprefix(prefix): w for n, w in self.weights.items() if n.startswith(prefix)}

    @cached_property
    def components(self) -> list[str]:
        return sorted({component_of(name) for name in self.weights})

    @property
    def is_diffusion(self) -> bool:
        return UNET in self.components

    @property
    def is_xl(self) -> bool:
        return f"{UNET}/add_embedding.linear_1.weight" in self.weights

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for two openings of the same, unchanged files."""
        return tuple(dict.fromkeys(origin.identity for origin in self.origins))

    def describe_files(self) -> list[dict[str, Any]]:
        """For a recipe."""
        return [origin.describe() for origin in dict.fromkeys(self.origins)]

    def config(self, path: str) -> dict[str, Any]:
        """A JSON side file; empty if the model has none."""
        if path not in self.files:
            return {}
        try:
            return dict(json.loads(self.files[path]()))
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} in {self.name} is damaged ({error}).") from error


def component_of(name: str) -> str:
    return name.partition("/")[0]


def key_of(name: str) -> str:
    return name.partition("/")[2]


def json_file(content: Mapping[str, Any]) -> SideFile:
    return lambda: (json.dumps(content, indent=2) + "\n").encode()
