"""SDXL and its refiner."""

from genkit.checkpoint.architectures.base import UNET_SIGNATURES, Architecture

SDXL = Architecture("sdxl", "SDXL", r"StableDiffusionXL\w*", UNET_SIGNATURES, 2048)
REFINER = Architecture("sdxl", "SDXL refiner", SDXL.pipelines, UNET_SIGNATURES, 1280)
