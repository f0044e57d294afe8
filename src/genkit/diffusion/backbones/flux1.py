"""FLUX.1. dev takes its guidance as an embedding, and schnell takes none."""

from typing import Any

from genkit.checkpoint.model import TRANSFORMER, Checkpoint
from genkit.diffusion.backbones.family import NO_GUIDANCE, Arguments, FlowFamily, count_tokens


class Flux1(FlowFamily):
    pipeline_class = "FluxPipeline"
    packs_latents = True

    @staticmethod
    def published_base(single_file: Checkpoint) -> str:
        is_dev = any("guidance_" in name for name in single_file.weights)
        return f"black-forest-labs/FLUX.1-{'dev' if is_dev else 'schnell'}"

    @property
    def takes_guidance(self) -> bool:
        return bool(self.config(TRANSFORMER).get("guidance_embeds"))

    @property
    def takes_negative(self) -> bool:
        return False

    def steps_and_guidance(self) -> tuple[int, float]:
        return (28, 3.5) if self.takes_guidance else (4, NO_GUIDANCE)

    def embed(self, pipeline: Any, prompt: str, negative: str, guidance: float) -> Arguments:
        # T5 reads the prompt. CLIP only adds a pooled vector, of the first 77 tokens.
        self.require_whole(count_tokens(pipeline.tokenizer_2, prompt), 512)
        tokens, pooled, _ = pipeline.encode_prompt(prompt)
        return {"prompt_embeds": tokens, "pooled_prompt_embeds": pooled, "guidance_scale": guidance}
