"""Annotating a photo in two passes: the first finds the person, and the second sees them close."""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor

from genkit.person import keypoints, parses
from genkit.person.annotator import weights
from genkit.person.annotator.dinov2 import Dinov2
from genkit.person.annotator.head import CLASSES, PATCH_STRIDE, Head
from genkit.person.annotator.postprocessing import (
    fix_implausible_labels,
    grabcut_mask,
    merge_garment_regions,
)
from genkit.person.keypoints import Joint, Points, Pose
from genkit.person.parses import Label, Parse
from genkit.person.warp import masks
from genkit.runtime.device import Hardware

Box = tuple[int, int, int, int]  # left, top, right, bottom
Floats = NDArray[np.float32]

_FIRST_PATCHES, _SECOND_PATCHES = 600, 800
_MARGIN = 0.06  # around the person, of their longer side
_MIN_ASPECT = 0.45  # a crop's width over its height
_PEAK_THRESHOLD = 0.2  # a heatmap's peak
# Arms and hips are often covered and yet there; faces and legs are more often out of the frame.
_MIN_CONFIDENCE = np.where(np.isin(list(Joint), (2, 3, 4, 5, 6, 7, 8, 11)), 0.12, _PEAK_THRESHOLD)
_MAX_SIDE = 2048  # of a parse before it is enlarged
_MIN_GARMENT = 0.1  # of its crop
_MIN_FACE = 0.08  # of a head that is not turned away
_LABEL_OF_CLASS = np.array([parses.lip_number(name) for name in CLASSES], np.uint8)
_BODY = (Label.HAIR, *parses.SKIN)


@dataclass(frozen=True)
class Prediction:
    """What the network sees in one box of a photo."""

    box: Box
    probabilities: Floats  # (classes, height, width)
    heatmaps: Floats  # (18, height, width), coarser

    @cached_property
    def labels(self) -> Parse:
        return np.asarray(_LABEL_OF_CLASS[self.probabilities.argmax(axis=0)])

    def in_photo(self, cells: np.ndarray, shape: tuple[int, ...]) -> Floats:
        """Positions on a grid of this `shape`, from its corner, in the photo's pixel edges."""
        left, top, right, bottom = self.box
        scale = np.divide((right - left, bottom - top), shape[:-3:-1])
        return np.asarray(cells * scale + (left, top), np.float32)


@dataclass(frozen=True)
class Annotation:
    pose: Pose
    parse: Parse
    parse_confidence: float  # the mean probability of the chosen label, over the person


class Annotator:
    def __init__(self, hardware: Hardware) -> None:
        self._device = hardware.device
        self._backbone = Dinov2(weights.backbone_file(), hardware.device, hardware.dtype)
        self._head = Head().eval()
        self._head.load_state_dict(load_file(weights.HEAD))
        hardware.holding(self._head)

    @torch.no_grad()
    def predict(
        self, image: Image.Image, box: Box, patches: int, flip_test: bool = False
    ) -> Prediction:
        aspect = np.clip((box[2] - box[0]) / (box[3] - box[1]), 0.1, 10)
        rows, columns = round((patches / aspect) ** 0.5), round((patches * aspect) ** 0.5)
        size = columns * PATCH_STRIDE, rows * PATCH_STRIDE
        crop = np.array(image.resize(size, Image.Resampling.BICUBIC, box, reducing_gap=3))
        pictures = torch.from_numpy(crop).to(self._device).permute(2, 0, 1)[None] / 255
        pictures = torch.cat([pictures, pictures.flip(-1)]) if flip_test else pictures
        features = self._backbone(pictures, (rows, columns)).float()
        parse, joints = self._head(features, pictures)
        parse, joints = parse.softmax(dim=1), joints.sigmoid()
        if flip_test:
            parse = (parse + parse[1:].flip(-1)) / 2
            joints = (joints + joints[1:, keypoints.MIRRORED].flip(-1)) / 2
        return Prediction(box, *(_array(x[0]) for x in (parse, joints)))

    def people(self, image: Image.Image) -> list[tuple[Box, float]]:
        """Each person's box and area. Someone too small to see is looked for in parts of it."""
        if found := _people_in(self.predict(image, (0, 0, *image.size), _FIRST_PATCHES)):
            return found
        if max(image.size) < 1000:
            return []
        for tile in _tiles(image.size):
            for box, area in _people_in(self.predict(image, tile, _FIRST_PATCHES), cut_off=False):
                if not any(_overlap(box, other) for other, _ in found):
                    found.append((box, area))
        return found

    def annotate(self, image: Image.Image, box: Box) -> Annotation:
        """The person whom `box` roughly holds."""
        if box[3] - box[1] < image.height / 2:  # the first pass was too far off to trust its box
            closer = _people_in(self.predict(image, _around(box, image.size, 0.4), _FIRST_PATCHES))
            box = max(closer, key=lambda person: person[1])[0] if closer else box
        pred = self.predict(image, _around(box, image.size, _MARGIN), _SECOND_PATCHES, True)
        pixels = np.asarray(image.resize(pred.labels.shape[::-1], box=pred.box, reducing_gap=2))
        pred = replace(pred, probabilities=merge_garment_regions(pred.probabilities, pixels))
        own = _largest_component(pred.labels)
        pose = _pose(pred, own, image.size)
        if _faces_away(pred, own, pose):
            pose = _from_behind(pose)
        confidence = pred.probabilities.max(axis=0)[own]
        parse = _parse(pred, own, pose.points, image.size)
        return Annotation(pose, parse, float(confidence.mean()) if own.any() else 0)

    def garment(self, image: Image.Image) -> Parse:
        """A garment that nobody wears, under its likeliest label; all 0 if there is none."""
        whole = (0, 0, *image.size)
        pred = self.predict(image, whole, _FIRST_PATCHES)
        found = np.argwhere(_largest_component(pred.labels))[:, ::-1]
        if not len(found):
            return np.zeros(image.size[::-1], np.uint8)
        corners = pred.in_photo(np.stack([found.min(0), found.max(0) + 1]), pred.labels.shape)
        box = _around(tuple(corners.round().astype(int).ravel().tolist()), image.size, 0.12)
        pred = self.predict(image, box, _SECOND_PATCHES, True)
        areas = pred.probabilities.sum(axis=(1, 2))
        clothes = areas * np.isin(_LABEL_OF_CLASS, parses.CLOTHES)
        parse = np.zeros(image.size[::-1], np.uint8)
        if clothes.sum() > max(0.7 * areas[1:].sum(), _MIN_GARMENT * areas.sum()):
            mask = grabcut_mask(1 - pred.probabilities[0], image.crop(box))
            if _is_garment(mask, 1 - pred.probabilities[0]):
                parse[box[1] : box[3], box[0] : box[2]] = mask * _LABEL_OF_CLASS[clothes.argmax()]
        return parse


