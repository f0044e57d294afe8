"""A garment as the warp knows it: its pixels, and its cut in the body's coordinates."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from genkit.person import parses
from genkit.person.keypoints import Joint
from genkit.person.parses import Label, Part
from genkit.person.warp import masks
from genkit.person.warp.body import CROTCH, WAIST
from genkit.person.warp.charts import STEP, LimbChart, Outline, TrunkChart, smoothed
from genkit.person.warp.figure import Crop, Limb, ParsedPerson
from genkit.person.warp.masks import Field, Mask

_SLEEVELESS = 0.1
_MAX_HIDDEN_NECKLINE = 0.09  # how far a neckline is taken to go on under what hides it
_USUAL_HEM = {Part.TOP: 1.05, Part.JACKET: 1.15, Part.BOTTOM: 1.7}


@dataclass(frozen=True, eq=False)
class LimbCloth:
    """A sleeve, or a leg of a pair of trousers."""

    chart: LimbChart
    outline: Outline
    end: float  # v of the cuff
    seen: float  # the share of it that the photo shows
    drop: float = 0  # how much further down an arm it reaches


@dataclass(frozen=True, eq=False)
class Garment:
    name: str
    part: Part
    label: int
    crop: Crop
    cloth: Mask  # pixels that are surely its own
    chart: TrunkChart
    outline: Outline
    coverage: Field  # in the chart: 0 in the neckline, armholes and an open front, and else 1
    hem: Field  # v for each of the chart's columns
    tubes: tuple[LimbCloth, ...]  # none, or one for each side
    waist: float = WAIST  # v at which a bottom begins
    tucked: bool = False  # whether its true hem is out of sight
    midriff: bool = False  # whether it is meant to end above the waist
    breadth: float = 1
    neck: float = 0  # u of the neck's middle
    wrap: float = 1  # the share of its width that shows once it is round a body
    figure: ParsedPerson | None = None  # who wears it

    @property
    def length(self) -> float:
        return float(np.median(self.hem[np.abs(self.chart.columns) < 0.25]))


def neck_of(figure: ParsedPerson) -> float:
    ears = figure.body.upright(figure.body.joints[[Joint.R_EAR, Joint.L_EAR]].mean())
    return float(np.clip(np.nan_to_num(ears.real) * 0.6, -0.08, 0.08))


def worn_garment(figure: ParsedPerson, part: Part, order: list[Part]) -> Garment:
    """`order` is the figure's own, from the innermost."""
    mask, px = figure.parts == part, figure.crop.px
    if (skirt := mask & figure.mask_of(Label.SKIRT)).sum() > 0.3 * mask.sum():
        mask = skirt  # and not the leggings under it
    label = parses.most_common(figure.labels[mask])
    outer = parses.mask_of(figure.parts, order[order.index(part) + 1 :])
    over = outer & (figure.parts != Part.BOTTOM)
    # A parse is least sure beside hair, whose strands stray over the cloth.
    cloth = masks.erode(mask, px(0.011)) & ~masks.dilate(figure.mask_of(Label.HAIR), px(0.025))
    cloth &= ~_strays(figure, mask) & ~figure.doubtful
    trousers = label in (Label.PANTS, Label.JUMPSUIT) and part is Part.BOTTOM
    outline = figure.trunk_outline(mask, over)
    hem, beneath = _hem(figure, mask, over, part)
    if trousers:
        hem = np.full_like(hem, CROTCH)
    limbs = figure.legs if trousers else [] if part is Part.BOTTOM else figure.arms
    length = float(np.median(hem))
    on_waist = part is Part.TOP and length < 1
    return Garment(
        figure.name,
        part,
        label,
        figure.crop,
        cloth,
        figure.body.trunk,
        _continued(outline, length),
        _coverage(figure, mask, part, over, hem),
        hem,
        _tubes(figure, limbs, mask, cloth, over),
        waist=min(shown_from(figure), WAIST + 0.1 * (not (over & (figure.w.imag > WAIST)).any())),
        tucked=on_waist and beneath == Part.BOTTOM,
        midriff=on_waist and beneath in (Part.SKIN, Part.HEAD),
        breadth=figure.body.breadth,
        neck=neck_of(figure),
        figure=figure,
    )


