"""Pose transfer by warping: the pose is retargeted, and the person's parts are moved to it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from genkit.person import parses
from genkit.person.keypoints import Joint
from genkit.person.parses import Label, Parse
from genkit.person.photos import Photo
from genkit.person.warp import checks, masks
from genkit.person.warp.body import ANKLE, ARM, LEG, WRIST, Body, bare_limb
from genkit.person.warp.canvas import Canvas, Piece, Texture, inpaint
from genkit.person.warp.charts import LimbChart, Outline, smoothed, window_on
from genkit.person.warp.figure import Crop, Limb, ParsedPerson
from genkit.person.warp.masks import Coords, Field, Mask, Window, as_coords, ramp
from genkit.person.warp.skin import Skin

MARGIN = 1.6  # torso lengths around a person that their limbs can reach
_LIFTED = 0.05  # torso lengths
_STILL = 0.12  # torso lengths that a limb may move and still count as where it was
_RIM = 0.02
_ANKLES, _KNEES = [Joint.R_ANKLE, Joint.L_ANKLE], [Joint.R_KNEE, Joint.L_KNEE]
_MIN_BONE_SCALE = 0.5  # of a bone's length, however foreshortened the pose has it
_MAX_SHIFT = 0.6  # torso lengths that a walk or a jump may take them


@dataclass(frozen=True, eq=False)
class _Cutout:
    """A part of the person, whole: what was hidden of it is filled in."""

    crop: Crop
    alpha: Field
    labels: Parse
    real: float  # the share of it that the photo shows
    outline: Outline | None = None  # of a limb, in its own chart

    def at(
        self, coords: Coords, alpha: Field | float = 1, window: Window = masks.EVERYWHERE
    ) -> Piece:
        """`coords` and `alpha` are for a `window` of the picture."""
        placed = partial(masks.placed, at=window, shape=self.crop.shape)
        texture = Texture(self.crop, placed(coords), np.ones(self.crop.shape, bool))
        labels = masks.remap(self.labels, coords, interpolation=0)
        return Piece(placed(masks.remap(self.alpha, coords) * alpha), placed(labels), texture)


class Reposer:
    def __init__(self, figure: ParsedPerson) -> None:
        self.figure, px = figure, figure.crop.px
        bags = masks.components(figure.mask_of(Label.BAG))
        hands = [masks.dilate(a.skin & (a.w.imag > WRIST - 0.1), px(0.05)) for a in figure.arms]
        self._held = [np.zeros(figure.crop.shape, bool) for _ in hands]
        for bag in bags:
            touches = [(bag & hand).sum() for hand in hands]
            if max(touches) and figure.w.imag[bag].min() > 0.25:  # not on a strap
                self._held[int(np.argmax(touches))] |= bag
        self._skin = Skin(figure, np.zeros(figure.crop.shape, bool), np.zeros(1, np.float32))
        self._arms = [self._arm(side) for side in (0, 1)]
        self._legs = [self._leg(leg) for leg in figure.legs]
        self._trunk = self._rest()

    def frames(self, bodies: Sequence[Body]) -> Iterator[Canvas]:
        figure = self.figure
        empty = Canvas(figure.crop, figure.labels)
        first = self._pieces(bodies[0])
        hole = masks.dilate(figure.labels > 0, figure.crop.px(_RIM))
        empty.inpaint_background(hole, first if len(bodies) == 1 else ())
        for number, body in enumerate(bodies):
            frame = empty.copy()
            frame.composite(self._pieces(body) if number else first)
            yield frame

    def problems(self, body: Body) -> list[checks.Problem]:
        moved = [self._arm_for(side, body) for side in (0, 1) if self._moves(side, body)]
        shares = {"trunk": self._trunk.real, "arms": min([1, *(self._arms[n].real for n in moved)])}
        return checks.enough_to_move(self.figure.name, shares)

    def _cut(self, shown: Mask, whole: Mask, source: Mask | bool = True) -> _Cutout:
        """The rest of `whole` is made of patches from `source`."""
        figure, px = self.figure, self.figure.crop.px
        hidden = masks.dilate(whole & ~shown, px(0.012)) & (whole | shown)
        real = shown & ~hidden
        known = masks.erode(real, px(0.01)) & source
        crop = inpaint(figure.crop, known, hidden)
        alpha = ramp(masks.blur(shown | whole, px(0.009)), 0.35, 0.85)
        labels, at = figure.labels.copy(), masks.window_of((alpha > 0) | shown, 2)
        np.copyto(labels[at], masks.nearest((labels * known)[at], known[at]), where=~real[at])
        return _Cutout(crop, alpha, labels, float(shown.sum() / max((shown | whole).sum(), 1)))

    def _arm(self, side: int) -> _Cutout:
        figure, arm = self.figure, self.figure.arms[side]
        w, bare = arm.w, bare_limb(False)
        ease = masks.lerp(0.07, 0.012, ramp(bare.rows, arm.reach, arm.reach + 0.05))
        outline = figure.limb_outline(arm, arm.mask).clamp_radius(bare.radius, bare.radius + ease)
        inside = (outline.smoothed(0.05).depth(w) > 0) & (w.imag > -0.03) & (w.imag < WRIST)
        cap = (np.abs(w) < 0.13) & figure.mask_of(*parses.UPPER_GARMENTS, *parses.SKIN)
        shown = (arm.mask & (outline.depth(w) > -0.04) | arm.skin | cap) & ~figure.face
        hidden = inside & ~shown
        is_sleeve = (hidden & (w.imag < arm.reach)).sum() > 0.5 * hidden.sum()
        cutout = self._cut(shown, inside, ~arm.skin if is_sleeve else True)
        cutout = replace(
            cutout, outline=outline.smoothed(0.05).widened(0.01 + ramp(bare.rows, 0.95, 1.5) / 4)
        )
        x, y = arm.chart.joints[2].real, arm.chart.joints[2].imag
        if not (0 <= x < figure.crop.shape[1] and 0 <= y < figure.crop.shape[0]):
            return replace(cutout, real=0)
        return cutout

    def _leg(self, leg: Limb) -> _Cutout:
        figure, bare = self.figure, bare_limb(True)
        outline = figure.limb_outline(leg, leg.mask, 0).clamp_radius(
            0.8 * bare.radius, bare.radius + 0.1
        )
        inside = (outline.smoothed(0.05).depth(leg.w) > 0) & (leg.w.imag > 0) & (leg.w.imag < ANKLE)
        cutout = self._cut(leg.mask, inside & leg.mask.any())
        return replace(
            cutout, outline=outline.smoothed(0.05).widened(0.015 + ramp(bare.rows, 1.3, 1.6) / 3)
        )

    def _rest(self) -> _Cutout:
        """The trunk, with the head, a skirt or coat, and whatever hangs from them."""
        figure, px = self.figure, self.figure.crop.px
        arms = np.logical_or.reduce([arm.mask & (arm.w.imag > 0.03) for arm in figure.arms])
        legs = (figure.legs[0].mask | figure.legs[1].mask) & (figure.w.imag > 1.15)
        arms |= masks.dilate(figure.mask_of(*parses.ARMS) & (figure.w.imag > 0.25), px(0.012))
        moving = arms | self._held[0] | self._held[1]
        outline = figure.trunk_outline(figure.silhouette & ~self._held[0] & ~self._held[1])
        depth = outline.smoothed(0.05).depth(figure.w)
        stray = masks.dilate(moving, px(0.07)) & (depth < 0) & (figure.w.imag > 0.05)
        stays = figure.mask_of(Label.HAIR) | figure.carried | figure.face
        shown = (figure.labels > 0) & ~moving & ~legs & (~stray | stays)
        shown = masks.opening(shown, px(0.008))
        skirt = figure.w.imag[shown & (np.abs(figure.w.real) < 0.3)]
        under = moving & (depth > 0) & (figure.w.imag < (skirt.max() if skirt.size else 0))
        main = masks.components(shown | under)
        main = [part for part in main if part.sum() > px(0.2) ** 2]
        whole = np.logical_or.reduce([np.zeros_like(shown), *main])
        return self._cut(shown & whole, whole, figure.mask_of(*parses.CLOTHES))

    def _moves(self, side: int, body: Body) -> bool:
        old, new = (
            b.upright(np.array(b.limbs(False)[side].joints)) for b in (self.figure.body, body)
        )
        return bool(np.abs(new - old).max() > _STILL)

    def _arm_for(self, side: int, body: Body) -> int:
        """An arm that is hidden, or has its hand in a pocket, borrows the other's pixels."""

        def worth(n: int) -> float:
            arm = self.figure.arms[n]
            forearm = abs(arm.chart.joints[2] - arm.chart.joints[1]) / arm.chart.unit
            shoulder, elbow, wrist = arm.chart.joints
            folded = max(abs(np.angle((wrist - elbow) / (elbow - shoulder))) - 1, 0)
            whole = self._arms[n].real + 0.5 * arm.has_hand + arm.shown
            return float(whole + 2 * min(forearm, 0.4) - folded)

        return (
            1 - side if self._moves(side, body) and worth(1 - side) > worth(side) + 0.25 else side
        )

    def _pieces(self, body: Body) -> list[Piece]:
        figure, z = self.figure, self.figure.z
        w = body.trunk.to_uv(z)
        pieces = []
        for cutout, leg, chart in zip(self._legs, figure.legs, body.limbs(True), strict=True):
            on_leg = _flared(chart, body, z.shape, 0.15, 0.8)
            on_leg = on_leg[at := window_on(on_leg)]
            pieces.append(cutout.at(leg.chart.to_xy(on_leg), self._within(cutout, on_leg), at))
        coords = self._trunk_coords(w, body)
        hips = 1 - ramp(w.imag, 1.02, 1.14) * _either(pieces) * self._on_legs(coords)
        pieces.append(self._trunk.at(coords, hips))
        for side, chart in enumerate(body.limbs(False)):
            if self._held[side].any():
                shift = chart.joints[2] - figure.arms[side].chart.joints[2]
                alpha = masks.blur(self._held[side], 0.8)
                pieces.append(_Cutout(figure.crop, alpha, figure.labels, 1).at(z - shift))
            source, w = self._arm_for(side, body), _flared(chart, body, z.shape, 0.4, 0.5)
            if self._moves(side, body) and not figure.arms[source].has_hand:
                pieces.append(self._skin.hand(w, parses.ARMS[side]))
            w = w[at := window_on(w)]
            if self._moves(side, body) and (outline := self._arms[source].outline):
                w = w + outline.at(smoothed(outline.centre, 0.05), w.imag) * ramp(w.imag, 0.05, 0.3)
            seam = np.maximum(ramp(w.imag, -0.07, 0.02), ramp(w.real, 0, 0.05))
            alpha = seam * self._within(self._arms[source], w) * (w.imag < WRIST + 0.45)
            pieces.append(self._arms[source].at(figure.arms[source].chart.to_xy(w), alpha, at))
        return pieces

    def _within(self, limb: _Cutout, w: Coords) -> Field:
        assert limb.outline
        return self.figure.crop.edge(limb.outline.depth(w))

    def _on_legs(self, coords: Coords) -> Field:
        """Where the trunk's cutout is the top of the trousers, which the legs take over from."""
        legs = self.figure.legs[0].mask | self.figure.legs[1].mask
        return masks.remap(legs, coords)

    def _trunk_coords(self, w: Coords, body: Body) -> Coords:
        """Rigid, but for a skirt, which spreads with the knees."""
        old, new = (
            np.ptp(b.upright(b.joints[[9, 12]]).real) / 2 + 0.15 for b in (self.figure.body, body)
        )
        spread = 1 + np.clip(new / max(old, 0.33) - 1, 0, 1) * ramp(w.imag, 0.95, 1.8)
        return self.figure.body.trunk.to_xy(as_coords(w.real / spread, w.imag))