def _is_garment(mask: NDArray[np.bool_], probability: Floats) -> bool:
    """The network finds something in most pictures. It is sure of a garment, which is symmetric."""
    if not mask.any():
        return False
    symmetry = max(masks.symmetry(mask), masks.symmetry(mask.T))
    return symmetry > (0.55 if probability[probability > 0.5].mean() > 0.94 else 0.85)


def _array(tensor: Tensor) -> Floats:
    return np.ascontiguousarray(tensor.cpu().numpy())


def _tiles(size: keypoints.Size) -> list[Box]:
    side = max(size) // 2 if min(size) > max(size) // 2 else min(size)
    lefts, tops = (np.linspace(0, s - side, -(-3 * (s - side) // (2 * side)) + 1) for s in size)
    return [(int(x), int(y), int(x) + side, int(y) + side) for y in tops for x in lefts]


def _overlap(one: Box, other: Box) -> bool:
    return all(one[n] < other[n + 2] and other[n] < one[n + 2] for n in (0, 1))


def _around(box: Box, size: keypoints.Size, margin: float) -> Box:
    first, last = np.array(box[:2]), np.array(box[2:])
    sides = np.maximum(last - first, _MIN_ASPECT * (last - first).max() * (1 - 2 * margin))
    reach = sides / 2 + margin * sides.max() + 1
    corners = np.clip([(first + last) / 2 - reach, (first + last) / 2 + reach], 0, size)
    left, top, right, bottom = corners.round().astype(int).ravel().tolist()
    return left, top, right, bottom


def _components(labels: Parse) -> NDArray[np.int32]:
    """Connected parts, numbered. Small gaps, as at an ankle, are bridged."""
    bridged = cv2.dilate((labels > 0).astype(np.uint8), np.ones((7, 7), np.uint8))
    return np.asarray(cv2.connectedComponents(bridged)[1] * (labels > 0), np.int32)


def _largest_component(labels: Parse) -> NDArray[np.bool_]:
    """With what lies straight below it, such as legs behind a railing."""
    figures = _components(labels)
    if not figures.any():
        return figures > 0
    own = figures == np.bincount(figures.ravel())[1:].argmax() + 1
    beneath = np.logical_or.accumulate(own, axis=0)
    shares = np.bincount(figures.ravel(), beneath.ravel()) / np.bincount(figures.ravel()).clip(1)
    return np.asarray((shares[figures] > 0.8) & (figures > 0))


def _peaks(heatmap: Floats, least: float) -> NDArray[np.int_]:
    highest = heatmap == cv2.dilate(heatmap, np.ones((7, 7), np.uint8))
    return np.argwhere(highest & (heatmap > least))[:, ::-1]


def _people_in(pred: Prediction, cut_off: bool = True) -> list[tuple[Box, float]]:
    """A person has skin or hair, and joints. A figure with two necks is two people."""
    labels, found = pred.labels, []
    figures = _components(labels)
    stride = len(labels) // pred.heatmaps.shape[1]
    necks = (_peaks(pred.heatmaps[Joint.NECK], 0.3) + 0.5) * stride
    for number in range(1, figures.max() + 1):
        mask = figures == number
        near = cv2.dilate(mask.astype(np.uint8), np.ones((5, 5), np.uint8)) > 0
        cells = near[stride // 2 :: stride, stride // 2 :: stride]
        joints = (pred.heatmaps * cells).max(axis=(1, 2)) > _PEAK_THRESHOLD
        if joints.sum() < keypoints.MIN_JOINTS or np.isin(labels[mask], _BODY).mean() < 0.015:
            continue
        places = np.argwhere(mask)[:, ::-1]
        if not cut_off and (mask[0].any() or mask[:, [0, -1]].any()):
            continue
        own = necks[near[necks[:, 1].astype(int), necks[:, 0].astype(int)], 0]
        owners = np.abs(places[:, :1] - own).argmin(axis=1) if len(own) else np.zeros(len(places))
        for owner in np.unique(owners):
            some = places[owners == owner]
            corners = pred.in_photo(np.stack([some.min(0), some.max(0) + 1]), labels.shape)
            left, top, right, bottom = corners.round().astype(int).ravel().tolist()
            cell = np.diff(pred.in_photo(np.array([[0.0, 0], [1, 1]]), labels.shape), axis=0).prod()
            found.append(((left, top, right, bottom), float(len(some) * cell)))
    return found


def _pose(pred: Prediction, own: NDArray[np.bool_], size: keypoints.Size) -> Pose:
    height, width = pred.heatmaps.shape[1:]
    near = cv2.resize(own.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA)
    heatmaps = pred.heatmaps * (cv2.dilate(near, np.ones((5, 5), np.uint8)) > 0)
    confidence = heatmaps.max(axis=(1, 2))
    cells = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1)
    peaks = cells.reshape(-1, 2)[heatmaps.reshape(len(Joint), -1).argmax(axis=1)]
    around = heatmaps**2 * (np.abs(cells - peaks[:, None, None]).max(axis=-1) <= 3) + 1e-20
    centres = (around[..., None] * cells).sum((1, 2)) / around.sum((1, 2))[:, None]
    points: Points = pred.in_photo(centres + 0.5, heatmaps.shape) - np.float32(0.5)
    points[confidence < _MIN_CONFIDENCE] = np.nan
    if keypoints.visible(shoulders := points[[Joint.R_SHOULDER, Joint.L_SHOULDER]]).all():
        points[Joint.NECK] = shoulders.mean(axis=0)  # as OpenPose has it
    return Pose(points.round(2), size, confidence)  # as its file will have them


def _faces_away(pred: Prediction, own: NDArray[np.bool_], pose: Pose) -> bool:
    """The training photos all face the camera, so the joints do too. A head of hair tells."""
    points, labels = pose.points, pred.labels * own
    if not keypoints.visible(points[[Joint.R_SHOULDER, Joint.L_SHOULDER]]).all():
        return False
    rows = pred.in_photo(np.indices(labels.shape)[::-1, :, 0].T, labels.shape)[:, 1]
    head = np.isin(labels, (Label.HAIR, Label.HAT, Label.FACE, Label.SUNGLASSES)).any(axis=1)
    head &= rows < points[Joint.NECK, 1]
    shoulders = np.linalg.norm(points[Joint.R_SHOULDER] - points[Joint.L_SHOULDER])
    if head.sum() < 6 or np.ptp(rows[head]) < 0.45 * shoulders:  # cut off by the frame
        return False
    upper = labels[head][: int(0.7 * head.sum())]
    face = np.isin(upper, (Label.FACE, Label.SUNGLASSES)).sum()
    return bool(face < _MIN_FACE * (upper > 0).sum())


def _from_behind(pose: Pose) -> Pose:
    assert pose.confidence is not None
    facing = pose.points[Joint.L_SHOULDER, 0] > pose.points[Joint.R_SHOULDER, 0]
    order = keypoints.MIRRORED if facing else list(Joint)
    points = pose.points[order]
    points[[Joint.NOSE, Joint.R_EYE, Joint.L_EYE]] = np.nan
    return Pose(points, pose.canvas, pose.confidence[order])


def _parse(pred: Prediction, own: NDArray[np.bool_], points: Points, size: keypoints.Size) -> Parse:
    left, top, right, bottom = pred.box
    scale = min(1, _MAX_SIDE / max(right - left, bottom - top))
    shape = max(round((bottom - top) * scale), 1), max(round((right - left) * scale), 1)
    near = cv2.dilate(own.astype(np.uint8), np.ones((5, 5), np.uint8))
    probabilities = pred.probabilities * near
    probabilities[0] += 1 - near
    labels, best = np.zeros(shape, np.uint8), np.zeros(shape, np.float32)
    for kind in np.unique(probabilities.argmax(axis=0)):
        enlarged = cv2.resize(probabilities[kind], shape[::-1])
        np.putmask(labels, enlarged > best, _LABEL_OF_CLASS[kind])
        np.maximum(best, enlarged, out=best)
    inside = (points - (left, top)) * scale
    labels = parses.assign_left_right(fix_implausible_labels(labels, inside), inside)
    parse = np.zeros(size[::-1], np.uint8)
    parse[top:bottom, left:right] = parses.resize(labels, (right - left, bottom - top))
    return parse
