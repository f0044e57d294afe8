"""What to put on and in what order. Nothing here needs torch."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from genkit.person import keypoints, parses
from genkit.person.keypoints import Joint
from genkit.person.parses import GARMENTS, Part
from genkit.person.photos import Photo
from genkit.runtime import progress
from genkit.runtime.errors import InputError

MOST_GARMENTS = 12
_WAIST = 0.1  # of the way from the hips to the neck
_WORDS = {Part.TOP: "a top", Part.BOTTOM: "a bottom", Part.JACKET: "a jacket", Part.HAIR: "hair"}


@dataclass(frozen=True)
class Layer:
    part: Part
    donor: Photo | None = None  # None for the wearer's own


@dataclass(frozen=True)
class Outfit:
    wearer: Photo
    layers: Sequence[Layer]  # every garment, from the innermost


def parse_order(text: str) -> list[Part]:
    names = {str(part): part for part in GARMENTS}
    words = re.findall(r"[^\s,]+", text.lower())
    if len(words) < 2 or len(set(words)) < len(words) or not set(words) <= names.keys():
        raise InputError(
            f"--order takes two or more of {', '.join(names)}, innermost first, not '{text}'. "
            "top,bottom tucks the top in, and bottom,top leaves it out."
        )
    return [names[word] for word in words]


def own_order(wearer: Photo) -> list[Part]:
    return parses.wearing_order(
        wearer.parts(), keypoints.to_shares(wearer.points, wearer.image.size)
    )


def plan_outfit(
    wearer: Photo, borrowed: Sequence[Layer], order: Sequence[Part] = (), over: bool = False
) -> Outfit:
    """A borrowed garment replaces the wearer's own of its kind, or with `over` goes on top of it.

    The garments that `order` leaves out keep their places.
    """
    donors = [(layer.part, layer.donor) for layer in borrowed if layer.donor]
    for part, donor in donors:
        if part not in (worn := parses.worn(donor.parts())):
            shown = ", ".join(_WORDS[part] for part in worn) or "no garment"
            advice = " ATR's labels count one as a top: try --top." * (part is Part.JACKET)
            raise InputError(
                f"{donor.name} has no {part} to take. Its parse shows {shown}.{advice}"
            )
        knees = keypoints.seen(donor.points[[Joint.R_KNEE, Joint.L_KNEE]]).any()
        if part is Part.BOTTOM and (donor.parts()[-1] == part).any() and not knees:
            raise InputError(
                f"The bottom in {donor.name} is cut off above the knees. Use a longer photo."
            )
    if absent := [str(p) for p in order if p not in (*parses.worn(wearer.parts()), *dict(donors))]:
        progress.notice(f"--order names what is not worn: {', '.join(absent)}.")
    new_dress = any(part is Part.TOP and _wears_a_dress(donor) for part, donor in donors)
    if _wears_a_dress(wearer) and not new_dress and {Part.TOP, Part.BOTTOM} & dict(donors).keys():
        wearer = _in_two_pieces(wearer)
    usual = parses.UNTUCKED if new_dress else own_order(wearer)
    chosen, layers = iter(order), []
    for part in [next(chosen) if part in order else part for part in usual]:
        new = [layer for layer in borrowed if layer.part is part]
        layers += [Layer(part), *new] if over or not new else new
    return Outfit(wearer, layers)


def _below(photo: Photo, share: float) -> NDArray[np.bool_]:
    """The top's pixels under a height that runs from the hips (0) to the neck (1)."""
    neck, hips = keypoints.torso(photo.points)[:, 1]
    rows = np.arange(photo.image.height)[:, None]
    return np.asarray((photo.parts() == Part.TOP) & (rows > hips + share * (neck - hips)))


def _wears_a_dress(photo: Photo) -> bool:
    top = np.sum(photo.parts() == Part.TOP)
    return Part.BOTTOM not in parses.worn(photo.parts()) and _below(photo, 0).sum() > 0.15 * top


def _in_two_pieces(photo: Photo) -> Photo:
    """A dress as a top and a skirt, so that changing one half leaves the other clothed."""
    assert photo.parse is not None
    skirt = np.uint8(list(parses.LIP).index("skirt"))
    return replace(photo, parse=np.where(_below(photo, _WAIST), skirt, photo.parse))
