"""A network's weights in a safetensors file."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from safetensors.torch import save as serialised
from torch import Tensor, nn

from genkit.checkpoint import safetensors_file
from genkit.runtime.device import Hardware
from genkit.runtime.errors import InputError
from genkit.runtime.output import Target

Network = TypeVar("Network", bound=nn.Module)


def save(tensors: Mapping[str, Tensor], path: Path, metadata: dict[str, str] | None = None) -> None:
    plain = {key: value.detach().cpu().contiguous() for key, value in tensors.items()}
    # The library's own files are readable by their owner alone, whatever the umask.
    Target(path, replace=True).write(lambda hidden: hidden.write_bytes(serialised(plain, metadata)))


def read(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} is damaged ({error}).") from None


def metadata(path: Path) -> dict[str, str]:
    return safetensors_file.read(path)[1]


def fill(network: nn.Module, path: Path, assign: bool = False) -> None:
    stored = {key: value.float() for key, value in read(path).items()}
    if not all(value.isfinite().all() for value in stored.values()):
        raise InputError(f"{path} holds weights that are not numbers. Train it again.")
    try:
        network.load_state_dict(stored, assign=assign)
    except RuntimeError as error:
        reason = str(error).splitlines()[1].strip()[:160]
        raise InputError(f"{path} does not fit these settings ({reason})") from None


def load(build: Callable[[], Network], path: Path, hardware: Hardware) -> Network:
    with torch.device("meta"):  # a config cannot make us allocate more than its weights hold
        network = build()
    fill(network, path, assign=True)
    return hardware.holding(network).eval().requires_grad_(False)
