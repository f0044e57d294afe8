"""Attend-and-Excite's three prompt sets (Chefer et al., 2023), and a harder one of our own."""

import itertools
from enum import StrEnum
from random import Random

ANIMALS = (
    "cat", "dog", "bird", "bear", "lion", "horse",
    "elephant", "monkey", "frog", "turtle", "rabbit", "mouse",
)  # fmt: skip
OBJECTS = (
    "backpack", "glasses", "crown", "suitcase", "chair", "balloon",
    "bow", "car", "bowl", "bench", "clock", "apple",
)  # fmt: skip
COLOURS = (
    "red", "orange", "yellow", "green", "blue", "purple", "pink", "brown", "gray", "black", "white",
)  # fmt: skip
_WORN = ("bow", "crown", "glasses")


class PromptSet(StrEnum):
    ANIMALS = "animals"
    ANIMALS_OBJECTS = "animals-objects"
    OBJECTS = "objects"
    TRIOS = "trios"

    def prompts(self) -> list[str]:
        """The colours are our own seeded draw: the authors' are not published with the paper."""
        rng = Random(0)
        if self is PromptSet.ANIMALS:
            return [f"a {a} and a {b}" for a, b in itertools.combinations(ANIMALS, 2)]
        if self is PromptSet.ANIMALS_OBJECTS:
            return [
                f"a {animal} with a {thing}"
                if thing in _WORN
                else f"a {animal} and a {rng.choice(COLOURS)} {thing}"
                for animal, thing in itertools.product(ANIMALS, OBJECTS)
            ]
        if self is PromptSet.OBJECTS:
            return [
                "a {2} {0} and a {3} {1}".format(*pair, *rng.sample(COLOURS, 2))
                for pair in itertools.combinations(OBJECTS, 2)
            ]
        return [
            f"a {a} and a {b} and a {rng.choice(COLOURS)} {rng.choice(OBJECTS)}"
            for a, b in itertools.combinations(ANIMALS, 2)
        ]
