"""Stable Diffusion 2.x."""

from genkit.checkpoint.architectures.base import UNET_SIGNATURES, Architecture

SD2 = Architecture("sd2", "SD 2.x", r"StableDiffusion(?!XL|\d)\w*", UNET_SIGNATURES, 1024)
