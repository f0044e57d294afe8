"""`--fit auto`: the square that keeps a logo whole, or a photograph's faces in the frame."""

from dataclasses import replace

import cv2
import numpy as np
from PIL import Image

from genkit.qr import structure, symbol
from genkit.qr.faces import find_faces
from genkit.qr.lettering import find_lettering
from genkit.qr.logos import Logo
from genkit.qr.master import Master
from genkit.qr.settings import CodeSettings
from genkit.qr.strength import Strength
from genkit.qr.structure import Bits, Level, Role
from genkit.runtime import progress

_LAST_VERSION = 6  # without a marker in its middle
_SHRINKS = 0.94 ** np.arange(24)
_SIDES = 768, 4096
_FACE_SEARCH_SIDE = 800
_NOTICED = 0.01  # of the square: less lettering than this may be a watermark
_HEAD_ROOM = 1.1  # in face sizes, from its centre


def composed(master: Master, payload: str, settings: CodeSettings) -> Master:
    """Square, or as it was if its centre will do."""
    logo = Logo.of(master.picture)
    if logo and logo.is_emblem:
        return _inset(master, logo, payload, settings)
    return _cropped_to_faces(master)


def _inset(master: Master, logo: Logo, payload: str, settings: CodeSettings) -> Master:
    """On its own background, and no smaller than error correction needs. The size depends on the
    text's length alone, so that a series matches."""
    (width, height), figure = master.image.size, logo.figure
    rows, columns = np.nonzero(figure)
    centre = (np.array([columns.min() + columns.max(), rows.min() + rows.max()]) + 1) / 2
    points = np.column_stack([columns, rows]) + 0.5
    to_shares = np.array([width, height]) / max(width, height) / len(figure)
    symbols = _blank_symbols(payload, settings)
    share = Strength.at(settings.robustness).protection

    def is_spared(offsets: np.ndarray) -> bool:
        return any(_spares(one, offsets, share) for one in symbols)

    if width == height and is_spared((points - len(figure) / 2) * to_shares):
        return master
    offsets = (points - centre) * to_shares
    shrink = float(next((one for one in _SHRINKS if is_spared(one * offsets)), 1))
    if not symbols:
        progress.notice(
            "A code this dense has a marker in its middle, so its modules will cross the logo. "
            "A shorter --url leaves the logo whole."
        )
    if shrink == 1 and width == height:
        return master
    if shrink < 1:
        progress.notice(
            f"The logo is at {shrink:.0%} of its size, so that the code can leave it whole. "
            "--fit crop or pad keeps it large."
        )
    side = int(np.clip(max(width, height), *_SIDES))
    zoom = shrink * side / max(width, height)
    small = master.resized((max(round(zoom * width), 1), max(round(zoom * height), 1)))
    x, y = (centre / len(figure) * small.image.size - side / 2).round().astype(int).tolist()
    square = small.framed((x, y, x + side, y + side), master.ink(logo.background))
    return replace(square, dpi=master.dpi and master.dpi * side / max(width, height))


def _blank_symbols(payload: str, settings: CodeSettings) -> list[symbol.Symbol]:
    """The layouts with the most error correction that the settings allow."""
    version = settings.version or _LAST_VERSION
    needed = len(symbol.message_bits(payload, version))
    levels = [settings.level] if settings.level else list(Level)
    roomy = [level for level in levels if needed <= structure.data_capacity(version, level)]
    if not roomy or version > _LAST_VERSION:
        return []
    blank = np.zeros((structure.side_of(version),) * 2, bool)
    turns = range(4) if settings.rotation is None else [settings.turns]
    return [symbol.Symbol(version, roomy[-1], 0, blank, one) for one in turns]


def _spares(blank: symbol.Symbol, offsets: np.ndarray, share: float) -> bool:
    """With `share` of its error correction. `offsets` are the logo's points from the code's centre,
    where its square is 1 wide."""
    places = offsets * (blank.side + 2) + blank.side / 2
    if places.min() < 0 or places.max() >= blank.side:
        return False
    covered: Bits = np.zeros_like(blank.upright)
    covered[places[:, 1].astype(int), places[:, 0].astype(int)] = True
    near = (
        cv2.dilate(covered.astype(np.uint8), np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]], "B")) > 0
    )
    if np.isin(blank.roles[near], (Role.FINDER, Role.ALIGNMENT)).any():
        return False
    return blank.correction_used(covered) <= share


def _cropped_to_faces(master: Master) -> Master:
    """As near to the centre as the largest face allows. Lost lettering gets a notice."""
    size, side = np.array(master.image.size), min(master.image.size)
    if size.max() < 1.05 * side:
        return master
    small = master.picture.copy()
    small.thumbnail((_FACE_SEARCH_SIDE,) * 2, Image.Resampling.HAMMING)
    face = max(find_faces(np.asarray(small)), key=lambda one: one.size, default=None)
    zoom, start = size.max() / max(small.size), (size - side) / 2
    if face:
        centre = zoom * np.array([face.x, face.y])
        room = min(zoom * face.size * _HEAD_ROOM, side / 2)
        start = np.clip(start, centre + room - side, centre - room).clip(0, size - side)
    if _cuts_lettering(small, start / zoom, side / zoom):
        progress.notice(
            "The square crop cuts off lettering or line work. --fit whole --scale 0.5 keeps all "
            "of the picture, and --at places the code on it."
        )
    x, y = start.astype(int).tolist()
    return master.framed((x, y, x + side, y + side)) if face else master


def _cuts_lettering(picture: Image.Image, corner: np.ndarray, side: float) -> bool:
    lettering = find_lettering(np.asarray(picture))
    (left, top), (right, bottom) = np.round([corner, corner + side]).astype(int)
    return bool(lettering.sum() - lettering[top:bottom, left:right].sum() > _NOTICED * side**2)
