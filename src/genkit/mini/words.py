"""What exists in the miniature's world: Attend-and-Excite's subjects and colours, and 4 places."""

from genkit.dualopt.prompt_sets import ANIMALS, OBJECTS

Rgb = tuple[int, int, int]

SUBJECTS = ANIMALS + OBJECTS

COLOURS: dict[str, Rgb] = {
    "red": (220, 35, 35),
    "orange": (250, 135, 20),
    "yellow": (250, 220, 30),
    "green": (25, 150, 50),
    "blue": (30, 85, 225),
    "purple": (135, 50, 190),
    "pink": (250, 135, 190),
    "brown": (125, 75, 35),
    "gray": (135, 135, 135),
    "black": (30, 30, 34),
    "white": (245, 245, 245),
}

# Each place as it is said, with its sky and its ground.
PLACES: dict[str, tuple[Rgb, Rgb]] = {
    "in the meadow": ((140, 200, 245), (125, 195, 105)),
    "on the beach": ((95, 190, 225), (238, 216, 160)),
    "in the snow": ((165, 185, 215), (220, 230, 242)),
    "in the desert": ((250, 205, 160), (205, 140, 90)),
}

COUNTS = {2: "two", 3: "three"}
CONJUNCTIONS = ("and", "with", ",", "next to", "beside", "near")
PREFIXES = ("a photo of", "a picture of", "a drawing of")

_IRREGULAR_PLURALS = {"mouse": "mice", "glasses": "glasses", "bench": "benches"}


def plural(subject: str) -> str:
    return _IRREGULAR_PLURALS.get(subject, subject + "s")


def vocabulary() -> list[str]:
    """Every word that the captions teach."""
    phrases = [*SUBJECTS, *map(plural, SUBJECTS), *COLOURS, *PLACES, *COUNTS.values()]
    return sorted(set(" ".join([*phrases, *CONJUNCTIONS, *PREFIXES, "a an one"]).split()))
