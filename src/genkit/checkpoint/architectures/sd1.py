"""Stable Diffusion 1.x."""

from genkit.checkpoint.architectures.base import UNET_SIGNATURES, Architecture

SD1 = Architecture("sd1", "SD 1.x", r"StableDiffusion(?!XL|\d)\w*", UNET_SIGNATURES, 768)
