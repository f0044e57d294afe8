"""A mean with its 95% confidence interval."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

_Z = 1.96


@dataclass(frozen=True)
class Estimate:
    mean: float
    low: float
    high: float
    n: int


def estimate(values: Sequence[float | bool]) -> Estimate:
    """Wilson's interval for yes-or-no values, which holds at 0 and 1; else the normal one."""
    n, mean = len(values), statistics.fmean(values)
    if all(isinstance(value, bool) for value in values):
        centre = (mean + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
        half = _Z * math.sqrt(mean * (1 - mean) / n + _Z**2 / (4 * n**2)) / (1 + _Z**2 / n)
        return Estimate(mean, max(centre - half, 0), min(centre + half, 1), n)
    if n == 1:
        return Estimate(mean, -1, 1, n)  # all that is known of a cosine
    half = _Z * statistics.stdev(values) / math.sqrt(n)
    return Estimate(mean, mean - half, mean + half, n)
