"""Another's hair, which moves with the head as one piece."""

import numpy as np

from genkit.person.keypoints import Joint
from genkit.person.parses import Label
from genkit.person.warp import masks
from genkit.person.warp.canvas import Piece, Texture
from genkit.person.warp.figure import ParsedPerson
from genkit.person.warp.masks import Coords, Field, Mask, ramp
from genkit.person.warp.skin import Skin
from genkit.runtime.errors import InputError

_EYES, _EARS = [Joint.R_EYE, Joint.L_EYE], [Joint.R_EAR, Joint.L_EAR]


def _head(figure: ParsedPerson) -> tuple[complex, complex]:
    """Its middle at the height of the eyes, and a torso's length to the picture's right."""
    body = figure.body
    if np.isnan(body.joints[_EYES]).any():
        raise InputError(
            f"Both eyes must show in {figure.name} for hair to fit. Use another photo."
        )
    eyes, ears = body.joints[_EYES], body.joints[_EARS]
    spine = body.hips - body.neck
    across = (eyes[1] - eyes[0]) / abs(eyes[1] - eyes[0]) - 1j * spine / body.unit / 2
    across /= abs(across)
    aside = np.nan_to_num(((ears.mean() - eyes.mean()) / across).real)
    size = np.sqrt(body.unit * max(abs(eyes[1] - eyes[0]) / 0.13, 0.85 * body.unit))
    return complex(eyes.mean() + 0.7 * aside * across), complex(size * across)


def _turn(figure: ParsedPerson) -> float:
    middle, step = _head(figure)
    return float(np.nan_to_num(((figure.body.joints[Joint.NOSE] - middle) / step).real))


def _about_head(figure: ParsedPerson) -> Coords:
    """Each pixel's place, in torso lengths from between the eyes."""
    middle, step = _head(figure)
    return np.asarray((figure.z - middle) / step, "c8")


def beard(figure: ParsedPerson) -> Mask:
    """Parsers call it hair, but it stays with its face."""
    w, hair = _about_head(figure), figure.mask_of(Label.HAIR)
    chin = (np.abs(w.real) < 0.05) & (np.abs(w.imag - 0.24) < 0.07)
    jaw = (np.abs(w.real) < 0.16) & (np.abs(w.imag - 0.27) < 0.22)
    return np.asarray(hair & jaw & ((hair & chin).sum() > 0.3 * chin.sum()))


def _hairline(wearer: ParsedPerson, w: Coords, old: Mask) -> Field:
    """How much of the face is the old hair's edge, or its shadow on plain skin."""
    distance, (_, step) = masks.distance_from(old) / wearer.crop.unit, _head(wearer)
    eyes = [(wearer.z - eye) / step for eye in wearer.body.joints[_EYES]]
    eye, brow = (np.minimum(*(np.abs(one + 1j * up) for one in eyes)) for up in (0, 0.02))
    nose_and_mouth = masks.hypot(w.real - _turn(wearer), w.imag - w.imag.clip(0.03, 0.15))
    plain = ramp(brow, 0.04, 0.055) * ramp(nose_and_mouth, 0.05, 0.07)
    between_ears = ramp(np.abs(w.real), 0.155, 0.13)
    shadow = ramp(distance, 0.045, 0.015) * plain * between_ears
    edge = ramp(distance, 0.02, 0.01) * ramp(eye, 0.018, 0.028)
    return np.asarray(np.maximum(shadow, edge) * (wearer.face & ~wearer.mask_of(Label.SUNGLASSES)))


def pieces(donor: ParsedPerson, wearer: ParsedPerson, skin: Skin) -> tuple[Piece, Piece]:
    """The scalp and ears that the old hair hid, and the new hair."""
    their_middle, their_step = _head(donor)
    w, theirs, px = _about_head(wearer), _about_head(donor), donor.crop.px
    mirrored = _turn(donor) * _turn(wearer) < -0.0006  # they look opposite ways
    coords: Coords = their_middle + their_step * (-w.conj() if mirrored else w)
    hair = donor.mask_of(Label.HAIR) & ~beard(donor)
    crown = donor.mask_of(Label.HAT) & (np.abs(theirs + 0.05j) < 0.23)
    # Between the hair and a narrower face there is more hair.
    behind = masks.dilate(hair, px(0.05)) & donor.face & (np.abs(theirs.real) > 0.11)
    own = wearer.face & (w.imag > -0.02) & (np.abs(w.real) < 0.125)
    alpha = masks.remap(masks.blur(hair | crown, px(0.01)), coords)
    alpha = np.maximum(ramp(alpha, 0.3, 0.9), masks.remap(behind, coords) * ~wearer.face)
    own_beard = beard(wearer)
    alpha *= 1 - masks.blur(own | own_beard | wearer.mask_of(Label.HAT, Label.SUNGLASSES), 1)
    frames = masks.dilate(donor.mask_of(Label.SUNGLASSES), px(0.035))  # often parsed as hair
    known: Mask = masks.erode(hair, px(0.006)) & ~frames
    new = Piece(alpha, Label.HAIR, Texture(donor.crop, coords, known), shadow=1)
    return skin.head(w, _hairline(wearer, w, wearer.mask_of(Label.HAIR) & ~own_beard)), new
