"""One number, from 0 to 1.5, as everything that a projection trades against looks."""

from dataclasses import dataclass

import numpy as np
from genkit.qr.tune import T

STRONGEST = 1.5  # nearly a plain code


@dataclass(frozen=True)
class Strength:
    margin: float  # in grey, by which a sample should clear its threshold
    pressure: float  # what a misread module costs, against looks
    budget: float  # the share of error correction that the picture may use up
    light: float  # the least grey of a finder's light rings
    dark: float  # the most grey of a marker's dark rings, as a share of the light ones'
    ring: float  # the width of the light ring around a finder, in modules
    alignment_ring: float  # the width of an alignment pattern's outer ring, in modules
    shading: float  # in grey: how much of the picture shows inside a marker
    quiet: float  # how light the whole edge of the symbol must be
    strict: float  # how much scanners count that take one threshold, or whole modules

    @classmethod
    def at(cls, level: float) -> "Strength":
        def between(name, *values: float) -> float:
            return T(name, float(np.interp(level, (0, 0.5, 1, STRONGEST), values)))

        return cls(
            margin=between("margin",0.04, 0.07, 0.09, 0.25),
            pressure=between("pressure",200, 400, 600, 1500),
            budget=between("budget",0.6, 0.3, 0.1, 0.0),
            light=between("light",0.7, 0.9, 0.92, 1.0),
            dark=between("dark",0.4, 0.3, 0.25, 0.0),
            ring=between("ring",0.7, 1.0, 1.0, 1.0),
            alignment_ring=between("aring",0.6, 0.72, 1.0, 1.0),
            shading=between("shading",0.04, 0.03, 0.02, 0.0),
            quiet=between("quiet",0.0, 0.0, 0.7, 1.0),
            strict=between("strict",0.0, 0.0, 1.0, 1.0),
        )


def required_score(robustness: float) -> float:
    """The share of a plain code's scan score that a picture must reach."""
    return float(np.interp(robustness, (0, 0.5, 1), (0.6, 0.95, 1.0)))
