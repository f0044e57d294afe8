"""One number, from 0 to 1.5, as everything that a projection trades against looks."""

from dataclasses import dataclass

import numpy as np

STRONGEST = 1.5  # nearly a plain code


@dataclass(frozen=True)
class Strength:
    margin: float  # in grey, by which a sample should clear its threshold
    miss: float  # in modules, by which a scanner may misjudge a centre
    budget: float  # the share of error correction that the picture may use up
    radius: float  # of a dot, in modules
    contrast: float  # between the dark and the light of a marker
    ring: float  # the width of the light ring around a finder, in modules
    flatness: float  # how much of the picture's texture is taken out of a marker
    quiet: float  # how light the whole edge of the symbol must be
    slack: float  # in modules: how near to its edges a marker is left as it is

    @classmethod
    def at(cls, level: float) -> "Strength":
        def between(*values: float) -> float:
            return float(np.interp(level, (0, 0.5, 1, STRONGEST), values))

        return cls(
            margin=between(0.0, 0.03, 0.12, 0.3),
            miss=between(0.08, 0.16, 0.22, 0.25),
            budget=between(0.8, 0.5, 0.25, 0.0),
            radius=between(0.27, 0.29, 0.4, 0.62),
            contrast=between(0.3, 0.5, 0.75, 1.0),
            ring=between(0.5, 0.6, 1.0, 1.0),
            flatness=between(0.0, 0.3, 0.8, 1.0),
            quiet=between(0.0, 0.0, 0.7, 1.0),
            slack=between(0.15, 0.0, 0.0, 0.0),
        )


def required_score(robustness: float) -> float:
    """The share of a plain code's scan score that a picture must reach."""
    return float(np.interp(robustness, (0, 0.5, 1), (0.6, 0.95, 1.0)))
