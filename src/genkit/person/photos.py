"""A photo with its annotations, which lie beside it or are estimated."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from genkit.metrics.detection import BBox
from genkit.person import alignment, keypoints, parses
from genkit.person.framing import is_drawn
from genkit.person.keypoints import Joint, NoPersonError, Points, Pose, Size
from genkit.person.parses import LabelScheme, Parse
from genkit.runtime.errors import InputError
from genkit.runtime.pictures import read_cut_out, read_picture, upright_size
from genkit.runtime.recipe import Recipe, describe_input

_ASPECT_TOLERANCE = 0.03
_FAR = 0.12  # of the person's height
_MAX_FAR = 0.25  # the share of joints that may be so far off


class PhotoAnnotator(Protocol):
    def keypoints(self, image: Image.Image, name: str, box: BBox | None = None) -> Pose: ...
    def parse(self, image: Image.Image, points: Points, name: str) -> Parse: ...
    def confident_keypoints(self, image: Image.Image) -> Points | None: ...
    def garment(self, image: Image.Image) -> Parse: ...
    def names(self, parse: bool) -> Recipe: ...


@dataclass(frozen=True, eq=False)
class Photo:
    image: Image.Image
    points: Points  # in its pixels
    parse: Parse | None = None  # at its size
    origin: Recipe = field(default_factory=dict)  # its files, as a recipe names them
    cut_out: Image.Image | None = None  # the same with its transparency, if it has any

    @property
    def name(self) -> str:
        return str(self.origin.get("name", "The photo"))

    @property
    def has_wearer(self) -> bool:
        """Whether it shows a person, and not only a garment."""
        return bool(keypoints.visible(self.points).any())

    def parts(self) -> NDArray[np.uint8]:
        return self._parts

    @cached_property
    def _parts(self) -> NDArray[np.uint8]:
        if self.parse is None:
            raise InputError(f"{self.name} was read without its parse, which try-on needs.")
        parts = parses.parts_of(self.parse)
        parts.flags.writeable = False  # every caller gets this one
        return parts


def keypoints_beside(photo: Path) -> Path:
    return photo.with_name(f"{photo.stem}_keypoints.json")


def parse_beside(photo: Path) -> Path:
    return photo.with_name(f"{photo.stem}_parse.png")


def with_annotations(photo: Path) -> list[Path]:
    return [photo, keypoints_beside(photo), parse_beside(photo)] if photo.name else [photo]


def read_photo(
    path: Path,
    estimates: PhotoAnnotator,
    with_parse: bool = False,
    labels: LabelScheme | None = None,
) -> Photo:
    image, origin = read_picture(path), Recipe(describe_input(path))
    if (file := keypoints_beside(path)).exists():
        points, origin["keypoints"] = _stored_points(file, image.size), describe_input(file)
    else:
        points = estimates.keypoints(image, str(path)).points
        origin |= estimates.names(parse=False)
    parse = None
    if with_parse and (file := parse_beside(path)).exists():
        parse = _stored_parse(file, image.size, points, labels)  # it vouches for the keypoints too
        origin |= {"parse": describe_input(file), "labels": labels}
        if not (_has_photo_hash(file, origin) or alignment.parse_fits(image, parse)):
            raise _mismatch(file, image.size, "its outlines are not those of the person")
    else:
        if "keypoints" in origin and not _has_photo_hash(file := keypoints_beside(path), origin):
            _require_on_person(file, image, points, estimates)
        if with_parse:
            parse = estimates.parse(image, points, str(path))
            origin |= estimates.names(parse=True)
    return Photo(image, points, parse, origin, read_cut_out(path) if with_parse else None)


def read_donor(path: Path, estimates: PhotoAnnotator, labels: LabelScheme | None = None) -> Photo:
    """Someone who wears a garment, or the garment alone: laid flat, hung up or cut out."""
    try:
        return read_photo(path, estimates, True, labels)
    except NoPersonError:
        if keypoints_beside(path).exists():
            raise
    image, origin = read_picture(path), Recipe(describe_input(path))
    if (file := parse_beside(path)).exists():
        parse = parses.as_lip(_stored_indices(file, image.size), labels or LabelScheme.LIP)
        parse = parses.resize(parse, image.size)
        origin |= {"parse": describe_input(file), "labels": labels}
    else:
        parse = estimates.garment(image)
    if not parse.any():
        raise NoPersonError(
            f"Found neither a person nor a garment in {path}. Use an upright photo of one, "
            "whole and spread out."
        )
    if not file.exists() and (cut_out := read_cut_out(path)):
        parse = (np.asarray(cut_out.getchannel("A")) > 127) * parse.max()
    return Photo(image, np.full((len(Joint), 2), np.nan, np.float32), parse, origin)


def _same_shape(one: Size, other: Size) -> bool:
    return abs(one[0] * other[1] / (one[1] * other[0]) - 1) < _ASPECT_TOLERANCE


def _mismatch(file: Path, size: Size, found: str) -> InputError:
    return InputError(
        f"{file} does not fit its photo of {size[0]}x{size[1]}: {found}. If the photo was cropped, "
        "turned or replaced, run `genkit annotate --force` on it."
    )


def _stored_points(file: Path, size: Size) -> Points:
    pose = keypoints.read_pose(file, size)
    assert pose.canvas
    if not _same_shape(pose.canvas, size):
        raise _mismatch(file, size, "it is for one of {}x{}".format(*pose.canvas))
    norm_points = keypoints.normalize(pose.points, pose.canvas)
    if (np.abs(norm_points[keypoints.visible(norm_points)] - 0.5) > 0.55).any(axis=1).mean() > 0.4:
        raise _mismatch(file, size, "the joints lie outside it")
    return pose.points if pose.canvas == size else keypoints.denormalize(norm_points, size)


def _has_photo_hash(file: Path, origin: Recipe) -> bool:
    """`annotate` notes the photo's hash in what it writes, so those need no second opinion."""
    return str(origin["sha256"]).encode() in file.read_bytes()


