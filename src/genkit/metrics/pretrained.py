"""Pretrained networks for measuring, found as any other model is."""

from typing import Any

from transformers import AutoProcessor

from genkit.checkpoint.reading import open_checkpoint
from genkit.runtime.device import Hardware
from genkit.runtime.errors import InputError
from genkit.runtime.models import without_a_miniature


def load(kind: Any, name: str, hardware: Hardware) -> tuple[Any, Any]:
    """The processor and the network. `kind` is a class, or picks one from the config."""
    with without_a_miniature():
        checkpoint = open_checkpoint(name)
    folder = checkpoint.sources[0]
    kind = kind if hasattr(kind, "from_pretrained") else kind(checkpoint.config("config.json"))
    try:
        processor = AutoProcessor.from_pretrained(folder, trust_remote_code=False)
        network, report = kind.from_pretrained(
            folder, dtype=hardware.dtype, output_loading_info=True
        )
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{name} does not load as {kind.__name__}: {str(error).splitlines()[0]}"
        ) from error
    # transformers would fill them at random, and the measure would be noise.
    if any("num_batches_tracked" not in key for key in report["missing_keys"]):
        raise InputError(f"{name} lacks weights that {kind.__name__} needs. Name another model.")
    return processor, network.to(hardware.device)
