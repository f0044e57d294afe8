"""The U-Net's blocks, under the names that block weights go by: IN00 … M00 … OUT11."""

import re
from collections.abc import Sequence

from genkit.checkpoint import keymap
from genkit.checkpoint.model import UNET, Checkpoint
from genkit.runtime.errors import InputError


class Blocks:
    def __init__(self, checkpoint: Checkpoint) -> None:
        keys = checkpoint.component(UNET)
        self._original = keymap.backwards(keymap.unet(keymap.UnetShape.of_diffusers(keys)))
        numbered = (self._numbered(key) for key in keys)
        self._each_side = 1 + max((int(found[2]) for found in numbered if found), default=0)
        side = range(self._each_side)
        self.names = [*(f"IN{n:02}" for n in side), "M00", *(f"OUT{n:02}" for n in side)]

    def _numbered(self, key: str) -> re.Match[str] | None:
        return re.match(r"(in|out)put_blocks\.(\d+)\.", keymap.renamed(key, self._original))

    def of(self, key: str) -> str:
        """Embeddings go with the first block, and the output layers with the last."""
        if found := self._numbered(key):
            return f"{found[1].upper()}{int(found[2]):02}"
        if key.startswith("mid_block."):
            return "M00"
        return self.names[-1 if key.startswith(("conv_norm_out.", "conv_out.")) else 0]

    def assign(self, ratios: Sequence[float]) -> tuple[float | None, dict[str, float]]:
        """The ratio for BASE, the text encoder, if there is one, and for each block."""
        count = len(self.names)
        if len(ratios) not in (count, count + 1):
            raise InputError(
                f"--blocks has {len(ratios)} values. This model takes {count + 1} (BASE, IN00–"
                f"{self.names[self._each_side - 1]}, M00, OUT00–{self.names[-1]}), "
                f"or {count} without BASE."
            )
        base = ratios[0] if len(ratios) > count else None
        return base, dict(zip(self.names, ratios[-count:], strict=True))
