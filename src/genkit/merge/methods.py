"""The merge methods, on one weight's fp32 chunks.

`Chunks` gives the same chunk of every model in turn, and of the base last. It can be read twice,
so a method that needs a figure about the whole weight still never holds all of it.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

Chunks = Callable[[], Iterable[Sequence["Tensor"]]]

_DOT_THRESHOLD = 0.9995


def _weighted_sum(tensors: Sequence[Tensor], shares: Sequence[float]) -> Tensor:
    total = tensors[0] * shares[0]
    for tensor, share in zip(tensors[1:], shares[1:], strict=True):
        total += tensor * share
    return total


def linear(chunks: Chunks, shares: Sequence[float]) -> Iterator[Tensor]:
    """(1 − r)·A + r·B, or any number of models."""
    return (_weighted_sum(models, shares) for models in chunks())


def slerp(chunks: Chunks, r: float) -> Iterator[Tensor]:
    """Along the arc between A and B; linear when they are nearly parallel."""
    ab = aa = bb = 0.0
    for a, b in chunks():
        a, b = a.double(), b.double()
        ab, aa, bb = ab + float(a @ b), aa + float(a @ a), bb + float(b @ b)
    cosine = ab / math.sqrt(aa * bb) if aa and bb else 1.0
    if abs(cosine) > _DOT_THRESHOLD:
        return linear(chunks, (1 - r, r))
    omega = math.acos(cosine)
    return linear(chunks, [math.sin(part * omega) / math.sin(omega) for part in (1 - r, r)])


def add_difference(chunks: Chunks, ratios: Sequence[float]) -> Iterator[Tensor]:
    """A + Σ r·(B − base)."""
    for a, *others, base in chunks():
        yield a + _weighted_sum([b - base for b in others], ratios)


def train_difference(chunks: Chunks, r: float) -> Iterator[Tensor]:
    """A + 1.8·r·(B − base)·|B − A| / (|B − A| + |B − base|), with 0/0 = 0."""
    for a, b, base in chunks():
        distance, delta = (b - a).abs(), b - base
        yield a + 1.8 * r * delta * (distance / (distance + delta.abs())).nan_to_num(0)


def ties(chunks: Chunks, shares: Sequence[float], density: float, count: int) -> Iterator[Tensor]:
    """Trim each delta, elect a sign, and add the weighted mean of those that agree (TIES)."""
    thresholds = [_trim_threshold(chunks, index, density, count) for index in range(len(shares))]
    for *models, base in chunks():
        deltas = [model - base for model in models]
        trimmed = [d * (d.abs() >= least) for d, least in zip(deltas, thresholds, strict=True)]
        sign = _weighted_sum(trimmed, shares).sign()
        agree = [(delta * sign > 0).float() for delta in trimmed]
        total = _weighted_sum([d * yes for d, yes in zip(trimmed, agree, strict=True)], shares)
        yield base + (total / _weighted_sum(agree, shares)).nan_to_num(0)


def _trim_threshold(chunks: Chunks, index: int, density: float, count: int) -> float:
    import numpy as np

    sizes = np.empty(count, np.float32)
    done = 0
    for models in chunks():
        sizes[done : done + len(models[0])] = (models[index] - models[-1]).abs().numpy()
        done += len(models[0])
    dropped = count - max(round(density * count), 1)
    sizes.partition(dropped)  # in place; torch's kthvalue takes four times the memory
    return float(sizes[dropped])


def dare(chunks: Chunks, shares: Sequence[float], density: float, key: str) -> Iterator[Tensor]:
    """Keep each entry of each delta with probability `density`, and rescale (DARE).

    The draws depend only on `key`, so not on the order of the weights or the size of a chunk.
    """
    import numpy as np

    rng = np.random.default_rng(int.from_bytes(hashlib.sha256(key.encode()).digest()))
    for *models, base in chunks():
        kept = base.new_tensor(rng.random((len(base), len(models))) < density).T
        sparse = [(model - base) * keep for model, keep in zip(models, kept, strict=True)]
        yield base + _weighted_sum(sparse, [share / density for share in shares])
