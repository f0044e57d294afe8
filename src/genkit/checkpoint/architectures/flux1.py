"""FLUX.1."""

from genkit.checkpoint.architectures.base import Architecture

FLUX1 = Architecture(
    "flux1",
    "FLUX.1",
    r"Flux(?!\d|Prior)\w*",
    (
        (
            "double_blocks.0.img_mod.lin.weight",
            "img_in.weight",
            "vector_in.in_layer.weight",
            "final_layer.linear.weight",
        ),
        (
            "single_transformer_blocks.0.proj_mlp.weight",
            "x_embedder.weight",
            "time_text_embed.text_embedder.linear_1.weight",
            "proj_out.weight",
        ),
    ),
)
