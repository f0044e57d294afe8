"""Arms, neck and legs that the old clothes hid, in the wearer's own skin."""

from functools import cached_property

import cv2
import numpy as np

from genkit.person import parses
from genkit.person.parses import Label
from genkit.person.warp import light, masks
from genkit.person.warp.body import WAIST, WRIST, bare_limb
from genkit.person.warp.canvas import Piece, Texture
from genkit.person.warp.charts import Outline, smoothed
from genkit.person.warp.figure import Limb, ParsedPerson
from genkit.person.warp.garment import neck_of
from genkit.person.warp.masks import Coords, Field, Mask, as_coords, ramp

_NECK = 0.09  # half its width
_WARMTH = np.array([0.88, 1.03, 1.09], np.float32)  # skin reddens in shadow


class Skin:
    def __init__(self, figure: ParsedPerson, erased: Mask, broad_light: Field) -> None:
        self._figure, self._light, crop = figure, broad_light, figure.crop
        self._real = masks.erode(figure.mask_of(*parses.SKIN) & ~erased, crop.px(0.012))
        # It fades into real skin, and stops short of anything else.
        beside = masks.dilate(erased, crop.px(0.02)) & figure.mask_of(*parses.SKIN) & ~figure.face
        self._room = np.maximum(
            erased, ramp(masks.blur(erased, crop.px(0.012)), 0.05, 0.5) * beside
        )
        self.tone = _tone(crop.pixels, self._real, figure)
        self._side_light = _side_light(crop.pixels, self._real & figure.face)

    def trunk(self, shoulders: Field, donor: ParsedPerson | None, top: Piece | None) -> Piece:
        """`donor` wore the `top`, and lends the shading of their own neck and chest."""
        figure, w = self._figure, self._figure.w
        edge, u, v = figure.crop.edge, w.real - neck_of(figure), w.imag
        bare = figure.body.bare_trunk()
        outline = figure.trunk_outline(figure.silhouette).clamp_radius(
            0.8 * bare.radius, bare.radius
        )
        below = v - np.maximum(figure.body.shoulder_line(u), -0.21 + 0.3 * np.abs(u)) - 0.01
        chest = edge(np.minimum(outline.depth(w), np.minimum(below, WAIST + 0.15 - v)))
        neck = edge(np.minimum(_NECK - np.abs(u), 0.25 - np.abs(v + 0.25))) * figure.silhouette
        on_neck = ramp(v, -0.1, -0.2)
        relief = masks.lerp(
            0.3 * light.roundness(outline.across(w, 0.1)), 0.5 * light.roundness(u / _NECK), on_neck
        )
        chin = masks.remap(figure.face, figure.z - 1j * figure.crop.px(0.05))
        relief -= 0.35 * masks.blur(chin, figure.crop.px(0.03))
        collarbones = v + 0.07 + 0.15 * np.abs(u)
        relief += 0.035 * np.sin(collarbones * 50) * np.exp(-((collarbones / 0.06) ** 2))
        relief += 0.5 * self._side_light * (u / masks.lerp(0.35, _NECK, on_neck)).clip(-1, 1)
        if donor and top and isinstance(top.paint, Texture):
            bare_skin = donor.mask_of(*parses.SKIN) & ~donor.face & ~donor.in_front
            relief = _borrowed(relief, donor, bare_skin, top.paint.coords)
        alpha = np.maximum(chest * shoulders, neck) * self._room
        return self._piece(
            alpha, Label.FACE, relief, self._real & ~figure.face & ~figure.in_front, 0.05
        )

    def limb(
        self, limb: Limb, alpha: Field, label: Label, donor: ParsedPerson | None = None
    ) -> Piece:
        w = limb.w[limb.window]
        across, v = self.outline(limb).across(w, 0.03), w.imag
        inner = 1 - across.clip(-1, 1)
        sheen = 0.05 + 6 / self.tone.mean()  # it stands out more on dark skin
        relief = 0.7 * light.roundness(across - 0.15) + sheen * np.exp(-6 * (across - 0.2) ** 2)
        relief -= 0.06
        # The shoulder catches the light, with a hollow under it and another at the middle joint.
        for at, spread, depth in (
            (0.02, 0.1, -0.07),
            (0.24, 0.06, 0.035),
            (limb.chart.stations[1], 0.06, 0.08),
        ):
            relief -= depth * inner * np.exp(-(((v - at + 0.04 * across) / spread) ** 2))
        relief += 0.6 * self._side_light * limb.chart.side * across.clip(-1, 1)
        if donor:
            same = donor.arms[limb.chart.side > 0]
            arm = max(donor.arms, key=lambda one: one.skin.sum() * (1 + 0.5 * (one is same)))
            theirs = donor.limb_outline(arm, arm.skin, 0).smoothed(0.06)
            u = theirs.at(theirs.centre, v) + 0.85 * across.clip(-1, 1) * theirs.at(
                theirs.radius, v
            )
            bare_skin = arm.skin & (arm.w.imag < WRIST - 0.15)  # above any watch
            relief = _borrowed(relief, donor, bare_skin, arm.chart.to_xy(as_coords(u, v)))
        relief = masks.placed(relief, limb.window, alpha.shape)
        return self._piece(alpha * self._room, label, relief, self._real & limb.skin)

    def shaded_as(self, donor: ParsedPerson, skin: Mask, coords: Coords) -> Field:
        relief = _borrowed(np.zeros(coords.shape, np.float32), donor, skin, coords)
        return self._lit(1.3 * relief - 0.06)

    def head(self, w: Coords, hairline: Field) -> Piece:
        """`w` is in torso lengths from between the eyes. It fades into the face by `hairline`."""
        figure, across = self._figure, w.real / 0.145
        depth = 0.145 * (1 - np.hypot(across, (w.imag - 0.01) / 0.215))
        alpha = np.maximum(figure.crop.edge(depth) * self._room, hairline)
        real = self._real & figure.face & (hairline < 0.7) & ~figure.mask_of(Label.SUNGLASSES)
        return self._piece(alpha, Label.FACE, 0.5 * light.roundness(across), real)

    def hand(self, w: Coords, label: Label) -> Piece:
        """A plain one, for an arm that has come out of a pocket."""
        v = w.imag - WRIST
        u = w.real + 1.2 * np.maximum(v - 0.12, 0) ** 2  # relaxed fingers curl inwards
        radius = np.interp(v, (-0.1, 0.01, 0.14, 0.26, 0.32), (0.046, 0.042, 0.057, 0.04, 0.012))
        thumb = 0.022 - np.hypot(u + 0.03 + 0.35 * v.clip(0.03, 0.17), v - v.clip(0.03, 0.17))
        depth = np.maximum(np.minimum(radius - np.abs(u), 0.21 - np.abs(v - 0.11)), thumb)
        fingers = ramp(v, 0.15, 0.2) * np.sin(u / radius * 2 * np.pi) ** 2
        relief = (
            0.7 * light.roundness(u / radius) + 0.14 * fingers - 0.25 * ramp(v, 0.13, 0.3) - 0.04
        )
        return Piece(self._figure.crop.edge(depth), label, self._lit(relief))

    def outline(self, limb: Limb) -> Outline:
        """The real limb's where it shows, and a usual one that leads into it."""
        bare, figure = bare_limb(limb.leg), self._figure
        skin = limb.skin | limb.mask & figure.mask_of(Label.SOCKS, *parses.SHOES)
        real = figure.limb_outline(limb, skin, ease=0)
        dressed = figure.limb_outline(limb, limb.mask)
        width = limb.chart.unwrap(skin).sum(axis=1) / 200
        shows = (
            (width > 0.6 * bare.radius)
            & (width > 0.8 * real.radius)
            & (bare.rows < limb.last + 0.1)
        )
        centre, scale = smoothed(dressed.centre, 0.15).clip(-0.04, 0.04), np.ones(len(shows))
        if shows.any():
            near = ramp(smoothed(shows.astype(float), 0.15), 0, 0.3)
            centres, scales = (
                np.interp(bare.rows, bare.rows[shows], values[shows])
                for values in (real.centre, real.radius / bare.radius)
            )
            centre = masks.lerp(centre, centres, near)
            scale = masks.lerp(1, scales.clip(0.8, 1.3), near)
        radius = np.minimum(
            bare.radius * smoothed(scale, 0.06), smoothed(dressed.radius, 0.1) + 0.01
        )
        return Outline.around(bare.rows, smoothed(radius, 0.03), smoothed(centre, 0.05))

    def _piece(
        self, alpha: Field, label: Label, relief: Field, real: Mask, reach: float = 0.15
    ) -> Piece:
        """Near real skin it takes that skin's brightness, and right beside it its colour too."""
        crop = self._figure.crop
        at = masks.window_of((alpha > 0) | real, round(crop.px(2 * reach)) + 2)
        colours, real = self._lit((relief + 0.6 * self._light)[at]), real[at]
        if real.any():
            ratio = (crop.pixels[at] + 4) / (colours + 4)
            for sigma, enough, share, hue in ((reach, 0.12, 0.6, 0.4), (0.025, 0.3, 0.9, 0.8)):
                near = masks.rgb(ramp(masks.blur(real, crop.px(sigma)), 0, enough))
                found = masks.local_mean(ratio, real, crop.px(sigma)).clip(0.55, 1.5)
                found = masks.lerp(masks.rgb(masks.grey(found)), found, hue)
                change = masks.lerp(1, found, share * near)
                colours, ratio = colours * change, ratio / change
        return Piece(alpha, label, masks.placed(colours * self._mottle[at], at, crop.shape))

    def _lit(self, relief: Field) -> Field:
        relief = relief.astype(np.float32)
        channels = zip(self.tone, _WARMTH, strict=True)
        return np.asarray(cv2.merge([tone * np.exp(relief * warmth) for tone, warmth in channels]))

    @cached_property
    def _mottle(self) -> Field:
        crop = self._figure.crop
        noise = np.random.default_rng(0).standard_normal(crop.shape, np.float32)
        mottle = sum(masks.blur(noise, crop.px(s)) * crop.px(s) * 0.06 for s in (0.005, 0.025))
        return masks.rgb(1 + np.asarray(mottle))


