"""Pretrained models that annotate a photo. Each loads when it is first needed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from PIL import Image, ImageOps

from genkit.metrics.detection import Edges
from genkit.person import keypoints
from genkit.person.keypoints import Points
from genkit.person.parses import Parse
from genkit.runtime import device, keeping
from genkit.runtime.device import Hardware, Precision
from genkit.runtime.errors import GenkitError, InputError
from genkit.runtime.models import public_name
from genkit.runtime.recipe import Recipe

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
DEFAULT_KEYPOINT_MODEL = "usyd-community/vitpose-base-simple"
DEFAULT_PARSER = "mattmdjaga/segformer_b2_clothes"
_SMALLEST_VIEW = 256
_BYSTANDER = 0.4  # of the largest person's area; anyone smaller is ignored

Loaded = TypeVar("Loaded")


class Unavailable(GenkitError):
    """A model cannot be had, so no later photo will fare better."""


@dataclass(frozen=True)
class Estimators:
    keypoint_model: str = DEFAULT_KEYPOINT_MODEL
    parser: str = DEFAULT_PARSER
    detector: str = DEFAULT_DETECTOR
    device: str | None = None

    @property
    def hardware(self) -> Hardware:
        return device.choose(self.device, Precision.FP32)

    def keypoints(self, image: Image.Image, name: str) -> Points:
        from genkit.person import joint_models

        box = self._only_person(image, name)
        find = self._loaded(
            joint_models.load, self.keypoint_model, "--keypoint-model", "keypoints.json"
        )
        points = find(image, box)
        if keypoints.seen(points).sum() < keypoints.FEWEST_JOINTS:
            raise InputError(f"Too little of the person in {name} shows. Use a clearer photo.")
        return points

    def parse(self, image: Image.Image, points: Points) -> Parse:
        from genkit.person.clothes_parser import ClothesParser

        return self._loaded(ClothesParser, self.parser, "--parser", "parse.png")(image, points)

    def names(self, parse: bool) -> Recipe:
        if parse:
            return {"parser": public_name(self.parser)}
        return {
            "keypoint_model": public_name(self.keypoint_model),
            "detector": public_name(self.detector),
        }

    def _only_person(self, image: Image.Image, name: str) -> Edges:
        from genkit.metrics.detector import PretrainedDetector

        detector = self._loaded(PretrainedDetector, self.detector, "--detector", "keypoints.json")
        # The detector would enlarge a small crop until it saw only blur.
        margin = max(_SMALLEST_VIEW - max(image.size), 0) // 2
        found = detector.boxes(ImageOps.expand(image, margin, "gray"), ["person"]).get("person", [])
        boxes = [(a - margin, b - margin, c - margin, d - margin) for a, b, c, d in found]
        areas = [(right - left) * (bottom - top) for left, top, right, bottom in boxes]
        people = [
            box for box, area in zip(boxes, areas, strict=True) if area > _BYSTANDER * max(areas)
        ]
        if not people:
            raise keypoints.Nobody(
                f"Found no person in {name}. Use an upright photo that shows one clearly."
            )
        if len(people) > 1:
            raise InputError(f"Found {len(people)} people in {name}. Crop it to one.")
        return people[0]

    def _loaded(
        self, kind: Callable[[str, Hardware], Loaded], name: str, option: str, file: str
    ) -> Loaded:
        hardware = self.hardware
        try:
            return keeping.kept(option, (name, hardware), partial(kind, name, hardware))
        except GenkitError as error:
            failure = Unavailable(
                f"{error} Name another with {option} (docs/people.md lists some), "
                f"or put PHOTO_{file} beside the photo."
            )
            failure.exit_code = error.exit_code
            raise failure from error
