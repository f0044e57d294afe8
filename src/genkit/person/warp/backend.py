"""The warp as a back end: checked, pasted back, and with a recipe."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from genkit.person import backends, keypoints, parses
from genkit.person.backends import TryOnResult
from genkit.person.dior.wardrobe import Outfit
from genkit.person.photos import Photo
from genkit.person.posing import Poses
from genkit.person.warp import checks, dressing, masks
from genkit.person.warp.body import Body
from genkit.person.warp.canvas import Canvas
from genkit.person.warp.figure import ParsedPerson
from genkit.person.warp.reposing import MARGIN, Reposer, retarget, shows_cut_legs
from genkit.runtime import progress
from genkit.runtime.errors import GenkitError, InputError
from genkit.runtime.recipe import Picture, Recipe

MAX_ANIMATED_PIXELS = 10**9  # in all the frames, which are held in memory


class WarpError(GenkitError):
    """The result has failed its check."""

    problems: Sequence[checks.Problem] = ()


@dataclass(frozen=True)
class Warped:
    photo: Photo  # the result, with its own annotations
    replaced: NDArray[np.bool_]


@dataclass(frozen=True)
class Warp:
    check: bool = True
    relabels = True
    needs_parse = True

    def dress(self, outfit: Outfit, pose: Poses | None = None) -> TryOnResult:
        drawn = self.dressed(outfit, pose)
        recipe = backends.tryon_recipe(self._model_info(), outfit, pose)
        return TryOnResult(_picture(drawn, recipe), drawn.replaced, drawn.photo.parts())

    def dressed(self, outfit: Outfit, pose: Poses | None = None) -> Warped:
        backends.require_one_pose(pose)
        canvas, problems = dressing.dress(outfit)
        self._require_none(problems)
        drawn = _pasted(outfit.wearer, canvas)
        del canvas
        if pose:
            (moved,) = self.posed(drawn.photo, pose)
            drawn = Warped(moved.photo, moved.replaced | drawn.replaced)
        return drawn

    def transfer(self, photo: Photo, poses: Poses) -> list[Picture]:
        """A picture for each pose, at the photo's size."""
        require_room_for(photo, poses)
        recipe = backends.pose_recipe(self._model_info(), photo, poses)
        return [_picture(drawn, recipe) for drawn in self.posed(photo, poses)]

    def repose(self, photo: Photo, pose: Poses) -> TryOnResult:
        (drawn,) = self.posed(photo, pose)
        recipe = backends.pose_recipe(self._model_info(), photo, pose)
        return TryOnResult(_picture(drawn, recipe), drawn.replaced, drawn.photo.parts())

    def posed(self, photo: Photo, poses: Poses) -> Iterator[Warped]:
        name, figure = poses.origin["name"], ParsedPerson(photo, MARGIN)
        keypoints.require_upright(np.stack([pose.points for pose in poses.each]), name)
        asked = [Body.of(pose.points, name, min_torso=0) for pose in poses.each]
        self._require_none([p for body in asked for p in checks.no_turn(figure, body, name)])
        reposer = Reposer(figure)
        bodies = retarget(figure.body, asked, len({pose.canvas for pose in poses.each}) == 1)
        self._require_none([problem for body in bodies for problem in reposer.problems(body)])
        if any(shows_cut_legs(photo, figure.body, body) for body in bodies):
            progress.notice(
                f"{photo.name} cuts off the feet, and this pose lifts a leg's end into view. "
                "Use a photo that shows the feet."
            )
        with progress.task("Posing", len(bodies)) as advance:
            for canvas, body, wanted in zip(reposer.frames(bodies), bodies, asked, strict=True):
                z = np.where(body.shown | wanted.shown, body.joints, complex(np.nan, np.nan))
                points = (
                    (np.c_[z.real, z.imag] + 0.5) * figure.crop.zoom + figure.crop.box[:2] - 0.5
                )
                yield _pasted(replace(photo, points=points.astype(np.float32)), canvas)
                advance(1)

    def _require_none(self, problems: list[checks.Problem]) -> None:
        if problems and self.check:
            raise refusal(problems)

    def _model_info(self) -> Recipe:
        return {"name": backends.WARP, "checked": self.check}


def refusal(problems: Sequence[checks.Problem]) -> WarpError:
    error = WarpError(f"{problems[0].text} To see the result anyway, add --no-check.")
    error.problems = problems
    return error


def require_room_for(photo: Photo, poses: Poses) -> None:
    most = max(MAX_ANIMATED_PIXELS // (photo.image.width * photo.image.height), 1)
    if len(poses.each) > most:
        raise InputError(
            f"At the size of {photo.name}, the limit is {most:,} poses. "
            "Use fewer, or a smaller photo."
        )


def _picture(drawn: Warped, recipe: Recipe) -> Picture:
    return Picture(drawn.photo.cut_out or drawn.photo.image, recipe)


def _pasted(photo: Photo, canvas: Canvas) -> Warped:
    assert photo.parse is not None
    left, top, right, bottom = canvas.crop.box
    box, size = np.s_[top:bottom, left:right], (right - left, bottom - top)
    replaced, parse = np.zeros(photo.parse.shape, bool), photo.parse.copy()
    replaced[box] = masks.resize(255 * canvas.changed.astype(np.uint8), size[::-1]) > 0
    np.copyto(parse[box], parses.resize(canvas.labels, size), where=replaced[box])
    image, opacity = photo.image.copy(), None
    image.paste(Image.fromarray(canvas.to_uint8()), (left, top))
    if photo.cut_out:
        opacity = Image.new("L", image.size)
        levels = masks.resize(255 * canvas.opacity, size[::-1]).astype(np.uint8)
        opacity.paste(Image.fromarray(levels), (left, top))
    made = backends.paste_back(photo, image, replaced, opacity)
    flat, cut_out = (image, made) if photo.cut_out else (made, None)
    return Warped(replace(photo, image=flat, parse=parse, cut_out=cut_out), replaced)