def _borrowed(relief: Field, donor: ParsedPerson, skin: Mask, coords: Coords) -> Field:
    """Real muscles, collarbones and shadows, wherever the donor's own `skin` shows at `coords`."""
    px = donor.crop.px
    skin = masks.erode(skin, px(0.008))
    if skin.sum() < px(0.1) ** 2:
        return relief
    logs = np.log(masks.grey(donor.crop.pixels) + 15)
    lit = np.percentile(logs[skin], 60)
    detail = logs - masks.lerp(lit, masks.local_mean(logs, skin, px(0.2)), 0.6)
    theirs = masks.local_mean(0.4 * np.tanh(detail / 0.45), skin, max(px(0.004), 0.6))
    theirs = np.where(skin, theirs, masks.local_mean(theirs, skin, px(0.025)))
    trust = masks.remap(ramp(masks.blur(skin, px(0.025)), 0.1, 0.5), coords)
    return np.asarray(masks.lerp(relief, masks.remap(theirs, coords) + 0.35 * relief, trust))


def _side_light(pixels: Field, face: Mask) -> float:
    """The logarithm of how much brighter the face is on the picture's right."""
    columns, grey = np.nonzero(face)[1], pixels[face].mean(axis=-1) + 15
    right = columns > np.median(columns) if len(columns) > 50 else columns < 0
    if not right.any():
        return 0
    return float(
        np.clip(np.log(np.percentile(grey[right], 65) / np.percentile(grey[~right], 65)), -0.4, 0.4)
    )


def _tone(pixels: Field, real: Mask, figure: ParsedPerson) -> Field:
    """Of the lit part, which leaves out eyes, a beard and shadows, but not of the highlights."""
    tones, weights = [], []
    arms, legs = (real & figure.mask_of(*labels) for labels in (parses.ARMS, parses.LEGS))
    for mask, most in ((real & figure.face, 0.05), (arms, 0.05), (legs, 0.002)):  # tights deceive
        if mask.sum() > 20:
            grey = pixels[mask].mean(axis=1)
            low, high = np.percentile(grey, (50, 85))
            tones.append(pixels[mask][(grey >= low) & (grey <= high)].mean(axis=0))
            weights.append(min(mask.sum() / figure.crop.unit**2, most))
    return np.asarray(np.average(tones, 0, weights) if tones else (170, 130, 110), np.float32)
