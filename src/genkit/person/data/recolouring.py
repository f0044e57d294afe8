"""New colours for training pictures, so that a model copies colours and does not learn them."""

import numpy as np
from numpy.typing import NDArray

from genkit.person.data.people import Sitter

_SHARE = 0.6
_SPREAD = 38  # levels


def varied(sitters: list[Sitter], dice: np.random.Generator, recolour: bool) -> list[Sitter]:
    """The same mirroring and the same new colours for all of them."""
    if dice.random() < 0.5:
        sitters = [sitter.mirrored() for sitter in sitters]
    if recolour and dice.random() < _SHARE:
        channels, curves = dice.permutation(3), _curves(dice)
        sitters = [
            sitter._replace(
                pixels=np.dstack([curves[c].take(sitter.pixels[..., c]) for c in channels])
            )
            for sitter in sitters
        ]
    return sitters


def _curves(dice: np.random.Generator) -> NDArray[np.uint8]:
    """A tone curve a channel. Darks and lights get different tints, so grey clothes get colours."""
    knots, levels = np.linspace(0, 255, 4), np.arange(256)
    bent = [np.interp(levels, knots, knots + dice.normal(0, _SPREAD, 4)) for _ in range(3)]
    return np.clip(bent, 0, 255).round().astype(np.uint8)
