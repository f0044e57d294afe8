"""The miniature Stable Diffusion: its world, its judge, its training and its weights."""

JUDGE = "mini-judge"  # the name of its detector
