"""`genkit.json`: what a model folder may say about how it likes to be run."""

from pydantic import BaseModel, ValidationError

from genkit.checkpoint.model import Checkpoint
from genkit.runtime.errors import InputError

CARD_FILE = "genkit.json"
FORMAT_VERSION = 1


class Card(BaseModel, frozen=True):
    version: int = FORMAT_VERSION
    steps: int | None = None
    guidance: float | None = None
    controlnet: str | None = None  # its companion for QR art
    control_scale: float | None = None
    detector: str | None = None  # what `eval` should look at its pictures with
    vocabulary: list[str] | None = None  # every word that it knows, if it knows only a few


def read_card(checkpoint: Checkpoint) -> Card:
    try:
        card = Card.model_validate(checkpoint.config(CARD_FILE))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"{CARD_FILE} in {checkpoint.name} is damaged: {first['loc'][0]}: {first['msg']}."
        ) from error
    if card.version > FORMAT_VERSION:
        raise InputError(f"{checkpoint.name} is from a newer genkit. Upgrade to run it.")
    return card
