"""diffusers' and transformers' networks, filled from a checkpoint in any layout.

Their own loaders read only files. Filling them here lets a single file, a merge, a baked LoRA
and grafted GLIGEN layers all load one way, with one copy of each weight in memory.
"""

import tempfile
from pathlib import Path
from typing import Any

from accelerate import init_empty_weights
from diffusers import AutoencoderKL

from genkit.checkpoint.model import ROOT, VAE, Checkpoint
from genkit.runtime import progress
from genkit.runtime.device import Hardware
from genkit.runtime.errors import InputError

_SMALLEST_TILE = 256


def load_network(kind: Any, checkpoint: Checkpoint, component: str, hardware: Hardware) -> Any:
    """The component as an instance of `kind`, frozen and on the device."""
    config = checkpoint.config(f"{component}/config.json") or checkpoint.config("config.json")
    if not config:
        raise InputError(f"{checkpoint.name} has no config.json for its {component}.")
    with init_empty_weights():
        if hasattr(kind, "config_class"):
            network = kind(kind.config_class.from_dict(config))
        else:
            network = kind.from_config(config)
    shapes = {key: tuple(tensor.shape) for key, tensor in network.state_dict().items()}
    weights = {_own_key(key, shapes): w for key, w in checkpoint.component(component).items()}
    wrong = [key for key in shapes if key not in weights or weights[key].shape != shapes[key]]
    if wrong:
        raise InputError(
            f"The {component} of {checkpoint.name} does not fit its config: {progress.some(wrong)} "
            "missing or of another shape. Download it again."
        )
    state = {}
    with progress.task(
        f"Loading {checkpoint.name if component == ROOT else component}",
        sum(weights[key].size for key in shapes),
    ) as advance:
        for key in shapes:
            tensor = weights[key].read()
            layout = {"memory_format": hardware.memory_format} if tensor.ndim == 4 else {}
            state[key] = tensor.to(hardware.device, hardware.dtype, **layout)  # type: ignore[call-overload]
            advance(weights[key].size)
    network.load_state_dict(state, assign=True)
    return network.to(hardware.device).eval().requires_grad_(False)


def refill(network: Any, checkpoint: Checkpoint, component: str) -> None:
    weights = checkpoint.component(component)
    for key, tensor in network.state_dict().items():
        tensor.copy_(weights[key].read())


def load_processor(kind: Any, checkpoint: Checkpoint, component: str) -> Any:
    """A tokenizer or an image processor."""
    files = {p: file for p, file in checkpoint.files.items() if p.startswith(f"{component}/")}
    if not files:
        raise InputError(f"{checkpoint.name} has no {component} folder. Download it again.")
    with tempfile.TemporaryDirectory() as folder:
        for path, content in files.items():
            Path(folder, Path(path).name).write_bytes(content())
        return kind.from_pretrained(folder)


def _own_key(key: str, known: dict[str, Any]) -> str:
    """transformers keeps a wrapper's name in CLIP's files that it has dropped in memory."""
    return key if key in known else key.removeprefix("text_model.").removeprefix("vision_model.")


def load_vae(checkpoint: Checkpoint, hardware: Hardware, low_memory: bool) -> Any:
    overflows = checkpoint.config(f"{VAE}/config.json").get("force_upcast", True)
    safe = hardware.without_overflow() if overflows else hardware
    vae = load_network(AutoencoderKL, checkpoint, VAE, safe)
    if low_memory:
        vae.enable_tiling()
        if vae.tile_sample_min_size > _SMALLEST_TILE:  # or a picture of the usual size is one tile
            vae.tile_sample_min_size //= 2
            vae.tile_latent_min_size //= 2
        vae.enable_gradient_checkpointing()
    return vae