def _strays(figure: ParsedPerson, mask: Mask) -> Mask:
    """Hair, skin and background just inside the parse's edge, known by their colour."""
    px = figure.crop.px
    inner, found = masks.erode(mask, px(0.05)), np.zeros_like(mask)
    for kind in (
        figure.labels == 0,
        figure.mask_of(*parses.SKIN),
        figure.mask_of(Label.HAIR, Label.BAG),
        figure.mask_of(*parses.CLOTHES) & ~mask,
    ):
        outside = kind & masks.dilate(mask, px(0.06))
        if inner.any() and outside.any():
            beside = masks.dilate(outside, px(0.05)) & mask
            found |= beside & masks.colour_likelier(figure.crop.pixels, outside, inner, 6)
    return masks.dilate(masks.flood_fill(~mask, found) & mask, 1)


def shown_from(figure: ParsedPerson, percentile: float = 50) -> float:
    """v at which the figure's bottom comes into view."""
    chart = figure.body.trunk
    bottom = chart.unwrap(figure.parts == Part.BOTTOM)[:, np.abs(chart.columns) < 0.28]
    tops = chart.rows[bottom.argmax(axis=0)[bottom.any(axis=0)]]
    return float(np.percentile(tops, percentile)) if len(tops) else 9


def _continued(outline: Outline, hem: float) -> Outline:
    """A slanted hem would make the last rows seem to narrow."""
    last = int(np.searchsorted(outline.rows, hem - 0.1).clip(1, len(outline.rows) - 1))
    low, high = outline.low.copy(), outline.high.copy()
    low[last:], high[last:] = low[last], high[last]
    return Outline(outline.rows, low, high)


def _hem(figure: ParsedPerson, mask: Mask, over: Mask, part: Part) -> tuple[Field, Part | None]:
    """The lowest cloth in each column where nothing hides its edge, and what lies below it."""
    chart = figure.body.trunk
    arms = figure.arms[0].mask | figure.arms[1].mask
    trunk = masks.opening(mask & ~arms, figure.crop.px(0.02))
    parts = masks.components(trunk)
    scraps = [scrap for scrap in parts if scrap.sum() < 0.12 * parts[0].sum()]
    cloth = chart.unwrap(trunk & ~np.logical_or.reduce([np.zeros_like(trunk), *scraps]))
    hidden = chart.unwrap(masks.dilate(figure.in_front | over, 2), outside=True)
    last, columns = len(cloth) - 1 - cloth[::-1].argmax(axis=0), np.arange(cloth.shape[1])
    below = np.minimum(last + 4, len(cloth) - 1)
    some = cloth.sum(axis=0) > 5
    lowest = np.percentile(chart.rows[last[some]], 80) if some.any() else 0
    middle = some & ~hidden[below, columns] & (np.abs(chart.columns) < 0.15)
    if part is Part.TOP and middle.sum() > 15:  # tails that hang at the sides do not count
        lowest = min(lowest, np.percentile(chart.rows[last[middle]], 70) + 0.1)
    near = np.abs(chart.rows[last] - lowest - 0.03) < 0.15 + 0.06 * lowest
    sure = some & ~hidden[below, columns] & near
    if sure.sum() < 8:
        return np.full(len(columns), max(float(lowest), _USUAL_HEM[part]), np.float32), None
    # The outermost columns are the garment's sides, not its hem.
    inner = np.flatnonzero(sure)[3:-3]
    hem = np.interp(columns, inner, ndimage.median_filter(chart.rows[last[inner]], 9))
    hem = np.minimum(hem, np.median(hem[inner]) + 0.08)  # not a bag or a scarf that hangs lower
    coords = chart.to_xy(chart.columns[inner] + 1j * chart.rows[below[inner]])
    found = masks.remap(figure.parts, coords[None], interpolation=0).ravel()
    return smoothed(hem, 0.035), Part(parses.most_common(found))


