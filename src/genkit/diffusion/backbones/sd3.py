"""Stable Diffusion 3 and 3.5."""

from typing import Any

from genkit.checkpoint.model import TRANSFORMER, Checkpoint
from genkit.diffusion.backbones.family import (
    NO_GUIDANCE,
    Arguments,
    FlowFamily,
    count_tokens,
    network_names,
)

_USUAL_TOKENS, _MOST_TOKENS = 256, 512
_EMBEDDINGS = (
    "prompt_embeds", "negative_prompt_embeds", "pooled_prompt_embeds",
    "negative_pooled_prompt_embeds",
)  # fmt: skip


class StableDiffusion3(FlowFamily):
    pipeline_class = "StableDiffusion3Pipeline"

    @staticmethod
    def published_base(single_file: Checkpoint) -> str:
        variants = {"blocks.37.": "3.5-large", ".attn2.": "3.5-medium"}
        found = (v for key, v in variants.items() if any(key in n for n in single_file.weights))
        return f"stabilityai/stable-diffusion-{next(found, '3-medium-diffusers')}"

    def steps_and_guidance(self) -> tuple[int, float]:
        if "turbo" in self.checkpoint.name.lower():  # its configs are those of 3.5 Large
            return 4, NO_GUIDANCE
        is_3_5 = self.config(TRANSFORMER).get("qk_norm")
        return 28, 4.5 if is_3_5 else 7.0

    @property
    def size_multiple(self) -> int:
        return int(self.config(TRANSFORMER).get("patch_size", 2)) * self.vae_scale_factor

    @property
    def native_side(self) -> int:
        return int(self.config(TRANSFORMER).get("sample_size", 128)) * self.vae_scale_factor

    def stages(self) -> list[list[str]]:
        # Without T5, the pipeline asks the transformer how many zeros stand in for it.
        networks = network_names(self.checkpoint)
        return super().stages() if "text_encoder_3" in networks else [networks]

    def embed(self, pipeline: Any, prompt: str, negative: str, guidance: float) -> Arguments:
        has_t5 = pipeline.text_encoder_3 is not None
        tokenizer = pipeline.tokenizer_3 if has_t5 else pipeline.tokenizer
        count = max(count_tokens(tokenizer, text) for text in (prompt, negative))
        self.require_whole(count, _MOST_TOKENS if has_t5 else pipeline.tokenizer_max_length)
        encoded = pipeline.encode_prompt(
            prompt,
            prompt_2=None,
            prompt_3=None,
            do_classifier_free_guidance=guidance > NO_GUIDANCE,
            negative_prompt=negative,
            max_sequence_length=max(count, _USUAL_TOKENS),
        )
        return dict(zip(_EMBEDDINGS, encoded, strict=True)) | {"guidance_scale": guidance}
