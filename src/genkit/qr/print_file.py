"""A code as the file that is handed over, and as a viewer would show that file."""

import io
import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import IO

from PIL import ExifTags, Image, ImageChops

from genkit.qr import vector
from genkit.qr.artwork import Artwork, Colour
from genkit.qr.grid import Grid
from genkit.qr.master import WHITE, Master
from genkit.qr.page import LEAST_MODULE_MM, Page
from genkit.qr.settings import SUFFIXES, CodeSettings, Format, Printing
from genkit.runtime import progress
from genkit.runtime.documents import Pdf, Svg
from genkit.runtime.errors import InputError
from genkit.runtime.recipe import Picture, Recipe, metadata_for

_COARSEST_DPI = 100  # below it, pixels show even on a poster
_RASTER_OPTIONS: dict[Format, dict[str, object]] = {
    Format.PNG: {},
    Format.JPEG: {"quality": 95, "subsampling": "4:4:4"},
    Format.TIFF: {"compression": "tiff_lzw", "tiffinfo": {ExifTags.Base.Predictor: 2}},
}


@dataclass(frozen=True)
class PrintFile:
    """Everything about the file but the code that is to be drawn on `master.picture`."""

    master: Master
    page: Page
    printing: Printing
    quiet_zone: Image.Image | None

    @classmethod
    def of(
        cls, master: Master, grid: Grid, page: Page, printing: Printing, code: CodeSettings
    ) -> "PrintFile":
        """`grid` lies on the master as it is given."""
        page.require_printable(page.moved(grid), printing)
        if obstacle := _cannot_hold(master, printing.format, code):
            if not master.colour_space.startswith("sRGB"):
                progress.notice(
                    f"The picture was converted from {master.colour_space} to sRGB: {obstacle}"
                )
            master = master.in_srgb()
        master, quiet = (
            master.framed(page.frame).resized(page.size),
            page.quiet_zone(page.moved(grid)),
        )
        if quiet and master.kept and _overlap(master.kept, quiet, page.moved(grid)):
            raise InputError(
                "--margin would cover part of what --keep keeps. Narrow it, or move the code."
            )
        cleared = _painted(master.image, quiet, master.ink(WHITE))
        return cls(replace(master, image=cleared) if quiet else master, page, printing, quiet)

    def as_saved(self, artwork: Artwork) -> Image.Image:
        kind = self.printing.format
        if kind in (Format.PNG, Format.TIFF):  # they lose nothing
            return self._shown(artwork)
        stored = io.BytesIO()
        self.write(stored, artwork, None)
        if kind is Format.JPEG:
            return self.master.to_srgb(Image.open(stored))
        document = Pdf if kind is Format.PDF else Svg
        return document(stored.getvalue()).render(self.page.size).resize(self.page.size)

    def write(self, file: IO[bytes], artwork: Artwork, recipe: Recipe | None) -> None:
        kind, own, profile = (
            self.printing.format,
            self._in_own_space(artwork),
            self.master.profile,
        )
        if kind is Format.PDF:
            file.write(vector.pdf(own, self.page, profile, json.dumps(recipe)))
        elif kind is Format.SVG:
            file.write(vector.svg(own, self.page, json.dumps(recipe)))
        else:
            dpi = self.page.dpi, self.page.dpi
            carried = metadata_for(kind.name, recipe, self.page.size, dpi) if recipe else {}
            options = _RASTER_OPTIONS[kind] | carried
            own.flattened().save(file, kind.name, icc_profile=profile, **options)

    def result(self, artwork: Artwork, grid: Grid, recipe: Recipe) -> "PrintedCode":
        """`grid` lies on the page."""
        page = self.page
        self._tell_size(grid)
        recipe = recipe | {
            "printing": asdict(self.printing),
            "page": {
                "pixels": page.size,
                "width_mm": round(page.width_mm, 2),
                "height_mm": round(page.height_mm, 2),
                "dpi": round(page.dpi, 2),
                "colour_space": self.master.colour_space,
            },
            "min_width_mm": page.least_width_mm(grid),
        }
        return PrintedCode(self._shown(artwork), recipe, artwork, self)

    def _shown(self, artwork: Artwork) -> Image.Image:
        return self.master.to_srgb(self._in_own_space(artwork).flattened())

    def _in_own_space(self, artwork: Artwork) -> Artwork:
        """Changes to the outer modules fade out in the margin, which is to stay bare paper."""
        own = self.master.carrying(artwork)
        return replace(own, picture=_painted(own.picture, self.quiet_zone, self.master.ink(WHITE)))

    def _tell_size(self, grid: Grid) -> None:
        page = self.page
        verdict = ", which is too small: set --width" if page.is_too_small(grid) else ""
        progress.notice(
            f"Print the picture at least {page.least_width_mm(grid)} mm wide, which makes the "
            f"symbol {grid.side * LEAST_MODULE_MM:g} mm. The file is {page.width_mm:.4g} × "
            f"{page.height_mm:.4g} mm at {page.dpi:.0f} dpi{verdict}."
        )
        if self.printing.width_mm and not self.printing.dpi and page.dpi < _COARSEST_DPI:
            progress.notice("At this width its pixels will show. Use a larger picture, or --dpi.")


@dataclass(frozen=True)
class PrintedCode(Picture):
    """`image` is in sRGB."""

    artwork: Artwork
    file: PrintFile

    def save(self, path: Path) -> None:
        """In the format in which it was checked."""
        checked = self.file.printing.format
        if (named := SUFFIXES.get(Path(path).suffix.lower(), checked)) is not checked:
            raise InputError(
                f"The code was checked as {checked.name}. To save it as {path}, make it with "
                f"Printing(format=Format.{named.name})."
            )
        with Path(path).open("w+b") as file:
            self.file.write(file, self.artwork, self.recipe)


def _painted(image: Image.Image, area: Image.Image | None, colour: Colour) -> Image.Image:
    return (
        Image.composite(Image.new(image.mode, image.size, colour), image, area) if area else image
    )


def _overlap(kept: Image.Image, quiet_zone: Image.Image, grid: Grid) -> bool:
    both = ImageChops.logical_and(kept, quiet_zone)
    x0, y0, x1, y1 = map(round, grid.box)
    both.paste(0, (x0 - 2, y0 - 2, x1 + 2, y1 + 2))  # resizing spreads a mask a little
    return both.getbbox() is not None


def _cannot_hold(master: Master, kind: Format, code: CodeSettings) -> str | None:
    """Why the file cannot be in the master's own colour space."""
    if master.image.mode == "L" and len(set(code.ink_colour)) > 1:
        return "--ink is not grey."
    if (kind is Format.SVG and not master.is_srgb) or (
        kind is Format.PNG and master.image.mode == "CMYK"
    ):
        return f"{kind.name} does not hold it. PDF, TIFF and JPEG do."
    return None
