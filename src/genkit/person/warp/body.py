"""A whole skeleton from the joints that show, and the usual shape of a body around it.

Lengths are in torso lengths. They are medians over Clothing Co-Parsing's training photos.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from genkit.person.keypoints import Joint, Points
from genkit.person.warp.charts import LimbChart, Outline, TrunkChart
from genkit.person.warp.masks import Coords, Field
from genkit.runtime.errors import InputError

ARM, LEG = (0, 0.55, 1.02), (0, 0.79, 1.5)  # v at the three joints
WRIST, ANKLE = ARM[2], LEG[2]
WAIST, CROTCH = 0.8, 1.22
SHOULDER, _HIP = 0.32, 0.175  # u of these joints
_NOSE_TO_NECK = 0.4
# v, and half the width there.
_TRUNK = {-0.1: 0.35, 0.05: 0.34, 0.25: 0.3, 0.45: 0.275, 0.65: 0.265, 0.85: 0.3, 1.05: 0.335,
          1.3: 0.33, 1.8: 0.29, 2.6: 0.25}  # fmt: skip
_ARM = {0: 0.092, 0.12: 0.092, 0.35: 0.08, 0.53: 0.068, 0.66: 0.071, 0.85: 0.054, 1.0: 0.043,
        1.15: 0.065, 1.4: 0.05}  # fmt: skip
_LEG = {0: 0.165, 0.25: 0.158, 0.55: 0.125, 0.78: 0.1, 1.0: 0.105, 1.3: 0.066, 1.5: 0.058}
_SHOULDER_LINE = {0.1: -0.27, 0.125: -0.2, 0.16: -0.175, 0.33: -0.11, 0.4: -0.04, 0.46: 0.1}


def _curve(table: dict[float, float], at: Field) -> Field:
    return np.asarray(np.interp(at, list(table), list(table.values())), np.float32)


@dataclass(frozen=True, eq=False)
class Body:
    joints: Coords  # (18,), all of them but the face's
    shown: np.ndarray

    @classmethod
    def of(cls, points: Points, name: str, min_torso: float = 12) -> "Body":
        """What does not show hangs straight down. `min_torso` is in pixels."""
        z = (points[:, 0] + 1j * points[:, 1]).astype(complex)
        shown = ~np.isnan(z)
        shoulders, hips = z[[Joint.R_SHOULDER, Joint.L_SHOULDER]], z[[Joint.R_HIP, Joint.L_HIP]]
        shoulders = np.where(np.isnan(shoulders), 2 * z[Joint.NECK] - shoulders[::-1], shoulders)
        z[[Joint.R_SHOULDER, Joint.L_SHOULDER]] = shoulders
        if np.isnan(shoulders).any():
            raise InputError(
                f"Both shoulders must show in {name}. Use an upright photo from the front."
            )
        z[Joint.NECK] = neck = shoulders.mean()
        span = shoulders[1] - shoulders[0]
        if np.isnan(hips).all():
            head = np.nan_to_num(abs(z[Joint.NOSE] - neck)) / _NOSE_TO_NECK
            length = max(abs(span) / (2 * SHOULDER), (abs(span) / (2 * SHOULDER) + head) / 2)
            down = length * np.exp(1j * (np.pi / 2 + np.arctan2(span.imag, abs(span.real)) / 3))
            hips[:] = neck + down + np.array([-0.5, 0.5]) * span * _HIP / SHOULDER
        hips = np.where(np.isnan(hips), hips[::-1] + np.array([-1, 1]) * span * 0.55, hips)
        z[[Joint.R_HIP, Joint.L_HIP]] = hips
        down = hips.mean() - neck
        if abs(down) <= min_torso:
            raise InputError(f"The person in {name} is too small. Use a closer or larger photo.")
        for first, stations in ((2, ARM), (5, ARM), (8, LEG), (11, LEG)):
            outward = 0.25 * (z[first] - neck) * (stations is ARM)
            step = (down + outward) / abs(down + outward)
            for joint, length in zip((first + 1, first + 2), np.diff(stations), strict=True):
                if not abs(z[joint] - z[joint - 1]) > 0.03 * abs(down):
                    z[joint] = z[joint - 1] + step * length * abs(down)
        return cls(z, shown)

    @property
    def neck(self) -> complex:
        return complex(self.joints[Joint.NECK])

    @property
    def hips(self) -> complex:
        return complex(self.joints[[Joint.R_HIP, Joint.L_HIP]].mean())

    @property
    def unit(self) -> float:
        return abs(self.hips - self.neck)

    def upright(self, z: Coords | complex) -> Coords:
        """As if the torso stood straight, in its own lengths from the neck."""
        return np.asarray(1j * (z - self.neck) / (self.hips - self.neck))

    @property
    def facing(self) -> float:
        """About 1 from the front, 0 from the side, and -1 from behind."""
        return float(self.upright(self.joints[Joint.L_SHOULDER]).real / SHOULDER)

    @property
    def breadth(self) -> float:
        """The trunk's width over the usual. From the side, a body still has depth."""
        return float(np.hypot(0.85 * self.facing, 0.53))

    @cached_property
    def trunk(self) -> TrunkChart:
        shoulder = complex(self.upright(self.joints[Joint.L_SHOULDER]))
        tilt = shoulder.imag * shoulder.real / max(shoulder.real**2, 0.05)
        knees = self.upright(self.joints[[Joint.R_KNEE, Joint.L_KNEE]].mean())
        return TrunkChart(self.neck, self.hips, float(np.clip(tilt, -0.3, 0.3)), float(knees.real))

    def chains(self, legs: bool) -> list[int]:
        """The first joint of each limb, from the picture's left."""
        return [8, 11][:: self._order] if legs else [2, 5][:: self._order]

    @property
    def _order(self) -> int:
        return 1 if self.facing >= 0 else -1

    def limbs(self, legs: bool) -> list[LimbChart]:
        return [
            LimbChart(tuple(self.joints[n : n + 3].tolist()), LEG if legs else ARM, self.unit, side)
            for n, side in zip(self.chains(legs), (-1, 1), strict=True)
        ]

    def bare_trunk(self) -> Outline:
        return Outline.around(TrunkChart.rows, _curve(_TRUNK, TrunkChart.rows) * self.breadth)

    def shoulder_line(self, u: Field) -> Field:
        """v of the top of the shoulders, and of a collar at the neck."""
        beside_neck = np.maximum(np.abs(u) - 0.12, 0)
        return _curve(
            _SHOULDER_LINE, np.abs(u) + beside_neck * (1 / max(self.breadth, abs(self.facing)) - 1)
        )


def bare_limb(leg: bool) -> Outline:
    return Outline.around(LimbChart.rows, _curve(_LEG if leg else _ARM, LimbChart.rows))
