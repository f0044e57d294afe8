"""What the two trained models share: cropping a photo for them, and their part of a recipe."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from genkit.person import keypoints, parses
from genkit.person.data.samples import People, Sitter
from genkit.person.framing import Frame, is_drawn
from genkit.person.keypoints import Extent
from genkit.person.photos import Photo
from genkit.person.runs import Run
from genkit.runtime import progress
from genkit.runtime.device import Hardware
from genkit.runtime.recipe import Recipe, file_hash

_SHOWN = 0.75  # of the frame's height, in a photo that is not cut off


@dataclass(frozen=True)
class Studio:
    run: Run
    size: Extent
    hardware: Hardware
    described: Recipe

    @classmethod
    def of(cls, run: Run, size: Extent, hardware: Hardware) -> "Studio":
        described = {
            "name": run.name,
            "sha256": file_hash(run.weights),
            "dtype": hardware.precision,
            "device": hardware.device.type,
        }
        return cls(run, size, hardware, described)

    def seat(self, photo: Photo) -> tuple[People, Frame]:
        """The photo as the model takes it, and where in the photo that lies."""
        staging = self.run.config.staging
        if staging.drawn and not is_drawn(photo.image):
            progress.notice(
                f"{self.run.name} was trained on drawings, and cannot draw real photos. "
                "Leave out -m to warp them."
            )
        keypoints.require_upright(photo.points, photo.name)
        frame, parts = staging.frame(photo.points[None], photo.image.size), None
        if frame.top + _SHOWN * frame.height > photo.image.height:
            progress.notice(
                f"{photo.name} shows less of the body than {self.run.name} was trained on."
            )
        if photo.parse is not None:
            labels = frame.cut_labels(Image.fromarray(photo.parse), self.size)
            parts = parses.parts_of(np.asarray(labels))
        sitter = Sitter(
            np.asarray(frame.cut(photo.image, self.size)), frame.shares(photo.points), parts
        )
        return People.of([sitter], self.hardware.device), frame
