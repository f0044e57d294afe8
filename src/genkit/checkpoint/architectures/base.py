"""What genkit knows about a family of diffusion models, as data."""

from collections.abc import Mapping
from dataclasses import dataclass

Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True, eq=False)
class Architecture:
    name: str
    title: str  # for people
    pipelines: str  # a pattern for the class names of diffusers' pipelines
    # Keys that together only this family's denoiser has: one set for each spelling of them.
    signatures: tuple[tuple[str, ...], ...]
    text_width: int | None = None  # of cross-attention; U-Nets differ in shapes, not in keys

    def prefix_in(self, shapes: Shapes) -> str | None:
        """What comes before the denoiser's keys; None if there is no denoiser of this family."""
        for first, *others in self.signatures:
            for prefix in (key.removesuffix(first) for key in shapes if key.endswith(first)):
                fits = self.text_width in (None, text_width(shapes))
                if fits and all(prefix + key in shapes for key in others):
                    return prefix
        return None


UNET_SIGNATURES = (
    ("input_blocks.0.0.weight", "out.2.weight"),
    ("conv_in.weight", "time_embedding.linear_1.weight", "conv_out.weight"),
)


def text_width(shapes: Shapes) -> int | None:
    return next(
        (shape[-1] for key, shape in shapes.items() if key.endswith("attn2.to_k.weight")), None
    )
