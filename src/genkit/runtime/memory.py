"""How much memory there is, and what fits in it."""

import gc
import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from genkit.runtime.device import Hardware, Precision, choose
from genkit.runtime.errors import InputError

_FOR_WEIGHTS = 0.85  # of a memory; activations and the system take the rest
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def host_bytes() -> int:
    import psutil

    limits = [int(psutil.virtual_memory().total)]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(Path(path).read_text()))
    return min(limits)


def device_bytes(hardware: Hardware) -> int:
    import torch

    if hardware.device.type == "cuda":
        return int(torch.cuda.get_device_properties(hardware.device).total_memory)
    return torch.mps.recommended_max_memory() if hardware.device.type == "mps" else host_bytes()


def fits_on_device(parameters: int, hardware: Hardware) -> bool:
    return parameters * hardware.precision.bytes <= _FOR_WEIGHTS * device_bytes(hardware)


def require_room(
    name: str, parameters: int, device: str | None, precision: Precision | None
) -> None:
    """As `hardware_for` would refuse, but without importing torch for a model that fits in RAM."""
    if parameters * (precision or Precision.BF16).bytes > _FOR_WEIGHTS * host_bytes():
        hardware_for(name, parameters, device, precision)


def hardware_for(
    name: str, parameters: int, device: str | None, precision: Precision | None
) -> Hardware:
    """For a transformer that needs so many parameters at once, on the device or streamed from RAM.

    bf16 is the default in place of fp16, in which several overflow, and where fp32 would not fit.
    """
    hardware = choose(device, precision)
    room = _FOR_WEIGHTS * max(host_bytes(), device_bytes(hardware))
    if not precision and (hardware.precision is Precision.FP16 or 4 * parameters > room):
        hardware = replace(hardware, precision=Precision.BF16)
    if (needed := parameters * hardware.precision.bytes) > room:
        advice = "Give --dtype bf16" if 2 * parameters <= room else "Use a smaller model"
        raise InputError(
            f"{name} needs {needed / 1e9:.1f} GB of memory at once for its weights in "
            f"{hardware.precision}, and this machine has room for {room / 1e9:.1f} GB. {advice}."
        )
    return hardware


def release(hardware: Hardware) -> None:
    """Give back the memory of networks that were dropped. They hold reference cycles."""
    import torch

    gc.collect()
    if hardware.device.type != "cpu":
        getattr(torch, hardware.device.type).empty_cache()


def prefer_huge_pages() -> None:
    """Call before torch loads. Faulting in small pages can cost more than the arithmetic."""
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def is_out_of_memory(error: BaseException) -> bool:
    """torch has a class for this on CUDA only; the other allocators say it in words."""
    said = re.search(r"out of memory|can't allocate memory", str(error))
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and bool(said))
