"""How much a change to a picture shows, and which way it shows less."""

import cv2
import numpy as np

from genkit.qr.structure import Floats

_JUST_VISIBLE = 0.03  # in grey, on a flat area
_DARKEST = 0.01  # SSIM's constant for brightness
_ENERGY, _OUTLINE = 10, 6  # their weights, where lost structure has 1
_PAPER, _ON_PAPER = 0.96, 6  # white that turns grey looks soiled, so its energy counts more
_EDGE = 0.04  # in grey: a step of the picture that halves the cost of an outline along it
_SOFT_STEP = 0.02  # in grey: a step of the change under this is shading, and no outline


class Visibility:
    """The sum of three costs, each weighted by where the eye goes.

    Lost structure (1 − SSIM in a module's window) saturates, so a few clear marks beat many faint
    ones, and it lets the picture's own texture grow. Energy keeps marks small. The change's outline
    costs less along the picture's edges, so it takes their shape.
    """

    def __init__(self, original: Floats, salient: Floats, pitch: int) -> None:
        self._original, self._weight, self._window = original, salient, (pitch, pitch)
        self._mean = self._blur(original)
        self._variance = np.maximum(self._blur(original**2) - self._mean**2, 0)
        is_paper = self._blur((original > _PAPER).astype(np.float32))
        self._energy = _ENERGY * salient * (1 + _ON_PAPER * is_paper)
        self._outline = [
            _OUTLINE * weight / (1 + (np.diff(original, axis=axis) / _EDGE) ** 2)
            for axis, weight in enumerate((salient[1:], salient[:, 1:]))
        ]

    def _blur(self, values: Floats) -> Floats:
        mean: Floats = cv2.blur(values, self._window, borderType=cv2.BORDER_REFLECT)
        return mean

    def gradient(self, grey: Floats) -> Floats:
        original, own_mean = self._original, self._mean
        mean = self._blur(grey)
        squares = mean * mean
        brightness_scale = 1 / (squares + own_mean**2 + _DARKEST**2)
        brightness = (2 * mean * own_mean + _DARKEST**2) * brightness_scale
        scale = 1 / (self._blur(grey * grey) - squares + self._variance + _JUST_VISIBLE**2)
        structure = (2 * (self._blur(grey * original) - mean * own_mean) + _JUST_VISIBLE**2) * scale
        by_product = 2 * self._weight * brightness * scale
        by_square = by_product * structure
        by_mean = (
            2 * self._weight * structure * brightness_scale * (own_mean - brightness * mean)
            - by_product * own_mean
            + by_square * mean
        )
        gradient = grey * self._blur(by_square) - original * self._blur(by_product)
        gradient -= self._blur(by_mean)
        change = grey - original
        gradient += 2 * self._energy * change
        for axis, weight in enumerate(self._outline):
            step = np.diff(change, axis=axis)
            pull = np.moveaxis(weight * step / np.sqrt(step * step + _SOFT_STEP**2), axis, 0)
            along = np.moveaxis(gradient, axis, 0)
            along[1:] += pull
            along[:-1] -= pull
        return gradient
