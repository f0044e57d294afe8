"""One garment on one wearer: its outline there, and where each pixel comes from."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter1d

from genkit.person import parses
from genkit.person.parses import Label, Part
from genkit.person.warp import light, masks
from genkit.person.warp.body import CROTCH, bare_limb
from genkit.person.warp.canvas import Piece, Texture
from genkit.person.warp.charts import Outline, smoothed
from genkit.person.warp.figure import Limb, ParsedPerson
from genkit.person.warp.garment import Garment, LimbCloth, neck_of
from genkit.person.warp.masks import Coords, Field, Mask, Window, as_coords, ramp

# Within these shares of its own width, a garment follows the outline of the old one.
_MIN_WIDTH, _MAX_WIDTH = 0.88, 1.2
_MAX_STRETCH = 1.25
_FULL_LENGTH = 0.14  # a cuff this near the wrist or ankle is meant to be at it
_THIGH = np.array([0.25])  # v on a leg, just below the crotch
_CHEST = 0.15  # v above which nothing is stretched


def shoulders_of(figure: ParsedPerson) -> Field:
    """The top of the old outline, without any hood, hair or padding."""
    w, crop = figure.w, figure.crop
    line = figure.body.shoulder_line(w.real - neck_of(figure))
    loose = masks.blur(figure.mask_of(Label.HAIR, Label.BAG, Label.SCARF), crop.px(0.03))
    below = w.imag - line + 0.035 * (1 - ramp(loose, 0, 0.5))
    return crop.edge(np.minimum(below, _near_silhouette(figure.depth, w.imag - 0.15)))


def _near_silhouette(depth: Field, freed: Field) -> Field:
    """Depth within the old outline, which lets go as `freed` grows past 0."""
    return np.asarray(depth + 0.006 + 0.5 * np.maximum(freed, 0))


def limb_alpha(
    figure: ParsedPerson, side: int, limb: Limb, outline: Outline, end: float, slack: float = 0.025
) -> Field:
    """`slack` is how far it may stand above the usual line of the shoulders."""
    at, edge, shape = limb.window, figure.crop.edge, figure.crop.shape
    w, trunk = limb.w[at], figure.w[at]
    across = outline.across(w, 0.05).clip(-1, 1)
    depth = np.minimum(outline.depth(w), end - 0.015 * across**2 - w.imag)
    if limb.leg:
        return masks.placed(edge(depth) * ramp(trunk.imag, 1.0, 1.15), at, shape)
    radius = float(outline.at(outline.high, np.array(0.03)))
    above = np.minimum(w.imag - 0.03, 0)
    cap = max(radius, 0.1) - masks.hypot(np.maximum(w.real, 0), 0.75 * above)
    depth = np.where(w.imag < 0.03, np.minimum(depth, cap), depth)
    shoulder, elbow = figure.body.upright(np.array(limb.chart.joints[:2]))
    if (elbow - shoulder).imag > 0.3:  # it hangs
        line = figure.body.shoulder_line(trunk.real * (1 - 3 * slack)).clip(None, 0.03)
        depth = np.minimum(depth, np.maximum(trunk.imag - line + slack, w.imag - 0.3))
    depth = np.minimum(depth, _near_silhouette(figure.depth[at], (w.imag - 0.08) * limb.shown))
    seam = ramp(figure.armhole(limb.w, side, at), -0.015, 0.01)
    return masks.placed(edge(depth) * seam, at, shape)


def limb_shadow(limb: Limb) -> Field:
    """None where it joins the trunk. Further down, a sleeve would be lost without one."""
    return ramp(limb.w.imag, 0.12, 0.3) * (0.5 if limb.leg else 1.1)


@dataclass(frozen=True, eq=False)
class GarmentWarp:
    wearer: ParsedPerson
    garment: Garment
    shoulders: Field
    light: tuple[Field, Field]
    beneath: Mask  # the wearer's own clothes that it must go round
    hem: float | None = None  # where it must end, if not at its own length
    jacket_hem: float | None = None  # down to which it must stay inside the old outline

    def trunk(self) -> Piece:
        wearer, garment = self.wearer, self.garment
        w, chart = wearer.w, garment.chart
        outline = self._trunk_outline()
        coords = self._trunk_coords(outline)
        hem = np.interp(coords.real, chart.columns, garment.hem)
        if self.hem is not None:
            own = (hem - garment.length) * (0.3 if garment.tucked else 1)
            hem = self.hem + own.clip(-0.02, 0.05)
        if self.hem is not None or garment.wrap < 1:  # round a body, a straight hem sags and waves
            hem += 0.03 * np.cos(w.real * 4.5) + 0.005 * np.sin(w.real * 23 + 1) - 0.01
        depth = np.minimum(outline.depth(w), hem - w.imag)
        if garment.part is Part.BOTTOM:
            depth = np.minimum(depth, w.imag - garment.waist - 0.02 * (1 - (w.real / 0.3) ** 2))
        covered = ramp(chart.look_up(garment.coverage, coords), 0.4, 0.6)
        alpha = wearer.crop.edge(depth) * covered * self.shoulders
        texture = Texture(garment.crop, chart.to_xy(coords), self._trunk_cloth())
        return Piece(alpha, garment.label, texture, self._shade(outline.across(w, 0.05)), 1)

    def _trunk_cloth(self) -> Mask:
        """Without a sleeve that lies across it."""
        garment, cloth = self.garment, self.garment.cloth
        if garment.part is not Part.BOTTOM and garment.wrap == 1:
            for tube in garment.tubes:
                w = tube.chart.over(cloth.shape)
                along = (w.imag > 0.2) & (w.imag < tube.end)
                cloth = cloth & ~(along & (tube.outline.depth(w) > 0))
        return cloth

    def _trunk_outline(self) -> Outline:
        wearer, garment = self.wearer, self.garment
        bare, old = wearer.body.bare_trunk(), wearer.trunk_outline(wearer.silhouette)
        above_hips = ramp(bare.rows, 1.2, 0.8)
        own = garment.outline.radius * garment.wrap * wearer.body.breadth / garment.breadth
        # Beside the arms, some of a sleeve is easily taken for the trunk.
        own = smoothed(masks.lerp(own, np.minimum(own, 1.3 * bare.radius), above_hips), 0.08)
        flare = bare.rows * (0.2 if garment.label in (Label.COAT, Label.UPPER_CLOTHES) else 0.5)
        own[bare.rows > 0.6] = (
            np.minimum.accumulate((own - flare)[bare.rows > 0.6]) + flare[bare.rows > 0.6]
        )
        waist = (bare.rows > 0.35) & (bare.rows < 0.9)
        size = np.clip(np.median(old.radius[waist] / bare.radius[waist]) / 1.15, 1, 1.5)
        least = np.maximum(_MIN_WIDTH * own, np.minimum(bare.radius * size, old.radius))
        # A slit between trunk and arm would have to be filled with made-up background.
        most = np.maximum(_MAX_WIDTH * size * own, 1.5 * bare.radius * above_hips)
        most = masks.lerp(1.15 * bare.radius, most, ramp(bare.rows, 0.2, 0.5))  # nothing padded
        if garment.part is not Part.BOTTOM or not garment.tubes:  # a skirt hangs as it is cut
            most = masks.lerp(most, size * own, ramp(bare.rows, 1, 1.35))
            least = masks.lerp(least, own, ramp(bare.rows, 1, 1.35))
        outline = old.clamp_radius(least, np.maximum(most, least)).widened(0.006)
        if garment.crop is wearer.crop:
            outline = garment.outline.joined(
                bare.widened(masks.lerp(-0.2, 0, ramp(bare.rows, 1.4, 1.2)))
            )
        if garment.part is not Part.BOTTOM:
            outline = outline.joined(
                bare.widened(masks.lerp(-0.1, 0.03, ramp(bare.rows, 0.4, 0.05)))
            )
        covered = self.beneath
        if garment.part is not Part.BOTTOM or not garment.tubes:
            covered = covered | wearer.legs[0].mask | wearer.legs[1].mask
        inner = wearer.trunk_outline(covered).clamp_radius(0 * own, most + 0.12)
        outline = _around(outline, inner, wearer.body.trunk.unwrap(covered & ~wearer.in_front))
        edges = [-outline.low, outline.high]
        if garment.crop is not wearer.crop and garment.length > 1.4:  # a skirt has no bumps
            draped = (smoothed(maximum_filter1d(edge, 21), 0.1) for edge in edges)
            edges = [
                masks.lerp(a, b, ramp(bare.rows, 0.9, 1.2))
                for a, b in zip(edges, draped, strict=True)
            ]
        if garment.crop is not wearer.crop and garment.part is Part.BOTTOM and garment.tubes:
            edges = self._tapered_to_legs(edges)
        if self.jacket_hem is not None:
            rows = np.minimum(bare.rows, self.jacket_hem - 0.1)
            free = 0.45 * (bare.rows - rows) - 0.01
            edges = [
                np.minimum(a, old.at(b, rows) + free)
                for a, b in zip(edges, (-old.low, old.high), strict=True)
            ]
        return Outline(bare.rows, -edges[0], edges[1])

    def _tapered_to_legs(self, edges: list[Field]) -> list[Field]:
        """The hips of trousers lead into their legs, however an old skirt flared."""
        trunk, bare, tapered = self.wearer.body.trunk, self.wearer.body.bare_trunk(), []
        for side, (edge, limb) in enumerate(zip(edges, self.wearer.legs, strict=True)):
            outline = self._tube_outline(limb, self._cloth_for(side))
            thigh = as_coords(outline.at(outline.high, _THIGH), _THIGH)
            outer = trunk.to_uv(limb.chart.to_xy(thigh))[0]
            widest = limb.chart.side * outer.real + 0.2 * np.abs(outer.imag - trunk.rows)
            tapered.append(np.minimum(edge, np.maximum(widest, bare.radius)))
        return tapered

    def _trunk_coords(self, outline: Outline) -> Coords:
        """In the garment's chart: by the shoulders at the top, and by the outline lower down."""
        garment, w = self.garment, self.wearer.w
        v = w.imag
        if self.hem is not None and self.hem > garment.length > _CHEST + 0.1:
            stretch = min((self.hem - _CHEST) / (garment.length - _CHEST), _MAX_STRETCH)
            v = np.minimum(v, _CHEST + (v - _CHEST) / stretch)
        u = _across(garment.outline, outline.across(w, 0.2), v, garment.wrap, 0.2)
        if garment.part is not Part.BOTTOM:
            ratio = garment.breadth / self.wearer.body.breadth
            shift = (garment.neck - neck_of(self.wearer) * ratio) * ramp(np.abs(w.real), 0.35, 0.1)
            u = masks.lerp(w.real * ratio + shift, u, ramp(v, -0.05, 0.55))
        return as_coords(u, v)

    def tube(self, side: int) -> Piece:
        wearer, garment = self.wearer, self.garment
        limb = (wearer.legs if garment.part is Part.BOTTOM else wearer.arms)[side]
        tube = self._cloth_for(side)
        end = tube.end + tube.drop
        if end > limb.last - _FULL_LENGTH:
            old = limb.reach if limb.reach > limb.last - _FULL_LENGTH else limb.last - 0.03
            end = old + 0.015
        at, shape = limb.window, wearer.crop.shape
        w, outline = limb.w[at], self._tube_outline(limb, tube)
        v = w.imag + (tube.end - 0.01 - end) * ramp(w.imag, 0.1, max(end, 0.2))
        u = _across(tube.outline, outline.across(w, 0.12), v, garment.wrap, 0.12)
        coords = tube.chart.to_xy(as_coords(u, v))
        if tube.seen < 0.3:  # cut from the trunk's cloth instead
            start = CROTCH - 0.3 if limb.leg else 0.15
            coords = garment.chart.to_xy(
                (2 * side - 1) * (u + 0.13) + 1j * (start + 0.6 - np.abs(v - 0.6))
            )
        alpha = limb_alpha(wearer, side, limb, outline, end)
        texture = Texture(garment.crop, masks.placed(coords, at, shape, -1), garment.cloth)
        shade = masks.placed(self._shade(outline.across(w, 0.05), at), at, shape, 1)
        return Piece(alpha, garment.label, texture, shade, limb_shadow(limb))

    def _cloth_for(self, side: int) -> LimbCloth:
        tube, other = self.garment.tubes[side], self.garment.tubes[1 - side]
        return other if tube.seen < 0.6 * other.seen else tube

    def _tube_outline(self, limb: Limb, tube: LimbCloth) -> Outline:
        wearer, bare = self.wearer, bare_limb(limb.leg)
        old = wearer.limb_outline(limb, limb.mask)
        own = smoothed(tube.outline.radius, 0.05) * self.garment.wrap
        own = own.clip(bare.radius + 0.005, bare.radius + (0.14 if limb.leg else 0.075))
        if not limb.leg:  # a shoulder and a cuff are narrow, whatever lay beside it in the photo
            ease = np.interp(bare.rows, (0.05, 0.4, 0.55, 0.95), (0.015, 0.06, 0.06, 0.025))
            own = np.minimum(own, bare.radius + ease)
        least = np.maximum(_MIN_WIDTH * own, np.minimum(bare.radius + 0.015, old.radius))
        most = np.maximum(_MAX_WIDTH * own + 0.01, least)
        if limb.leg and tube.end > limb.reach + 0.2:  # old shorts' hem would show as a step
            most = masks.lerp(most, least, ramp(bare.rows, 0.15, max(limb.reach, 0.45)))
        outline = old.clamp_radius(least, most).widened(0.005)
        covered = limb.mask & (self.beneath | wearer.mask_of(*parses.SKIN, Label.SOCKS))
        inner = wearer.limb_outline(limb, covered, 0).clamp_radius(0 * own, bare.radius + 0.08)
        return _around(outline, inner, limb.chart.unwrap(covered))

    def _shade(self, across: Field, at: Window = masks.EVERYWHERE) -> Field:
        """A worn garment brings folds of its own; a flat one has none, and is not yet round."""
        broad, folds = (field[at] for field in self.light)
        flat = self.garment.wrap < 1
        relief = (0.4 if flat else 0.15) * light.roundness(across)
        return np.asarray(np.exp(0.7 * broad + (0.85 if flat else 0.45) * folds + relief))


def _around(outline: Outline, inner: Outline, present: Mask) -> Outline:
    """Wide enough for what is inside it, in the rows where that is `present`."""
    near = ramp(smoothed((present.sum(axis=1) > 3).astype(float), 0.05), 0, 0.45)
    return outline.joined(inner.widened(masks.lerp(-0.2, 0.013, near))).smoothed(0.015)


def _across(outline: Outline, share: Field, v: Field, wrap: float, sigma: float) -> Field:
    """u at a `share` of the half width. Flat cloth curves away at its sides, as on a cylinder."""
    centre, radius = outline.centre_and_radius(v, sigma)
    share, within = share.clip(-3, 3), share.clip(-1, 1)
    cubed = within * within * within  # `**` is thirty times as slow
    return np.asarray(centre + radius * (wrap * share + (0.93 - wrap) * cubed))
