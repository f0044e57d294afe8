"""Sets a symbol's free padding so that it resembles a picture, at no cost in error correction.

After Russ Cox's QArt. Flipping a padding bit flips a known set of parity bits, so F free bits can
put F chosen modules right, in data or parity, and the payload stays exact.
"""

from collections.abc import Iterator

import numpy as np

from genkit.qr import structure, symbol
from genkit.qr.structure import Bits, Block, Floats, Indices, Level
from genkit.qr.symbol import Symbol

MASKS = range(8)
ALL_FIXED = 10**6  # bits: more than any symbol has


def candidates(
    message: Bits, version: int, level: Level, turns: int, wish: Floats, fixed: int | None = None
) -> Iterator[Symbol]:
    """The closest symbol under each mask.

    `wish` is, for each module as it lies on the picture, how much better dark is than light.
    The first `fixed` data bits stay as they are: by default, those that a scanner reads.
    """
    wish = np.rot90(wish, -turns).ravel()
    blocks = structure.blocks(version, level)
    standard = symbol.codewords(message, version, level)
    fixed = symbol.fixed_length(message) if fixed is None else fixed
    levers = []
    for block in blocks:
        by_importance = np.argsort(-abs(wish[block.modules]), stable=True)
        levers.append(_levers(block, max(fixed, 0), by_importance))
        fixed -= 8 * block.data_bytes
    for mask in MASKS:
        wanted = (wish > 0) ^ structure.fixed_dark(version, level, mask).ravel()
        steered = [
            bits ^ np.logical_xor.reduce(flips[(bits != wanted[block.modules])[pivots]], axis=0)
            for block, bits, (pivots, flips) in zip(blocks, standard, levers, strict=True)
        ]
        yield symbol.lay_out(steered, version, level, mask, turns)


def mismatch(candidate: Symbol, wish: Floats) -> float:
    """The sum of the wishes that the symbol goes against."""
    return float(abs(wish)[candidate.dark != (wish > 0)].sum())


def _levers(block: Block, first_free: int, by_importance: Indices) -> tuple[Indices, Bits]:
    """Gauss–Jordan elimination: the bits that can be set, and for each, a valid change to the
    block that flips it and none of the others."""
    data_bits = 8 * block.data_bytes
    parity = structure.parity_matrix(block.data_bytes, block.parity_bytes)
    changes = np.hstack([np.eye(data_bits, dtype=bool), parity])[first_free:]
    packed = np.packbits(changes, axis=1)
    pivots = np.zeros(len(changes), np.intp)
    unused = np.ones(len(changes), bool)
    for bit in by_importance[changes[:, by_importance].any(axis=0)].tolist():
        touching = (packed[:, bit >> 3] & (128 >> (bit & 7))).astype(bool)
        chosen = int((touching & unused).argmax())
        if touching[chosen] and unused[chosen]:
            pivots[chosen], unused[chosen], touching[chosen] = bit, False, False
            packed[touching] ^= packed[chosen]
            if not unused.any():
                break
    return pivots, np.unpackbits(packed, axis=1).astype(bool)
