"""Where the annotator's two halves are: the head in this package, and DINOv2 on the hub."""

from pathlib import Path

from genkit.runtime import models

BACKBONE = "facebook/dinov2-small"
HEAD = Path(__file__).with_name("head.safetensors")
_FILE = "model.safetensors"


def backbone_file() -> Path:
    """The cached copy first: the head fits these weights only, so newer ones are no use."""
    with models.without_a_miniature():
        return models.at_hand(f"{BACKBONE}/{_FILE}") or models.locate(f"{BACKBONE}/{_FILE}", list)
