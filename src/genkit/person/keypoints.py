"""The 18 joints of OpenPose's COCO order, and the JSON files that hold them."""

import colorsys
import json
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from genkit.runtime.errors import InputError
from genkit.runtime.text_files import read_text

Points = NDArray[np.float32]  # (..., 18, 2): x and y, NaN where a joint is not seen
Size = tuple[int, int]  # width and height

MIN_JOINTS = 4
MAX_MEGABYTES = 4


class Joint(IntEnum):
    NOSE, NECK = 0, 1
    R_SHOULDER, R_ELBOW, R_WRIST = 2, 3, 4
    L_SHOULDER, L_ELBOW, L_WRIST = 5, 6, 7
    R_HIP, R_KNEE, R_ANKLE = 8, 9, 10
    L_HIP, L_KNEE, L_ANKLE = 11, 12, 13
    R_EYE, L_EYE, R_EAR, L_EAR = 14, 15, 16, 17


MIRRORED = [0, 1, 5, 6, 7, 2, 3, 4, 11, 12, 13, 8, 9, 10, 15, 14, 17, 16]
LIMBS = [(2, 3), (3, 4), (5, 6), (6, 7), (8, 9), (9, 10), (11, 12), (12, 13)]
SKELETON = [(1, 2), (1, 5), (1, 8), (1, 11), *LIMBS, (1, 0), (0, 14), (14, 16), (0, 15), (15, 17)]
_OF_BODY_25 = [*range(8), *range(9, 19)]


class NoPersonError(InputError):
    """A photo or a pose file shows no person."""


@dataclass(frozen=True)
class Pose:
    points: Points  # in pixels
    canvas: Size | None = None  # the picture that they were measured on, if that is known
    confidence: NDArray[np.float32] | None = None  # of each joint, from 0 to 1


def visible(points: Points) -> NDArray[np.bool_]:
    return np.asarray(~np.isnan(points[..., 0]))


def normalize(points: Points, size: Any) -> Points:
    """From pixels, whose centres are whole numbers, to 0 to 1 of the width and height."""
    return np.asarray((points + 0.5) / np.asarray(size), np.float32)


def denormalize(norm_points: Points, size: Size) -> Points:
    return np.asarray(norm_points * np.asarray(size) - 0.5, np.float32)


def torso(points: Points) -> Points:
    """(..., 2, 2): the neck and the middle of the hips. One hip will do for both."""
    right, left = points[..., Joint.R_HIP, :], points[..., Joint.L_HIP, :]
    hips = (np.fmin(right, left) + np.fmax(right, left)) / 2
    return np.stack([points[..., Joint.NECK, :], hips], axis=-2)


def distance_to_bones(places: NDArray[np.floating], chain: Points) -> NDArray[np.floating]:
    """From each of `places` (..., 2) to the line through the joints that are seen; inf if none."""
    chain = chain[visible(chain)]
    nearest = np.full(places.shape[:-1], np.inf)
    for start, end in zip(chain, [*chain[1:], *chain[-1:]], strict=True):
        bone, offset = end - start, places - start
        along = (offset @ bone / max(bone @ bone, 1e-6)).clip(0, 1)
        nearest = np.minimum(nearest, np.linalg.norm(offset - along[..., None] * bone, axis=-1))
    return nearest


def require_upright(points: Points, name: object) -> None:
    across, down = np.moveaxis(np.diff(torso(points), axis=-2), -1, 0)
    if np.mean(2 * down < np.abs(across)) > 0.5:
        raise InputError(
            f"The person in {name} lies sideways or upside down, which the models cannot draw. "
            "Check that x and y are not swapped, and that the keypoints are for the upright photo."
        )


def extrapolate(points: Points, like: Points) -> Points:
    """A pose that is cut off at the chest, hips or knees, continued as `like` stands."""
    spans = [np.linalg.norm(p[Joint.R_SHOULDER] - p[Joint.L_SHOULDER]) for p in (points, like)]
    lengths = [np.linalg.norm(np.diff(torso(p), axis=0)) for p in (points, like)]
    scale = next((a / b for a, b in (lengths, spans) if a > 0 and b > 0), np.nan)
    points = points.copy()
    for joints, above in (([8, 11], [1, 1]), ([9, 12], [8, 11]), ([10, 13], [9, 12])):
        if not visible(points[joints]).any():
            points[joints] = points[above] + scale * (like[joints] - like[above])
    return points


