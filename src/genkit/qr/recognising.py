"""Works out which symbol a picture was painted from."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image
from qrcode import util

from genkit.qr import decoders, locating, steering, structure, symbol
from genkit.qr.confirming import Verdict, check_message
from genkit.qr.grid import Grid, grey_of, local_mean
from genkit.qr.search import Candidate
from genkit.qr.structure import Bits, Floats, Level, Role
from genkit.qr.symbol import Symbol
from genkit.runtime.errors import InputError

_WORKING_SIDE = 1024
_UPRIGHT = "The code must be dark on light and square to the picture's edges."
_RESEMBLES = 0.8  # the share of the picture's contrast that must agree with the symbol


@dataclass(frozen=True)
class Recognised:
    payload: str
    own: Candidate  # its cost is the share of the picture's contrast that goes against it
    confirmed: bool  # False: the payload is only what the caller said


def recognise(
    picture: Image.Image, payload: str | None, standard_padding: bool = False, trusted: bool = False
) -> Recognised:
    """The picture's own symbol on its grid.

    Without `payload`, it is read from the modules, which often works where a decoder does not.
    Unless it is `trusted`, a `payload` that they do not give must not contradict them.
    """
    small = picture.convert("L")
    small.thumbnail((_WORKING_SIDE, _WORKING_SIDE), Image.Resampling.BOX)
    grey = grey_of(small)
    grids = locating.find_grids(grey) if min(small.size) >= 42 else []
    read = next((text for grid, turns in grids for text in _readings(grey, grid, turns)), None)
    if read is not None and payload not in (None, read):
        raise InputError(
            f"The code says '{read}', not '{payload}'. Leave out --url, or use --image."
        )
    payload = payload or read
    if payload is None:
        raise InputError(f"Nothing in the picture decodes. Say its text with --url. {_UPRIGHT}")
    found = [
        (Candidate(one, grid, steering.mismatch(one, wish) / float(abs(wish).sum() + 1e-6)), bits)
        for grid, turns in grids[:3]
        for wish in [locating.darkness(grey, grid, blur=0.2)]
        for one, bits in _symbols(payload, (grid.side - 17) // 4, turns, wish, standard_padding)
    ]
    best, message = min(found, key=lambda pair: pair[0].cost, default=(None, None))
    if best is None or best.cost > 1 - _RESEMBLES:
        raise InputError(
            f"Found no grid of modules that says '{payload}'. {_UPRIGHT} "
            "To make a new code from the picture, use --image."
        )
    dark = best.symbol.dark
    grid = locating.refine(
        best.grid, lambda g: locating.agreement(locating.darkness(grey, g), dark)
    )
    verdict = Verdict.CONFIRMED
    if read is None and not trusted and message is not None:
        verdict = check_message(grid.sample(grey, 0.2), best.symbol, message)
    if verdict is Verdict.CONTRADICTED:
        raise InputError(
            f"The code does not decode, and its modules contradict '{payload}'. Check --url for "
            "a typo. To make a new code from the picture, use --image."
        )
    own = Candidate(best.symbol, grid.scaled(picture.width / small.width), best.cost)
    return Recognised(payload, own, verdict is Verdict.CONFIRMED)


def _decode(plain: Symbol) -> list[str]:
    return [read.text for read in decoders.zxing(plain.render(3))]


def _readings(grey: Floats, grid: Grid, turns: int) -> Iterator[str]:
    """What the modules say at several thresholds, with perfect markers put around them."""
    version = (grid.side - 17) // 4
    roles, patterns = structure.skeleton(version)
    for blur, window in ((0.2, 9), (0.1, 15), (0.3, 5), (0.1, 7), (0.2, 41)):
        samples = np.rot90(grid.sample(grey, blur), -turns)
        seen = np.where(
            np.isin(roles, (Role.DATA, Role.FORMAT)),
            samples < local_mean(samples, window),
            patterns,
        )
        yield from _decode(Symbol(version, Level.L, 0, seen))


def _symbols(
    payload: str, version: int, turns: int, wish: Floats, standard_padding: bool
) -> Iterator[tuple[Symbol, Bits | None]]:
    """Every symbol that the maker might have used, with its message, and those that are closer
    still. One without a message is the picture's own spelling of the payload."""
    paddings = [steering.ALL_FIXED] if standard_padding else [steering.ALL_FIXED, None]
    for level in Level:
        for message in _messages(payload, version):
            if len(message) <= structure.data_capacity(version, level):
                for fixed in paddings:
                    for one in steering.candidates(message, version, level, turns, wish, fixed):
                        yield one, message
        # Whatever its segments and encoding: the codeword that the clearest modules spell.
        spelled = steering.candidates(np.zeros(0, bool), version, level, turns, wish, fixed=0)
        closest = min(spelled, key=lambda one: steering.mismatch(one, wish))
        if not standard_padding and _decode(closest) == [payload]:
            yield closest, None


def _messages(payload: str, version: int) -> list[Bits]:
    """The ways in which common encoders write a text."""
    data = payload.encode()
    ways = [[util.QRData(data, util.MODE_8BIT_BYTE)], list(util.optimal_data_chunks(data, 20))]
    messages = [
        symbol.message_bits(payload, version),
        *(symbol.segment_bits(w, version) for w in ways),
    ]
    return list({message.tobytes(): message for message in messages}.values())
