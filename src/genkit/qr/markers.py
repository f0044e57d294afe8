"""Finder and alignment patterns. Scanners find these by their edges, so dots will not do."""

import numpy as np
from qrcode import util

from genkit.qr.grid import Grid
from genkit.qr.strength import Strength
from genkit.qr.structure import Floats, Role
from genkit.qr.symbol import Symbol

_SHADING = 0.25  # how much of the picture's own shading shows inside a marker
_EDGE = 0.1  # modules
_ALIGNMENT_CONTRAST = 0.8  # of a finder's: it is looked for where it is expected


def with_markers(grey: Floats, grid: Grid, symbol: Symbol, strength: Strength) -> Floats:
    """Dark rings no lighter, and light rings no darker, than they must be."""
    grey = grey.copy()
    rows, columns = grid.coordinates(grey.shape)
    # Version 1 has no alignment pattern, so scanners find its fourth corner by the edges.
    quiet = (
        max(strength.quiet, 0.5 + strength.contrast / 2) if symbol.version == 1 else strength.quiet
    )
    outside = np.maximum(abs(rows - grid.side / 2)[:, None], abs(columns - grid.side / 2))
    outside -= grid.side / 2
    edge = np.clip(np.minimum(outside, strength.ring - outside) / _EDGE + 0.5, 0, 1)
    grey += edge * np.maximum(quiet - grey, 0)
    for row, column, role in _centres(symbol):
        # Where each ring ends, from the dark centre outwards.
        ends = (1.5, 2.5, 3.5, 3.5 + strength.ring) if role is Role.FINDER else (0.5, 1.5, 2.5)
        contrast = strength.contrast * (1 if role is Role.FINDER else _ALIGNMENT_CONTRAST)
        dy, dx = abs(rows - row - 0.5), abs(columns - column - 0.5)
        near = np.ix_(dy < ends[-1] + _EDGE, dx < ends[-1] + _EDGE)
        distance, own = np.maximum(dy[near[0]], dx[near[1]]), grey[near]
        darkest_light, lightest_dark = 0.5 + contrast / 2, 0.5 - contrast / 2
        dark = np.minimum(own, lightest_dark * (1 - _SHADING + _SHADING * own))
        light = np.maximum(own, darkest_light + _SHADING * lightest_dark * own)
        for index, (start, end) in enumerate(zip((-1, *ends), ends, strict=False)):
            depth = np.minimum(distance - start, end - distance) - strength.slack
            ring, wanted = np.clip(depth / _EDGE + 0.5, 0, 1), light if index % 2 else dark
            even = (ring * wanted).sum() / max(ring.sum(), 1e-6)
            grey[near] += ring * (wanted + strength.flatness * (even - wanted) - own)
    return grey


def _centres(symbol: Symbol) -> list[tuple[int, int, Role]]:
    centres = np.zeros_like(symbol.upright)
    centres[np.ix_(*[util.pattern_position(symbol.version)] * 2)] = True
    centres &= np.rot90(symbol.roles, -symbol.turns) == Role.ALIGNMENT
    centres[3, 3] = centres[3, -4] = centres[-4, 3] = True
    places = np.argwhere(np.rot90(centres, symbol.turns)).tolist()
    return [(row, column, Role(symbol.roles[row, column])) for row, column in places]
