"""Trains the annotator: `python -m genkit.person.annotator.training CCP_FULL WORK_FOLDER`.

DINOv2 is frozen, so each view is encoded once and kept in the work folder. Both stages resume.
"""

import argparse
import logging
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from genkit.person import parses
from genkit.person.annotator import weights
from genkit.person.annotator.augmentation import Augmenter, Example
from genkit.person.annotator.ccp import UNLABELLED, CcpDataset
from genkit.person.annotator.dinov2 import Dinov2
from genkit.person.annotator.head import CLASSES, JOINT_STRIDE, PARSE_STRIDE, PATCH_STRIDE, Head
from genkit.person.photos import Photo
from genkit.runtime.device import Hardware, choose
from genkit.runtime.optimiser import Optimiser
from genkit.runtime.training import Losses, fit

# Views of each kind, at `--views 1`.
_VIEWS = {"whole": 2200, "half_length": 1000, "distant": 600, "no_wearer": 300, "posed": 800}
_BATCH, _LR, _WARMUP_STEPS = 4, 2e-3, 60
_JOINT_WEIGHT, _JOINT_SIGMA = 0.02, 1.3  # the latter in cells of the heatmap
_AS_CLASS = {"glove": "leftarm", "jumpsuits": "dress"}
_log = logging.getLogger("genkit.annotator")  # `__name__` is `__main__` here


def _class_of_label() -> np.ndarray:
    table = np.full(256, UNLABELLED, np.uint8)
    for number, name in enumerate(parses.LIP):
        table[number] = CLASSES.index(_AS_CLASS.get(name, name.replace("right", "left")))
    return table


def encode_views(data: CcpDataset, folder: Path, share: float, hardware: Hardware) -> list[Path]:
    backbone = Dinov2(weights.backbone_file(), hardware.device, hardware.dtype)
    poses, files = list(data.poses().items()), []
    for code, (kind, count) in enumerate(_VIEWS.items()):
        for number in range(round(count * share)):
            files.append(file := folder / f"{kind}-{number}.safetensors")
            if file.exists():
                continue
            rng = np.random.default_rng([code, number])

            def random_photo(rng: np.random.Generator = rng) -> Photo:
                return data.photo(*poses[rng.integers(len(poses))], jewellery=UNLABELLED)

            augmenter = Augmenter(random_photo, rng)
            view = augmenter.photometric(getattr(augmenter, kind)())
            save_file(_encoded(view, backbone, hardware), file.with_suffix(".partial"))
            file.with_suffix(".partial").rename(file)
        _log.info("Encoded the %s views", kind)
    return files


def _encoded(view: Example, backbone: Dinov2, hardware: Hardware) -> dict[str, Tensor]:
    pixels = torch.from_numpy(view.pixels.round().astype(np.uint8)).permute(2, 0, 1).contiguous()
    grid = pixels.shape[1] // PATCH_STRIDE, pixels.shape[2] // PATCH_STRIDE
    people = np.full((2, 18, 2), np.nan, np.float32)
    people[: len(view.people)] = view.people
    return {
        "pixels": pixels,
        "features": backbone(pixels[None].to(hardware.device) / 255, grid)[0].bfloat16().cpu(),
        "classes": torch.from_numpy(_class_of_label()[view.parse]),
        "people": torch.from_numpy(people),
    }


def parse_loss(logits: Tensor, classes: Tensor) -> Tensor:
    """Cross-entropy, with Dice so that small parts count. A cell's target is its pixels' mean."""
    corners = F.pixel_unshuffle(classes[:, None], PARSE_STRIDE).permute(0, 2, 3, 1).flatten(0, 2)
    labelled = (corners != UNLABELLED).float() / PARSE_STRIDE**2
    corners = corners.clamp_max(len(CLASSES) - 1).long()
    log_p = logits.permute(0, 2, 3, 1).flatten(0, 2).float().log_softmax(dim=1)
    target = torch.zeros_like(log_p).scatter_add_(1, corners, labelled)
    p, area = log_p.exp() * labelled.sum(1, keepdim=True), target.sum(0)
    dice_loss = 1 - 2 * (p * target).sum(0) / (p.sum(0) + area + 1)
    return -(log_p * target).sum() / area.sum() + 0.5 * dice_loss[area > 0].mean()


def joint_loss(logits: Tensor, people: Tensor) -> Tensor:
    """Against a Gaussian on each joint that shows, so that a peak's height is a confidence."""
    x, y = ((people + 0.5) / JOINT_STRIDE - 0.5)[..., None, None].unbind(-3)
    rows, columns = (torch.arange(side, device=logits.device) for side in logits.shape[-2:])
    squared = (columns - x) ** 2 + (rows[:, None] - y) ** 2
    target = torch.exp(-squared / (2 * _JOINT_SIGMA**2)).nan_to_num().amax(dim=1)
    losses = F.binary_cross_entropy_with_logits(logits.float(), target, reduction="none")
    return losses.sum((-2, -1)).mean()


def train(files: list[Path], checkpoint: Path, steps: int, hardware: Hardware) -> Head:
    torch.manual_seed(0)
    head = hardware.holding(Head())
    by_shape = defaultdict(list)
    for file in files:
        with safe_open(file, "pt") as view:
            by_shape[tuple(view.get_slice("classes").get_shape())].append(file)
    groups = list(by_shape.values())

    def losses_at(step: int) -> Losses:
        rng = np.random.default_rng(step)
        group = groups[rng.choice(len(groups), p=[len(g) / len(files) for g in groups])]
        views = [load_file(group[n]) for n in rng.integers(len(group), size=_BATCH)]
        batch = {key: torch.stack([v[key] for v in views]).to(hardware.device) for key in views[0]}
        with hardware.autocast():
            features = batch["features"].to(hardware.dtype)
            features = features * F.dropout(torch.ones_like(features[:, :1, :1]), 0.15)
            parse, joints = head(features, batch["pixels"] / 255)
        return {
            "parse": parse_loss(parse, batch["classes"]),
            "joints": _JOINT_WEIGHT * joint_loss(joints, batch["people"]),
        }

    def lr_at(step: int) -> float:
        return _LR * min((step + 1) / _WARMUP_STEPS, 1, (1 - step / steps) / 0.7)

    fit(
        head, Optimiser(head, (0.9, 0.98), muon=True, clip=1.0), losses_at, lr_at, steps, checkpoint
    )
    return head


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--steps", type=int, default=7000)
    parser.add_argument("--views", type=float, default=1, help="a share of the usual number")
    parser.add_argument("--output", type=Path, default=weights.HEAD)
    asked, hardware = parser.parse_args(), choose()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("genkit").setLevel(logging.INFO)
    asked.work.mkdir(parents=True, exist_ok=True)
    files = encode_views(CcpDataset(asked.data, "train"), asked.work, asked.views, hardware)
    head = train(files, asked.work / f"checkpoint-{asked.steps}.pt", asked.steps, hardware)
    state = head.state_dict().items()
    halved = {name: w.half() if w.is_floating_point() else w for name, w in state}
    save_file({name: w.cpu().contiguous() for name, w in halved.items()}, asked.output)


if __name__ == "__main__":
    main()