def _coverage(figure: ParsedPerson, mask: Mask, part: Part, over: Mask, hem: Field) -> Field:
    """Where something hides the garment, its mirror image tells, or else the nearest that shows."""
    chart = figure.body.trunk
    if part is Part.BOTTOM:
        return np.ones((len(chart.rows), len(chart.columns)), np.float32)
    under = figure.mask_of(*parses.SKIN) & ~figure.face
    if part is Part.JACKET:
        under |= parses.mask_of(figure.parts, [Part.TOP, Part.BOTTOM, Part.SHOES])
    present, absent = (chart.unwrap(m & ~figure.in_front & ~over) for m in (mask, under))
    u, v = chart.columns - neck_of(figure), chart.rows[:, None]
    above_hem = v < hem - 0.06
    state = (present * 1 - absent * 1) * above_hem
    mirrored = np.roll(state[:, ::-1], round(2 * neck_of(figure) / STEP), axis=1)
    state = np.where(state == 0, mirrored * above_hem, state)
    state[(state == 0) & (np.hypot(u / 0.11, (v + 0.26) / 0.17) < 1)] = -1
    to_cloth, to_skin = (ndimage.distance_transform_edt(state != x) * STEP for x in (1, -1))
    opening = to_skin < np.minimum(to_cloth, _MAX_HIDDEN_NECKLINE)
    if part is Part.JACKET:  # its front stays open to the hem, however that is hidden
        opening = (to_skin < to_cloth) & ((np.abs(u) < 0.24) | (v < 0.1))
    else:
        opening &= v < 0.55
    # Any other gap is a hand, or the parser's slip.
    opening = masks.flood_fill(opening & (v < 0), opening)
    return masks.blur(~ndimage.binary_fill_holes(opening) if part is Part.JACKET else ~opening, 2)


def _tubes(
    figure: ParsedPerson, limbs: list[Limb], mask: Mask, cloth: Mask, over: Mask
) -> tuple[LimbCloth, ...]:
    """Both are as long as the one that shows its cuff best."""
    ends, trust = [], []
    for limb in limbs:
        own, other = (
            limb.chart.unwrap(m & limb.mask).sum(axis=1) > 5
            for m in (mask, figure.mask_of(*parses.CLOTHES) & ~mask & ~over)
        )
        # What is worn beneath may have longer sleeves.
        last = limb.chart.rows[(np.cumsum(own & ~other) - np.cumsum(other & ~own)).argmax()]
        end = min(limb.reach, last) if (other & ~own).sum() > 20 else limb.reach
        cuff = limb.skin & (np.abs(limb.w.imag - end - 0.1) < 0.1)
        ends.append(float(end))
        trust.append(cuff.sum() / figure.crop.px(0.1) ** 2 + limb.shown)
    if not limbs or ends[int(np.argmax(trust))] < _SLEEVELESS:
        return ()
    tubes = []
    for limb, end in zip(limbs, ends, strict=True):
        best = ends[int(np.argmax(trust))]
        end = end if abs(end - best) < 0.15 else best
        rows = (limb.chart.rows > 0) & (limb.chart.rows < end)
        seen = limb.chart.unwrap(cloth & limb.mask)[rows][:, np.abs(limb.chart.columns) < 0.07]
        outline = _continued(figure.limb_outline(limb, mask), end + 0.04)
        share = float(seen.mean()) if seen.size else 0
        if end > limb.chart.stations[1] + 0.15:  # a forearm that points at the camera would smear
            lower = abs(limb.chart.joints[2] - limb.chart.joints[1]) / limb.chart.unit
            share *= float(masks.ramp(lower / np.diff(limb.chart.stations)[1], 0.4, 0.8))
        tubes.append(LimbCloth(limb.chart, outline, end, share))
    # Hair over a bare shoulder is no short sleeve.
    unseen = all(tube.seen < 0.15 and tube.end < 0.6 for tube in tubes)
    return () if unseen and not over.any() else tuple(tubes)
