"""Coordinates on the body: u across a part and v along it, both in torso lengths.

The same (u, v) is the same place on anyone, so a warp is one chart and the inverse of another.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy.ndimage import gaussian_filter1d

from genkit.person.warp import masks
from genkit.person.warp.masks import Coords, Field, Mask, Window, as_coords, ramp

STEP = 0.01  # between the rows, and the columns, of an unwrapped part
NOWHERE = 9 + 9j


def window_on(w: Coords) -> Window:
    """The part of a picture that a limb's chart reaches. Nothing outside need be worked out."""
    return masks.window_of(w != NOWHERE, 1)


def smoothed(values: Field, sigma: float) -> Field:
    return np.asarray(gaussian_filter1d(values, sigma / STEP, mode="nearest"))


class UVChart:
    columns: ClassVar[Field]
    rows: ClassVar[Field]

    def to_uv(self, z: Coords) -> Coords:
        raise NotImplementedError

    def to_xy(self, w: Coords) -> Coords:
        raise NotImplementedError

    @cached_property
    def _grid(self) -> Coords:
        return self.to_xy(as_coords(self.columns, self.rows[:, None]))

    def unwrap(self, mask: Mask, outside: bool = False) -> Mask:
        """(rows, columns). `outside` is its value past the picture's edge."""
        return masks.remap(mask, self._grid, outside) > 0.5

    def look_up(self, grid: Field, w: Coords) -> Field:
        """The inverse of `unwrap`."""
        u, v = w.real.clip(*self.columns[[0, -1]]), w.imag.clip(*self.rows[[0, -1]])
        return masks.remap(grid, as_coords((u - self.columns[0]) / STEP, (v - self.rows[0]) / STEP))


@dataclass(frozen=True)
class TrunkChart(UVChart):
    """v is 0 between the shoulders and 1 between the hips, and goes on down a skirt."""

    columns = np.arange(-120, 121, dtype=np.float32) * STEP
    rows = np.arange(-45, 291, dtype=np.float32) * STEP

    neck: complex
    hips: complex
    tilt: float = 0  # of the shoulders
    sway: float = 0  # how far the knees are to one side

    def _bend(self, w: Coords) -> Coords:
        return as_coords(
            2 * self.sway * ramp(w.imag, 1, 2.6), self.tilt * w.real * ramp(w.imag, 0.9, 0.1)
        )

    def to_xy(self, w: Coords) -> Coords:
        return np.asarray(self.neck - 1j * (self.hips - self.neck) * (w + self._bend(w)), "c8")

    def to_uv(self, z: Coords) -> Coords:
        w = straight = np.asarray((z - self.neck) * (1j / (self.hips - self.neck)), "c8")
        for _ in range(3):
            w = straight - self._bend(w)
        return np.asarray(w, "c8")


@dataclass(frozen=True)
class LimbChart(UVChart):
    """v is 0 at the first joint, and u grows away from the body, so one side mirrors the other."""

    columns = np.arange(-45, 46, dtype=np.float32) * STEP
    rows = np.arange(-30, 191, dtype=np.float32) * STEP

    joints: tuple[complex, complex, complex]
    stations: tuple[float, float, float]  # v at each joint, however foreshortened the bones are
    unit: float
    side: int  # -1 on the picture's left, and 1 on its right

    def _bones(self) -> list[tuple[complex, complex, float]]:
        """Each one's start, direction and length."""
        ends = zip(self.joints, self.joints[1:], strict=False)
        return [(a, (b - a) / abs(b - a), abs(b - a) / self.unit) for a, b in ends]

    def to_xy(self, w: Coords) -> Coords:
        coords = []
        for (start, direction, length), first, last in self._spans():
            along = ramp(w.imag, first, last) * length + w.imag - w.imag.clip(first, last)
            coords.append(start + direction * self.unit * as_coords(along, -self.side * w.real))
        middle = self.stations[1]
        return np.asarray(
            masks.lerp(coords[0], coords[1], ramp(w.imag, middle - 0.08, middle + 0.08)), "c8"
        )

    def to_uv(self, z: Coords) -> Coords:
        across, along, distances = [], [], []
        for number, ((start, direction, length), first, last) in enumerate(self._spans()):
            local = np.asarray((z - start) * (1 / direction / self.unit), "c8")
            past = local.real - local.real.clip(0, length)
            across.append(-self.side * local.imag)
            along.append(first + ramp(local.real, 0, length) * (last - first) + past)
            # The ends of the limb are open; its middle joint is round.
            rounded = np.minimum(past, 0) if number else np.maximum(past, 0)
            distances.append(masks.hypot(local.imag, rounded))
        second = ramp(distances[0] - distances[1], -0.015, 0.015)
        # Where a folded limb's two ends meet, no place lies between them.
        second = np.where(np.abs(along[0] - along[1]) > 0.35, second > 0.5, second)
        u = np.copysign(np.minimum(*distances), masks.lerp(across[0], across[1], second))
        return as_coords(u, masks.lerp(along[0], along[1], second))

    def unwrap(self, mask: Mask, outside: bool = False) -> Mask:
        return np.asarray(super().unwrap(mask, outside) & self._own_cells)

    @cached_property
    def _own_cells(self) -> Mask:
        """Inside a bend, a row runs on into the other bone."""
        return np.asarray(np.abs(self.to_uv(self._grid).imag - self.rows[:, None]) < 0.15)

    def over(self, shape: tuple[int, ...]) -> Coords:
        """(u, v) at each pixel of a picture, or `NOWHERE` far from the limb."""
        joints, reach = np.array(self.joints), 0.65 * self.unit
        window = tuple(
            slice(max(int(axis.min() - reach), 0), max(int(axis.max() + reach), 0))
            for axis in (joints.imag, joints.real)
        )
        w = np.full(shape[:2], NOWHERE, np.complex64)
        w[window] = self.to_uv(masks.pixel_grid(shape)[window])
        return w

    def _spans(self) -> list[tuple[tuple[complex, complex, float], float, float]]:
        return list(zip(self._bones(), self.stations, self.stations[1:], strict=False))


