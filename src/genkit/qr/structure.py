"""What every module of a symbol is for (ISO 18004). The standard's tables come from `qrcode`."""

from dataclasses import dataclass
from enum import IntEnum, StrEnum
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qrcode import base, constants, util

Bits = NDArray[np.bool_]
Indices = NDArray[np.intp]
Floats = NDArray[np.floating[Any]]

LARGEST_VERSION = 40


class Level(StrEnum):
    L = "L"
    M = "M"
    Q = "Q"
    H = "H"

    @property
    def code(self) -> int:
        return int(getattr(constants, f"ERROR_CORRECT_{self}"))


class Role(IntEnum):
    DATA = 0
    FINDER = 1  # with its light separator
    ALIGNMENT = 2
    TIMING = 3
    FORMAT = 4  # and version information


@dataclass(frozen=True)
class Block:
    """One Reed–Solomon block. `modules` holds the flat index of each of its bits, data first."""

    data_bytes: int
    modules: Indices

    @property
    def parity_bytes(self) -> int:
        return len(self.modules) // 8 - self.data_bytes

    @property
    def correctable(self) -> int:
        """In the smallest symbols, parity that is odd or scarce guards against misreads instead."""
        return (self.parity_bytes - {7: 3, 10: 2}.get(self.parity_bytes, 0)) // 2


def side_of(version: int) -> int:
    return 17 + 4 * version


@cache
def skeleton(version: int) -> tuple[NDArray[np.int8], Bits]:
    """Each module's role, and which of the fixed ones are dark. Format bits are left light."""
    side = side_of(version)
    roles = np.zeros((side, side), np.int8)
    dark = np.zeros((side, side), bool)
    rows, columns = np.indices((side, side))
    roles[8, :9] = roles[:9, 8] = roles[8, -8:] = roles[-8:, 8] = Role.FORMAT
    if version >= 7:
        roles[:6, -11:-8] = roles[-11:-8, :6] = Role.FORMAT
    roles[6] = roles[:, 6] = Role.TIMING
    dark[6, ::2] = dark[::2, 6] = dark[-8, 8] = True

    def stamp(row: int, column: int, role: Role, reach: int, light_rings: tuple[int, ...]) -> None:
        ring = np.maximum(abs(rows - row), abs(columns - column))
        roles[ring <= reach] = role
        dark[ring <= reach] = ~np.isin(ring[ring <= reach], light_rings)

    for row, column in ((3, 3), (3, side - 4), (side - 4, 3)):
        stamp(row, column, Role.FINDER, 4, (2, 4))
    for row in util.pattern_position(version):
        for column in util.pattern_position(version):
            if roles[row, column] != Role.FINDER:
                stamp(row, column, Role.ALIGNMENT, 2, (1,))
    return roles, dark


@cache
def fixed_dark(version: int, level: Level, mask: int) -> Bits:
    """The whole symbol with every data bit zero: patterns, format bits and the mask."""
    roles, dark = skeleton(version)
    side = len(roles)
    dark = dark.copy()
    format_bits = util.BCH_type_info(level.code << 3 | mask) >> np.arange(15) & 1
    dark[[0, 1, 2, 3, 4, 5, 7, 8, *range(side - 7, side)], 8] = format_bits
    dark[8, [*range(side - 1, side - 9, -1), 7, 5, 4, 3, 2, 1, 0]] = format_bits
    if version >= 7:
        version_bits = (util.BCH_type_number(version) >> np.arange(18) & 1).reshape(6, 3)
        dark[:6, -11:-8], dark[-11:-8, :6] = version_bits, version_bits.T
    flipped = np.vectorize(util.mask_func(mask))(*np.indices((side, side)))
    return np.where(roles == Role.DATA, flipped, dark)


@cache
def blocks(version: int, level: Level) -> list[Block]:
    sizes = base.rs_blocks(version, level.code)
    # Codewords are dealt out to the blocks in turn: all the data, then all the parity.
    dealt = sorted(
        (byte >= size.data_count, byte - size.data_count * (byte >= size.data_count), owner)
        for owner, size in enumerate(sizes)
        for byte in range(size.total_count)
    )
    owners = np.array([owner for *_, owner in dealt])
    codewords = _zigzag(version)[: 8 * len(dealt)].reshape(-1, 8)
    return [Block(s.data_count, codewords[owners == i].ravel()) for i, s in enumerate(sizes)]


def data_capacity(version: int, level: Level) -> int:
    """In bits."""
    return 8 * sum(int(size.data_count) for size in base.rs_blocks(version, level.code))


def _zigzag(version: int) -> Indices:
    """The data modules in reading order: two columns at a time from the right, up then down."""
    roles, _ = skeleton(version)
    side = len(roles)
    index = np.delete(np.arange(side * side).reshape(side, side), 6, axis=1)[:, ::-1]
    strips = [index[:: 1 if n % 2 else -1, 2 * n : 2 * n + 2].ravel() for n in range(side // 2)]
    order = np.concatenate(strips)
    return np.extract(roles.ravel()[order] == Role.DATA, order)


@cache
def parity_matrix(data_bytes: int, parity_bytes: int) -> Bits:
    """(data bits, parity bits). Reed–Solomon is linear over GF(2): parity = data · matrix."""
    powers = np.array([base.gexp(n) for n in range(512)])
    logs = np.array([0] + [base.glog(n) for n in range(1, 256)])

    def times(values: Indices, factor: int) -> Indices:
        return np.where((values != 0) & (factor != 0), powers[logs[values] + logs[factor]], 0)

    generator = np.array([1])
    for n in range(parity_bytes):
        generator = np.append(generator, 0) ^ np.append(0, times(generator, powers[n]))
    remainders = [generator[1:]]  # of a 1 in the last data byte, then in each earlier one
    while len(remainders) < data_bytes:
        last = remainders[-1]
        remainders.append(np.append(last[1:], 0) ^ times(generator[1:], last[0]))
    by_bit = np.stack([times(np.array(remainders[::-1]), 128 >> bit) for bit in range(8)], axis=1)
    return np.unpackbits(by_bit.reshape(-1, parity_bytes).astype(np.uint8), axis=1).astype(bool)
