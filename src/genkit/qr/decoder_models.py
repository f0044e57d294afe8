"""Decoders that genkit cannot carry, as their own thresholds in front of zxing-cpp's decoding."""

from collections.abc import Callable

import cv2
import numpy as np
import zxingcpp
from PIL import Image

from genkit.qr import binarisers, decoders, structure
from genkit.qr.binarisers import Levels
from genkit.qr.decoders import Read
from genkit.qr.structure import Floats, Role

# From the picture, and what zxing-cpp read in it.
Model = Callable[[Levels, list[Read]], list[Read]]

_OTSU_WINDOW = 120  # pixels
_VOTES = np.array([(0, 0), (0.2, 0), (-0.2, 0), (0, 0.2), (0, -0.2)], np.float32)


def _decoded(black_and_white: Levels) -> list[Read]:
    return decoders.zxing(
        Image.fromarray(black_and_white),
        binarizer=zxingcpp.Binarizer.BoolCast,
        try_invert=False,
        try_downscale=False,
    )


def block_threshold(grey: Levels, _: list[Read]) -> list[Read]:
    """As ZXing for Java and Android, and jsQR."""
    return _decoded(binarisers.by_blocks(grey))


def frame_threshold(grey: Levels, _: list[Read]) -> list[Read]:
    """As quirc."""
    return _decoded((grey > binarisers.otsu_threshold(grey)) * np.uint8(255))


def finder_threshold(grey: Levels, found: list[Read]) -> list[Read]:
    """As BoofCV: finders must be squares, and a module is five votes against their mid-grey."""
    reads = []
    for read in found:
        if not read.side:
            continue
        square = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], np.float32) * read.side
        to_picture = cv2.getPerspectiveTransform(square, np.array(read.corners, np.float32) - 0.5)
        if not _finders_are_whole(grey, to_picture, read.side):
            continue
        centres = np.indices((read.side,) * 2)[::-1].reshape(2, -1).T + 0.5
        votes = _sampled(grey, to_picture, centres[:, None] + _VOTES)
        roles, dark = structure.skeleton((read.side - 17) // 4)
        corners, shares = binarisers.finder_threshold(dark, roles)
        light = np.median(votes, axis=1) > corners @ votes[:, 0] @ shares
        is_read = np.isin(roles, (Role.DATA, Role.FORMAT))
        modules = np.where(is_read, light.reshape(dark.shape), ~dark)
        modules = np.pad(modules, 4, constant_values=True)
        if read.data in [own.data for own in _decoded(np.kron(modules, np.full((3, 3), 255, "B")))]:
            reads.append(read)
    return reads


def _finders_are_whole(grey: Levels, to_picture: Floats, side: int) -> bool:
    """Whether each has its dark ring, corners too, inside a light one, by Otsu's threshold."""
    edge = np.linspace(-1, 1, 15)
    ring = np.array(
        [(a, b) for end in (-1, 1) for along in edge for a, b in ((end, along), (along, end))]
    )
    for centre in ((3.5, 3.5), (side - 3.5, 3.5), (3.5, side - 3.5)):
        (x, y), rim = cv2.perspectiveTransform(
            np.array([[centre, centre + 4 * ring[0]]]), to_picture
        )[0]
        dark, light = (_sampled(grey, to_picture, (centre + r * ring)[None]) for r in (3, 3.85))
        half = max(_OTSU_WINDOW // 2, int(np.hypot(*(rim - (x, y))) / 1.4))
        window = grey[max(int(y) - half, 0) : int(y) + half, max(int(x) - half, 0) : int(x) + half]
        threshold = binarisers.otsu_threshold(window)
        if (dark > threshold).mean() > 0.04 or (light < threshold).mean() > 0.04:
            return False
    return True


def _sampled(grey: Levels, to_picture: Floats, points: Floats) -> Floats:
    places = cv2.perspectiveTransform(points.astype(np.float32), to_picture)
    x, y = places[..., 0], places[..., 1]
    return np.asarray(cv2.remap(grey, x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE), "f")


def opencv(grey: Levels, found: list[Read]) -> list[Read]:
    """The real one. It counts whole modules, and gives text alone."""
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)  # it warns of every ECI code
    try:
        text = cv2.QRCodeDetector().detectAndDecode(grey)[0]
    except (cv2.error, UnicodeDecodeError):  # on some pictures that it cannot read
        return []
    return [read for read in found if read.text == text]


COMMON: dict[str, Model] = {"blocks": block_threshold, "finders": finder_threshold}
STRICT: dict[str, Model] = {"otsu": frame_threshold, "opencv": opencv}
