"""A person in a photo, divided into head, trunk, arms and legs.

Geometry is worked out on a small copy. Only colours are taken at the photo's own size.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image
from scipy import ndimage

from genkit.person import keypoints, parses
from genkit.person.keypoints import Joint
from genkit.person.parses import Label, Parse, Part
from genkit.person.photos import Photo
from genkit.person.warp import masks
from genkit.person.warp.body import ANKLE, WRIST, Body, bare_limb
from genkit.person.warp.charts import STEP, LimbChart, Outline, smoothed, window_on
from genkit.person.warp.masks import Coords, Field, Mask, Window, ramp
from genkit.runtime.errors import InputError

WORKING_UNIT = 240  # pixels of a torso, at most
_CARRIED = (Label.BAG, Label.SCARF)
_SCRAP = 0.06  # square torso lengths


class Crop:
    """A box of a photo, at its own size and at the working size."""

    def __init__(self, image: Image.Image, box: tuple[int, int, int, int], unit: float) -> None:
        self.box, self.full = box, np.asarray(image.crop(box))
        scale = min(1, WORKING_UNIT / unit)
        self.shape = tuple(max(round(side * scale), 1) for side in self.full.shape[:2])
        self.pixels = masks.resize(self.full, self.shape).astype(np.float32)
        self.zoom = np.divide(self.full.shape[1::-1], self.shape[::-1])  # x and y
        self.unit = unit * scale

    def working(self, labels: Parse) -> Parse:
        left, top, right, bottom = self.box
        return parses.resize(labels[top:bottom, left:right], (self.shape[1], self.shape[0]))

    def px(self, length: float) -> float:
        return length * self.unit

    def edge(self, depth: Field) -> Field:
        """Opacity from the distance inside an outline, as soft as an edge in a photo."""
        return ramp(depth * self.unit, -0.8, 0.8)


@dataclass(frozen=True, eq=False)
class Limb:
    chart: LimbChart
    w: Coords  # at each pixel
    mask: Mask
    skin: Mask
    reach: float  # v at which cloth ends
    shown: bool  # whether its middle joint does
    leg: bool

    @cached_property
    def window(self) -> Window:
        return window_on(self.w)

    @property
    def last(self) -> float:
        return ANKLE if self.leg else WRIST

    @property
    def has_hand(self) -> bool:
        return bool((self.skin & (self.w.imag > WRIST)).sum() > (0.075 * self.chart.unit) ** 2)


class ParsedPerson:
    def __init__(self, photo: Photo, margin: float = 0.9, in_two_pieces: bool = False) -> None:
        """`margin` is the room around the person, in torso lengths.

        `in_two_pieces` says that the skirt is a dress's lower half, with the ends of its sleeves.
        """
        if photo.parse is None:
            raise InputError(f"{photo.name} was read without its parse, which the warp needs.")
        keypoints.require_upright(photo.points, photo.name)
        self.photo, self.name = photo, photo.name
        unit = Body.of(photo.points, photo.name).unit
        found = np.reshape(Image.fromarray(photo.parse).getbbox() or (0, 0, 1, 1), (2, 2))
        corners = (found + np.array([[-1], [1]]) * round(margin * unit)).clip(0, photo.image.size)
        self.crop = crop = Crop(photo.image, tuple(corners.ravel().tolist()), unit)
        self.body = Body.of((photo.points - corners[0] + 0.5) / crop.zoom - 0.5, photo.name)
        self.z = masks.pixel_grid(crop.shape)
        self.w = self.body.trunk.to_uv(self.z)
        parsed = crop.working(photo.parse)
        self.labels = self._tidied(parsed)
        self.doubtful = (parsed != self.labels) & parses.mask_of(parsed, _CARRIED)
        if in_two_pieces:
            skirt = self.labels == Label.SKIRT
            self.labels[skirt] = Label.DRESS
            beside = self.trunk_depth < -0.04
            cuffs = [arm.mask | beside & (np.abs(arm.w - 1j * WRIST) < 0.17) for arm in self.arms]
            self.labels[skirt & ~cuffs[0] & ~cuffs[1]] = Label.SKIRT
        self.parts = parses.parts_of(self.labels)

    def mask_of(self, *labels: int) -> Mask:
        return parses.mask_of(self.labels, labels)

    def _tidied(self, labels: Parse) -> Parse:
        """A belt, a necklace or a piece of strap belongs to the garment around it."""
        labels, px = labels.copy(), self.crop.px
        on_body = (labels == 0) & (np.abs(self.w.real) < 0.2) & (np.abs(self.w.imag - 0.35) < 0.55)
        chest = (np.abs(self.w.real) < 0.28) & (np.abs(self.w.imag - 0.45) < 0.35)
        coat, tops = labels == Label.COAT, parses.mask_of(labels, parses.UPPER_GARMENTS)
        aside = np.sum(coat & chest) < 0.12 * np.sum(tops & chest)
        if aside and coat.sum() < 0.25 * tops.sum():  # patches on the sleeves are no jacket
            labels[coat] = Label.UPPER_CLOTHES
        self._mend_top(labels, chest)
        scarf = labels == Label.SCARF
        if tops.any():  # a scarf hangs from the neck
            neck = masks.flood_fill(scarf & (np.abs(self.w + 0.1j) < 0.25), scarf)
            labels[scarf & ~neck] = parses.most_common(labels[tops])
        at = masks.window_of(labels > 0, 1)
        holes = on_body & masks.placed(ndimage.binary_fill_holes(labels[at] > 0), at, labels.shape)
        for group in ([Label.PANTS, Label.SKIRT], [Label.COAT], _CARRIED, None):
            for scrap in masks.components(parses.mask_of(labels, group) if group else holes):
                if scrap.sum() < _SCRAP * px(1) ** 2 and self.w.imag[scrap].mean() < 1.1:
                    around = labels[masks.dilate(scrap, px(0.015)) & ~scrap]
                    hosts = around[np.isin(around, (*parses.UPPER_GARMENTS, Label.FACE))]
                    if hosts.size > 0.4 * around.size:
                        labels[scrap] = parses.most_common(hosts)
        return labels

    def _mend_top(self, labels: Parse, chest: Mask) -> None:
        """Scraps on the shins are tights, and pieces in a jacket's colours are the jacket."""
        px, top = self.crop.px, parses.parts_of(labels) == Part.TOP
        for scrap in (*masks.components(top)[1:], *masks.components(labels == Label.PANTS)):
            if self.w.imag[scrap].min() > 1.6 and scrap.sum() < 0.08 * px(1) ** 2:
                labels[scrap] = Label.SOCKS
        coat = masks.erode(labels == Label.COAT, px(0.02))
        front = top & chest & (masks.distance_from(coat) > px(0.06))
        if coat.sum() > 0.15 * px(1) ** 2 and front.sum() > 0.02 * px(1) ** 2:
            alike = top & masks.colour_likelier(self.crop.pixels, coat, front, 6)
            alike = masks.blur(alike | (labels == Label.COAT), px(0.02)) > 0.6
            labels[top & masks.flood_fill(coat, alike)] = Label.COAT

    @cached_property
    def face(self) -> Mask:
        """The skin above the jaw. Parsers give the neck the same label."""
        joints = self.body.upright(self.body.joints)
        head = self.body.upright(self.z)
        eyes, ears = joints[[Joint.R_EYE, Joint.L_EYE]], joints[[Joint.R_EAR, Joint.L_EAR]]
        nose = joints[Joint.NOSE] if np.isfinite(joints[Joint.NOSE]) else -0.4j
        middle = np.nanmean([nose.real, nose.real, *ears.real])
        drop = np.clip(np.nan_to_num(nose.imag - eyes.imag.mean(), nan=0.06) * 2.6, 0.135, 0.18)
        jaw = nose.imag + drop - 3.2 * (head.real - middle) ** 2
        skin = self.mask_of(Label.FACE, Label.SUNGLASSES)
        return np.asarray(skin & (head.imag < np.maximum(jaw, nose.imag + 0.04)))

    @cached_property
    def carried(self) -> Mask:
        return self.mask_of(*_CARRIED)

    @cached_property
    def silhouette(self) -> Mask:
        return masks.blur(self.labels > 0, self.crop.px(0.008)) > 0.5

    @cached_property
    def depth(self) -> Field:
        """How far inside the silhouette each pixel is; negative outside."""
        inside, outside = (masks.distance_from(m) for m in (~self.silhouette, self.silhouette))
        return masks.blur(inside - outside, self.crop.px(0.012)) / self.crop.unit

    @cached_property
    def trunk_depth(self) -> Field:
        """The same for a usual bare trunk."""
        return self.body.bare_trunk().depth(self.w)

    @cached_property
    def arms(self) -> list[Limb]:
        charts = self.body.limbs(legs=False)
        fields = [chart.over(self.crop.shape) for chart in charts]
        skin, cloth = self.mask_of(*parses.ARMS, Label.GLOVE), self.mask_of(*parses.UPPER_GARMENTS)
        beside = (self.trunk_depth < -0.04) & (self.w.imag < 0.75)
        costs = [_distance(w, WRIST + 0.4) for w in fields]
        arms = []
        for n, (chart, w, joint) in enumerate(
            zip(charts, fields, self.body.chains(legs=False), strict=True)
        ):
            near = (costs[n] <= costs[1 - n]) & (costs[n] < 0.3) & (self.armhole(w, n) > 0)
            own_skin = skin & near & (costs[n] < 0.24)
            reach, shown = _reach(chart, cloth, own_skin, WRIST), self.body.shown[joint + 1]
            tube = np.abs(w.real) < _sleeve_radius(chart, self.silhouette & ~self.carried, w)
            sleeve = cloth & near & ((tube & shown) | beside) & (w.imag < reach + 0.04)
            if shown:  # a sheer or slashed sleeve goes on below the skin that shows through it
                sleeve |= cloth & near & tube & _between_skin(chart, own_skin, w)
            arms.append(Limb(chart, w, sleeve | own_skin, own_skin, reach, bool(shown), False))
        return arms

    def armhole(self, w: Coords, side: int, at: Window = masks.EVERYWHERE) -> Field:
        """How far each pixel is on the arm's side of the seam at the shoulder."""
        trunk = self.w[at]
        shoulder = self.body.trunk.to_uv(self.body.joints[self.body.chains(False)[side]])
        outward = (2 * side - 1) * (trunk.real - shoulder.real) + 0.02 + 0.15 * trunk.imag
        return np.asarray(outward + ramp(w[at].imag, 0.22, 0.6))

    @cached_property
    def legs(self) -> list[Limb]:
        charts = self.body.limbs(legs=True)
        fields = [chart.over(self.crop.shape) for chart in charts]
        skin, cloth = self.mask_of(*parses.LEGS), self.mask_of(Label.PANTS, Label.JUMPSUIT)
        worn = skin | cloth | self.mask_of(Label.SOCKS, *parses.SHOES)
        costs, legs = [_distance(w, ANKLE + 0.3) for w in fields], []
        for n, (chart, w, joint) in enumerate(
            zip(charts, fields, self.body.chains(legs=True), strict=True)
        ):
            near = (costs[n] <= costs[1 - n]) & (costs[n] < 0.44) & (self.w.imag > 0.95)
            below = near & worn & ~cloth
            reach = _reach(chart, cloth & near, below, ANKLE)
            shown = bool(self.body.shown[joint + 1])
            legs.append(Limb(chart, w, near & worn, near & skin, reach, shown, True))
        return legs

    @cached_property
    def in_front(self) -> Mask:
        """What may hide the trunk."""
        arms = [arm.mask & (arm.w.imag > 0.12) for arm in self.arms]
        return np.asarray(arms[0] | arms[1] | self.carried | self.mask_of(Label.HAIR))

    def trunk_outline(self, mask: Mask, hidden: Mask | bool = False) -> Outline:
        """Of the part of `mask` that is not on the arms."""
        arms, usual = self.arms[0].mask | self.arms[1].mask, self.body.bare_trunk().widened(0.015)
        trunk = masks.opening(mask & ~self.in_front & ~arms, self.crop.px(0.015))
        return Outline.measured(self.body.trunk, trunk, self.in_front | arms | hidden, usual)

    def limb_outline(self, limb: Limb, mask: Mask, ease: float = 0.015) -> Outline:
        """Of the part of `mask` that is on the limb."""
        hidden = self.carried | self.mask_of(Label.HAIR) | (limb.mask & ~mask)
        if limb.leg:
            hidden |= self.mask_of(*parses.UPPER_GARMENTS, Label.SKIRT) | self.in_front
            hidden |= (self.legs[0].mask | self.legs[1].mask) & ~limb.mask
        usual = bare_limb(limb.leg).widened(ease)
        found = Outline.measured(limb.chart, mask & limb.mask, hidden, usual)
        first, middle, last = limb.chart.joints
        if abs(np.angle((last - middle) / (middle - first))) < 0.7:
            return found
        # Across a sharp bend, the limb is wider than it will be when straight.
        clear = np.abs(found.rows - limb.chart.stations[1]) > 0.2
        low, high = (
            np.interp(found.rows, found.rows[clear], x[clear]) for x in (found.low, found.high)
        )
        return Outline(found.rows, low, high)


