"""One number, from 0 to 1.5, as everything that a projection trades against looks."""

from dataclasses import dataclass

import numpy as np

STRONGEST = 1.5  # nearly a plain code
_FRAMED_FROM = 0.9


@dataclass(frozen=True)
class Strength:
    margin: float  # in grey, by which a sample should clear its threshold
    blur: float  # times the blur of the usual photographs
    pressure: float  # the most that a misread module costs, against looks
    budget: float  # the share of error correction that the picture may use up
    protection: float  # and the share that a logo, or what is kept, may
    light: float  # the least grey of a finder's light rings
    dark: float  # the most grey of a marker's dark rings, as a share of the light ones
    ring: float  # in modules: the width of a marker's outermost ring
    shading: float  # in grey: how much of the picture shows inside a marker
    shape_size: float  # in modules: the side of a square with a crisp module's area
    strict: float  # how much the scanners count that take one threshold, or whole modules
    framed: bool  # with the quiet zone and the timing patterns that those scanners need

    @classmethod
    def at(cls, level: float) -> "Strength":
        def between(*values: float) -> float:
            return float(np.interp(level, (0, 0.5, 1, STRONGEST), values))

        return cls(
            margin=between(0.035, 0.075, 0.1, 0.25),
            blur=between(0.6, 1.0, 1.1, 1.3),
            pressure=between(200, 400, 600, 1500),
            budget=between(0.5, 0.25, 0.1, 0.0),
            protection=between(1.0, 0.95, 0.65, 0.3),
            light=between(0.7, 0.9, 1.0, 1.0),
            dark=between(0.4, 0.3, 0.25, 0.0),
            ring=between(0.6, 1.0, 1.0, 1.0),
            shading=between(0.04, 0.03, 0.02, 0.0),
            shape_size=between(0.5, 0.64, 0.8, 1.0),
            strict=float(np.interp(level, (0.7, 1), (0, 1))),
            framed=level >= _FRAMED_FROM,
        )


def required_score(robustness: float) -> float:
    """The share of a plain code's scan score that a picture must reach."""
    return float(np.interp(robustness, (0, 0.5, 1), (0.6, 0.95, 0.97)))
