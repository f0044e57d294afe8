"""Jointed, clothed figures with exact keypoints and parses: what the person miniatures know."""
