"""The note that a benchmark leaves in place of a picture that the safety checker flagged."""

import json
from pathlib import Path

from pydantic import BaseModel

from genkit.runtime import versioned_json
from genkit.runtime.output import Target

SUFFIX = ".flagged"


class _Note(BaseModel):
    version: int = 1
    method: str


def note_for(picture: Path) -> Path:
    return picture.with_suffix(SUFFIX)


def mark(picture: Path, method: str) -> None:
    """`method` names its row of the scores."""
    text = json.dumps(_Note(method=method).model_dump()) + "\n"
    Target(note_for(picture), replace=True).write(lambda path: path.write_text(text))


def method_of(note: Path) -> str:
    return versioned_json.read(_Note, note).method
