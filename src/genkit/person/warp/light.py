"""The light on the wearer, read from their old clothes and skin."""

import cv2
import numpy as np

from genkit.person import parses
from genkit.person.parses import Part
from genkit.person.warp import masks
from genkit.person.warp.figure import ParsedPerson
from genkit.person.warp.masks import Field, Mask, ramp

_FLARE = 25  # levels added before a logarithm, since black cloth is mostly noise


def shading(figure: ParsedPerson) -> tuple[Field, Field]:
    """The logarithm of the broad light, and of the folds. A pattern hides both."""
    px = figure.crop.px
    logs = np.log(figure.crop.pixels + _FLARE)
    broad, folds = np.zeros((2, *figure.crop.shape), np.float32)
    found = np.zeros(figure.crop.shape, bool)
    materials = [figure.parts == part for part in (Part.TOP, Part.BOTTOM, Part.JACKET)]
    for mask in (*materials, figure.mask_of(*parses.ARMS, *parses.LEGS)):
        mask = masks.erode(mask, px(0.012))
        if mask.sum() < px(0.15) ** 2:
            continue
        at = masks.window_of(mask)
        light, creases = _of_material(logs[at], mask[at], px(1))
        broad[at][mask[at]], folds[at][mask[at]] = light[mask[at]], creases[mask[at]]
        found |= mask
    return masks.local_mean(broad, found, px(0.05)), masks.blur(folds, px(0.005))


def _of_material(logs: Field, mask: Mask, unit: float) -> tuple[Field, Field]:
    grey = masks.grey(logs)
    hue = logs - masks.rgb(grey)
    off_colour = np.linalg.norm(hue - np.median(hue[mask], axis=0), axis=-1)
    level = grey - np.median(grey[mask])
    steps = np.abs(level - masks.local_mean(level, mask, 0.012 * unit))
    # Prints, buttons and trim are far from the cloth's own colour, or busy.
    busy = masks.local_mean(steps, mask, 0.03 * unit)
    plain = mask & (off_colour < 0.16) & (np.abs(level) < 0.75) & (busy < 0.075)
    plain &= ~masks.dilate(mask & ~plain, 0.015 * unit)
    trust = float(ramp(plain.sum() / mask.sum(), 0.3, 0.7))
    light = masks.local_mean(level, plain, 0.1 * unit)
    anyhow = masks.local_mean(level, mask, 0.25 * unit)
    creases = cv2.medianBlur(np.where(plain, level - light, 0).astype(np.float32), 5)
    return masks.lerp(0.4 * anyhow, light, trust).clip(-0.3, 0.25), trust * creases.clip(-0.3, 0.18)


def roundness(across: Field) -> Field:
    """A cylinder is darker towards its edges, at -1 and 1."""
    return np.asarray(np.sqrt(1 - 0.9 * across.clip(-1, 1) ** 2) - 0.85, np.float32)
