"""Z-Image, and the distilled Z-Image Turbo."""

from typing import Any

from genkit.checkpoint.model import SCHEDULER_CONFIG, Checkpoint
from genkit.diffusion.backbones.family import NO_GUIDANCE, Arguments, FlowFamily, count_chat_tokens

_TURBO_SHIFT = 3


class ZImage(FlowFamily):
    pipeline_class = "ZImagePipeline"

    @staticmethod
    def published_base(single_file: Checkpoint) -> str:
        return "Tongyi-MAI/Z-Image" + ("-Turbo" if "turbo" in single_file.name.lower() else "")

    def steps_and_guidance(self) -> tuple[int, float]:
        # No config says that a model is distilled.
        has_its_schedule = self.checkpoint.config(SCHEDULER_CONFIG).get("shift") == _TURBO_SHIFT
        is_turbo = has_its_schedule or "turbo" in self.checkpoint.name.lower()
        return (8, NO_GUIDANCE) if is_turbo else (50, 5.0)

    def embed(self, pipeline: Any, prompt: str, negative: str, guidance: float) -> Arguments:
        for text in (prompt, negative):
            self.require_whole(count_chat_tokens(pipeline.tokenizer, text, thinking=True), 512)
        guided = guidance > NO_GUIDANCE
        tokens, negative_tokens = pipeline.encode_prompt(
            prompt, do_classifier_free_guidance=guided, negative_prompt=negative
        )
        return {
            "prompt_embeds": tokens,
            "negative_prompt_embeds": negative_tokens,
            "guidance_scale": guidance if guided else 0.0,  # this pipeline is still guided at 1
        }