def read_pose(path: Path, canvas: Size | None = None) -> Pose:
    """The one person of a file's one frame. `canvas` stands in for the file's own."""
    frames = read_frames(path)
    if len(frames) > 1:
        raise InputError(f"{path} holds {len(frames):,} frames, and a photo has one.")
    return pose_of(frames[0], path, canvas)


def read_frames(path: Path) -> list[Any]:
    """OpenPose saves a frame a file, and ComfyUI a list of them."""
    try:
        stored = json.loads(read_text(path, max_megabytes=MAX_MEGABYTES))
    except (ValueError, RecursionError):
        stored = None
    return stored if isinstance(stored, list) and stored else [stored]


def pose_of(frame: Any, path: Path, canvas: Size | None = None) -> Pose:
    """From OpenPose's JSON, with 18 or 25 points, or from a pose editor's."""
    try:
        people = (
            _drawn_people(frame)
            if "people" not in frame
            else [np.array(person["pose_keypoints_2d"], np.float32) for person in frame["people"]]
        )
        for width, height in (("width", "height"), ("canvas_width", "canvas_height")):
            canvas = (int(frame[width]), int(frame[height])) if width in frame else canvas
    except (ValueError, TypeError, KeyError, OverflowError):
        raise InputError(
            f"{path} is not OpenPose JSON, which has people[i].pose_keypoints_2d."
        ) from None
    if canvas and min(canvas) < 1:
        raise InputError(f"{path} gives an empty canvas. Correct canvas_width and canvas_height.")
    bodies = [_body(numbers, path) for numbers in people if numbers.size]
    bodies = [points for points in bodies if visible(points).sum() >= MIN_JOINTS]
    if len(bodies) != 1:
        found = f"{len(bodies)} people" if bodies else f"no person of {MIN_JOINTS} joints or more"
        raise (InputError if bodies else NoPersonError)(
            f"{path} holds {found}. Give a pose of one person."
        )
    if np.nanmax(bodies[0]) > 2:
        return Pose(bodies[0], canvas)
    if not canvas:
        raise InputError(
            f"{path} is normalised, not in pixels. Add its canvas_width and canvas_height."
        )
    return Pose(denormalize(bodies[0], canvas), canvas)


def _drawn_people(frame: Any) -> list[NDArray[np.float32]]:
    """A pose editor lists x and y for 18 joints a person, and moves a hidden one off the canvas."""
    places = np.array(frame["keypoints"], np.float32).reshape(-1, len(Joint), 2)
    shown = (places >= 0).all(axis=-1, keepdims=True) & places.any(axis=-1, keepdims=True)
    return list(np.concatenate([places, shown], axis=-1).reshape(len(places), -1))


def _body(numbers: NDArray[np.float32], path: Path) -> Points:
    if numbers.size not in (18 * 3, 25 * 3) or not (np.abs(numbers) < 1e6).all():
        raise InputError(
            f"pose_keypoints_2d in {path} must be x, y and confidence for 18 or 25 points: "
            f"54 or 75 finite numbers. It has {numbers.size} entries."
        )
    triples = numbers.reshape(-1, 3)
    triples = triples[_OF_BODY_25] if len(triples) == 25 else triples
    return np.where(triples[:, 2:] > 0, triples[:, :2], np.float32("nan"))


def write_pose(pose: Pose, path: Path, notes: dict[str, str] | None = None) -> None:
    confidence = [1] * len(Joint) if pose.confidence is None else pose.confidence.tolist()
    triples = [
        (0, 0, 0) if np.isnan(x) else (round(x, 2), round(y, 2), round(sure, 3))
        for (x, y), sure in zip(pose.points.tolist(), confidence, strict=True)
    ]
    stored: dict[str, Any] = {
        "version": 1.3,  # OpenPose's
        "people": [{"pose_keypoints_2d": [number for triple in triples for number in triple]}],
    }
    if pose.canvas:
        stored["canvas_width"], stored["canvas_height"] = pose.canvas
    path.write_text(json.dumps(stored | (notes or {})) + "\n")


def draw_skeleton(points: Points, on: Image.Image) -> Image.Image:
    picture = on.copy()
    draw, width = ImageDraw.Draw(picture), max(2, max(on.size) // 110)
    for number, bone in enumerate(SKELETON):
        ends = points[list(bone)]
        if visible(ends).all():
            hue = colorsys.hsv_to_rgb(number / len(SKELETON), 1, 255)
            draw.line(ends.ravel().tolist(), tuple(map(round, hue)), width)
    for x, y in points[visible(points)].tolist():
        draw.circle((x, y), 0.7 * width, "white")
    return picture