def _require_on_person(
    file: Path, image: Image.Image, points: Points, estimates: PhotoAnnotator
) -> None:
    if is_drawn(image) and alignment.points_fit(image, points):
        return
    # White clothes before a white wall look like backdrop, so the annotator has the last word.
    found = estimates.confident_keypoints(image)
    if found is None:
        fits = alignment.points_fit(image, points)
    else:
        apart = np.linalg.norm(found - points, axis=1)[: Joint.R_EYE]
        span = np.nanmax(found[:, 1]) - np.nanmin(found[:, 1])
        fits = np.sum(apart > _FAR * span) <= _MAX_FAR * np.isfinite(apart).sum()
    if not fits:
        cause = (
            "the joints do not lie on its person. If they were measured at another size, add that "
            "as canvas_width and canvas_height"
        )
        raise _mismatch(file, image.size, cause)


def _stored_indices(file: Path, size: Size) -> NDArray[np.uint8]:
    indices = parses.read_indices(file)
    if not _same_shape(found := upright_size(file), size):
        raise _mismatch(file, size, "it is {}x{}".format(*found))
    if not indices.any():
        raise InputError(f"{file} is all background. Run `genkit annotate --force` on its photo.")
    return indices


def _stored_parse(file: Path, size: Size, points: Points, labels: LabelScheme | None) -> Parse:
    indices, norm_points = _stored_indices(file, size), keypoints.normalize(points, size)
    if parses.share_on_the_person(indices, norm_points) < 0.5:
        raise _mismatch(file, size, "the keypoints do not lie on its person")
    labels = parses.labels_of(indices, norm_points, labels) or LabelScheme.LIP
    return parses.resize(parses.as_lip(indices, labels), size)
