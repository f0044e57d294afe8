"""Target poses: from OpenPose JSON, a photo, or a folder of either."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from genkit.person import keypoints, photos
from genkit.person.data.files import PICTURE_SUFFIXES
from genkit.person.framing import Framing
from genkit.person.keypoints import Points, Pose
from genkit.person.photos import Photo, PhotoAnnotator
from genkit.runtime import progress, provenance
from genkit.runtime.errors import InputError
from genkit.runtime.pictures import upright_size
from genkit.runtime.recipe import Recipe, describe_input

MAX_POSES = 2000
_MADE_FROM_A_PHOTO = re.compile(r".*_(parse|rendered|annotated(-\d+)?)")


@dataclass(frozen=True)
class Poses:
    each: Sequence[Pose]
    origin: Recipe

    def framed(self, framing: Framing, photo: Photo) -> Points:
        """(n, 18, 2), normalised to the model's picture. The photo is the usual canvas."""
        canvases = [pose.canvas or photo.image.size for pose in self.each]
        points = np.stack([keypoints.extrapolate(pose.points, photo.points) for pose in self.each])
        keypoints.require_upright(points, self.origin["name"])
        if len(set(canvases)) == 1:  # frames of one film, whose movement must be kept
            norm_points = framing.recentre(framing.crop_box(points, canvases[0]).normalize(points))
        else:
            pairs = zip(points, canvases, strict=True)
            norm_points = np.stack(
                [framing.crop_box(p[None], canvas).normalize(p) for p, canvas in pairs]
            )
        norm_points[(np.abs(norm_points - 0.5) > 0.5).any(axis=-1)] = np.nan
        if keypoints.visible(norm_points).sum(axis=-1).max() < keypoints.MIN_JOINTS:
            raise InputError(
                f"The pose in {self.origin['name']} lies outside the picture, and has no neck and "
                "hip to place it by. Add its canvas_width and canvas_height."
            )
        return norm_points


def _in_order(path: Path) -> list[str]:
    """`frame2` before `frame10`."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)]


def photos_in(folder: Path) -> list[Path]:
    found = [
        p for p in folder.iterdir() if p.suffix.lower() in PICTURE_SUFFIXES and p.name[0] != "."
    ]
    return sorted((p for p in found if not _MADE_FROM_A_PHOTO.fullmatch(p.stem)), key=_in_order)


def pose_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    pictures = photos_in(path)
    loose = set(path.glob("[!.]*.json")) - set(map(photos.keypoints_beside, pictures))
    files = sorted([*pictures, *loose], key=_in_order)
    if not 0 < len(files) <= MAX_POSES:
        raise InputError(
            f"{path} holds {len(files):,} poses. Give it 1 to {MAX_POSES:,} JSON files or photos."
        )
    return files


def count_poses(path: Path) -> int | None:
    """How many frames an animation has; None for a single pose."""
    count = sum(len(_frames(file)) for file in pose_files(path))
    if count > MAX_POSES:
        raise InputError(f"{path} holds {count:,} poses, and the limit is {MAX_POSES:,}.")
    return count if path.is_dir() or count > 1 else None


def _frames(file: Path) -> list[Any]:
    return keypoints.read_frames(file) if file.suffix.lower() == ".json" else [None]


def read_poses(path: Path, estimates: PhotoAnnotator) -> Poses:
    if not count_poses(path):
        pose, origin = _read(path, _frames(path)[0], estimates)
        return Poses([pose], origin or describe_input(path))
    each, origins, empty = list[Pose | None](), [], []
    for file in pose_files(path):
        origin = None
        for number, frame in enumerate(frames := _frames(file), 1):
            try:
                pose, origin = _read(file, frame, estimates)
                each.append(pose)
            except keypoints.NoPersonError:
                empty.append(f"frame {number} of {file.name}" if frames[1:] else file.name)
                each.append(each[-1] if each else None)
        origins.append(origin or describe_input(file))
    if not (first := next(filter(None, each), None)):
        raise InputError(f"No file in {path} shows a person. Give poses of one.")
    if empty:
        progress.notice(f"These show nobody, so they repeat a neighbour: {progress.some(empty)}.")
    provenance.remember(path.resolve())
    origin = {"name": path.resolve().name, "files": origins} if path.is_dir() else origins[0]
    return Poses([pose or first for pose in each], origin)


def _read(file: Path, frame: Any, estimates: PhotoAnnotator) -> tuple[Pose, Recipe | None]:
    """With a photo's origin, which names its annotations too."""
    if file.suffix.lower() != ".json":
        photo = photos.read_photo(file, estimates)
        return Pose(photo.points, photo.image.size), photo.origin
    stem = file.name.removesuffix("_keypoints.json")
    beside = [path for s in PICTURE_SUFFIXES if (path := file.with_name(stem + s)).is_file()]
    return keypoints.pose_of(frame, file, upright_size(beside[0]) if beside else None), None
