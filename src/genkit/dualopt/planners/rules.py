"""The default planner. It needs no download and no key."""

from genkit.dualopt.layout import MOST_BOXES, Box
from genkit.dualopt.planners.arranging import arrange
from genkit.dualopt.planners.reading import read
from genkit.runtime.errors import InputError


def plan(text: str, aspect: float) -> list[Box]:
    reading = read(text)
    total = sum(subject.count for subject in reading.subjects)
    if not total:
        raise InputError(
            "Found no subject to place in the prompt. Give boxes with --box, "
            "or let a language model plan them with --planner."
        )
    if total > MOST_BOXES:
        raise InputError(
            f"The prompt asks for {total} subjects and the limit is {MOST_BOXES} boxes. "
            "Ask for fewer, or give a group one box with --box."
        )
    return arrange(reading, aspect)
