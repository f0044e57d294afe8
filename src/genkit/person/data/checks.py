"""The mistakes in a data set that would otherwise train a useless model without a word."""

import filecmp
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from genkit.person.keypoints import Points, seen, torso
from genkit.runtime import progress
from genkit.runtime.errors import InputError

_PERSON = re.compile(r"^(\d{4})_c\d|id_?(\d{8})")  # Market-1501's names, and DeepFashion's
_SLACK = 0.03  # of a side
_STRAY_SHARE = 0.04  # estimators do put the odd joint outside the picture
_SMALLEST_REACH = 0.55  # someone in a data set has a joint past the middle


def require_fitting_keypoints(points: Points, frames: NDArray[np.int_], source: Path) -> None:
    """`points` (n, 18, 2) must lie upright in `frames` (n, 2), and fill them."""
    across, down = np.abs(np.diff(torso(points), axis=-2))[:, 0].T
    if np.sum(across > down) > 2 * np.sum(across < down):
        raise InputError(
            f"The people in {source} lie on their sides, so x and y look swapped. "
            "The columns are name:keypoints_y:keypoints_x, with y first."
        )
    shares = (points / frames[:, None])[seen(points)]
    strays = ((shares < -_SLACK) | (shares > 1 + _SLACK)).any(axis=1).mean()
    if strays > _STRAY_SHARE or (shares.max(axis=0) < _SMALLEST_REACH).all():
        reach = "x = {:.0f} and y = {:.0f}".format(*np.nanpercentile(points, 99.9, axis=(0, 1)))
        frame = "{:.0f}x{:.0f}".format(*np.median(frames, axis=0))
        raise InputError(
            f"The keypoints in {source} reach {reach}, which does not fit a frame of {frame}. "
            "Say what size of picture they were measured on, with --keypoint-frame WIDTHxHEIGHT."
        )


def require_separate_people(train: Sequence[Path], test: Sequence[Path]) -> None:
    shared = sorted(_people(train) & _people(test))
    by_name = {path.name: path for path in train}
    shared += [p.name for p in test if p.name in by_name and filecmp.cmp(p, by_name[p.name], False)]
    if shared:
        raise InputError(
            f"The same people are in both train and test ({progress.some(shared)}), so the test "
            "would flatter the model. Keep each person in one split."
        )


def person_in(picture: Path) -> str | None:
    found = _PERSON.search(picture.name) or _PERSON.search(picture.parent.name)
    return (found[1] or found[2]) if found else None


def _people(pictures: Sequence[Path]) -> set[str]:
    return {person for picture in pictures if (person := person_in(picture))}
