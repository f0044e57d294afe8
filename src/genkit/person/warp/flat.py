"""A garment with no wearer, given the skeleton of someone whom it would fit."""

import cv2
import numpy as np
from PIL import Image

from genkit.person.parses import Label, Part, most_common
from genkit.person.photos import Photo
from genkit.person.warp import landmarks, masks
from genkit.person.warp.body import ANKLE, ARM, CROTCH, LEG, SHOULDER, WRIST, bare_limb
from genkit.person.warp.charts import STEP, LimbChart, Outline, TrunkChart, smoothed
from genkit.person.warp.figure import Crop
from genkit.person.warp.garment import Garment, LimbCloth
from genkit.person.warp.landmarks import COLLAR
from genkit.person.warp.masks import Field, Mask
from genkit.runtime.errors import InputError

_WRAP = 0.74  # a body is this wide, of the width of its clothes laid flat
_CHEST, _WAISTBAND = 0.94, 0.78  # their flat widths, in torso lengths
_WHITE = 235
_TOP_OF_BOTTOM, _CROPPED = 0.76, 0.78  # v
# A photo's perspective distorts lengths, so a hem is held to what its kind of garment has.
_HEMS = {Label.UPPER_CLOTHES: (1.0, 1.2), Label.COAT: (1.0, 1.6), Label.DRESS: (1.5, 2.3)}


