"""Drawn people on disk, for the tests of pose transfer and try-on."""

from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image

from genkit.mini.figures.drawing import draw
from genkit.mini.figures.figure import Appearance, FigurePose, Garment
from genkit.person.data import tables
from genkit.person.data.writing import SplitWriter

RED, GREEN, BLUE, YELLOW = (200, 30, 30), (30, 160, 60), (30, 50, 190), (235, 210, 40)
STANDING = FigurePose()
JUMPING = FigurePose(arms=((125, 20), (125, 20)), legs=((25, -10), (25, -10)))


def garment(colour, style="plain", reach=0.55):
    return Garment(colour, (255, 255, 255), style, reach)


def look(top=RED, bottom=BLUE, **changes):
    """`top` and `bottom` are garments, or only their colours."""
    top = top if isinstance(top, Garment) else garment(top)
    bottom = bottom if isinstance(bottom, Garment) else garment(bottom, "trousers", 1.85)
    plain = {"top": top, "bottom": bottom, "jacket": None}
    return replace(Appearance.random(Random(3)), **plain | {"tucked": False} | changes)


def saved(name, stance=STANDING, **changes):
    """`name.png` in the working folder, with its annotations."""
    photo = draw(look(**changes), stance)
    SplitWriter(Path(), "", ".").add(f"{name}.png", photo)
    return photo


def write_annotations(path, annotations):
    rows = [
        (name, *(str(np.nan_to_num(points[:, axis], nan=-1).tolist()) for axis in (1, 0)))
        for name, points in annotations.items()
    ]
    tables.write_rows(Path(path), tables.ANNOTATION_COLUMNS, rows, ":")


def levels(picture):
    return np.asarray(
        (Image.open(picture) if isinstance(picture, Path) else picture).convert("RGB"), int
    )


def colour_at(picture, point, canvas=(176, 256)):
    pixels = levels(picture)
    x, y = np.multiply((point.real, point.imag), pixels.shape[1::-1]) // canvas
    return pixels[int(y), int(x)]


def is_near(found, colour, within=45):
    return np.abs(np.subtract(found, colour)).max() < within
