"""Quantised files, which `inspect` describes and nothing else reads."""

import re
import struct
from pathlib import Path
from typing import Any, BinaryIO

from genkit.checkpoint.model import Checkpoint
from genkit.checkpoint.weight import Weight, Weights
from genkit.runtime.errors import InputError

GGUF = "GGUF"

_GGUF_KEY = "gguf_version"
_FORMATS = {
    r"scaled_fp8|scale_weight": "scaled fp8",
    r"comfy_quant|weight_scale": "scaled weights",
    r"\.absmax|quant_state|\.SCB$": "bitsandbytes",
    r"\.qweight$": "packed integers",
}
_GGML_TYPES = {
    0: "F32", 1: "F16", 2: "Q4_0", 3: "Q4_1", 6: "Q5_0", 7: "Q5_1", 8: "Q8_0", 10: "Q2_K",
    11: "Q3_K", 12: "Q4_K", 13: "Q5_K", 14: "Q6_K", 30: "BF16",
}  # fmt: skip
_GGUF_NUMBERS = dict(zip((*range(8), 10, 11, 12), "BbHhIif?Qqd", strict=True))  # struct's codes
_GGUF_STRING, _GGUF_ARRAY = 8, 9
_LONGEST_STRING = 10**8


def format_of(checkpoint: Checkpoint) -> str | None:
    """The name of the model's quantisation. Plain fp8 is none: it is only a dtype."""
    if _GGUF_KEY in checkpoint.metadata:
        return GGUF
    stated = re.search(
        r'"format":\s*"(\w+)"', checkpoint.metadata.get("_quantization_metadata", "")
    )
    for pattern, name in _FORMATS.items():
        if any(map(re.compile(pattern).search, checkpoint.weights)):
            return stated[1] if stated else name
    stored = (weight for name, weight in checkpoint.weights.items() if name.endswith(".weight"))
    return next((f"{weight.dtype} weights" for weight in stored if not weight.is_float), None)


def read_gguf(path: Path) -> tuple[Weights, dict[str, str]]:
    """The keys, shapes and types in its header. The weights have no values."""
    try:
        with path.open("rb") as file:
            _, version, tensors, entries = _numbers(file, "4sIQQ")
            found = {_string(file): _value(file, *_numbers(file, "I")) for _ in range(entries)}
            weights = {}
            for _ in range(tensors):
                key = _string(file)
                *shape, kind, _offset = _numbers(file, f"{min(*_numbers(file, 'I'), 8)}QIQ")
                dtype = _GGML_TYPES.get(kind, f"ggml type {kind}")
                # ComfyUI-GGUF reshapes some tensors to fit its blocks.
                shape = found.pop(f"comfy.gguf.orig_shape.{key}", shape[::-1])
                weights[key] = Weight(dtype, tuple(shape), lambda: iter(()), f"{key} in {path}")
    except (struct.error, KeyError, ValueError, TypeError, RecursionError) as error:
        raise InputError(
            f"{path} is a truncated or damaged GGUF file. Download it again."
        ) from error
    metadata = {key: str(value) for key, value in found.items() if not isinstance(value, list)}
    return weights, metadata | {_GGUF_KEY: str(version)}


def _numbers(file: BinaryIO, codes: str) -> tuple[Any, ...]:
    return struct.unpack("<" + codes, file.read(struct.calcsize("<" + codes)))


def _string(file: BinaryIO) -> str:
    return file.read(min(*_numbers(file, "Q"), _LONGEST_STRING)).decode(errors="replace")


def _value(file: BinaryIO, kind: int) -> Any:
    if kind == _GGUF_ARRAY:
        inner, count = _numbers(file, "IQ")
        return [_value(file, inner) for _ in range(count)]
    return _string(file) if kind == _GGUF_STRING else _numbers(file, _GGUF_NUMBERS[kind])[0]
