"""A code from a picture, by steering and projection alone."""

import math
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from PIL import Image, ImageOps

from genkit.diffusion.settings import LARGEST_SIDE, Size
from genkit.qr.finishing import finish
from genkit.qr.grid import Grid, grey_of
from genkit.qr.region import Region
from genkit.qr.saliency import saliency
from genkit.qr.search import search, versions_for
from genkit.qr.settings import CodeSettings, Fit, Placement
from genkit.qr.structure import side_of
from genkit.runtime.errors import InputError
from genkit.runtime.pictures import read_picture
from genkit.runtime.recipe import Picture, describe_input, new_recipe

_USUAL_SIDE = 768
_BORDER = 1.3  # modules of picture around the symbol, which hold the finders' light rings
_COMFORTABLE, _FEWEST = 10, 4  # pixels to a module


def from_picture(
    path: Path,
    payload: str,
    settings: CodeSettings | None = None,
    placement: Placement | None = None,
    size: Size | None = None,
) -> Picture:
    settings, placement = settings or CodeSettings(), placement or Placement()
    versions = versions_for(payload, settings)
    needed = _COMFORTABLE * (side_of(versions[0]) + 2 * _BORDER) / placement.scale
    canvas = _canvas(read_picture(path), placement.fit, size, max(_USUAL_SIDE, round(needed)))
    grid_for = partial(_place, canvas.size, placement)
    roomy = [version for version in versions if grid_for(side_of(version)).width >= _FEWEST]
    if not roomy:
        raise InputError(
            f"The code would be {min(canvas.size) * placement.scale:.0f} pixels wide and needs "
            f"{math.ceil(_FEWEST * (side_of(versions[0]) + 2 * _BORDER))}. Raise --size or --scale."
        )
    salient = saliency(canvas)
    region = Region.around(grid_for(side_of(roomy[0])), canvas.size)
    seen = grey_of(region.crop(canvas)), region.crop_map(salient)
    found = search(payload, *seen, lambda side: region.local(grid_for(side)), roomy, settings)
    candidates = [replace(one, grid=grid_for(one.symbol.side)) for one in found]
    finished = finish(canvas, payload, candidates, salient, settings)
    recipe = new_recipe(
        "qrart",
        payload=payload,
        image=describe_input(path),
        size=size,
        code=asdict(settings),
        placement=asdict(placement),
        **finished.describe(),
    )
    return Picture(finished.artwork.flattened(), recipe)


def _canvas(picture: Image.Image, fit: Fit, size: Size | None, side: int) -> Image.Image:
    """Without `size`, the shorter side is `side`; a picture that is kept whole is not reduced."""
    side = min(side, LARGEST_SIDE)
    frame = size or Size(side, side)
    scales = frame.width / picture.width, frame.height / picture.height
    if fit is Fit.CROP:
        scale, canvas = max(scales), ImageOps.fit(picture, frame, Image.Resampling.LANCZOS)
    else:
        scale = min(scales)
        if fit is Fit.WHOLE and not size:
            scale = min(max(*scales, 1), LARGEST_SIDE / max(picture.size))
        width, height = (max(round(length * scale), 1) for length in picture.size)
        canvas = picture.resize((width, height), Image.Resampling.LANCZOS)
        canvas = ImageOps.pad(canvas, frame, color="white") if fit is Fit.PAD else canvas
    # It prints at the size that the picture would have.
    canvas.info = {
        name: tuple(scale * value for value in dpi) for name, dpi in picture.info.items()
    }
    return canvas


def _place(canvas: tuple[int, int], placement: Placement, side: int) -> Grid:
    """As near to the chosen centre as it can be and stay whole."""
    extent = min(canvas) * placement.scale
    module = extent / (side + 2 * _BORDER)
    x, y = (
        min(max(share * length - extent / 2, 0), length - extent) + _BORDER * module
        for share, length in zip(placement.centre, canvas, strict=True)
    )
    return Grid(x, y, module, module, side)
