"""Merging checkpoints, per component and per block, one chunk at a time."""
