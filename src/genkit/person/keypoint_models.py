"""Two keypoint models. Each looks at one person's box and gives OpenPose's 18 joints."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from genkit.metrics.detection import BBox
from genkit.person.framing import CropBox
from genkit.person.keypoints import Joint, Points
from genkit.runtime import provenance
from genkit.runtime.device import Hardware
from genkit.runtime.errors import InputError

# The model's point for each of OpenPose's. The neck's is a placeholder.
_OF_COCO = [0, 0, 6, 8, 10, 5, 7, 9, 12, 14, 16, 11, 13, 15, 2, 1, 4, 3]
_OF_BLAZEPOSE = [0, 0, 12, 14, 16, 11, 13, 15, 24, 26, 28, 23, 25, 27, 5, 2, 8, 7]


def _as_openpose(
    places: Points, confident: NDArray[np.bool_], order: list[int], image: Image.Image
) -> Points:
    inside = ((places > -0.5) & (places < np.subtract(image.size, 0.5))).all(axis=1)
    points = np.where((confident & inside)[:, None], places, np.nan)[order].astype(np.float32)
    points[Joint.NECK] = points[[Joint.R_SHOULDER, Joint.L_SHOULDER]].mean(axis=0)
    return points


class ViTPose:
    _SCORE_THRESHOLD = 0.3

    def __init__(self, name: str, hardware: Hardware) -> None:
        from transformers import VitPoseForPoseEstimation

        from genkit.metrics import pretrained

        self._processor, self._network = pretrained.load(VitPoseForPoseEstimation, name, hardware)
        if self._network.config.num_labels != 17:
            raise InputError(f"{name} does not give COCO's 17 keypoints.")

    @torch.no_grad()
    def __call__(self, image: Image.Image, box: BBox) -> Points:
        left, top, right, bottom = box
        boxes, device = [[[left, top, right - left, bottom - top]]], self._network.device
        inputs = self._processor(image, boxes=boxes, return_tensors="pt").to(device)
        coco_expert = torch.zeros(1, dtype=torch.long, device=device)  # for the ViTPose+ models
        outputs = self._network(**inputs, dataset_index=coco_expert)
        found = self._processor.post_process_pose_estimation(outputs, boxes=boxes)[0][0]
        confident = found["scores"].numpy() > self._SCORE_THRESHOLD
        return _as_openpose(found["keypoints"].numpy(), confident, _OF_COCO, image)


class BlazePose:
    """MediaPipe's landmark network, from its .tflite file."""

    _SIDE, _MARGIN, _SQUAT = 256, 1.25, 1.85
    _NUMBERS = 39 * 5  # 33 joints and 6 helpers; each x, y, z, and logits of being seen and there

    def __init__(self, name: str) -> None:
        try:
            from ai_edge_litert.interpreter import Interpreter, OpResolverType
        except ImportError:
            raise InputError("A .tflite model needs LiteRT: pip install ai-edge-litert.") from None
        quiet = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES  # the delegate writes to stderr
        try:
            self._network = Interpreter(
                str(Path(name).expanduser()), experimental_op_resolver_type=quiet
            )
            self._network.allocate_tensors()
            outputs = self._network.get_output_details()
            (self._output,) = (o["index"] for o in outputs if o["shape"].prod() == self._NUMBERS)
        except (ValueError, RuntimeError):
            raise InputError(
                f"{name} is missing, or is not BlazePose's pose_landmark_*.tflite."
            ) from None

        provenance.remember(Path(name).expanduser())

    def __call__(self, image: Image.Image, box: BBox) -> Points:
        left, top, right, bottom = box
        # A squat box on the photo's lower edge is half a body, whose hips are at that edge.
        halved = bottom > 0.97 * image.height and bottom - top < self._SQUAT * (right - left)
        to_hips = (bottom - top) * (1 if halved else 0.5)
        middle = np.array([(left + right) / 2, top + to_hips])
        places, _ = self._predict(image, middle, max(to_hips, (right - left) / 2))
        # It learnt on squares centred on the hips, and two helper points say where that square is.
        places, confident = self._predict(
            image, places[33], float(np.linalg.norm(places[34] - places[33]))
        )
        return _as_openpose(places, confident, _OF_BLAZEPOSE, image)

    def _predict(
        self, image: Image.Image, middle: NDArray[np.float32], radius: float
    ) -> tuple[Points, NDArray[np.bool_]]:
        side = 2 * self._MARGIN * max(radius, 4)
        left, top = (middle - side / 2).tolist()
        pixels = np.asarray(
            CropBox(left, top, side, side).crop(image, (self._SIDE,) * 2), np.float32
        )
        self._network.set_tensor(self._network.get_input_details()[0]["index"], pixels[None] / 255)
        self._network.invoke()
        found = self._network.get_tensor(self._output).reshape(-1, 5)
        confident = found[:, 3:].min(axis=1) > 0
        return found[:, :2] * side / self._SIDE + (left - 0.5, top - 0.5), confident


def load(name: str, hardware: Hardware) -> ViTPose | BlazePose:
    return BlazePose(name) if name.endswith(".tflite") else ViTPose(name, hardware)
