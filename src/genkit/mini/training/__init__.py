"""Trains the miniature: `python -m genkit.mini.training`."""
