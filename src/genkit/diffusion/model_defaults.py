"""`genkit.json`: what a model folder may say about how it likes to be run."""

from pydantic import BaseModel

from genkit.checkpoint.model import Checkpoint
from genkit.runtime import versioned_json

DEFAULTS_FILE = "genkit.json"
FORMAT_VERSION = 1


class ModelDefaults(BaseModel, frozen=True):
    version: int = FORMAT_VERSION
    steps: int | None = None
    guidance: float | None = None
    controlnet: str | None = None  # its companion for QR art
    control_scale: float | None = None
    detector: str | None = None  # what `eval` should look at its pictures with
    vocabulary: list[str] | None = None  # every word that it knows, if it knows only a few


def read_defaults(checkpoint: Checkpoint) -> ModelDefaults:
    stored = checkpoint.config(DEFAULTS_FILE)
    return versioned_json.validate(ModelDefaults, stored, f"{DEFAULTS_FILE} in {checkpoint.name}")
