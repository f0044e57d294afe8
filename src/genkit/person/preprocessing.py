"""What the two trained models share: cropping a photo for them, and their part of a recipe."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from genkit.person import keypoints, parses
from genkit.person.data.samples import PersonBatch, PersonSample
from genkit.person.framing import CropBox, is_drawn
from genkit.person.keypoints import Size
from genkit.person.photos import Photo
from genkit.person.runs import Run
from genkit.runtime import progress
from genkit.runtime.device import Hardware
from genkit.runtime.recipe import Recipe, file_hash

_MIN_VISIBLE_HEIGHT = 0.75  # of the frame's height, in a photo that is not cut off


@dataclass(frozen=True)
class Preprocessor:
    run: Run
    size: Size
    hardware: Hardware
    model_info: Recipe

    @classmethod
    def of(cls, run: Run, size: Size, hardware: Hardware) -> "Preprocessor":
        model_info = {
            "name": run.name,
            "sha256": file_hash(run.weights),
            "dtype": hardware.precision,
            "device": hardware.device.type,
        }
        return cls(run, size, hardware, model_info)

    def crop(self, photo: Photo) -> tuple[PersonBatch, CropBox]:
        """The photo as the model takes it, and where in the photo that lies."""
        framing = self.run.config.staging
        if framing.drawn and not is_drawn(photo.image):
            progress.notice(
                f"{self.run.name} was trained on drawings, and cannot draw real photos. "
                "Leave out -m to warp them."
            )
        keypoints.require_upright(photo.points, photo.name)
        box, parts = framing.crop_box(photo.points[None], photo.image.size), None
        if box.top + _MIN_VISIBLE_HEIGHT * box.height > photo.image.height:
            progress.notice(
                f"{photo.name} shows less of the body than {self.run.name} was trained on."
            )
        if photo.parse is not None:
            labels = box.crop_labels(Image.fromarray(photo.parse), self.size)
            parts = parses.parts_of(np.asarray(labels))
        sample = PersonSample(
            np.asarray(box.crop(photo.image, self.size)), box.normalize(photo.points), parts
        )
        return PersonBatch.of([sample], self.hardware.device), box