@dataclass(frozen=True)
class Outline:
    """Where a part begins and ends in each row of its chart."""

    rows: Field
    low: Field
    high: Field

    @classmethod
    def around(cls, rows: Field, radius: Field, centre: Any = 0) -> "Outline":
        return cls(rows, centre - radius, centre + radius)

    @classmethod
    def measured(cls, chart: UVChart, mask: Mask, hidden: Mask, usual: "Outline") -> "Outline":
        """An edge that something hides is put where it usually is, as far as that is possible."""
        shown, covered = chart.unwrap(mask), chart.unwrap(hidden, outside=True)
        found, edges = shown.sum(axis=1) > 2, []
        for order, expected in ((-1, usual.low), (1, usual.high)):
            columns = chart.columns[::order]
            last = len(columns) - 1 - shown[:, ::order][:, ::-1].argmax(axis=1)
            beyond = np.arange(len(columns)) > last[:, None] + 2
            free = (beyond & ~covered[:, ::order]).argmax(axis=1) - 3
            inner, outer = order * columns[last], order * columns[np.where(free < 0, -1, free)]
            sure = found & (outer - inner < 0.02)
            offset = np.zeros(len(found))
            if sure.any():
                offset = np.interp(chart.rows, chart.rows[sure], (inner - order * expected)[sure])
                offset *= ramp(smoothed(sure.astype(float), 0.15), 0, 0.3)
            edge = order * expected + offset
            edge = np.where(found, edge.clip(inner, np.maximum(outer, inner)), edge)
            edges.append(order * smoothed(edge + STEP / 2, 0.015))
        return cls(chart.rows, edges[0], np.maximum(edges[1], edges[0] + 0.02))

    @property
    def centre(self) -> Field:
        return np.asarray((self.low + self.high) / 2)

    @property
    def radius(self) -> Field:
        return np.asarray((self.high - self.low) / 2)

    def at(self, values: Field, v: Any) -> Field:
        return self._each_at([values], v)[0]

    def centre_and_radius(self, v: Field, sigma: float) -> list[Field]:
        """At each v, once both are smoothed."""
        return self._each_at([smoothed(x, sigma) for x in (self.centre, self.radius)], v)

    def _each_at(self, curves: list[Field], v: Any) -> list[Field]:
        index = ((v - self.rows[0]) / STEP).clip(0, len(self.rows) - 1.001)
        whole = np.floor(index)
        row, share = whole.astype(np.intp), index - whole
        curves = [curve.astype(np.float32) for curve in curves]
        return [np.asarray(c.take(row) + share * np.diff(c).take(row), np.float32) for c in curves]

    def depth(self, w: Coords) -> Field:
        """How far inside each place is; negative outside."""
        low, high = self._each_at([self.low, self.high], w.imag)
        return np.asarray(np.minimum(w.real - low, high - w.real))

    def across(self, w: Coords, sigma: float) -> Field:
        """From -1 at the low edge to 1 at the high one, once both are smoothed."""
        centre, radius = self.centre_and_radius(w.imag, sigma)
        return np.asarray((w.real - centre) / radius)

    def clamp_radius(self, least: Field, most: Field) -> "Outline":
        """With each side's distance from the middle clipped."""
        centre = smoothed(self.centre, 0.15)
        low, high = (np.clip(x, least, most) for x in (centre - self.low, self.high - centre))
        return Outline(self.rows, centre - low, centre + high).smoothed(0.015)

    def smoothed(self, sigma: float) -> "Outline":
        return Outline(self.rows, smoothed(self.low, sigma), smoothed(self.high, sigma))

    def joined(self, other: "Outline") -> "Outline":
        return Outline(
            self.rows, np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        )

    def widened(self, by: Any) -> "Outline":
        return Outline(self.rows, self.low - by, self.high + by)
