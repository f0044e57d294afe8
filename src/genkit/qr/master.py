"""A picture in its own colour space. A code is worked out in sRGB, and the change carried back."""

import io
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageCms

from genkit.qr.artwork import Artwork, Colour
from genkit.qr.masks import read_mask
from genkit.runtime.pictures import flatten, read_unconverted

Box = tuple[int, int, int, int]

WHITE = 255, 255, 255
_SAMPLES = 256  # to a side, when looking for a colour
_STRIP = 2**19  # pixels
_FULL_CHANGE = 96  # levels: from here on, nothing of a pixel's own separation is left
# Type and codes print black in one ink, since four would have to register.
_PURE_INKS: dict[Colour, Colour] = {(0, 0, 0): (0, 0, 0, 255), WHITE: (0, 0, 0, 0)}


@dataclass(frozen=True)
class Master:
    image: Image.Image  # RGB, L or CMYK
    profile: bytes | None = None
    dpi: float | None = None
    keep: Image.Image | None = None  # L, of the same shape: white where nothing may change

    @classmethod
    def read(cls, path: Path, keep: Path | None = None) -> "Master":
        image = read_unconverted(path)
        dpi = float(image.info["dpi"][0]) if "dpi" in image.info else None
        if dpi and abs(dpi - round(dpi)) < 0.02:  # a PNG counts whole pixels to a metre
            dpi = round(dpi)
        mask = read_mask(keep, image.size) if keep else None
        return cls(image, image.info.get("icc_profile"), dpi, mask)

    @cached_property
    def picture(self) -> Image.Image:
        """In sRGB."""
        return self.to_srgb(self.image)

    @cached_property
    def kept(self) -> Image.Image | None:
        """`keep` as a mode 1 picture, pixel for pixel."""
        if not self.keep:
            return None
        scaled = self.keep.resize(self.image.size, Image.Resampling.BILINEAR)
        return scaled.point(lambda level: 255 * (level >= 64), "1")

    @property
    def is_srgb(self) -> bool:
        return self.image.mode == "RGB" and not self.profile

    @property
    def colour_space(self) -> str:
        if not self.profile:
            return "sRGB" if self.is_srgb else self.image.mode
        described = ImageCms.ImageCmsProfile(io.BytesIO(self.profile)).profile.profile_description
        return (described or "").strip() or self.image.mode

    def in_srgb(self) -> "Master":
        return replace(self, image=self.picture, profile=None)

    def redrawn(self, picture: Image.Image, rescaled: bool) -> "Master":
        """With another sRGB picture in its place. One that is `rescaled` has no known size."""
        return Master(self._from_srgb(picture), self.profile, None if rescaled else self.dpi)

    def framed(self, box: Box, fill: Colour | None = None) -> "Master":
        """Cropped to `box`, and with `fill` or white where that lies outside the picture."""
        if box == (0, 0, *self.image.size):
            return self

        def frame(image: Image.Image, fill: Colour | int) -> Image.Image:
            canvas = Image.new(image.mode, (box[2] - box[0], box[3] - box[1]), fill)
            canvas.paste(image, (-box[0], -box[1]))
            return canvas

        keep = self.kept and frame(self.kept.convert("L"), 0)
        return replace(self, image=frame(self.image, fill or self.ink(WHITE)), keep=keep)

    def resized(self, size: tuple[int, int]) -> "Master":
        """It prints as large as before."""
        if size == self.image.size:
            return self
        dpi = self.dpi and self.dpi * size[0] / self.image.width
        return replace(self, image=self.image.resize(size, Image.Resampling.LANCZOS), dpi=dpi)

    def ink(self, colour: Colour) -> Colour:
        """An sRGB colour in the master's own space: in the picture's own inks, if it has it."""
        if self.image.mode == "CMYK" and colour in _PURE_INKS:
            return _PURE_INKS[colour]
        shown, own = (
            np.atleast_3d(np.asarray(image.resize((_SAMPLES,) * 2, Image.Resampling.NEAREST)))
            for image in (self.picture, self.image)
        )
        if len(same := own[(shown == colour).all(axis=-1)]):
            return tuple(same[len(same) // 2].tolist())
        return tuple(self._from_srgb(Image.new("RGB", (1, 1), colour)).tobytes())

    def carrying(self, artwork: Artwork) -> Artwork:
        """Artwork that was made from `picture`, in the master's own space."""
        if self.is_srgb:
            return artwork
        inks = {colour: self.ink(colour) for colour in {mark.colour for mark in artwork.marks}}
        marks = tuple(replace(mark, colour=inks[mark.colour]) for mark in artwork.marks)
        image = self.image.copy()
        if changed := ImageChops.difference(artwork.picture, self.picture).getbbox():
            left, top, right, bottom = changed
            rows = max(_STRIP // (right - left), 1)
            for start in range(top, bottom, rows):
                box = left, start, right, min(start + rows, bottom)
                image.paste(self._changed(artwork.picture.crop(box), box), box)
        return Artwork(image, marks)

    def to_srgb(self, image: Image.Image) -> Image.Image:
        if self.is_srgb:
            return image
        image.info = {"icc_profile": self.profile}
        return flatten(image)

    def _changed(self, after: Image.Image, box: Box) -> Image.Image:
        """sRGB loses a colour's gamut and its share of black ink. A small change keeps them."""
        before = self.picture.crop(box)
        own, old, new = (
            np.atleast_3d(np.asarray(image, np.float32))
            for image in (self.image.crop(box), self._from_srgb(before), self._from_srgb(after))
        )
        change = np.asarray(
            reduce(ImageChops.lighter, ImageChops.difference(before, after).split())
        )
        lost = (own - old) * (1 - change[..., None] / np.float32(_FULL_CHANGE)).clip(0)
        levels = (new + lost).round().clip(0, 255).astype(np.uint8)
        return Image.frombytes(self.image.mode, after.size, levels.tobytes())

    @cached_property
    def _from_srgb(self) -> Callable[[Image.Image], Image.Image]:
        if not self.profile:
            return _separated if self.image.mode == "CMYK" else Image.Image.copy
        own = ImageCms.ImageCmsProfile(io.BytesIO(self.profile))
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(srgb, own, "RGB", self.image.mode).apply


def _separated(picture: Image.Image) -> Image.Image:
    """Pillow's own conversion uses no black ink."""
    colours = np.asarray(picture, np.float32)
    lightest = colours.max(axis=2, keepdims=True)
    inks = np.dstack([255 * (lightest - colours) / lightest.clip(1), 255 - lightest])
    return Image.frombytes("CMYK", picture.size, inks.round().astype(np.uint8).tobytes())
