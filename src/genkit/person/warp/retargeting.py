"""Someone else's pose on this person's own skeleton, where they stand."""

from collections.abc import Sequence

import numpy as np

from genkit.person.keypoints import Joint
from genkit.person.warp.body import ARM, LEG, Body

_ANKLES, _KNEES = [Joint.R_ANKLE, Joint.L_ANKLE], [Joint.R_KNEE, Joint.L_KNEE]
_SHORTEST = 0.5  # of a bone's length, however foreshortened the pose has it
_FARTHEST = 0.6  # torso lengths that a walk or a jump may take them


def retargeted(own: Body, asked: Sequence[Body], one_film: bool = False) -> list[Body]:
    """Frames of one film keep their movement, as far as the photo has room."""
    shifts = np.zeros(len(asked), complex)
    if one_film and _stands(own):
        unit = np.median([body.unit for body in asked])
        across = np.array([body.hips.real for body in asked]) / unit
        shifts += np.clip(across - np.median(across), -_FARTHEST, _FARTHEST)
        if all(map(_stands, asked)):
            ground = np.array([_ground(body) for body in asked]) / unit
            shifts += 1j * np.clip(ground - np.median(ground), -_FARTHEST, 0)
    return [_posed(own, body, shift * own.unit) for body, shift in zip(asked, shifts, strict=True)]


def _stands(body: Body) -> bool:
    return bool(body.shown[_ANKLES].any())


def _ground(body: Body) -> float:
    return float(body.joints[_ANKLES].imag.max())


def _posed(own: Body, asked: Body, shift: complex) -> Body:
    """A limb that the pose does not show stays as it is, and so does what the photo cuts off."""
    whole = own.shown[_KNEES].any()
    turn = 1 + 0j
    if whole and asked.shown[[Joint.R_HIP, Joint.L_HIP]].any():
        turn = (asked.hips - asked.neck) / asked.unit / ((own.hips - own.neck) / own.unit)
    z = own.hips + turn * (own.joints - own.hips)
    for first, stations in ((2, ARM), (5, ARM), (8, LEG), (11, LEG)):
        for joint, usual in zip((first + 1, first + 2), np.diff(stations), strict=True):
            bone = own.joints[joint] - own.joints[joint - 1]
            # A hand that is hidden, as in a pocket, hangs down.
            if (
                asked.shown[first + 1]
                if stations is ARM
                else whole and asked.shown[[joint - 1, joint]].all()
            ):
                wanted = asked.joints[joint] - asked.joints[joint - 1]
                share = np.clip(abs(wanted) / asked.unit / (0.95 * usual), _SHORTEST, 1)
                bone = wanted / abs(wanted) * share * max(abs(bone), 0.93 * usual * own.unit)
            z[joint] = z[joint - 1] + bone
    if whole:
        shift += 1j * (_ground(own) - z[_ANKLES].imag.max())
    return Body(z + shift, own.shown)
