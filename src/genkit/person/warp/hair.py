"""Another's hair, which moves with the head as one piece."""

import numpy as np

from genkit.person.keypoints import Joint
from genkit.person.parses import Label
from genkit.person.warp import masks
from genkit.person.warp.canvas import Piece, Texture
from genkit.person.warp.figure import ParsedPerson
from genkit.person.warp.masks import Coords, Mask, ramp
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


def pieces(donor: ParsedPerson, wearer: ParsedPerson, skin: Skin) -> tuple[Piece, Piece]:
    """The scalp and ears that the old hair hid, and the new hair."""
    (middle, step), (their_middle, their_step) = _head(wearer), _head(donor)
    w, px = np.asarray((wearer.z - middle) / step, "c8"), donor.crop.px
    mirrored = _turn(donor) * _turn(wearer) < -0.0006  # they look opposite ways
    coords: Coords = their_middle + their_step * (-w.conj() if mirrored else w)
    hair = donor.mask_of(Label.HAIR)
    theirs = (donor.z - their_middle) / their_step
    crown = donor.mask_of(Label.HAT) & (np.abs(theirs + 0.05j) < 0.23)
    # Between the hair and a narrower face there is more hair.
    behind = masks.dilate(hair, px(0.05)) & donor.face & (np.abs(theirs.real) > 0.11)
    own = wearer.face & (w.imag > -0.02) & (np.abs(w.real) < 0.125)
    alpha = masks.remap(masks.blur(hair | crown, px(0.01)), coords)
    alpha = np.maximum(ramp(alpha, 0.3, 0.9), masks.remap(behind, coords) * ~wearer.face)
    alpha *= 1 - masks.blur(own | wearer.mask_of(Label.HAT, Label.SUNGLASSES), 1)
    known: Mask = masks.erode(hair, px(0.006))
    new = Piece(alpha, Label.HAIR, Texture(donor.crop, coords, known), shadow=1)
    return skin.head(w), new
