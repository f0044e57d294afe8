"""Whether the modules of a code that does not decode bear out the text that a user gave.

A typo moves a few modules of the message and half of its block's parity, which is too little to
show in the agreement of the whole symbol.
"""

from collections.abc import Iterator
from enum import Enum, auto

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from genkit.qr import symbol
from genkit.qr.grid import local_mean
from genkit.qr.structure import Bits, Floats, Indices
from genkit.qr.symbol import Symbol

_BEYOND_CHANCE = 3.5  # standard deviations: one typo in 4,000 gets this far
_BEYOND_A_SEARCH = 5  # for the best of many symbols, whose text nobody has vouched for
_FLAT, _CLEAR = 0.35, 0.6  # of the usual contrast between a module and its neighbourhood


class Verdict(Enum):
    CONFIRMED = auto()
    UNCHECKED = auto()
    CONTRADICTED = auto()


def check_message(samples: Floats, closest: Symbol, message: Bits) -> Verdict:
    """`samples` is each module's grey, and `closest` the best fitting symbol of the message.

    A block's parity is a checksum: if it agrees beyond chance, the text is right however damaged
    the rest is. Where it cannot tell, no module that is plain to see may go against the text.
    """
    version, level = closest.version, closest.level
    codewords = symbol.codewords(message, version, level)
    standard = symbol.lay_out(codewords, version, level, closest.mask, closest.turns)
    darkness = _visible_darkness(samples)
    for_standard, for_closest = (
        (darkness * np.where(one.dark, 1, -1)).ravel() for one in (standard, closest)
    )
    plain = _two_tone(samples[darkness != 0])
    verdict = Verdict.CONFIRMED
    for text, padding, parity in _text_blocks(closest, len(message)):
        if _beyond_chance(for_standard[parity]):
            continue
        # Steered padding can absorb a typo's parity, so standard padding counts if it is there.
        # Only pictures are steered: in a plain code, it counts unless it is seen not to be there.
        is_standard = _beyond_chance(for_standard[padding]) or (
            plain and for_standard[padding].min(initial=0) > -_CLEAR
        )
        support = for_standard if is_standard else for_closest
        if support[np.concatenate([text, parity])].min() < -_CLEAR:
            return Verdict.CONTRADICTED
        verdict = Verdict.UNCHECKED
    return verdict


def spelled_out(darkness: Floats, spelled: Symbol) -> bool:
    """Whether a symbol that was solved from each block's clearest modules predicts the others."""
    support = (darkness * np.where(spelled.dark, 1, -1)).ravel()
    for block in spelled.blocks:
        own = support[block.modules]
        # A byte more than the data: some of the clearest depend on each other.
        others = own[np.argsort(-abs(own))[8 * (block.data_bytes + 1) :]]
        if not _beyond_chance(others, _BEYOND_A_SEARCH):
            return False
    return True


def _text_blocks(one: Symbol, length: int) -> Iterator[list[Indices]]:
    """The modules of the message, the padding and the parity, in each block that has any text."""
    for block in one.blocks:
        if length > 0:
            data_bits = 8 * block.data_bytes
            yield np.split(block.modules, [min(length, data_bits), data_bits])
            length -= data_bits


def _visible_darkness(samples: Floats) -> Floats:
    """About ±1 for a sound module, and 0 in and around a patch that hides the modules."""
    darkness = local_mean(samples, 9) - samples
    usual = float(np.quantile(abs(darkness), 0.7)) + 1e-6
    flat = np.ptp(_neighbours(samples, 3), axis=(-2, -1)) < _FLAT * usual
    hidden = _neighbours(flat, 5).any(axis=(-2, -1))
    return np.where(hidden, 0, np.clip(darkness / usual, -1, 1))


def _two_tone(greys: Floats) -> bool:
    if not greys.size:
        return False
    ink, paper = np.quantile(greys, (0.1, 0.9))
    off = np.minimum(abs(greys - ink), abs(greys - paper))
    return bool(np.quantile(off, 0.9) < 0.1 * (paper - ink))


def _neighbours(values: Floats | Bits, window: int) -> np.ndarray:
    return sliding_window_view(np.pad(values, window // 2, "edge"), (window, window))


def _beyond_chance(support: Floats, deviations: float = _BEYOND_CHANCE) -> bool:
    return bool(support.sum() > deviations * np.linalg.norm(support))