def _distance(w: Coords, last: float) -> Field:
    return masks.hypot(w.real, w.imag - w.imag.clip(0, last))


def _reach(chart: LimbChart, cloth: Mask, uncovered: Mask, last: float) -> float:
    """The v that best has cloth before it and none after."""
    widths = [
        chart.unwrap(mask)[:, np.abs(chart.columns) < reach].sum(axis=1) * STEP
        for mask, reach in ((cloth, 0.06), (uncovered, 0.2))
    ]
    bare = ramp(widths[1], 0.03, 0.08)
    score = np.cumsum(ramp(widths[0], 0, 0.08) * (1 - bare) - 2 * bare + 0.01)
    return float(chart.rows[score[chart.rows < last + 0.1].argmax()])


def _between_skin(chart: LimbChart, skin: Mask, w: Coords) -> Mask:
    """The rows of an arm that show no skin, though the hand beyond them does."""
    bare = chart.unwrap(skin).sum(axis=1) * STEP > 0.04
    if not bare[chart.rows > WRIST].any():
        return np.zeros_like(skin)
    covered = ~bare & (chart.rows < chart.rows[bare].max())
    return np.asarray(bare_limb(False).at(smoothed(1.0 * covered, 0.02), w.imag) > 0.2)


def _sleeve_radius(chart: LimbChart, silhouette: Mask, w: Coords) -> Field:
    """The inner edge of a sleeve is lost against the trunk, so it mirrors the outer one."""
    outward, bare = chart.unwrap(silhouette)[:, chart.columns >= 0], bare_limb(False)
    outer = np.where(outward[:, :24].all(axis=1), bare.radius + 0.025, outward.argmin(1) * STEP)
    radius = smoothed(outer.clip(bare.radius + 0.01, bare.radius + 0.06), 0.08)
    return np.asarray(bare.at(radius, w.imag) + 0.02 * (w.real > 0))
