"""Which of the photo's pixels go with the garments that are taken off."""

import numpy as np

from genkit.person import parses
from genkit.person.parses import Label, Part
from genkit.person.warp import masks
from genkit.person.warp.figure import Figure
from genkit.person.warp.masks import Mask

_RIM = 0.016  # torso lengths past a parse's edge that still have the old garment's colour


def gone_with(wearer: Figure, removed: Mask) -> Mask:
    """With a rim, and whatever the parse missed of it. The face never goes."""
    px, hair = wearer.crop.px, wearer.parts == Part.HAIR
    removed = removed | _remnants(wearer, removed & ~hair)
    rim = masks.dilated(removed, px(_RIM)) & (wearer.labels == 0)
    rim |= masks.dilated(removed, px(_RIM / 2)) & ~(hair | wearer.carried) | removed
    if (removed & hair).sum() > 0.5 * hair.sum():  # stray strands
        rim |= masks.dilated(hair, px(0.04)) & (wearer.labels == 0)
    return np.asarray(rim & ~wearer.face & ~wearer.having(Label.HAT))


def _remnants(wearer: Figure, removed: Mask) -> Mask:
    """Cuffs, hems, collars, and cloth between strands of hair, known by their colour."""
    px, found = wearer.crop.px, np.zeros_like(removed)
    inner, distance = masks.eroded(removed, px(0.015)), masks.distance_from(removed) / px(1)
    kinds = (
        (wearer.labels == 0, 0.06, 8),
        (wearer.having(*parses.SKIN), 0.06, 8),
        (wearer.parts == Part.BOTTOM, 0.06, 8),
        (wearer.parts == Part.HAIR, 0.03, 4),
        (wearer.carried, 0.03, 4),
    )
    for kind, reach, odds in kinds if inner.any() else ():
        beyond = kind & (distance > reach) & (distance < reach + 0.2)
        if beyond.any():
            found |= (
                kind & (distance <= reach) & masks.likelier(wearer.crop.pixels, inner, beyond, odds)
            )
    hair = (wearer.parts == Part.HAIR) & (distance < 0.2)
    if inner.any() and (hair & (distance > 0.04)).any():  # in its shadow, only the hue tells
        hues = 255 * (wearer.crop.pixels + 6) / (wearer.crop.pixels.max(axis=-1, keepdims=True) + 6)
        found |= (
            hair & (distance <= 0.04) & masks.likelier(hues, inner, hair & (distance > 0.04), 12)
        )
    return masks.grown(removed, found & (masks.blurred(found | removed, px(0.008)) > 0.55))
