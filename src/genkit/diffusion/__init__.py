"""Diffusion models of every family: opening and loading them, prompts, and sampling."""
