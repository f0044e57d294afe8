"""A figure's picture and its parse, drawn stroke for stroke together."""

import itertools
from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageDraw

from genkit.mini.figures.figure import (
    CANVAS,
    SIDES,
    Appearance,
    Colour,
    FigurePose,
    Garment,
    Limb,
    blend,
)
from genkit.person.parses import LIP, resize
from genkit.person.photos import Photo

_SUPERSAMPLING = 3  # drawn this much larger, for smooth edges
_WAIST, _HEM, _SHOULDER = 0.3, -0.14, 1.09  # up the torso
_FLOOR = 215


class _Pen:
    def __init__(self, wall: Colour, scale: float) -> None:
        size = CANVAS[0] * _SUPERSAMPLING, CANVAS[1] * _SUPERSAMPLING
        self.picture, self.labels = Image.new("RGB", size, wall), Image.new("L", size)
        self._draws = ImageDraw.Draw(self.picture), ImageDraw.Draw(self.labels)
        self._scale = scale

    def _fills(self, colour: Colour, label: str) -> list[tuple[ImageDraw.ImageDraw, Colour | int]]:
        return [(self._draws[0], colour), (self._draws[1], list(LIP).index(label))]

    def polygon(self, corners: Iterable[complex], colour: Colour, label: str) -> None:
        places = [
            (corner.real * _SUPERSAMPLING, corner.imag * _SUPERSAMPLING) for corner in corners
        ]
        for draw, fill in self._fills(colour, label):
            draw.polygon(places, fill)

    def disc(self, middle: complex, radius: float, colour: Colour, label: str) -> None:
        for draw, fill in self._fills(colour, label):
            draw.circle(
                (middle.real * _SUPERSAMPLING, middle.imag * _SUPERSAMPLING),
                radius * self._scale * _SUPERSAMPLING,
                fill,
            )

    def limb(
        self, limb: Limb, reach: float, radii: tuple[float, float], colour: Colour, label: str
    ) -> None:
        """From its root to `reach`, where 1 is the middle joint and 2 the end."""
        for number, (start, end) in enumerate(itertools.pairwise(limb)):
            if (share := min(reach - number, 1)) > 0:
                first, last = np.interp([number, number + share], (0, 2), radii).tolist()
                stop = start + share * (end - start)
                across = 1j * self._scale * (end - start) / abs(end - start)
                self.disc(start, first, colour, label)
                wide, narrow = first * across, last * across
                sides = start + wide, stop + narrow, stop - narrow, start - wide
                self.polygon(sides, colour, label)


def draw(look: Appearance, pose: FigurePose) -> Photo:
    pen = _Pen(look.wall, pose.scale)
    floor = [complex(x, y) for x, y in ((0, _FLOOR), (CANVAS[0], _FLOOR), CANVAS, (0, CANVAS[1]))]
    pen.polygon(floor, blend(look.wall, (60, 50, 50), 0.2), "background")
    _hair_behind(pen, look.hair, pose)
    for side, name in zip(SIDES, ("right", "left"), strict=True):
        leg = pose.leg(side)
        pen.limb(leg, 2, (9.5, 5), look.skin, f"{name}leg")
        pen.limb(
            (leg[2] + 3j, leg[2] + 4j + 7 * side, leg[2]), 1, (6, 5), look.shoes, f"{name}shoe"
        )
        pen.disc(leg[2] + 4j + 7 * side, 5, look.shoes, f"{name}shoe")
    for garment in (_top, _bottom) if look.tucked else (_bottom, _top):
        garment(pen, look, pose)
    if look.jacket:
        for side in SIDES:
            panel = ((7, _SHOULDER + 0.02), (22, _SHOULDER), (22, 0.4), (24, -0.2), (10, -0.2))
            pen.polygon([pose.on_torso(side * x, y) for x, y in panel], look.jacket.colour, "coat")
    _head(pen, look, pose)
    _arms(pen, look, pose)
    parse = resize(np.asarray(pen.labels), CANVAS)
    return Photo(pen.picture.reduce(_SUPERSAMPLING), pose.points(), parse)


