"""A tensor that is known by its shape and dtype, and is read or computed only when asked for."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from genkit.runtime.errors import InputError

if TYPE_CHECKING:
    import torch
    from torch import Tensor

CHUNK = 2**17  # elements: a few fp32 chunks fit in a core's cache

# safetensors' name for each dtype, with torch's name and its size in bytes.
DTYPES = {
    "F64": ("float64", 8),
    "F32": ("float32", 4),
    "F16": ("float16", 2),
    "BF16": ("bfloat16", 2),
    "F8_E4M3": ("float8_e4m3fn", 1),
    "F8_E5M2": ("float8_e5m2", 1),
    "I64": ("int64", 8),
    "I32": ("int32", 4),
    "I16": ("int16", 2),
    "I8": ("int8", 1),
    "U8": ("uint8", 1),
    "BOOL": ("bool", 1),
}


class NotFiniteError(InputError):
    """A weight holds NaN or infinity."""


def torch_dtype(dtype: str) -> torch.dtype:
    import torch

    found: torch.dtype = getattr(torch, DTYPES[dtype][0])
    return found


def dtype_name(torch_name: object) -> str | None:
    wanted = str(torch_name).removeprefix("torch.")
    return next((name for name, (known, _) in DTYPES.items() if known == wanted), None)


@dataclass(frozen=True)
class Weight:
    """`chunks()` yields the flat values in pieces of CHUNK, so weights of one shape zip.

    The pieces of a computed weight may be fp32; `dtype` is how it is stored.
    """

    dtype: str
    shape: tuple[int, ...]
    chunks: Callable[[], Iterator[Tensor]]
    origin: str  # the key and its file, for messages

    @classmethod
    def computed(
        cls, dtype: str, shape: tuple[int, ...], compute: Callable[[], Tensor], origin: str
    ) -> Weight:
        return cls(dtype, shape, lambda: iter(compute().reshape(-1).split(CHUNK)), origin)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        return self.count * DTYPES[self.dtype][1]

    @property
    def is_float(self) -> bool:
        return "F" in self.dtype

    @property
    def dtype_once_changed(self) -> str:
        """Rounding to 8 bits would undo most of a blend or a LoRA."""
        return "F16" if self.dtype.startswith("F8") else self.dtype

    def read(self) -> Tensor:
        import torch

        whole = torch.empty(self.count, dtype=torch_dtype(self.dtype))
        for part, chunk in zip(whole.split(CHUNK), self.chunks(), strict=False):
            part.copy_(chunk)
        return whole.view(self.shape)

    def floats(self) -> Iterator[Tensor]:
        """The chunks in fp32, refusing NaN and infinity."""
        for chunk in self.chunks():
            values = chunk.float()
            if not all_finite(values):
                raise NotFiniteError(
                    f"{self.origin} holds NaN or infinity: the file is damaged. Download it again."
                )
            yield values

    def reshaped(self, *shape: int) -> Weight:
        return replace(self, shape=shape)

    def changed(self, shape: tuple[int, ...], change: Callable[[Tensor], Tensor]) -> Weight:
        return Weight.computed(self.dtype, shape, lambda: change(self.read()), self.origin)


Weights = dict[str, Weight]


@dataclass(frozen=True)
class Span:
    """The `chunks` of values that lie in a file, so that some rows can be read without the rest."""

    read: Callable[[int, int], Iterator[Tensor]]
    start: int
    count: int

    def __call__(self) -> Iterator[Tensor]:
        return self.read(self.start, self.count)


def all_finite(values: Tensor) -> bool:
    # A sum is many times faster than isfinite, and is finite only if every term is.
    return math.isfinite(values.sum()) or bool(values.isfinite().all())


def joined(parts: list[Weight], axis: int = 0) -> Weight:
    """`torch.cat`; along the rows, it streams."""

    def whole() -> Tensor:
        import torch

        return torch.cat([part.read().to(torch_dtype(dtype)) for part in parts], axis)

    def chunks() -> Iterator[Tensor]:
        import torch

        held = torch.empty(0, dtype=torch_dtype(dtype))
        for part in parts:
            for chunk in part.chunks():
                held = torch.cat([held, chunk.to(torch_dtype(part.dtype)).to(held.dtype)])
                if len(held) >= CHUNK:
                    yield held[:CHUNK]
                    held = held[CHUNK:]
        yield from [held] if len(held) else []

    first = parts[0]
    if len(parts) == 1:
        return first
    dtype = first.dtype if all(part.dtype == first.dtype for part in parts) else "F32"
    length = sum(part.shape[axis] for part in parts)
    shape = (*first.shape[:axis], length, *first.shape[axis + 1 :])
    if axis:
        return Weight.computed(dtype, shape, whole, first.origin)
    return Weight(dtype, shape, chunks, first.origin)


def narrowed(weight: Weight, axis: int, start: int, length: int) -> Weight:
    """`Tensor.narrow`; rows of a file stream."""
    shape = (*weight.shape[:axis], length, *weight.shape[axis + 1 :])
    if axis == 0 and isinstance(span := weight.chunks, Span):
        row = math.prod(shape[1:])
        rows = Span(span.read, span.start + start * row, length * row)
        return replace(weight, shape=shape, chunks=rows)
    return weight.changed(shape, lambda tensor: tensor.narrow(axis, start, length))
