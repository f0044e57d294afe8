"""The families of diffusion models, one module each. Nothing here imports torch."""

import re

from genkit.checkpoint.architectures.base import Architecture, Shapes
from genkit.checkpoint.architectures.flux1 import FLUX1
from genkit.checkpoint.architectures.flux2 import FLUX2
from genkit.checkpoint.architectures.qwen_image import QWEN_IMAGE
from genkit.checkpoint.architectures.sd1 import SD1
from genkit.checkpoint.architectures.sd2 import SD2
from genkit.checkpoint.architectures.sd3 import SD3
from genkit.checkpoint.architectures.sdxl import REFINER, SDXL
from genkit.checkpoint.architectures.unet import UNetArchitecture
from genkit.checkpoint.architectures.z_image import Z_IMAGE

__all__ = ["REFINER", "SD1", "SD2", "SDXL", "Architecture", "for_pipeline", "recognise"]

UNETS = (SD1, SD2, SDXL, REFINER)
FAMILIES = (*UNETS, SD3, FLUX1, FLUX2, QWEN_IMAGE, Z_IMAGE)

# What can be done without knowing the family: roles from prefixes, and blocks from numbered keys.
OTHER_UNET = UNetArchitecture(name="unet", title="custom Stable Diffusion")
OTHER_TRANSFORMER = Architecture(name="transformer", title="transformer of an unknown family")


def recognise(keys_and_shapes: Shapes) -> Architecture | None:
    """The family of a bare denoiser under any prefix, or of an all-in-one file."""
    return next((family for family in FAMILIES if family.locate(keys_and_shapes)), None)


def for_pipeline(class_name: str) -> Architecture | None:
    """SD 2 has SD 1's pipelines, and SDXL's refiner has SDXL's: only weights tell those apart."""
    return next((f for f in FAMILIES if re.fullmatch(f.pipelines, class_name)), None)
