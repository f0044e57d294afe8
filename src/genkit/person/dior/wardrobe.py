"""What to put on and in what order. Nothing here needs torch."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from genkit.person import keypoints, parses
from genkit.person.keypoints import Joint
from genkit.person.parses import GARMENTS, Label, Part
from genkit.person.photos import Photo
from genkit.runtime import progress
from genkit.runtime.errors import InputError

MAX_GARMENTS = 12
_WAIST = 0.1  # of the way from the hips to the neck
_COLLAR = 0.035  # square torso lengths
_USUAL_LABEL = {Part.TOP: Label.UPPER_CLOTHES, Part.BOTTOM: Label.SKIRT, Part.JACKET: Label.COAT}
_WORDS = {Part.TOP: "a top", Part.BOTTOM: "a bottom", Part.JACKET: "a jacket", Part.HAIR: "hair"}


@dataclass(frozen=True)
class Layer:
    part: Part
    donor: Photo | None = None  # None for the wearer's own


@dataclass(frozen=True)
class Outfit:
    wearer: Photo
    layers: Sequence[Layer]  # every garment, from the innermost
    in_two_pieces: bool = False  # whether the wearer's dress now counts as a top and a skirt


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
        wearer.parts(), keypoints.normalize(wearer.points, wearer.image.size)
    )


def plan_outfit(
    wearer: Photo,
    borrowed: Sequence[Layer],
    order: Sequence[Part] = (),
    over: bool = False,
    relabel: bool = False,
) -> Outfit:
    """A borrowed garment replaces the wearer's own of its kind, or with `over` goes on top of it.

    The garments that `order` leaves out keep their places. With `relabel`, a closed jacket may
    serve as a top, and the skirt of a dress as a bottom.
    """
    borrowed = [_as_asked(layer, relabel) for layer in borrowed]
    donors = [(layer.part, layer.donor) for layer in borrowed if layer.donor]
    asked = dict(donors).keys()
    outside = [part for part in order if part in (Part.TOP, Part.JACKET)] == [Part.JACKET, Part.TOP]
    if relabel and Part.TOP in asked and not (over or outside or Part.JACKET in asked):
        wearer = _with_jacket_as_top(wearer)
    for part, donor in donors:
        if part not in (worn := parses.worn(donor.parts())):
            shown = ", ".join(_WORDS[part] for part in worn) or "no garment"
            advice = " It may be taken for a top: try --top." * (part is Part.JACKET)
            raise InputError(
                f"{donor.name} has no {part} to take. Its parse shows {shown}.{advice}"
            )
        knees = keypoints.visible(donor.points[[Joint.R_KNEE, Joint.L_KNEE]]).any()
        cut_off = donor.has_wearer and (donor.parts()[-1] == part).any()
        if part is Part.BOTTOM and cut_off and not knees:
            raise InputError(
                f"The bottom in {donor.name} is cut off above the knees. Use a longer photo."
            )
    absent = [str(p) for p in order if p not in (*parses.worn(wearer.parts()), *asked)]
    if absent and len(order) < len(GARMENTS):  # a replay names them all
        progress.notice(f"--order names what is not worn: {', '.join(absent)}.")
    new_dress = any(part is Part.TOP and _wears_a_dress(donor) for part, donor in donors)
    long = relabel and any(part is Part.TOP and _is_long(donor) for part, donor in donors)
    halved = _wears_a_dress(wearer) and not new_dress and bool({Part.TOP, Part.BOTTOM} & asked)
    if relabel and (Part.BOTTOM in asked or (Part.TOP in asked and not (new_dress or long))):
        halved |= _is_long(wearer, to=-0.3 if _is_labelled_dress(wearer) else -0.55)
    wearer = _in_two_pieces(wearer) if halved else wearer
    usual = (
        parses.UNTUCKED
        if new_dress or long or (relabel and halved and Part.TOP in asked)
        else own_order(wearer)
    )
    chosen, layers = iter(order), []
    for part in [next(chosen) if part in order else part for part in usual]:
        new = [layer for layer in borrowed if layer.part is part]
        layers += [Layer(part), *new] if over or not new else new
    return Outfit(wearer, layers, halved)


def _as_asked(layer: Layer, relabel: bool) -> Layer:
    """A garment with no wearer is whatever the user says it is, unless it is plainly trousers."""
    donor = layer.donor
    if not donor:
        return layer
    if donor.has_wearer:
        if relabel and layer.part is Part.TOP:
            donor = _with_jacket_as_top(donor)
        elif relabel and layer.part is Part.BOTTOM and _wears_a_dress(donor):
            donor = _in_two_pieces(donor)
        return Layer(layer.part, donor)
    assert donor.parse is not None
    label = Label(parses.most_common(donor.parse[donor.parse > 0]))
    if layer.part is Part.HAIR:
        raise InputError(f"{donor.name} shows a garment, and no hair to take.")
    if label is Label.PANTS and layer.part is not Part.BOTTOM:
        raise InputError(f"{donor.name} shows a bottom, not a {layer.part}. Give it with --bottom.")
    if parses.LIP[list(parses.LIP)[label]] is not layer.part:
        label = _USUAL_LABEL[layer.part]
    return Layer(
        layer.part, replace(donor, parse=np.where(donor.parse > 0, np.uint8(label), donor.parse))
    )


def _with_jacket_as_top(photo: Photo) -> Photo:
    """If no more than a collar shows under it. Parsers take many a shirt for a jacket, too."""
    assert photo.parse is not None
    torso = np.linalg.norm(np.diff(keypoints.torso(photo.points), axis=0))
    jacket, top = (np.sum(photo.parts() == part) for part in (Part.JACKET, Part.TOP))
    on_chest = np.sum(_below(photo, 0.95) & ~_below(photo, 0.25)) if np.isfinite(torso) else top
    if on_chest >= _COLLAR * np.fmin(torso**2, jacket) or Part.JACKET not in parses.worn(
        photo.parts()
    ):
        return photo
    progress.notice(f"No top shows under the jacket in {photo.name}, so that counts as its top.")
    top = np.uint8(Label.UPPER_CLOTHES)
    return replace(photo, parse=np.where(photo.parse == Label.COAT, top, photo.parse))


def _below(photo: Photo, share: float) -> NDArray[np.bool_]:
    """The top's pixels under a height that runs from the hips (0) to the neck (1)."""
    neck, hips = keypoints.torso(photo.points)[:, 1]
    rows = np.arange(photo.image.height)[:, None]
    return np.asarray((photo.parts() == Part.TOP) & (rows > hips + share * (neck - hips)))


def _is_labelled_dress(photo: Photo) -> bool:
    assert photo.parse is not None
    return parses.most_common(photo.parse[photo.parts() == Part.TOP]) == Label.DRESS


def _is_long(photo: Photo, to: float = -0.3) -> bool:
    """A tunic, or a dress over leggings, which nobody would tuck in."""
    return bool(_below(photo, to).sum() > 0.05 * np.sum(photo.parts() == Part.TOP))


def _wears_a_dress(photo: Photo) -> bool:
    if not photo.has_wearer:
        return photo.parse is not None and Label.DRESS in photo.parse
    top = np.sum(photo.parts() == Part.TOP)
    return Part.BOTTOM not in parses.worn(photo.parts()) and _below(photo, 0).sum() > 0.15 * top


def _in_two_pieces(photo: Photo) -> Photo:
    """A dress as a top and a skirt, so that changing one half leaves the other clothed."""
    assert photo.parse is not None
    skirt = np.uint8(Label.SKIRT)
    return replace(photo, parse=np.where(_below(photo, _WAIST), skirt, photo.parse))