def _flared(
    chart: LimbChart, body: Body, shape: tuple[int, ...], free: float, reach: float
) -> Coords:
    """A limb that is lifted by more than `free` radians widens into the armpit or the crotch."""
    w, (root, middle) = chart.over(shape), body.upright(np.array(chart.joints[:2]))
    lifted = ramp(-chart.side * np.angle((middle - root) / 1j), free, free + 1)
    if not lifted:
        return w
    widening = 1 + 1.3 * lifted * ramp(w.imag, reach, 0) ** 1.5 * (w.real < 0)
    return as_coords(w.real / widening, w.imag)


def _either(pieces: Sequence[Piece]) -> Field:
    return np.asarray(np.maximum.reduce([piece.alpha for piece in pieces]))


def retarget(own: Body, asked: Sequence[Body], same_clip: bool = False) -> list[Body]:
    """Frames of one film keep their movement, as far as the photo has room."""
    shifts = np.zeros(len(asked), complex)
    if same_clip and stands(own):
        unit = np.median([body.unit for body in asked])
        across = np.array([body.hips.real for body in asked]) / unit
        shifts += np.clip(across - np.median(across), -_MAX_SHIFT, _MAX_SHIFT)
        if all(map(stands, asked)):
            ground = np.array([ground_of(body) for body in asked]) / unit
            shifts += 1j * np.clip(ground - np.median(ground), -_MAX_SHIFT, 0)
    return [_posed(own, body, shift * own.unit) for body, shift in zip(asked, shifts, strict=True)]


def shows_cut_legs(photo: Photo, own: Body, posed: Body) -> bool:
    """Whether the photo's bottom edge cuts the person, and an ankle rises from there."""
    assert photo.parse is not None
    rises = (own.joints[_ANKLES] - posed.joints[_ANKLES]).imag / own.unit
    return bool(photo.parse[-1].any() and rises.max() > _LIFTED)


def stands(body: Body) -> bool:
    return bool(body.shown[_ANKLES].any())


def ground_of(body: Body) -> float:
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
                share = np.clip(abs(wanted) / asked.unit / (0.95 * usual), _MIN_BONE_SCALE, 1)
                bone = wanted / abs(wanted) * share * max(abs(bone), 0.93 * usual * own.unit)
            z[joint] = z[joint - 1] + bone
    if whole:
        shift += 1j * (ground_of(own) - z[_ANKLES].imag.max())
    return Body(z + shift, own.shown)
