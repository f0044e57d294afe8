"""Mends a code that was made elsewhere, changing only what fails."""

from dataclasses import asdict
from pathlib import Path

from genkit.diffusion.settings import LARGEST_SIDE
from genkit.qr.finishing import finish
from genkit.qr.recognising import recognise
from genkit.qr.saliency import saliency
from genkit.qr.scanning import scan
from genkit.qr.settings import CodeSettings
from genkit.qr.strength import required_score
from genkit.qr.structure import Level
from genkit.qr.symbol import smallest_version
from genkit.runtime import progress
from genkit.runtime.errors import InputError
from genkit.runtime.pictures import open_picture, read_picture
from genkit.runtime.recipe import Picture, describe_input, new_recipe

_HEAD_START = 0.2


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
    if any(before.as_saved) and before.score >= required_score(settings.robustness):
        progress.notice(f"{path} already scans well ({before.score:.0%}), so it needed no change.")
        mended, payload = picture, before.payload
        details = before.describe()
    else:
        decoded = before.payload is not None
        found = recognise(picture, payload or before.payload, settings.standard_padding, decoded)
        payload = found.payload
        if not found.confirmed:
            progress.notice(
                "Nothing decoded, and too little of the code's parity is left, so the text could "
                f"not be checked in full. It is now '{payload}'."
            )
        finished = finish(picture, payload, [found.own], saliency(picture), settings, _HEAD_START)
        mended, details = finished.artwork.flattened(), finished.describe()
    recipe = new_recipe(
        "qrart",
        payload=payload,
        repair=describe_input(path),
        code=asdict(settings),
        score_before=round(before.score, 3),
        **details,
    )
    return Picture(mended, recipe)
