"""A clothes parser: any segmentation model from transformers whose labels are LIP's or ATR's."""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from transformers import AutoModelForSemanticSegmentation

from genkit.metrics import pretrained
from genkit.person import parses
from genkit.person.keypoints import Points
from genkit.person.parses import Parse
from genkit.runtime import progress
from genkit.runtime.device import Hardware
from genkit.runtime.errors import InputError

_MARGIN = 0.35  # around the joints, of their longer span: bystanders stay out, and skirts in
_MAX_SIDE = 1024


class ClothesParser:
    def __init__(self, name: str, hardware: Hardware) -> None:
        self._processor, self._network = pretrained.load(
            AutoModelForSemanticSegmentation, name, hardware
        )
        names = [label for _, label in sorted(self._network.config.id2label.items())]
        numbers = [parses.lip_number(label) for label in names]
        unknown = [label for label, number in zip(names, numbers, strict=True) if number is None]
        if 2 * len(unknown) > len(names):
            raise InputError(f"{name} labels {progress.some(unknown)}, not LIP's or ATR's clothes.")
        if unknown:
            progress.notice(f"Taken as background, from {name}: {progress.some(unknown)}.")
        self._in_lip = np.array([number or 0 for number in numbers], np.uint8)

    @torch.no_grad()
    def __call__(self, image: Image.Image, points: Points) -> Parse:
        first, last = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
        margin = _MARGIN * (last - first).max() + 2
        corners = np.clip([first - margin, last + margin], 0, image.size).round().astype(int)
        left, top, right, bottom = corners.ravel().tolist()
        person = image.crop((left, top, right, bottom))
        person.thumbnail((_MAX_SIDE, _MAX_SIDE))
        inputs = self._processor(images=person, return_tensors="pt").to(self._network.device)
        logits = F.interpolate(self._network(**inputs).logits, person.size[::-1], mode="bilinear")
        labels = self._in_lip[logits[0].argmax(dim=0).cpu().numpy()]
        parse = np.zeros(image.size[::-1], np.uint8)
        parse[top:bottom, left:right] = parses.resize(labels, (right - left, bottom - top))
        return parse
