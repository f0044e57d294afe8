"""A model's own safety checker."""

import numpy as np
from PIL import Image

from genkit.checkpoint.model import Checkpoint
from genkit.diffusion.networks import load_network, load_processor
from genkit.diffusion.settings import SAFETY_CHECKER
from genkit.runtime.device import Hardware
from genkit.runtime.errors import GenkitError

_FLAGGED = (
    "The model's safety checker flagged the picture, so it was not saved. "
    "Try another seed or prompt, or --no-safety-checker."
)


class FlaggedError(GenkitError):
    """One picture was withheld. A run of many may go on without it."""

    def __init__(self, message: str = _FLAGGED) -> None:
        super().__init__(message)


class SafetyChecker:
    def __init__(self, checkpoint: Checkpoint, hardware: Hardware) -> None:
        # Slow to import, and most fine-tunes have no checker.
        from diffusers.pipelines.stable_diffusion.safety_checker import StableDiffusionSafetyChecker
        from transformers import CLIPImageProcessor

        self._hardware = hardware
        self._processor = load_processor(CLIPImageProcessor, checkpoint, "feature_extractor")
        self._network = load_network(
            StableDiffusionSafetyChecker, checkpoint, SAFETY_CHECKER, hardware
        )

    def check(self, picture: Image.Image) -> None:
        pixels = self._processor(picture, return_tensors="pt").pixel_values
        _, (flagged,) = self._network(
            clip_input=pixels.to(self._hardware.device, self._hardware.dtype),
            images=[np.array(picture)],  # a copy, which it blacks out
        )
        if flagged:
            raise FlaggedError
