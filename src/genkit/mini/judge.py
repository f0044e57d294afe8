"""The miniature's judge: a small detector, trained on real scenes and never on generated ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor, nn

from genkit.mini import words

WEIGHTS = Path(__file__).with_name("judge.safetensors")
SIDE = 64
GRID = 16
_SCORE_THRESHOLD = 0.5


@dataclass(frozen=True)
class Detection:
    subject: str
    colour: str | None  # None if it has its natural colours
    x: float
    y: float
    confidence: float


class Detector(nn.Module):
    """For each cell of a grid: which subject, if any, is centred there, and in what colour."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        # in, out, stride, dilation
        for a, b, stride, d in (3, 24, 2, 1), (24, 48, 2, 1), *((48, 48, 1, d) for d in (1, 2, 3)):
            layers += [nn.Conv2d(a, b, 3, stride, d, d, bias=False), nn.BatchNorm2d(b), nn.SiLU()]
        self.body = nn.Sequential(*layers)
        self.subjects = nn.Conv2d(48, 1 + len(words.SUBJECTS), 1)
        self.colours = nn.Conv2d(48, 1 + len(words.COLOURS), 1)

    def forward(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        features = self.body(pictures)
        return self.subjects(features).float(), self.colours(features).float()


class MiniDetector:
    def __init__(self, weights: Path = WEIGHTS) -> None:
        self._detector = Detector().eval()
        self._detector.load_state_dict(load_file(weights))

    def find(
        self, picture: Image.Image, phrases: Sequence[str]
    ) -> dict[str, list[tuple[float, float]]]:
        """Where each phrase that it understands is seen. A colour in the phrase must match."""
        detections = self.detect(picture)
        found = {}
        for phrase in phrases:
            said = phrase.lower().split()
            subject = next((s for s in words.SUBJECTS if {s, words.plural(s)} & set(said)), None)
            colour = next((word for word in said if word in words.COLOURS), None)
            if subject:
                matches = [
                    s for s in detections if s.subject == subject and colour in (None, s.colour)
                ]
                found[phrase] = [(s.x, s.y) for s in matches]
        return found

    @torch.no_grad()
    def detect(self, picture: Image.Image) -> list[Detection]:
        """Each subject in the picture, with its centre from 0 to 1."""
        small = np.array(picture.convert("RGB").resize((SIDE, SIDE), Image.Resampling.LANCZOS))
        subjects, colours = self._detector(
            torch.from_numpy(small).permute(2, 0, 1)[None] / 127.5 - 1
        )
        # A centre lies between four cells, so four must agree.
        confidence, subject = F.avg_pool2d(subjects.softmax(1)[0, 1:], 2, 1).max(0)
        colour = F.avg_pool2d(colours[0], 2, 1).argmax(0)
        found: list[Detection] = []
        while (best := float(confidence.max())) > _SCORE_THRESHOLD:
            row, column = divmod(int(confidence.argmax()), GRID - 1)
            name = words.SUBJECTS[subject[row, column]]
            tint = [None, *words.COLOURS][colour[row, column]]
            found.append(Detection(name, tint, (column + 1) / GRID, (row + 1) / GRID, best))
            confidence[max(row - 2, 0) : row + 3, max(column - 2, 0) : column + 3] = 0
        return found
