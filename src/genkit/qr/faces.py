"""Human faces, by the Viola–Jones cascades that come with OpenCV.

A cascade knows only upright faces, and one strict enough to trust misses many. So a lenient pass
over the picture proposes places, and each is looked at again closely, turned to several angles.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]

_PROPOSING, _CONFIRMING = "frontalface_alt2", "frontalface_alt"
# Each pass: the picture's side in pixels, its turn in degrees, and a margin as a share of its
# side. The last is for a face that overflows the frame.
_PASSES = ((336, 0, 0.08), (136, -27, 0.04), (136, 27, 0.04), (56, 0, 0.6))
_MOST_PROPOSALS = 24  # bounds the time in a crowd
_TILTS = (0, -16, 16, -32, 32)
# In pixels. OpenCV tries every position, not every other, only from twice a cascade's 20 pixels.
_CROP, _FACE_IN_CROP, _LEAST_IN_CROP = 88, 60, 48
_VOTES, _VOTES_IF_LARGE = 8, 12  # a large false alarm misleads over the whole picture


@dataclass(frozen=True)
class Face:
    x: float  # the centre, in pixels
    y: float
    size: float  # the side of a square from the forehead to the chin
    tilt: float  # degrees, clockwise
    votes: int  # how many of the cascades' windows saw it

    def overlaps(self, other: "Face") -> bool:
        return math.hypot(self.x - other.x, self.y - other.y) < 0.5 * max(self.size, other.size)


def find_faces(rgb: Pixels) -> list[Face]:
    """The surest first."""
    # The brightest channel, which in skin is red: dark and shaded faces have most contrast there.
    grey = np.maximum.reduce(cv2.split(rgb))
    proposals = _merged([face for each in _PASSES for face in _propose(grey, *each)])
    faces: list[Face] = []
    for proposal in proposals[:_MOST_PROPOSALS]:
        if any(map(proposal.overlaps, faces)):
            continue
        scale, centre = _FACE_IN_CROP / proposal.size, (proposal.x, proposal.y)
        views = (_View(grey, centre, scale, tilt, (_CROP, _CROP)) for tilt in _TILTS)
        hits = [hit for view in views for hit in view.detect(_CONFIRMING, 1.12, _LEAST_IN_CROP)]
        needed = _VOTES_IF_LARGE if proposal.size > 0.6 * min(grey.shape) else _VOTES
        if len(hits) >= needed and not any(map(_mean(hits).overlaps, faces)):
            faces.append(_mean(hits))
    return sorted(faces, key=lambda face: -face.votes)


def _propose(grey: Pixels, side: int, tilt: float, margin: float) -> list[Face]:
    height, width = grey.shape
    cos, sin = math.cos(math.radians(tilt)), abs(math.sin(math.radians(tilt)))
    extent = np.array([width * cos + height * sin, height * cos + width * sin])
    # By area, so that a banner costs no more than a square.
    scale = side * (cos + sin) / math.sqrt(extent.prod())
    across, down = np.ceil(scale * (extent + margin * min(width, height))).astype(int).tolist()
    view = _View(grey, (width / 2, height / 2), scale, tilt, (across, down))
    return view.detect(_PROPOSING, 1.22)


class _View:
    """A part of the picture, scaled, and turned so that a face at `tilt` is upright."""

    def __init__(
        self,
        grey: Pixels,
        centre: tuple[float, float],
        scale: float,
        tilt: float,
        size: tuple[int, int],
    ) -> None:
        self._scale, self._tilt = scale, tilt
        self._matrix = cv2.getRotationMatrix2D(centre, tilt, scale)
        self._matrix[:, 2] += np.array(size) / 2 - centre
        # warpAffine cannot average, so it draws larger and resize does that.
        factor = min(math.ceil(1 / scale), 4)
        large_size = size[0] * factor, size[1] * factor
        large = cv2.warpAffine(
            grey, self._matrix * factor, large_size, borderMode=cv2.BORDER_REPLICATE
        )
        self._pixels = cv2.resize(large, size, interpolation=cv2.INTER_AREA)

    def detect(self, cascade: str, step: float, least: int = 0) -> list[Face]:
        """Every window that passes, sorted: OpenCV's threads report them in any order."""
        boxes = _cascade(cascade).detectMultiScale(
            self._pixels, step, minNeighbors=0, minSize=(least, least)
        )
        back = cv2.invertAffineTransform(self._matrix)
        faces = []
        for left, top, side, _ in sorted(np.asarray(boxes).tolist()):
            x, y = (back @ (left + side / 2, top + side / 2, 1)).tolist()
            faces.append(Face(x, y, side / self._scale, self._tilt, 1))
        return faces


@cache
def _cascade(name: str) -> Any:
    return cv2.CascadeClassifier(f"{cv2.data.haarcascades}haarcascade_{name}.xml")


def _merged(hits: list[Face]) -> list[Face]:
    """One face for each cluster of windows, those with most votes first."""
    clusters: list[list[Face]] = []
    for hit in hits:
        for cluster in clusters:
            first = cluster[0]
            if hit.overlaps(first) and 0.6 < hit.size / first.size < 1 / 0.6:
                cluster.append(hit)
                break
        else:
            clusters.append([hit])
    return sorted(map(_mean, clusters), key=lambda face: (-face.votes, -face.size))


def _mean(hits: list[Face]) -> Face:
    x, y, size, tilt = np.mean([(h.x, h.y, h.size, h.tilt) for h in hits], axis=0).tolist()
    return Face(x, y, size, tilt, len(hits))
