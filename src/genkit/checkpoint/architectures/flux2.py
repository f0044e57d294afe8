"""FLUX.2, dev and klein."""

from genkit.checkpoint.architectures.base import Architecture

FLUX2 = Architecture(
    "flux2",
    "FLUX.2",
    r"Flux2\w*",
    (
        ("double_stream_modulation_img.lin.weight", "final_layer.linear.weight"),
        ("double_stream_modulation_img.linear.weight", "proj_out.weight"),
    ),
)
