"""A code from a picture, by steering and projection alone."""

import math
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

from genkit.diffusion.settings import Size
from genkit.qr.composing import composed
from genkit.qr.finishing import finish
from genkit.qr.framing import Framing, start_at
from genkit.qr.grid import Grid
from genkit.qr.lengths import MM_PER_INCH
from genkit.qr.logos import Logo
from genkit.qr.master import Master
from genkit.qr.page import FEWEST_PIXELS, Page
from genkit.qr.print_file import PrintFile
from genkit.qr.saliency import saliency
from genkit.qr.search import Candidate, search, versions_for
from genkit.qr.settings import CodeSettings, Fit, Placement, Printing
from genkit.qr.structure import Floats, Level, side_of
from genkit.qr.symbol import smallest_version
from genkit.runtime.errors import InputError
from genkit.runtime.recipe import Picture, describe_input, new_recipe

_LEAST_SIDE = 768
_BORDER = 1.0  # modules of picture around the symbol, which hold the finders' light rings
_COMFORTABLE, _ENOUGH = 10, 5.9  # pixels to a module; the second is 0.5 mm at 300 dpi
_PRINT_DPI = 200
_MOST_FOR_A_LOGO = 1.1  # of error correction; what it cannot cover gets a few marks


def from_picture(
    path: Path,
    payload: str,
    settings: CodeSettings | None = None,
    placement: Placement | None = None,
    size: Size | None = None,
    printing: Printing | None = None,
    keep: Path | None = None,
) -> Picture:
    chosen = settings or CodeSettings(), placement or Placement(), size, printing or Printing()
    return PictureJob(path, payload, *chosen, keep).run()


