"""Mends a code that was made elsewhere, changing only what fails."""

import itertools
from dataclasses import asdict
from pathlib import Path

from genkit.diffusion.settings import LARGEST_SIDE
from genkit.qr.artwork import Artwork
from genkit.qr.finishing import Finished, finish
from genkit.qr.perspective import Outline
from genkit.qr.recognising import recognise
from genkit.qr.saliency import saliency
from genkit.qr.scanning import Scan, scan
from genkit.qr.settings import CodeSettings
from genkit.qr.straightening import straighten
from genkit.qr.strength import required_score
from genkit.qr.structure import Level
from genkit.qr.symbol import smallest_version
from genkit.runtime import progress
from genkit.runtime.errors import InputError
from genkit.runtime.pictures import open_picture, read_picture
from genkit.runtime.recipe import Picture, describe_input, new_recipe

_HEAD_START = 0.2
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


def repair(path: Path, payload: str | None = None, settings: CodeSettings | None = None) -> Picture:
    settings = settings or CodeSettings()
    check_repair(path, payload, settings)
    picture = read_picture(path)
    before = scan(picture, payload)
    if before.payload is not None and payload not in (None, before.payload):
        raise InputError(
            f"The code says '{before.payload}', not '{payload}'. Leave out --url, or use --image."
        )
    decoded = before.payload is not None
    found = recognise(picture, payload or before.payload, settings.standard_padding, decoded)
    payload, corrections = found.payload, _corrections(found.outline)
    picture, found = straighten(picture, found)
    for correction in corrections:
        progress.notice(_NOTICES[correction])
    if not found.confirmed:
        progress.notice(
            "Nothing decoded, and too little of the code's parity is left, so the text could "
            f"not be checked in full. It is now '{payload}'."
        )
    now = scan(picture, payload, found.own.grid) if corrections else before
    if now.payload == payload and _scans_well(now, settings) and not settings.crisp:
        if not corrections:
            progress.notice(f"{path} already scans well ({now.score:.0%}), so it needed no change.")
        finished = Finished(Artwork(picture), found.own, now)
    else:
        finished = finish(picture, payload, [found.own], saliency(picture), settings, _HEAD_START)
    recipe = new_recipe(
        "qrart",
        payload=payload,
        repair=describe_input(path),
        code=asdict(settings),
        score_before=round(before.score, 3),
        corrections=corrections,
        **finished.describe(),
    )
    return Picture(finished.artwork.flattened(), recipe)


def _corrections(outline: Outline) -> list[str]:
    needed = outline.crooked, outline.mirrored, outline.inverted
    return list(itertools.compress(_NOTICES, needed))


def _scans_well(result: Scan, settings: CodeSettings) -> bool:
    return any(result.as_saved) and result.score >= required_score(settings.robustness)
