"""Mends a code that was made elsewhere, changing only what fails."""

import itertools
from dataclasses import asdict, replace
from pathlib import Path

from genkit.diffusion.settings import LARGEST_SIDE
from genkit.qr.artwork import Artwork
from genkit.qr.finishing import Finished, finish, is_complete
from genkit.qr.master import Master
from genkit.qr.page import Page
from genkit.qr.perspective import Outline
from genkit.qr.print_file import PrintFile
from genkit.qr.recognising import recognise
from genkit.qr.saliency import saliency
from genkit.qr.scanning import Scan, scan
from genkit.qr.settings import CodeSettings, Printing
from genkit.qr.straightening import straighten
from genkit.qr.strength import Strength, required_score
from genkit.qr.structure import Level
from genkit.qr.symbol import smallest_version
from genkit.runtime import progress
from genkit.runtime.errors import InputError
from genkit.runtime.pictures import open_picture
from genkit.runtime.recipe import Picture, describe_input, new_recipe

_NOTICES = {
    "straightened": "The code was crooked, so it was straightened and cut out of the picture.",
    "flipped": "The code was a mirror image, which some scanners miss, so the picture was flipped.",
    "inverted": "The code was light on dark, which some scanners miss, so the picture's lightness "
    "was inverted.",
}


def check_repair(path: Path, payload: str | None, settings: CodeSettings) -> None:
    """All that can be refused before a pixel is decoded."""
    if settings.version or settings.level:
        raise InputError("--repair keeps the code's own version and level. Leave them out.")
    if payload is not None:
        smallest_version(payload, Level.L)
    with open_picture(path) as header:
        if header.width * header.height > LARGEST_SIDE**2:
            raise InputError(
                f"{path} is over the limit of 67 megapixels for --repair. Scale it down."
            )


def repair(
    path: Path,
    payload: str | None = None,
    settings: CodeSettings | None = None,
    printing: Printing | None = None,
    keep: Path | None = None,
) -> Picture:
    settings, printing = settings or CodeSettings(), printing or Printing()
    check_repair(path, payload, settings)
    master = Master.read(path, keep)
    picture = master.picture
    before = scan(picture, payload)
    if before.payload is not None and payload not in (None, before.payload):
        raise InputError(
            f"The code says '{before.payload}', not '{payload}'. Leave out --url, or use --image."
        )
    decoded = before.payload is not None
    found = recognise(picture, payload or before.payload, settings.standard_padding, decoded)
    payload, corrections = found.payload, _corrections(found.outline)
    if corrections and keep:
        raise InputError(f"The picture must be {corrections[0]}, so --keep can keep none of it.")
    picture, found = straighten(picture, found)
    if corrections:
        master = master.redrawn(picture, rescaled="straightened" in corrections)
    page = Page.around(found.own.grid, picture.size, master.dpi, printing)
    file = PrintFile.of(master, found.own.grid, page, printing, settings)
    picture, own = file.master.picture, replace(found.own, grid=page.moved(found.own.grid))
    for correction in corrections:
        progress.notice(_NOTICES[correction])
    if not found.confirmed:
        progress.notice(
            "Nothing decoded, and too little of the code's parity is left, so the text could "
            f"not be checked in full. It is now '{payload}'."
        )
    if own.symbol.version == 1:
        progress.notice(
            "This code is of version 1, which has no alignment pattern, so some scanners miss it "
            "when it is tilted. For print, make a new one with --image."
        )
    strict = Strength.at(settings.robustness).framed
    now = scan(file.as_saved(Artwork(picture)), payload, own.grid, strict)
    if now.payload == payload and _scans_well(now, settings) and not settings.crisp:
        if not corrections:
            progress.notice(f"{path} already scans well ({now.score:.0%}), so it needed no change.")
        finished = Finished(Artwork(picture), own, now)
    else:
        finished = finish(
            picture,
            payload,
            [own],
            saliency(picture),
            settings,
            keep=file.master.kept,
            as_saved=file.as_saved,
        )
    recipe = new_recipe(
        "qrart",
        payload=payload,
        repair=describe_input(path),
        keep=keep and describe_input(keep),
        code=asdict(settings),
        score_before=round(before.score, 3),
        corrections=corrections,
        **finished.describe(),
    )
    return file.result(finished.artwork, own.grid, recipe)


def _corrections(outline: Outline) -> list[str]:
    needed = outline.crooked, outline.mirrored, outline.inverted
    return list(itertools.compress(_NOTICES, needed))


def _scans_well(result: Scan, settings: CodeSettings) -> bool:
    return is_complete(result) and result.score >= required_score(settings.robustness)
