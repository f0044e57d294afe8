"""The safetensors format, streamed. The library maps whole files, which counts against memory."""

import json
import math
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from genkit.checkpoint.dtypes import DTYPES, Array, all_finite, bits, convert
from genkit.checkpoint.weight import CHUNK, Span, Weight
from genkit.runtime import threads
from genkit.runtime.disk import sync, write_behind
from genkit.runtime.errors import InputError
from genkit.runtime.progress import Advance

MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_LENGTH_BYTES = 8


def read(path: Path) -> tuple[dict[str, Weight], dict[str, str]]:
    """The file's weights and metadata, from its header alone."""
    size = path.stat().st_size
    with path.open("rb") as file:
        length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        if MAX_HEADER_BYTES < length <= size and file.read(1) == b"{":
            raise InputError(
                f"{path} has a header of {_over_the_limit(length)}. Its metadata is too large: "
                "save it again without."
            )
        if size < _LENGTH_BYTES or length > MAX_HEADER_BYTES:
            raise InputError(
                f"{path} is not a safetensors file. If it should be a model, download it again."
            )
        start = _LENGTH_BYTES + length
        _require_whole(path, size, start)
        text = file.read(length)
    try:
        entries = json.loads(text)
        metadata = {key: str(v) for key, v in (entries.pop("__metadata__", None) or {}).items()}
        weights = {key: _weight(path, start, key, entry) for key, entry in entries.items()}
        end = _end_of_data(entries, weights)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} has a damaged header ({error}). Download it again.") from error
    _require_whole(path, size, start + end)
    return weights, metadata


def _over_the_limit(length: int) -> str:
    return f"{length:,} bytes, and safetensors allows {MAX_HEADER_BYTES // 10**6} MB"


def _require_whole(path: Path, size: int, needed: int) -> None:
    if size < needed:
        raise InputError(
            f"{path} is truncated: it has {size:,} bytes and needs {needed:,}. Download it again."
        )


def _weight(path: Path, start: int, key: str, entry: dict[str, Any]) -> Weight:
    dtype, shape, (begin, end) = entry["dtype"], tuple(entry["shape"]), entry["data_offsets"]
    if not all(type(number) is int and number >= 0 for number in (*shape, begin, end)):
        raise ValueError(f"the shape or place of {key} is not made of whole numbers")
    if dtype not in DTYPES:
        raise InputError(f"{key} in {path} has the quantised or unknown dtype {dtype}.")
    chunks = Span(partial(_chunks, path, start + begin, dtype), 0, math.prod(shape))
    return Weight(dtype, shape, chunks, f"{key} in {path}")


def _end_of_data(entries: dict[str, Any], weights: dict[str, Weight]) -> int:
    position = 0
    for key in sorted(entries, key=lambda key: entries[key]["data_offsets"]):
        if entries[key]["data_offsets"] != [position, position + weights[key].size]:
            raise ValueError(f"the place of {key} does not fit its shape and its neighbours")
        position += weights[key].size
    return position


def _chunks(path: Path, offset: int, dtype: str, first: int, count: int) -> Iterator[Array]:
    with path.open("rb") as file:
        file.seek(offset + first * DTYPES[dtype].width)
        for done in range(0, count, CHUNK):
            chunk = np.empty(min(CHUNK, count - done), DTYPES[dtype].array)
            if file.readinto(bits(chunk).data) != chunk.nbytes:
                raise InputError(f"{path} shrank while it was being read.")
            yield chunk


def write(
    path: Path, weights: Mapping[str, Weight], metadata: Mapping[str, str], advance: Advance
) -> None:
    """Write one chunk at a time, refusing values that are not finite as they will be stored."""
    # Wider dtypes first, as the library does: every tensor is then aligned.
    ordered = sorted(weights.items(), key=lambda item: (-DTYPES[item[1].dtype].width, item[0]))
    header: dict[str, Any] = {"__metadata__": {**metadata, "format": "pt"}}
    position = 0
    for key, weight in ordered:
        place = [position, position := position + weight.size]
        header[key] = {"dtype": weight.dtype, "shape": weight.shape, "data_offsets": place}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > MAX_HEADER_BYTES:
        raise InputError(
            f"With its metadata and configs, the file's header would have "
            f"{_over_the_limit(len(text))}. Give -o a folder's name."
        )
    start = path.write_bytes(len(text).to_bytes(_LENGTH_BYTES, "little") + text)

    def store(key: str) -> int:
        weight = weights[key]
        with path.open("rb+") as file:
            file.seek(start + header[key]["data_offsets"][0])
            chunks = weight.chunks() if weight.count else ()
            write_behind(file, (_stored(weight, chunk).data for chunk in chunks))
        return weight.size

    with threads.workers() as pool:
        for size in pool.map(store, (key for key, _ in ordered)):
            advance(size)
    sync(path)


def _stored(weight: Weight, chunk: Array) -> Array:
    stored = convert(chunk, weight.dtype)
    # Both, since rounding can turn a NaN into 0 and a large number into infinity.
    if not (all_finite(chunk) and (stored is chunk or all_finite(stored))):
        weight.require_finite()  # names the input, if that is the cause
        raise InputError(f"{weight.origin} overflows {weight.dtype}. Use --dtype fp32 or bf16.")
    return bits(stored)
