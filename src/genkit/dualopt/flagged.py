"""The note that a benchmark leaves in place of a picture that the safety checker flagged."""

import json
from pathlib import Path

from genkit.runtime.output import Target
from genkit.runtime.recipe import parse_recipe

SUFFIX = ".flagged"
FORMAT_VERSION = 1


def note_for(picture: Path) -> Path:
    return picture.with_suffix(SUFFIX)


def mark(picture: Path, method: str) -> None:
    """`method` names its row of the scores."""
    text = json.dumps({"version": FORMAT_VERSION, "method": method}) + "\n"
    Target(note_for(picture), replace=True).write(lambda path: path.write_text(text))


def method_of(note: Path) -> str:
    return str(parse_recipe(note.read_text(errors="replace"), note).get("method"))
