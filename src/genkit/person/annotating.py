"""Writing a photo's annotations beside it, and turning folders of photos into a data set."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from genkit.person import keypoints, parses, photos
from genkit.person.data.writing import SplitWriter
from genkit.person.framing import Framing
from genkit.person.photos import Photo, PhotoAnnotator
from genkit.person.posing import photos_in
from genkit.runtime import progress
from genkit.runtime.errors import InputError
from genkit.runtime.output import Target
from genkit.runtime.pictures import read_picture
from genkit.runtime.recipe import file_hash

DATA_SIZE = (352, 512)
_FRAMING = Framing(
    aspect=176 / 256, x=(0.4, 0.5, 0.6), y=(0.3, 0.37, 0.45), length=(0.2, 0.26, 0.33)
)
_PHOTO_HASH_KEY = "photo_sha256"
_TEST_EVERY = 5  # people go to the test split
_MAX_OVERLAY_SIZE = (1024, 1024)


def annotate(
    path: Path, estimates: PhotoAnnotator, with_parse: bool, force: bool
) -> Iterator[Path]:
    """Write the annotations that are missing, or all with `force`, and yield each file."""
    file = photos.keypoints_beside(path)
    image, stamp = read_picture(path), file_hash(path)
    if force or not file.exists():
        target = Target(file, replace=force).writable()
        pose = estimates.keypoints(image, str(path))
        target.write(partial(keypoints.write_pose, pose, notes={_PHOTO_HASH_KEY: stamp}))
        points = pose.points
    else:
        points = photos.read_photo(path, estimates).points
    yield file
    file = photos.parse_beside(path)
    if with_parse:
        if force or not file.exists():
            target = Target(file, replace=force).writable()
            parse = parses.as_picture(estimates.parse(image, points, str(path)))
            (notes := PngInfo()).add_text(_PHOTO_HASH_KEY, stamp)
            target.write(partial(parse.save, format="PNG", pnginfo=notes))
        yield file


def draw_annotations(photo: Photo) -> Image.Image:
    """The skeleton on the photo and, if there is a parse, that beside it."""
    image = photo.image.copy()
    image.thumbnail(_MAX_OVERLAY_SIZE)
    points = keypoints.denormalize(keypoints.normalize(photo.points, photo.image.size), image.size)
    panels = [keypoints.draw_skeleton(points, image)]
    if photo.parse is not None:
        colours = parses.as_picture(parses.resize(photo.parse, image.size)).convert("RGB")
        panels.append(Image.blend(image, colours, 0.7))
    return Image.fromarray(np.hstack([np.asarray(panel) for panel in panels]))


def people_in(folder: Path) -> list[list[Path]]:
    """The photos of each person, who has a folder of their own."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give one that holds a folder for each person.")
    groups = [photos_in(own) for own in sorted(folder.glob("[!.]*")) if own.is_dir()]
    if len(groups := [group for group in groups if group]) < 2:
        raise InputError(
            f"{folder} must hold a folder of photos for each person, and at least two people: "
            "one to train on and one to test."
        )
    if loose := photos_in(folder):
        progress.notice(
            f"Left out, being in no person's folder: {progress.some([p.name for p in loose])}."
        )
    return groups


def write_data_set(
    groups: list[list[Path]], root: Path, estimates: PhotoAnnotator, with_parses: bool
) -> None:
    writers = [SplitWriter(root, "people", split) for split in ("train", "test")]
    people = 0
    with progress.task("Annotating", sum(map(len, groups))) as advance:
        for group in groups:
            writer, names = writers[people % _TEST_EVERY == 1], list[str]()
            for path in group:
                try:
                    photo = _centred(photos.read_photo(path, estimates, with_parses))
                    stem = re.sub(r"[^A-Za-z0-9]+", "-", f"{path.parent.name} {path.stem}")[:60]
                    names.append(writer.add(f"id{people:08}_{len(names)}_{stem}.jpg", photo))
                except InputError as error:
                    progress.notice(f"Left out: {error}")
                advance(1)
            writer.pair(names)
            people += bool(names)
    if people < 2:
        raise InputError(
            "Fewer than two people have a usable photo. Add photos of one person each."
        )
    for writer in writers:
        writer.finish()
    train, test = (len(writer.pairs) for writer in writers)
    progress.notice(f"{people} people, with {train} pairs to train on and {test} to test.")


def _centred(photo: Photo) -> Photo:
    box = _FRAMING.crop_box(photo.points[None], photo.image.size)
    norm_points = box.normalize(photo.points)
    norm_points[(np.abs(norm_points - 0.5) > 0.5).any(axis=-1)] = np.nan
    cut = Photo(box.crop(photo.image, DATA_SIZE), keypoints.denormalize(norm_points, DATA_SIZE))
    if photo.parse is None:
        return cut
    return replace(cut, parse=np.asarray(box.crop_labels(Image.fromarray(photo.parse), DATA_SIZE)))
