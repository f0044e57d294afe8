"""Z-Image."""

from genkit.checkpoint.architectures.base import Architecture

Z_IMAGE = Architecture(
    "z-image",
    "Z-Image",
    r"ZImage\w*",
    (
        ("cap_pad_token", "final_layer.linear.weight"),
        ("cap_pad_token", "all_final_layer.2-1.linear.weight"),
    ),
)
