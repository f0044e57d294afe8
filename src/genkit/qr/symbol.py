"""A payload as the bits and modules of a QR symbol."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from qrcode import util

from genkit.qr import structure
from genkit.qr.structure import LARGEST_VERSION, Bits, Block, Level
from genkit.runtime.errors import InputError, require_text

_UTF8_ECI = (0b0111_00011010, 12)
_TERMINATOR = 4
_STANDARD_PADDING = np.unpackbits(np.array([0xEC, 0x11], np.uint8)).astype(bool)
_LONGEST_PAYLOAD = 7089  # digits


@dataclass(frozen=True)
class Symbol:
    version: int
    level: Level
    mask: int
    upright: Bits  # True is dark
    turns: int = 0  # quarter turns, anticlockwise

    @property
    def side(self) -> int:
        return len(self.upright)

    @property
    def dark(self) -> Bits:
        """As it lies on the picture. So do `roles` and `blocks`."""
        return np.rot90(self.upright, self.turns)

    @property
    def roles(self) -> NDArray[np.int8]:
        return np.rot90(structure.skeleton(self.version)[0], self.turns)

    @cached_property
    def blocks(self) -> list[Block]:
        turned = np.rot90(np.arange(self.side**2).reshape(self.side, -1), -self.turns).ravel()
        return [
            Block(block.data_bytes, turned[block.modules])
            for block in structure.blocks(self.version, self.level)
        ]

    def correction_used(self, wrong: Bits) -> float:
        """The share of the worst block's error correction that the `wrong` modules use up."""
        return max(
            int(wrong.ravel()[block.modules].reshape(-1, 8).any(axis=1).sum()) / block.correctable
            for block in self.blocks
        )

    def correctable(self, wrong: Bits) -> bool:
        """Whether a scanner that misreads the `wrong` modules can still mend every block."""
        return self.correction_used(wrong) <= 1

    def render(self, pixels: int, border: int = 4) -> Image.Image:
        """The plain code, with `pixels` to a module."""
        light = np.pad(~self.dark, border, constant_values=True)
        return Image.fromarray(np.kron(light, np.full((pixels, pixels), 255, np.uint8)))

    def describe(self) -> dict[str, object]:
        return {
            "version": self.version,
            "level": self.level,
            "mask": self.mask,
            "turns": self.turns,
        }


def message_bits(payload: str, version: int) -> Bits:
    """The payload in its most compact single mode.

    Text that is not ASCII is declared as UTF-8, because some scanners otherwise guess wrongly.
    """
    return segment_bits([util.QRData(payload.encode())], version, declare=not payload.isascii())


def segment_bits(segments: Sequence[util.QRData], version: int, declare: bool = False) -> Bits:
    buffer = util.BitBuffer()
    if declare:
        buffer.put(*_UTF8_ECI)
    for segment in segments:
        buffer.put(segment.mode, 4)
        buffer.put(len(segment), util.length_in_bits(segment.mode, version))
        segment.write(buffer)
    return np.unpackbits(np.array(buffer.buffer, np.uint8))[: len(buffer)].astype(bool)


def smallest_version(payload: str, level: Level, version: int | None = None) -> int:
    """The first version that holds the payload. It is an error if `version`, or any, cannot."""
    require_text("--url", payload)
    if not payload:
        raise InputError("--url is empty. Give the text that the code should hold.")
    largest = version or LARGEST_VERSION
    if len(payload) <= _LONGEST_PAYLOAD:
        # The length field, and so the message, changes only at versions 10 and 27.
        lengths = {first: len(message_bits(payload, first)) for first in (1, 10, 27)}
        for candidate in range(1, largest + 1):
            needed = lengths[max(first for first in lengths if first <= candidate)]
            if needed <= structure.data_capacity(candidate, level):
                return candidate
    overhead = len(message_bits("a" if payload.isascii() else "é", largest)) - 8 * (
        1 if payload.isascii() else 2
    )
    room = (structure.data_capacity(largest, level) - overhead) // 8
    raise InputError(
        f"The payload has {len(payload.encode()):,} bytes, and version {largest} at level {level} "
        f"holds at most {room:,} bytes of text. Shorten it, or allow a larger --version or a "
        "lower --level."
    )


def fixed_length(message: Bits) -> int:
    """The data bits that a scanner reads: those after the terminator are free."""
    return -(-(len(message) + _TERMINATOR) // 8) * 8


def codewords(message: Bits, version: int, level: Level) -> list[Bits]:
    """Each block's bits, data then parity, with the standard's padding."""
    capacity = structure.data_capacity(version, level)
    data = np.zeros(capacity, bool)
    data[: len(message)] = message
    padding = data[fixed_length(message) :]
    padding[:] = np.resize(_STANDARD_PADDING, len(padding))
    filled = []
    for block in structure.blocks(version, level):
        own, data = np.split(data, [8 * block.data_bytes])
        parity = structure.parity_matrix(block.data_bytes, block.parity_bytes)[own]
        filled.append(np.concatenate([own, np.logical_xor.reduce(parity, axis=0)]))
    return filled


def lay_out(bits: list[Bits], version: int, level: Level, mask: int, turns: int = 0) -> Symbol:
    upright = structure.fixed_dark(version, level, mask).copy()
    for block, own in zip(structure.blocks(version, level), bits, strict=True):
        upright.ravel()[block.modules] ^= own
    return Symbol(version, level, mask, upright, turns)
