"""A loaded Stable Diffusion model, its prompts, and the one denoising loop."""
