"""Attend-and-Excite's three measures (Chefer et al., 2023), as cosines in CLIP's space."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from open_clip import OPENAI_IMAGENET_TEMPLATES
from PIL import Image
from torch import Tensor
from transformers import BlipForConditionalGeneration, CLIPModel

from genkit.metrics import pretrained
from genkit.runtime.device import Hardware


class ClipScorer:
    def __init__(self, name: str, hardware: Hardware) -> None:
        self._processor, self._network = pretrained.load(CLIPModel, name, hardware)
        self._prompts: dict[str, Tensor] = {}

    @torch.no_grad()
    def scores(
        self, picture: Image.Image, prompt: str, subjects: Sequence[str], caption: str | None
    ) -> dict[str, float | None]:
        inputs = self._processor(images=picture, return_tensors="pt").to(self._network.device)
        image_embeds = F.normalize(self._network.get_image_features(**inputs).pooler_output)[0]
        each = [float(image_embeds @ self._prompt(subject)) for subject in subjects]
        return {
            "full_prompt": float(image_embeds @ self._prompt(prompt)),
            "minimum_object": min(each, default=None),
            "caption": None
            if caption is None
            else float(self._texts([caption])[0] @ self._prompt(prompt)),
        }

    def _prompt(self, text: str) -> Tensor:
        """The mean over CLIP's 80 templates, such as "a photo of a …"."""
        if text not in self._prompts:
            mean = self._texts([template(text) for template in OPENAI_IMAGENET_TEMPLATES]).mean(0)
            self._prompts[text] = F.normalize(mean, dim=0)
        return self._prompts[text]

    def _texts(self, texts: list[str]) -> Tensor:
        inputs = self._processor(text=texts, padding=True, truncation=True, return_tensors="pt")
        features = self._network.get_text_features(**inputs.to(self._network.device))
        return F.normalize(features.pooler_output)


class Captioner:
    def __init__(self, name: str, hardware: Hardware) -> None:
        self._processor, self._network = pretrained.load(
            BlipForConditionalGeneration, name, hardware
        )

    @torch.no_grad()
    def __call__(self, picture: Image.Image) -> str:
        inputs = self._processor(images=picture, return_tensors="pt").to(self._network.device)
        tokens = self._network.generate(**inputs, num_beams=3, max_new_tokens=30, do_sample=False)
        return str(self._processor.decode(tokens[0], skip_special_tokens=True))
