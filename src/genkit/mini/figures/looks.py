"""What a figure looks like and wears."""

import colorsys
from dataclasses import dataclass
from random import Random

Colour = tuple[int, int, int]

_SKINS = ((255, 219, 186), (84, 54, 38))  # the lightest and the darkest


def _colour(dice: Random, saturation: tuple[float, float], value: tuple[float, float]) -> Colour:
    r, g, b = colorsys.hsv_to_rgb(dice.random(), dice.uniform(*saturation), dice.uniform(*value))
    return round(255 * r), round(255 * g), round(255 * b)


def blend(one: Colour, other: Colour, share: float) -> Colour:
    r, g, b = (round(a + share * (b - a)) for a, b in zip(one, other, strict=True))
    return r, g, b


@dataclass(frozen=True)
class Garment:
    colour: Colour
    trim: Colour
    style: str
    reach: float  # down the limbs: 1 is the elbow or the knee

    @classmethod
    def any(cls, dice: Random, styles: list[str], reaches: list[float]) -> "Garment":
        colour = _colour(dice, (0.0, 0.2) if dice.random() < 0.15 else (0.4, 0.9), (0.2, 0.95))
        contrast = (20, 20, 30) if sum(colour) > 420 else (250, 250, 245)
        trim = blend(_colour(dice, (0.3, 0.9), (0.4, 1)), contrast, 0.65)
        return cls(colour, trim, dice.choice(styles), dice.choice(reaches))


@dataclass(frozen=True)
class Look:
    skin: Colour
    hair: Garment
    top: Garment
    bottom: Garment
    jacket: Garment | None
    shoes: Colour
    wall: Colour
    tucked: bool

    @classmethod
    def any(cls, dice: Random) -> "Look":
        natural = blend((30, 22, 20), dice.choice([(225, 185, 95), (170, 75, 35)]), dice.random())
        hair = natural if dice.random() < 0.8 else _colour(dice, (0.4, 0.8), (0.4, 0.9))
        skirt = dice.random() < 0.3
        return cls(
            skin=blend(*_SKINS, dice.random()),
            hair=Garment(hair, hair, dice.choice(["short", "long", "curls", "bun"]), 0),
            top=Garment.any(dice, ["plain", "stripes", "band", "spot"], [0.0, 0.55, 0.55, 1.85]),
            bottom=Garment.any(
                dice, ["skirt" if skirt else "trousers"], [0.7, 1.0 if skirt else 1.85]
            ),
            jacket=Garment.any(dice, ["open"], [1.85]) if dice.random() < 0.3 else None,
            shoes=_colour(dice, (0, 0.7), (0.1, 0.6)),
            wall=_colour(dice, (0.02, 0.2), (0.75, 0.97)),
            tucked=dice.random() < 0.5,
        )
