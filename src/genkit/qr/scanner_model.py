"""How scanners read, as a model that can be differentiated.

A scanner takes a blurred sample near each module's centre and compares it with the mean of the
neighbourhood, paper included. It succeeds if no Reed–Solomon block has too many bad codewords.
"""

from dataclasses import dataclass

import numpy as np

from genkit.qr.camera import zoom_for
from genkit.qr.grid import Grid, box_filter
from genkit.qr.scanning import AIM
from genkit.qr.structure import Floats, Role
from genkit.qr.symbol import Symbol

REACH = 8  # modules around the symbol that can sway a threshold
_SHARP, _NARROW = 0.1, 5.0  # modules
_WHITE, _BLACK = 0.92, 0.1  # paper
_MID_RANGE = 0.4
_NOISE = 0.015  # in grey


@dataclass(frozen=True)
class Reader:
    blur: float  # σ in modules
    shift: tuple[float, float]  # how far its idea of the grid is off, in modules
    window: float  # in modules
    paper: float | None  # None: the picture fills the frame
    peak: float  # 0: it thresholds at the mean, as zbar does; more: at mid-range, as zxing does


def readers(frame: float, zoom: float, miss: float) -> list[Reader]:
    """For a camera whose picture is `frame` modules across. Blur and zbar's window grow with it."""
    soft, wide = 0.0048 * frame / zoom, 0.3 * frame
    return [
        Reader(soft, (0, 0), wide, _WHITE, 0),
        Reader(soft, (0, 0), _NARROW, _WHITE, _MID_RANGE),
        Reader(_SHARP, (0, 0), wide, _BLACK, 0),
        Reader(_SHARP, (0, 0), _NARROW / 2, None, _MID_RANGE),
        Reader(_SHARP, (miss, miss), wide, _WHITE, 0),
        Reader(_SHARP, (-miss, -miss), wide * 0.6, _WHITE, 0),
        Reader(_SHARP, (miss, -miss), _NARROW, _BLACK, _MID_RANGE),
        Reader(_SHARP, (-miss, miss), wide * 1.5, _WHITE, 0),
    ]


class ScannerModel:
    """Every reader's margins on `grey + amounts · push`, where an amount belongs to a module.

    A margin is how far a module's sample lies on the right side of its threshold. Margins are
    affine in the amounts, so the picture is measured once and the rest is small matrices.
    """

    def __init__(self, grey: Floats, push: Floats, grid: Grid, symbol: Symbol, miss: float) -> None:
        frame = min(max(grey.shape) / grid.width, AIM * grid.side)
        self._sign = np.where(symbol.dark, -1, 1).astype(np.float32)
        wider = grid.grown(REACH)
        inner = np.s_[REACH:-REACH]
        mean, push_mean = wider.sample(grey), grid.sample(push)
        on_picture = wider.sample(np.ones_like(grey))
        offsets, gains, sways, filters = [], [], [], []
        for reader in readers(frame, zoom_for(grid.side), miss):
            seen = grid.sample(grey, reader.blur, reader.shift)
            gain = grid.sample(push, reader.blur, reader.shift)
            level = mean.copy()
            level[inner, inner] += reader.peak * (seen - level[inner, inner])
            paper = mean.sum() / on_picture.sum() if reader.paper is None else reader.paper
            window = box_filter(wider.side, reader.window)[inner]
            offsets.append(seen - window @ (level + (1 - on_picture) * paper) @ window.T)
            gains.append(gain)
            sways.append(push_mean + reader.peak * (gain - push_mean))
            filters.append(window[:, inner])
        self._offsets, self._gains, self._sways, self._filters = (
            np.array(part, np.float32) for part in (offsets, gains, sways, filters)
        )

    def margins(self, amounts: Floats) -> Floats:
        """(readers, side, side)."""
        threshold_shift = self._filters @ (self._sways * amounts) @ self._filters
        return self._sign * (self._offsets + self._gains * amounts - threshold_shift)

    def pull_back(self, by_margin: Floats) -> Floats:
        """A gradient with respect to the margins, as one with respect to the amounts."""
        signed = self._sign * by_margin
        through_thresholds = self._sways * (self._filters @ signed @ self._filters)
        gradient: Floats = (self._gains * signed - through_thresholds).sum(axis=0)
        return gradient


class Risk:
    """The expected share of each block's error correction that each reader uses up."""

    def __init__(self, symbol: Symbol, margin: float, budget: float) -> None:
        self._margin, self._budget = margin, budget
        self._codewords = np.concatenate([block.modules for block in symbol.blocks]).reshape(-1, 8)
        owners = np.concatenate(
            [np.full(len(block.modules) // 8, index) for index, block in enumerate(symbol.blocks)]
        )
        correctable = np.array([block.correctable for block in symbol.blocks])
        self._share = (np.eye(len(correctable))[owners] / correctable).astype(np.float32)
        self._needed = np.isin(symbol.roles, (Role.TIMING, Role.FORMAT)).astype(np.float32)

    def gradient(self, margins: Floats) -> Floats:
        """Of a penalty on passing the budget, and on any doubt about a timing or format module."""
        doubt = np.clip((self._margin - margins) / _NOISE, -30, 30)
        wrong = 1 / (1 + np.exp(-doubt))
        flat = wrong.reshape(len(wrong), -1)
        sound = (1 - flat[:, self._codewords]).prod(axis=-1)
        excess = np.maximum((1 - sound) @ self._share - self._budget, 0)
        by_codeword = (excess / self._share.max(axis=0)) @ (self._share > 0).T * sound
        pressure = np.zeros_like(flat)
        pressure[:, self._codewords] = by_codeword[..., None]
        gradient: Floats = -(pressure.reshape(wrong.shape) + self._needed) * wrong / _NOISE
        return gradient