@dataclass(frozen=True)
class PictureJob:
    path: Path
    payload: str
    settings: CodeSettings
    placement: Placement
    size: Size | None
    printing: Printing
    keep: Path | None

    def check(self) -> None:
        """All that can be refused before the work."""
        if self.size and self.printing.pixels not in (None, self._framing.size[0]):
            raise InputError(
                f"--width and --dpi make {self.printing.pixels} pixels, and --size "
                f"{self._framing.size[0]}. Give two of the three."
            )
        side, box = side_of(self._versions[0]), self._framing.box
        grid, page = self._grid(side), self._page(side)
        page.require_printable(placed := page.moved(grid), self.printing)
        if placed.width < FEWEST_PIXELS:
            extent = min(page.size) * self.placement.scale
            raise InputError(
                f"The code would be {extent:.0f} pixels wide and needs "
                f"{math.ceil(extent * FEWEST_PIXELS / placed.width)}. Raise --size or --scale."
            )
        centred = replace(self.placement, centre=Placement.centre)
        stays = grid == self._grid(side, centred) and box == self._frame(centred).box
        if stays and self.placement != centred:
            raise InputError("The code has no room to move towards --at. Lower --scale.")
        kept = self._source.kept if self.placement.fit in (Fit.AUTO, Fit.CROP) else None
        if kept and not kept.crop(box).getbbox():
            raise InputError(f"The crop cuts off all that {self.keep} keeps. Use --at or --fit.")

    def run(self) -> Picture:
        self.check()
        master = self._framing.applied(self._source)
        logo = Logo.of(master.picture)
        place = self._grid(side_of(self._versions[0]))
        settings = logo.styled(self.settings, place) if logo else self.settings
        settings = settings.for_format(self.printing.format)
        salient = saliency(master.picture)
        for protected in logo.protections(salient) if logo else ():
            found = self._search(master, protected, settings, protects=True)
            if found[0].correction <= _MOST_FOR_A_LOGO:
                salient = protected
                break
        else:
            found = self._search(master, salient, settings, protects=bool(self.keep))
        grid, page = found[0].grid, self._page(found[0].symbol.side)
        file = PrintFile.of(master, grid, page, self.printing, settings)
        if page.margin:  # it was cleared for one size of symbol
            found = [one for one in found if one.grid == grid]
            salient = page.moved_map(salient, master.image.size)
        finished = finish(
            file.master.picture,
            self.payload,
            [replace(one, grid=page.moved(one.grid)) for one in found],
            salient,
            settings,
            keep=file.master.kept,
            as_saved=file.as_saved,
        )
        recipe = new_recipe(
            "qrart",
            payload=self.payload,
            image=describe_input(self.path),
            keep=self.keep and describe_input(self.keep),
            size=self.size,
            code=asdict(settings),
            placement=asdict(self.placement),
            **finished.describe(),
        )
        return file.result(finished.artwork, finished.candidate.grid, recipe)

    def _search(
        self, master: Master, salient: Floats, settings: CodeSettings, protects: bool
    ) -> list[Candidate]:
        wanted = versions_for(self.payload, settings, protects)
        versions = [one for one in wanted if self._fits(side_of(one))] or self._versions[:1]
        picture, keep = master.picture, master.kept
        return search(self.payload, picture, salient, self._grid, versions, settings, keep)

    def _fits(self, side: int) -> bool:
        page = self._page(side)
        grid = page.moved(self._grid(side))
        return grid.width >= FEWEST_PIXELS and not page.is_too_small(grid)

    @cached_property
    def _source(self) -> Master:
        master = Master.read(self.path, self.keep)
        is_square = not self.size or self.size.width == self.size.height
        if self.placement == Placement() and is_square and not self.keep:
            return composed(master, self.payload, self.settings)
        return master

    @cached_property
    def _versions(self) -> list[int]:
        """The usual ones, or else the largest that the width has room for."""
        usual = versions_for(self.payload, self.settings)
        smaller = range(usual[0], self._least_version - 1, -1)
        if self.settings.version or self._fits(side_of(usual[0])):
            return usual
        return [next((one for one in smaller if self._fits(side_of(one))), self._least_version)]

    @property
    def _least_version(self) -> int:
        level, version = self.settings.level or Level.L, self.settings.version
        return version or smallest_version(self.payload, level)

    @cached_property
    def _framing(self) -> Framing:
        return self._frame(self.placement)

    def _frame(self, placement: Placement) -> Framing:
        usual, fewest = (
            (side_of(version) + 2 * _BORDER) / placement.scale
            for version in (versions_for(self.payload, self.settings)[0], self._least_version)
        )
        least = max(_LEAST_SIDE, round(_COMFORTABLE * usual))
        is_for_print = (
            self.printing.width_mm or self.printing.dpi or (self._source.dpi or 0) >= _PRINT_DPI
        )
        if placement.fit is Fit.WHOLE and is_for_print:  # a card's lettering is not resampled
            least = round(_ENOUGH * fewest)
        return Framing.of(
            self._source.image.size, placement, self.size, least, self.printing.pixels
        )

    def _page(self, side: int) -> Page:
        return Page.around(
            self._grid(side), self._framing.size, self._dpi, self.printing, bool(self.size)
        )

    def _grid(self, side: int, placement: Placement | None = None) -> Grid:
        placement, canvas = placement or self.placement, self._framing.size
        extent = min(canvas) * placement.scale
        border = self._border(extent, side)
        module = (extent - 2 * border) / side
        x, y = (
            start_at(share, extent, length) + border
            for share, length in zip(placement.centre, canvas, strict=True)
        )
        return Grid(x, y, module, module, side)

    def _border(self, extent: float, side: int) -> float:
        """The pixels between the symbol and the edge of the code's square."""
        modules, millimetres = self.printing.margin_modules, self.printing.margin_mm
        if modules is None and millimetres is None:
            modules = _BORDER
        elif extent == max(self._framing.size):
            return 0  # the margin goes round the picture, and hides none of it
        if modules is not None:
            return extent * modules / (side + 2 * modules)
        width = self._framing.size[0]
        border = (millimetres or 0) * self.printing.dpi_for(width, self._dpi) / MM_PER_INCH
        if 2 * border >= extent:
            raise InputError("--margin leaves no room for the code. Narrow it, or raise --scale.")
        return border

    @property
    def _dpi(self) -> float | None:
        """At which the framed picture prints as large as the source says."""
        return self._source.dpi and self._source.dpi * self._framing.zoom