def flat_garment(photo: Photo, part: Part) -> Garment:
    assert photo.parse is not None
    box = np.reshape(Image.fromarray(photo.parse).getbbox() or (0, 0, 1, 1), (2, 2))
    side = np.ptp(box, axis=0).max()
    corners = (box + np.array([[-1], [1]]) * (side // 20)).clip(0, photo.image.size)
    crop = Crop(photo.image, tuple(corners.ravel().tolist()), side / 2)
    labels = crop.working(photo.parse)
    found = masks.components(masks.opening(labels > 0, max(crop.shape) / 100))
    if not found or min(cv2.boundingRect(found[0].astype(np.uint8))[2:]) < 30:
        raise InputError(f"The garment in {photo.name} is too small. Use a closer or larger photo.")
    if masks.symmetry(found[0].T) > masks.symmetry(found[0]) + 0.08:
        raise InputError(f"The garment in {photo.name} lies sideways. Turn the photo upright.")
    crop.full = _white_balanced(crop, labels > 0)
    label = Label(most_common(labels[found[0]]))
    if part is Part.BOTTOM:
        return _bottom(photo.name, crop, found[0], label)
    return _upper(photo.name, crop, found[0], label, part)


def _white_balanced(crop: Crop, mask: Mask) -> np.ndarray:
    """A pale backdrop is most likely white, and shows how dim and tinted the room's light is."""
    backdrop = np.percentile(crop.pixels[~mask], 80, axis=0) if (~mask).any() else np.zeros(3)
    pale = masks.ramp(backdrop.min() / max(backdrop.max(), 1), 0.65, 0.8)
    pale = pale * masks.ramp(backdrop.mean(), 100, 140)
    gains = (_WHITE / backdrop.clip(100, _WHITE)) ** (0.55 * pale)
    gains = np.minimum(gains, 250 / np.percentile(crop.pixels[mask], 99).clip(1, 250))
    return np.asarray(cv2.multiply(crop.full, (*gains.tolist(), 0)))


def _upper(name: str, crop: Crop, mask: Mask, label: Label, part: Part) -> Garment:
    trunk = landmarks.trunk_of(mask, crop.pixels, coat=label is Label.COAT)
    length = trunk.hem - trunk.collar
    slimness = length / (2 * trunk.half)
    long = slimness > (1.6 if label is Label.DRESS else 2.5)
    label = Label.COAT if part is Part.JACKET else Label.DRESS if long else Label.UPPER_CLOTHES
    hem = float(np.clip(slimness * _CHEST + COLLAR, *_HEMS[label]))
    hem = _CROPPED if label is Label.UPPER_CLOTHES and slimness < 0.9 else hem
    crop.unit = unit = length / (hem - COLLAR)
    shoulders = trunk.collar - COLLAR * unit
    chart = TrunkChart(trunk.middle(shoulders), trunk.middle(shoulders + unit))
    half = trunk.half / unit
    outline = _trunk_outline(chart, mask, half, (trunk.armpit - shoulders) / unit)
    w = chart.to_uv(masks.pixel_grid(mask.shape))
    full = 0.68 if part is Part.JACKET else 0.85
    beside = mask & (outline.depth(w) < 0)
    sleeves = [
        _sleeve(chart, mask, beside & (side * w.real > 0), side, half, full) for side in (-1, 1)
    ]
    coverage = landmarks.neckline(chart, crop.pixels, mask, half)
    if not any(sleeves):  # its own armholes
        coverage *= np.maximum(masks.blur(chart.unwrap(mask), 1.5), chart.rows[:, None] > 0.3)
    # A hanger or a label is of a colour that the rest of the garment lacks.
    neck, body = mask & (np.abs(w - 1j * COLLAR) < 0.24), mask & (w.imag > 0.15)
    foreign = neck & masks.colour_likelier(crop.pixels, neck, body, 25)
    if foreign.sum() < 0.2 * neck.sum():  # or else it is a collar of another colour
        mask = mask & ~foreign
    return Garment(
        name,
        part,
        label,
        crop,
        masks.erode(mask, 0.014 * unit) & (chart.look_up(coverage, w) > 0.3),
        chart,
        outline,
        coverage,
        _hem(chart, mask, outline, hem),
        _alike(sleeves),
        midriff=hem == _CROPPED,
        breadth=half * (0.95 if any(sleeves) else 0.85) / (SHOULDER + 0.05),
        wrap=_WRAP,
    )


def _trunk_outline(chart: TrunkChart, mask: Mask, half: float, armpit: float) -> Outline:
    """Straight down to where the sleeves leave it. Below, it may flare, but not all at once."""
    grid = chart.unwrap(mask)
    first, last = landmarks.runs(grid, np.full(len(grid), len(chart.columns) // 2))
    edges = []
    for measured in (-chart.columns[first.clip(0, grid.shape[1] - 1)], chart.columns[last]):
        edge = np.full(len(grid), half)
        for row in np.flatnonzero(chart.rows > max(armpit, 0.2)):
            wanted = measured[row] if measured[row] > 0.65 * half else edge[row - 1]
            edge[row] = min(wanted, edge[row - 1] + 0.6 * STEP)
        edges.append(smoothed(edge, 0.04))
    return Outline(chart.rows, -edges[0], edges[1])


def _hem(chart: TrunkChart, mask: Mask, outline: Outline, usual: float) -> Field:
    grid, half = chart.unwrap(mask), float(outline.at(outline.radius, np.array(usual - 0.1)))
    inner = np.abs(chart.columns) < 0.8 * half
    lowest = chart.rows[len(grid) - 1 - grid[::-1, inner].argmax(axis=0)]
    lowest = lowest.clip(usual - 0.15, usual + 0.05)
    return smoothed(np.interp(chart.columns, chart.columns[inner], lowest), 0.05) - 0.01


def _sleeve(
    trunk: TrunkChart, mask: Mask, beside: Mask, side: int, half: float, long: float
) -> LimbCloth | None:
    """One that reaches further than `long` is of full length."""
    unit, z = abs(trunk.hips - trunk.neck), masks.pixel_grid(mask.shape)
    shoulder = complex(trunk.to_xy(np.array(side * (half - 0.03) + 0.06j)))
    found = masks.components(masks.opening(beside, 0.02 * unit))
    found = [part for part in found if np.abs(z[part] - shoulder).min() < 0.35 * unit]
    if not found or found[0].sum() < 0.008 * unit**2:
        return None
    coords = z[found[0]]
    reach = np.abs(coords - shoulder)
    if reach.max() > long * unit:
        elbow, cuff = (
            complex(coords[np.abs(reach / reach.max() - share) < 0.08].mean())
            for share in (0.52, 0.9)
        )
        onward = (cuff - elbow) / abs(cuff - elbow)
        cuff += onward * np.percentile(((coords - cuff) / onward).real, 99)
        joints, end = (shoulder, elbow, cuff), WRIST
    else:
        onward = complex(coords.mean() - shoulder)
        onward /= abs(onward)
        joints = shoulder, shoulder + onward * ARM[1] * unit, shoulder + onward * WRIST * unit
        end = float(np.percentile(((coords - shoulder) / onward).real, 95)) / unit
    chart = LimbChart(joints, ARM, unit, side)
    # Laid flat, the seam is further out than the shoulder that it will hang from.
    drop = max(0.08, 0.27 - end) * (end < WRIST)
    return _tube(chart, found[0], mask & ~found[0], end, leg=False, drop=drop)


def _alike(sleeves: list[LimbCloth | None]) -> tuple[LimbCloth, ...]:
    """One may be folded away, or lie on the trunk."""
    found = [tube for tube in sleeves if tube]
    if len(found) == 2 and abs(found[0].end - found[1].end) < 0.15:
        return tuple(found)
    return (max(found, key=lambda tube: tube.end),) * 2 if found else ()


def _tube(
    chart: LimbChart, mask: Mask, hidden: Mask, end: float, leg: bool, drop: float = 0
) -> LimbCloth:
    usual = Outline.around(chart.rows, bare_limb(leg).radius / _WRAP)
    measured = Outline.measured(chart, mask, hidden, usual)
    rows = chart.rows.clip(0.08, max(end - 0.12, 0.08))
    low, high = (smoothed(measured.at(edge, rows), 0.05) for edge in (measured.low, measured.high))
    return LimbCloth(chart, Outline(chart.rows, low, high), end, 1, drop)


def _bottom(name: str, crop: Crop, mask: Mask, label: Label) -> Garment:
    widths = mask.sum(axis=1)
    top, bottom = np.flatnonzero(widths > 0.4 * widths.max())[0], np.flatnonzero(widths)[-1]
    band, shins = (
        mask[int(top + first * (bottom - top)) : int(top + last * (bottom - top)) + 1]
        for first, last in ((0.04, 0.12), (0.8, 0.95))
    )
    middle, waist = float(np.nonzero(band)[1].mean()), float(band.sum(axis=1).mean())
    spans = mask.shape[1] - shins.argmax(axis=1) - shins[:, ::-1].argmax(axis=1)
    parted = (spans - shins.sum(axis=1) > 0.03 * waist).mean() > 0.4
    long = bottom - top > 1.9 * waist
    trousers = parted or (long and label is Label.PANTS)
    chest, skirt = (
        widths[top + (bottom - top) * n // 2 :][: (bottom - top) // 2].max() for n in (0, 1)
    )
    if not trousers and chest > 1.2 * skirt:
        raise InputError(f"{name} shows a top, not a bottom. Give it with --top.")
    to_ankles = (bottom - top) / (1 + ANKLE - _TOP_OF_BOTTOM)
    crop.unit = unit = float(to_ankles if trousers and long else waist / _WAISTBAND)
    neck, hem = complex(middle, top - _TOP_OF_BOTTOM * unit), _TOP_OF_BOTTOM + (bottom - top) / unit
    chart = TrunkChart(neck, neck + 1j * unit)
    usual = Outline.around(chart.rows, np.full(len(chart.rows), waist / 2 / unit))
    found = Outline.measured(chart, mask, np.zeros_like(mask), usual)
    rows = chart.rows.clip(_TOP_OF_BOTTOM + 0.06, hem - 0.12)
    outline = Outline(chart.rows, found.at(found.low, rows), found.at(found.high, rows))
    parting = np.interp(np.arange(len(mask)), [top, bottom], [middle, np.nonzero(shins)[1].mean()])
    aside = np.arange(mask.shape[1]) - parting[:, None]
    legs = [_leg(chart, mask & (side * aside > 0), side, hem - 1) for side in (-1, 1) if trousers]
    return Garment(
        name,
        Part.BOTTOM,
        Label.PANTS if trousers else Label.SKIRT,
        crop,
        masks.erode(mask, 0.014 * unit),
        chart,
        outline,
        np.ones((len(chart.rows), len(chart.columns)), np.float32),
        np.full_like(chart.columns, CROTCH) if trousers else _hem(chart, mask, outline, hem),
        tuple(legs),
        waist=_TOP_OF_BOTTOM,
        wrap=_WRAP,
    )


def _leg(trunk: TrunkChart, mask: Mask, side: int, end: float) -> LimbCloth:
    unit, rows = abs(trunk.hips - trunk.neck), np.flatnonzero(mask.any(axis=1))
    rows = rows[: max(len(rows) * 9 // 10, 1)]  # the cuff may slant
    middles = mask[rows] @ np.arange(mask.shape[1]) / mask[rows].sum(axis=1)
    heights = trunk.hips.imag + unit * np.array(LEG)
    joints = np.interp(heights, rows, middles) + 1j * heights
    chart = LimbChart(tuple(joints.tolist()), LEG, unit, side)
    return _tube(chart, mask, np.zeros_like(mask), end, leg=True)
