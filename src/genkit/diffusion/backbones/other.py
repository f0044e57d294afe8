"""Any other text-to-image pipeline, known only by the signature of its call."""

import inspect
from typing import Any

from genkit.checkpoint.model import MODEL_INDEX, TRANSFORMER, UNET, VAE, Checkpoint
from genkit.diffusion.backbones.family import NO_GUIDANCE, Arguments, PipelineFamily, count_tokens
from genkit.diffusion.settings import Plan
from genkit.runtime.errors import InputError

_NEEDED = {"prompt", "height", "width", "num_inference_steps", "generator", "output_type"}
_OF_OTHER_TASKS = {"num_frames", "frames", "strength", "mask_image", "control_image"}
_SMALLEST_NATIVE_SIDE = 32


class OtherPipeline(PipelineFamily):
    def __init__(self, checkpoint: Checkpoint) -> None:
        from genkit.diffusion.pipeline_loading import pipeline_class

        super().__init__(checkpoint)
        parameters = inspect.signature(pipeline_class(checkpoint).__call__).parameters
        self._defaults = {name: parameter.default for name, parameter in parameters.items()}
        name = checkpoint.config(MODEL_INDEX)["_class_name"]
        needs_a_picture = "Edit" in name or self._defaults.get("image") is inspect.Parameter.empty
        if _NEEDED - parameters.keys() or _OF_OTHER_TASKS & parameters.keys() or needs_a_picture:
            raise InputError(
                f"{checkpoint.name} is a {name}, which does not draw a picture from text alone. "
                "Use a text-to-image model."
            )
        # A pipeline with both names has a second, embedded scale. Its defaults say which it uses.
        has_true_cfg = (self._defaults.get("true_cfg_scale") or 0) > NO_GUIDANCE
        self._scale = "true_cfg_scale" if has_true_cfg else "guidance_scale"

    @property
    def takes_guidance(self) -> bool:
        return self._scale in self._defaults

    @property
    def takes_negative(self) -> bool:
        is_embedded = self._scale == "guidance_scale" and "true_cfg_scale" in self._defaults
        return "negative_prompt" in self._defaults and self.takes_guidance and not is_embedded

    def steps_and_guidance(self) -> tuple[int, float]:
        guidance = self._defaults.get(self._scale)
        steps = self._defaults["num_inference_steps"]
        return steps or 28, NO_GUIDANCE if guidance is None else guidance

    @property
    def vae_scale_factor(self) -> int:
        if levels := self.config(VAE).get("encoder_block_out_channels"):  # Sana's DC-AE
            return int(2 ** (len(levels) - 1))
        return super().vae_scale_factor if self.config(VAE) else 1

    @property
    def native_side(self) -> int:
        latents = (self.config(TRANSFORMER) or self.config(UNET)).get("sample_size")
        own = latents * self.vae_scale_factor if isinstance(latents, int) else None
        return max(own or self._defaults["height"] or 1024, _SMALLEST_NATIVE_SIDE)

    def arguments(self, pipeline: Any, prompt: str, plan: Plan) -> Arguments:
        negative = self.unweighted(plan.negative)
        for text in (prompt, negative):
            self._require_read_whole(pipeline, text)
        # With these, a pipeline would draw another size and resize it, or rewrite the prompt.
        fixed = {"use_resolution_binning": False, "clean_caption": False}
        arguments = {"prompt": prompt, self._scale: plan.guidance} | fixed
        if negative or self._scale == "true_cfg_scale":  # which is off without a negative prompt
            arguments["negative_prompt"] = negative or " "
        return {name: value for name, value in arguments.items() if name in self._defaults}

    def _require_read_whole(self, pipeline: Any, text: str) -> None:
        """By the text encoder that has the most room for it."""
        stated = self._defaults.get("max_sequence_length")
        tokenizers = [t for name, t in pipeline.components.items() if "tokenizer" in name and t]
        if tokenizers:
            tokenizer = max(tokenizers, key=lambda one: one.model_max_length)
            self.require_whole(count_tokens(tokenizer, text), stated or tokenizer.model_max_length)


def only_from_text(name: str) -> InputError:
    return InputError(
        f"genkit can only draw from text with {name}. To start from a picture or to steer, use "
        "Stable Diffusion, FLUX.1, FLUX.2 klein, Qwen-Image or Z-Image."
    )
