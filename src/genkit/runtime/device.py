"""Choosing a device and a precision."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, TypeVar

from genkit.runtime.errors import InputError

if TYPE_CHECKING:
    import torch

Network = TypeVar("Network", bound="torch.nn.Module")


class Precision(StrEnum):
    FP32 = "fp32"
    FP16 = "fp16"
    BF16 = "bf16"

    @property
    def bytes(self) -> int:
        return 4 if self is Precision.FP32 else 2

    @property
    def torch_name(self) -> str:
        return {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}[self]


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: Precision

    @property
    def dtype(self) -> torch.dtype:
        import torch

        dtype: torch.dtype = getattr(torch, self.precision.torch_name)
        return dtype

    def without_overflow(self) -> Hardware:
        """For networks, such as SDXL's VAE, whose activations pass fp16's range."""
        if self.precision is not Precision.FP16:
            return self
        return Hardware(self.device, Precision.BF16 if has_bf16(self.device) else Precision.FP32)

    def on_host(self) -> Hardware:
        import torch

        return Hardware(torch.device("cpu"), self.precision)

    @property
    def memory_format(self) -> torch.memory_format:
        import torch

        return torch.contiguous_format if self.device.type == "mps" else torch.channels_last

    @property
    def tiles_attention(self) -> bool:
        """torch's fused kernel uses AMX for bf16 but not AVX-512, where plain products beat it."""
        import torch

        features = torch.cpu.get_capabilities()
        on_cpu = self.device.type == "cpu" and self.precision is Precision.BF16
        return on_cpu and bool(features.get("avx512_bf16")) and not features.get("amx_bf16")

    def holding(self, network: Network) -> Network:
        """The network on this device, with its weights left in fp32 for `autocast`."""
        network.to(self.device, memory_format=self.memory_format)  # type: ignore[call-overload]
        return network

    def autocast(self) -> torch.autocast:
        import torch

        mixed = self.precision is not Precision.FP32
        return torch.autocast(self.device.type, self.dtype if mixed else None, enabled=mixed)


def choose(device: str | None = None, precision: Precision | None = None) -> Hardware:
    """CUDA, then MPS, then the CPU, at the fastest precision that is safe there."""
    import torch

    present = {"cuda": torch.cuda.device_count(), "mps": torch.mps.device_count(), "cpu": 1}
    name = device or next(kind for kind, count in present.items() if count)
    if name == "cuda" and present["cuda"] and "LOCAL_RANK" in os.environ:
        name += f":{int(os.environ['LOCAL_RANK']) % present['cuda']}"  # a GPU for each process
    parts = re.fullmatch(r"(cuda|mps|cpu)(?::(0|[1-9]\d{0,2}))?", name)
    if not parts:
        raise InputError(f"--device must be cpu, mps, cuda or cuda:N, not '{name}'.")
    if int(parts[2] or 0) >= present[parts[1]]:
        raise InputError(f"This machine has no {name} device. Leave out --device to use its best.")
    chosen = torch.device(name)
    return Hardware(chosen, precision or _fastest_safe_precision(chosen))


def describe_all() -> dict[str, str]:
    import torch

    found = {}
    for number in range(torch.cuda.device_count()):
        card = torch.cuda.get_device_properties(number)
        found[f"cuda:{number}"] = f"{card.name}, {card.total_memory / 2**30:.0f} GiB"
    if torch.mps.device_count():
        found["mps"] = f"{torch.mps.recommended_max_memory() / 2**30:.0f} GiB"
    return found | {
        "cpu": f"{torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}"
    }


def has_bf16(device: torch.device) -> bool:
    """Whether it is a card from Ampere on."""
    import torch

    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def _fastest_safe_precision(device: torch.device) -> Precision:
    import torch

    if device.type != "cpu":  # as fast as bf16, with three more bits
        return Precision.FP16
    features = torch.cpu.get_capabilities()
    native_bf16 = any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return Precision.BF16 if native_bf16 else Precision.FP32