def _band(
    pose: FigurePose, low: float, high: float, half_widths: tuple[float, ...]
) -> list[complex]:
    """The torso between two heights. `half_widths` are at the hem, the waist and the shoulders."""
    heights = [low, *([_WAIST] if low < _WAIST < high else []), high]
    edge = list(
        zip(np.interp(heights, (_HEM, _WAIST, _SHOULDER), half_widths), heights, strict=True)
    )
    return [pose.on_torso(x, y) for x, y in edge + [(-x, y) for x, y in reversed(edge)]]


def _top(pen: _Pen, look: Appearance, pose: FigurePose) -> None:
    top, widths = look.top, (21.5, 17, 19)
    hem = _WAIST - 0.02 if look.tucked else _HEM
    pen.polygon(_band(pose, hem, _SHOULDER, widths), top.colour, "upperclothes")
    bands = {"stripes": [(y, y + 0.14) for y in (-0.04, 0.24, 0.52, 0.8)], "band": [(0.55, 0.82)]}
    for low, high in bands.get(top.style, []):
        if high > hem:
            pen.polygon(_band(pose, max(low, hem), high, widths), top.trim, "upperclothes")
    if top.style == "spot":
        pen.disc(pose.on_torso(0, 0.65), 10, top.trim, "upperclothes")


def _bottom(pen: _Pen, look: Appearance, pose: FigurePose) -> None:
    bottom = look.bottom
    label = "skirt" if bottom.style == "skirt" else "pants"
    pen.polygon(_band(pose, _HEM, _WAIST, (20, 17, 17)), bottom.colour, label)
    hems = []
    for side in SIDES:
        hip, knee, _ = leg = pose.leg(side)
        pen.limb(leg, bottom.reach, (10.5, 7), bottom.colour, label)
        hems.append(hip + (knee - hip) * (bottom.reach - 0.27j * side))
    if bottom.style == "skirt":
        waist = [pose.on_torso(17 * side, _WAIST - 0.1) for side in SIDES]
        pen.polygon([*waist, *reversed(hems)], bottom.colour, label)


def _arms(pen: _Pen, look: Appearance, pose: FigurePose) -> None:
    for side, name in zip(SIDES, ("right", "left"), strict=True):
        arm = pose.arm(side)
        pen.limb(arm, 2, (6, 4), look.skin, f"{name}arm")
        pen.disc(arm[2], 5.5, look.skin, f"{name}arm")
        sleeve = look.jacket or look.top
        shaded = blend(sleeve.colour, (0, 0, 0), 0.1)
        pen.limb(arm, sleeve.reach, (7.5, 5.5), shaded, "coat" if look.jacket else "upperclothes")


def _hair_behind(pen: _Pen, hair: Garment, pose: FigurePose) -> None:
    discs: dict[str, list[tuple[float, float, float]]] = {
        "short": [(0, 3, 16.5)],
        "long": [(0, 2, 18), (-9, -10, 11), (9, -10, 11)],
        "curls": [(0, 6, 19), (-13, 3, 11), (13, 3, 11)],
        "bun": [(0, 3, 16.5), (0, 21, 7.5)],
    }
    for across, up, radius in discs[hair.style]:
        pen.disc(pose.on_head(across, up), radius, hair.colour, "hair")


def _head(pen: _Pen, look: Appearance, pose: FigurePose) -> None:
    neck = pose.on_torso(0, 1.06), pose.on_head(0, 0), 0j
    pen.limb(neck, 1, (6, 6), blend(look.skin, (0, 0, 0), 0.08), "face")
    pen.disc(pose.on_head(0, -1), 14.5, look.skin, "face")
    fringe = ((-15, 3), (-11, 13), (0, 16), (11, 13), (15, 3), (7, 7), (-7, 7))
    pen.polygon(itertools.starmap(pose.on_head, fringe), look.hair.colour, "hair")
    for side in SIDES:
        pen.disc(pose.on_head(6 * side, 0), 2.1, (25, 20, 25), "face")
    smile = itertools.starmap(pose.on_head, ((-5, -7), (5, -7), (3, -10), (-3, -10)))
    pen.polygon(smile, blend(look.skin, (150, 20, 30), 0.6), "face")
