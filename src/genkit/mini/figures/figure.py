"""A figure's appearance and pose. Points are complex numbers, x + iy, on a canvas of 176×256."""

import cmath
import colorsys
import math
from dataclasses import dataclass
from random import Random

import numpy as np

from genkit.person.keypoints import Points

Colour = tuple[int, int, int]

_SKINS = ((255, 219, 186), (84, 54, 38))  # the lightest and the darkest
CANVAS = (176, 256)
SIDES = (-1, 1)  # the figure's right, which is on our left, then its left
_TORSO = 68

Limb = tuple[complex, complex, complex]


def _colour(rng: Random, saturation: tuple[float, float], value: tuple[float, float]) -> Colour:
    r, g, b = colorsys.hsv_to_rgb(rng.random(), rng.uniform(*saturation), rng.uniform(*value))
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
    def random(cls, rng: Random, styles: list[str], reaches: list[float]) -> "Garment":
        colour = _colour(rng, (0.0, 0.2) if rng.random() < 0.15 else (0.4, 0.9), (0.2, 0.95))
        contrast = (20, 20, 30) if sum(colour) > 420 else (250, 250, 245)
        trim = blend(_colour(rng, (0.3, 0.9), (0.4, 1)), contrast, 0.65)
        return cls(colour, trim, rng.choice(styles), rng.choice(reaches))


@dataclass(frozen=True)
class Appearance:
    skin: Colour
    hair: Garment
    top: Garment
    bottom: Garment
    jacket: Garment | None
    shoes: Colour
    wall: Colour
    tucked: bool

    @classmethod
    def random(cls, rng: Random) -> "Appearance":
        natural = blend((30, 22, 20), rng.choice([(225, 185, 95), (170, 75, 35)]), rng.random())
        hair = natural if rng.random() < 0.8 else _colour(rng, (0.4, 0.8), (0.4, 0.9))
        skirt = rng.random() < 0.3
        return cls(
            skin=blend(*_SKINS, rng.random()),
            hair=Garment(hair, hair, rng.choice(["short", "long", "curls", "bun"]), 0),
            top=Garment.random(rng, ["plain", "stripes", "band", "spot"], [0.0, 0.55, 0.55, 1.85]),
            bottom=Garment.random(
                rng, ["skirt" if skirt else "trousers"], [0.7, 1.0 if skirt else 1.85]
            ),
            jacket=Garment.random(rng, ["open"], [1.85]) if rng.random() < 0.3 else None,
            shoes=_colour(rng, (0, 0.7), (0.1, 0.6)),
            wall=_colour(rng, (0.02, 0.2), (0.75, 0.97)),
            tucked=rng.random() < 0.5,
        )


def _turn(degrees: float) -> complex:
    return cmath.rect(1, math.radians(degrees))


@dataclass(frozen=True)
class FigurePose:
    hips: complex = 88 + 132j
    scale: float = 1
    lean: float = 0
    nod: float = 0
    # For each side: how far the limb swings out, and how far its lower half bends on, in degrees.
    arms: tuple[tuple[float, float], ...] = ((15, 0), (15, 0))
    legs: tuple[tuple[float, float], ...] = ((4, 0), (4, 0))

    @classmethod
    def random(cls, rng: Random) -> "FigurePose":
        def arm() -> tuple[float, float]:
            swing = rng.triangular(5, 150, 5)
            return swing, rng.uniform(-95, 40) if swing < 45 else rng.uniform(
                -20, min(110, 185 - swing)
            )

        def leg() -> tuple[float, float]:
            swing = rng.triangular(-1, 38, 0)
            return swing, rng.uniform(-swing - 8, 3)

        hips = complex(rng.uniform(76, 100), rng.uniform(127, 135))
        scale, lean, nod = rng.uniform(0.88, 1.02), rng.uniform(-9, 9), rng.uniform(-10, 10)
        pose = cls(hips, scale, lean, nod, (arm(), arm()), (leg(), leg()))
        points = pose.points()
        return pose if ((points > 3) & (points + 4 < CANVAS)).all() else cls.random(rng)

    def on_torso(self, across: float, up: float) -> complex:
        """`across` is in pixels from the spine; `up` runs from the hips (0) to the neck (1)."""
        return self.hips + self.scale * _turn(self.lean) * complex(across, -up * _TORSO)

    def on_head(self, across: float, up: float) -> complex:
        """In pixels from the middle of the head."""
        return self.on_torso(0, 1) + self.scale * _turn(self.lean + self.nod) * complex(
            across, -25 - up
        )

    def arm(self, side: int) -> Limb:
        return self._limb(self.on_torso(19 * side, 1), side, self.arms[side > 0], (35, 33))

    def leg(self, side: int) -> Limb:
        return self._limb(self.on_torso(10 * side, 0), side, self.legs[side > 0], (53, 50))

    def _limb(
        self, root: complex, side: int, angles: tuple[float, float], lengths: tuple[int, int]
    ) -> Limb:
        middle = root + 1j * self.scale * lengths[0] * _turn(-side * angles[0])
        return root, middle, middle + 1j * self.scale * lengths[1] * _turn(-side * sum(angles))

    def points(self) -> Points:
        limbs = [joint for limb in (self.arm, self.leg) for side in SIDES for joint in limb(side)]
        face = [
            self.on_head(across * side, up) for across, up in ((6, 1), (15, -1)) for side in SIDES
        ]
        joints = [self.on_head(0, -3), self.on_torso(0, 1), *limbs, *face]
        return np.array([(joint.real - 0.5, joint.imag - 0.5) for joint in joints], np.float32)
