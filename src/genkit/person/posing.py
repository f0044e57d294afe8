"""Target poses: from OpenPose JSON, a photo, or a folder of either."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from genkit.person import keypoints, photos
from genkit.person.data.files import PICTURE_SUFFIXES
from genkit.person.framing import Staging
from genkit.person.keypoints import Points, Pose
from genkit.person.photos import Estimates, Photo
from genkit.runtime import progress, provenance
from genkit.runtime.errors import InputError
from genkit.runtime.pictures import upright_size
from genkit.runtime.recipe import Recipe, describe_input

MOST_POSES = 2000
_MADE_FROM_A_PHOTO = re.compile(r".*_(parse|rendered|annotated(-\d+)?)")


@dataclass(frozen=True)
class Poses:
    each: Sequence[Pose]
    origin: Recipe

    def staged(self, staging: Staging, photo: Photo) -> Points:
        """(n, 18, 2), as shares of the model's picture. The photo is the usual canvas."""
        canvases = [pose.canvas or photo.image.size for pose in self.each]
        points = np.stack([keypoints.completed(pose.points, photo.points) for pose in self.each])
        keypoints.require_upright(points, self.origin["name"])
        if len(set(canvases)) == 1:  # frames of one film, whose movement must be kept
            shares = staging.followed(staging.frame(points, canvases[0]).shares(points))
        else:
            pairs = zip(points, canvases, strict=True)
            shares = np.stack([staging.frame(p[None], canvas).shares(p) for p, canvas in pairs])
        shares[(np.abs(shares - 0.5) > 0.5).any(axis=-1)] = np.nan
        if keypoints.seen(shares).sum(axis=-1).max() < keypoints.FEWEST_JOINTS:
            raise InputError(
                f"The pose in {self.origin['name']} lies outside the picture, and has no neck and "
                "hip to place it by. Add its canvas_width and canvas_height."
            )
        return shares


def _in_order(path: Path) -> list[str]:
    """`frame2` before `frame10`."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)]


def photos_in(folder: Path) -> list[Path]:
    if unread := sorted(p.name for p in folder.iterdir() if p.suffix.lower() in (".heic", ".heif")):
        progress.notice(f"Left out {progress.some(unread)}: save HEIC photos as JPEG.")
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
    if not 0 < len(files) <= MOST_POSES:
        raise InputError(
            f"{path} holds {len(files):,} poses. Give it 1 to {MOST_POSES:,} JSON files or photos."
        )
    return files


def read_poses(path: Path, estimates: Estimates) -> Poses:
    if not path.is_dir():
        pose, origin = _read(path, estimates)
        return Poses([pose], origin)
    each, origins, empty = list[Pose | None](), [], []
    for file in pose_files(path):
        try:
            pose, origin = _read(file, estimates)
        except keypoints.Nobody:
            empty.append(file.name)
            each.append(each[-1] if each else None)
            origins.append(describe_input(file))
        else:
            each.append(pose)
            origins.append(origin)
    if not (first := next(filter(None, each), None)):
        raise InputError(f"No file in {path} shows a person. Give poses of one.")
    if empty:
        progress.notice(f"These show nobody, so they repeat a neighbour: {progress.some(empty)}.")
    provenance.remember(path.resolve())
    return Poses([pose or first for pose in each], {"name": path.resolve().name, "files": origins})


def _read(file: Path, estimates: Estimates) -> tuple[Pose, Recipe]:
    if file.suffix.lower() != ".json":
        photo = photos.read_photo(file, estimates)
        return Pose(photo.points, photo.image.size), photo.origin
    stem = file.name.removesuffix("_keypoints.json")
    beside = [path for s in PICTURE_SUFFIXES if (path := file.with_name(stem + s)).is_file()]
    return keypoints.read_pose(file, upright_size(beside[0]) if beside else None), describe_input(
        file
    )
