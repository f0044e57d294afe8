"""`genkit.json`: what a model folder may say about how it likes to be run."""

from pydantic import BaseModel, ValidationError

from genkit.checkpoint.model import Checkpoint
from genkit.runtime.errors import InputError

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
    try:
        defaults = ModelDefaults.model_validate(checkpoint.config(DEFAULTS_FILE))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"{DEFAULTS_FILE} in {checkpoint.name} is damaged: {first['loc'][0]}: {first['msg']}."
        ) from error
    if defaults.version > FORMAT_VERSION:
        raise InputError(f"{checkpoint.name} is from a newer genkit. Upgrade to run it.")
    return defaults
