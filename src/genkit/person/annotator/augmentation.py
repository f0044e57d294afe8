"""Data augmentation. The photos all show one whole person standing, and users' photos do not."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image

from genkit.person import keypoints, parses
from genkit.person.annotator.ccp import UNLABELLED
from genkit.person.annotator.head import PATCH_STRIDE
from genkit.person.keypoints import Points, Size
from genkit.person.parses import Label, Parse
from genkit.person.photos import Photo
from genkit.person.warp.body import ARM, LEG, Body
from genkit.person.warp.figure import ParsedPerson
from genkit.person.warp.reposing import Reposer, retarget

TALL, SQUARE = (18 * PATCH_STRIDE, 36 * PATCH_STRIDE), (25 * PATCH_STRIDE, 25 * PATCH_STRIDE)
Pixels = NDArray[np.float32]
_PADDING = 150  # pixels added around a photo, for raised arms


class Example(NamedTuple):
    pixels: Pixels  # from 0 to 255
    parse: Parse
    people: Points  # (people, 18, 2)


@dataclass(frozen=True)
class Augmenter:
    random_photo: Callable[[], Photo]
    rng: Generator

    def whole(self) -> Example:
        """As the annotator's second pass crops a person."""
        return self._placed(self.random_photo(), TALL, self.rng.uniform(0.8, 1.02), turn=5)

    def posed(self) -> Example:
        """Warped into any pose, since hardly anyone in the photos lifts an arm."""
        while True:
            photo = self.random_photo()
            assert photo.parse is not None
            sides = (_PADDING, 0), (_PADDING, _PADDING)
            pixels = np.pad(np.asarray(photo.image), (*sides, (0, 0)), mode="edge")
            parse = np.pad(np.where(photo.parse == UNLABELLED, 0, photo.parse), sides)
            figure = ParsedPerson(Photo(Image.fromarray(pixels), photo.points + _PADDING, parse), 9)
            if figure.body.shown.all() and figure.body.facing > 0.6:
                (body,) = retarget(figure.body, [Body.of(self._random_pose(), "")])
                if not (reposer := Reposer(figure)).problems(body):
                    break
        drawn = next(reposer.frames([body]))
        parse = parses.resize(drawn.labels, figure.photo.image.size)
        points = (np.column_stack([body.joints.real, body.joints.imag]) + 0.5) * figure.crop.zoom
        photo = Photo(Image.fromarray(drawn.to_uint8()), points - 0.5, parse)
        _, _, wide, tall = cv2.boundingRect(parse)
        span = (0, 1) if self.rng.random() < 0.8 else (0, self.rng.uniform(0.55, 0.8))
        height = self.rng.uniform(0.7, 1) * min(tall * span[1] / wide, 1)
        return self._placed(photo, SQUARE if wide > 0.55 * tall else TALL, height, 6, span)

    def _random_pose(self) -> Points:
        rng = self.rng
        down = 1j * np.exp(1j * rng.normal(0, 0.13))
        z = np.full(18, np.nan, complex)
        for side, arm, leg in ((-1, 2, 8), (1, 5, 11)):
            z[arm], z[leg] = -0.32j * side * down, (1 - 0.175j * side) * down
            raised, apart = rng.uniform(0.1, 2.9), rng.exponential(0.35) - 0.05
            bends = (raised, raised + rng.normal(0.3, 1.1)), (apart, apart - rng.exponential(0.4))
            for first, angles, lengths in zip((arm, leg), bends, (ARM, LEG), strict=True):
                bones = np.diff(lengths) * 1j * np.exp(-1j * side * np.array(angles))
                z[first + 1 : first + 3] = z[first] + np.cumsum(bones)
        return 100 * np.column_stack([z.real, z.imag]).astype(np.float32)

    def half_length(self) -> Example:
        size = SQUARE if self.rng.random() < 0.7 else TALL
        first = self.rng.choice([-0.04, 0.12, 0.35], p=[0.8, 0.12, 0.08])
        last = min(first + self.rng.uniform(0.35, 0.8), 1.05)
        return self._placed(self.random_photo(), size, 1, turn=8, span=(first, last))

    def distant(self) -> Example:
        """Nobody, or one or two people, anywhere in a wider scene."""
        view = Example(
            self._scenery(SQUARE), np.zeros(SQUARE, np.uint8), np.zeros((0, 18, 2), "f4")
        )
        count = self.rng.choice(3, p=[0.06, 0.64, 0.3])
        height = float(np.exp(self.rng.uniform(np.log(0.16), np.log(1.1 if count > 1 else 0.95))))
        places = [self.rng.uniform(0.2, 0.8)] if count == 1 else self.rng.normal([0.3, 0.7], 0.04)
        for across in places[:count]:
            view = self._placed(self.random_photo(), SQUARE, height, 10, across=across, onto=view)
        return view

    def no_wearer(self) -> Example:
        """A garment cut out, with its holes filled, on a backdrop."""
        worn = [Label.PANTS, Label.SKIRT] if self.rng.random() < 0.25 else parses.UPPER_GARMENTS
        while True:
            photo = self.random_photo()
            assert photo.parse is not None
            mask = np.isin(photo.parse, worn).astype(np.uint8)
            if mask.sum() > 15_000:
                break
        closed = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((25, 25), np.uint8))
        label = parses.most_common(photo.parse[mask > 0])
        pixels = cv2.inpaint(np.asarray(photo.image), closed - mask, 3, cv2.INPAINT_TELEA)
        left, top, width, height = cv2.boundingRect(closed)
        stretch = np.array([self.rng.uniform(1, 1.4), 1])
        scale = stretch * self.rng.uniform(0.6, 0.95) * SQUARE[0] / max(stretch * (width, height))
        shift = np.divide(SQUARE, 2) - scale * (left + width / 2, top + height / 2)
        move = np.column_stack([np.diag(scale), shift])
        alpha = cv2.warpAffine(cv2.erode(closed, None).astype(np.float32), move, SQUARE)
        shadow = np.roll(cv2.GaussianBlur(alpha, (0, 0), 7), self.rng.integers(-9, 10, 2), (0, 1))
        backdrop = self._backdrop(SQUARE) * (1 - self.rng.uniform(0, 0.6) * shadow[..., None])
        if self.rng.random() < 0.4:
            self._hang(backdrop, alpha > 0.5)
        pixels = backdrop + alpha[..., None] * (cv2.warpAffine(pixels, move, SQUARE) - backdrop)
        return Example(pixels, (label * (alpha > 0.5)).astype(np.uint8), np.zeros((0, 18, 2), "f4"))

    def _hang(self, backdrop: Pixels, garment: NDArray[np.bool_]) -> None:
        """Draws a hanger, which is no part of the garment."""
        left, top, width, _ = cv2.boundingRect(garment.astype(np.uint8))
        colour = (self.rng.uniform(0, 255) * self.rng.normal(1, 0.15, 3)).clip(0, 255).tolist()
        x, y, rise = left + width // 2, top + 4, int(self.rng.integers(5, 25))
        bars = np.array([(x - width // 4, y + 30), (x, y - rise), (x + width // 4, y + 30)])
        cv2.polylines(backdrop, [bars], False, colour, int(self.rng.integers(3, 14)))
        cv2.line(backdrop, (x, y - rise), (x, y - rise - 20), colour, 3)
        cv2.ellipse(backdrop, (x, y - rise - 32), (12, 12), 0, -180, 90, colour, 3)

    def photometric(self, view: Example) -> Example:
        """By another camera, in other light, and mirrored half of the time."""
        rng, (pixels, parse, people) = self.rng, view
        grey = pixels.mean(axis=-1, keepdims=True)
        pixels = grey + (pixels - grey) * (rng.uniform(0.6, 1.3) if rng.random() > 0.04 else 0)
        gains = rng.uniform(0.7, 1.15) * rng.normal(1, 0.05, 3)
        pixels = (255 * gains * (pixels.clip(0, 255) / 255) ** rng.uniform(0.75, 1.3)).astype("f4")
        if rng.random() < 0.2:
            pixels = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.5, 1.6))
        pixels = pixels + rng.normal(0, rng.exponential(1.5), pixels.shape).astype(np.float32)
        if rng.random() < 0.5:
            people = people[:, keypoints.MIRRORED] * (-1, 1) + (parse.shape[1] - 1, 0)
            pixels, parse = pixels[:, ::-1], parse[:, ::-1]
        return Example(pixels.clip(0, 255), parse, people.astype(np.float32))

    def _placed(
        self,
        photo: Photo,
        size: Size,
        height: float,
        turn: float,
        span: tuple[float, float] = (0, 1),
        across: float | None = None,
        onto: Example | None = None,
    ) -> Example:
        """The `span` of the person's height takes `height` of the view's."""
        assert photo.parse is not None
        rng = self.rng
        left, top, wide, tall = cv2.boundingRect(photo.parse)
        scale = height * size[1] / (tall * (span[1] - span[0]))
        middle = np.array([left + wide / 2, top + tall * sum(span) / 2])
        across = rng.normal(0.5, 0.05) if across is None else across
        down = 0.5 + rng.uniform(-0.5, 0.5) * max(1 - height, 0.04)
        move = cv2.getRotationMatrix2D(middle.tolist(), rng.normal(0, turn), scale)
        move[:, 2] += np.multiply(size, (across, down)) - middle
        pixels = self._other_skin(photo)
        if scale < 0.8:
            pixels = cv2.GaussianBlur(pixels, (0, 0), 0.4 / scale)
        pixels = cv2.warpAffine(pixels, move, size, borderMode=cv2.BORDER_REPLICATE)
        parse = cv2.warpAffine(photo.parse, move, size, flags=cv2.INTER_NEAREST)
        people = (photo.points @ move[:, :2].T + move[:, 2])[None]
        if onto is None and rng.random() > 0.15:
            return Example(pixels, parse, people)
        # With its own surroundings, or cut out.
        margin = 0 if onto is None or rng.random() < 0.4 else round(25 * scale)
        near = cv2.dilate((parse > 0).astype(np.float32), np.ones((2 * margin + 1,) * 2, np.uint8))
        alpha = cv2.GaussianBlur(near, (0, 0), 0.6 + margin / 3)[..., None]
        onto = onto or Example(self._scenery(size), np.zeros_like(parse), people[:0])
        parse = np.where(alpha[..., 0] > 0.5, parse, onto.parse)
        pixels = onto.pixels + alpha * (pixels - onto.pixels)
        return Example(pixels, parse, np.concatenate([onto.people, people]))

    def _other_skin(self, photo: Photo) -> Pixels:
        """Most of the photos show light skin."""
        assert photo.parse is not None
        pixels = np.asarray(photo.image, np.float32)
        if self.rng.random() < 0.3:
            pixels = darker_skin(photo, self.rng.uniform(0.3, 0.8))
        if self.rng.random() < 0.3:  # and black or beige clothes
            clothes = np.isin(photo.parse, parses.CLOTHES).astype(np.float32)
            dyed = pixels[..., self.rng.permutation(3)] + self.rng.uniform(-20, 70, 3)
            pixels += cv2.GaussianBlur(clothes, (0, 0), 1)[..., None] * (dyed.clip(0, 255) - pixels)
        return pixels

    def _scenery(self, size: Size) -> Pixels:
        """The empty sides of several photos, or a studio's wall."""
        if self.rng.random() < 0.3:
            return self._backdrop(size)
        strips: list[NDArray[np.uint8]] = []
        while sum(strip.shape[1] for strip in strips) < size[0]:
            photo = self.random_photo()
            if (left := cv2.boundingRect(photo.parse)[0]) > 40:
                strip = cv2.resize(np.asarray(photo.image)[:, :left], (left * 2 // 3, size[1]))
                strips += [strip, strip[:, ::-1]]
        return np.hstack(strips)[:, : size[0]].astype(np.float32)

    def _backdrop(self, size: Size) -> Pixels:
        """A wall, a floor or a creased sheet."""
        rng = self.rng
        colour = rng.uniform(90, 255) * rng.normal(1, rng.choice([0.02, 0.2]), 3)
        light = np.ones(size[::-1], np.float32)
        for cells in ((3, 3), rng.integers(4, 60, 2), rng.integers(4, 150, 2)):
            noise = cv2.resize(rng.normal(size=cells), size, interpolation=cv2.INTER_CUBIC)
            light -= rng.exponential(0.05) * np.abs(noise).astype(np.float32)
        return np.asarray((light[..., None] * colour).clip(0, 255), np.float32)


def darker_skin(photo: Photo, share: float) -> Pixels:
    """The skin at `share` of its brightness, and browner, as melanin makes it."""
    assert photo.parse is not None
    skin = np.isin(photo.parse, parses.SKIN).astype(np.float32)
    gains = (share ** np.array([0.88, 1.05, 1.15])).astype(np.float32)
    weight = cv2.GaussianBlur(skin, (0, 0), 1)[..., None]
    return np.asarray(np.asarray(photo.image, np.float32) * (1 + weight * (gains - 1)), np.float32)
