"""The measures that need a network: LPIPS, the Inception score and FID, all by torchmetrics."""

import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchmetrics.functional.image.lpips import _LPIPS
from torchmetrics.image.fid import FrechetInceptionDistance, NoTrainInceptionV3
from torchmetrics.image.inception import InceptionScore

from genkit.metrics import timm_models
from genkit.metrics.scoring import Inception
from genkit.runtime import progress
from genkit.runtime.device import Hardware
from genkit.runtime.errors import GenkitError

# Both are torchvision's ImageNet weights. LPIPS was calibrated on exactly this VGG.
VGG, TORCHVISION_INCEPTION = "timm/vgg16.tv_in1k", "timm/inception_v3.tv_in1k"
_TIMEOUT = 10  # seconds
_SPLITS, _MIN_PER_SPLIT = 10, 20


class NeuralMetrics:
    """A network that cannot be had gives None under its measure's name, and a reason."""

    def __init__(self, hardware: Hardware, inception: Inception = Inception.ORIGINAL) -> None:
        self._hardware = hardware
        self._lpips: Any = None
        self._original: Any = None
        self._torchvision: Any = None
        self.missing: dict[str, str] = {}
        with self._optional("lpips"):
            self._lpips = hardware.holding(_lpips())
        if inception is Inception.ORIGINAL:
            with self._optional("is and fid"):
                self._original = hardware.holding(_original_inception())
        if inception is not Inception.NONE and not self._original:
            with self._optional("is_tv and fid_tv"):
                self._torchvision = hardware.holding(
                    timm_models.create(*timm_models.find(TORCHVISION_INCEPTION))
                )

    @contextmanager
    def _optional(self, measures: str) -> Iterator[None]:
        try:
            yield
        except GenkitError as error:
            self.missing[measures] = str(error)
            progress.notice(f"Not measured: {measures}. {error}")

    @torch.no_grad()
    def lpips(self, pred: Tensor, real: Tensor) -> list[float]:
        if not self._lpips:
            return []
        with self._hardware.autocast():
            return list(self._lpips(pred / 127.5 - 1, real / 127.5 - 1).flatten().tolist())

    @torch.no_grad()
    def features(self, pictures: Tensor, logits: bool) -> list[Tensor]:
        if self._original:
            with self._hardware.autocast():
                return [self._original._torch_fidelity_forward(pictures)[logits].float().cpu()]
        if not self._torchvision:
            return []
        resized = F.interpolate(pictures / 255, (299, 299), mode="bilinear", antialias=True)
        with self._hardware.autocast():
            # These weights expect -1 to 1: torchvision's own wrapper undoes its standardisation.
            found = self._torchvision.forward_features(2 * resized - 1)
            return [self._torchvision.forward_head(found, pre_logits=not logits).float().cpu()]

    def scores(self, features: Mapping[str, list[Tensor]]) -> dict[str, float | None]:
        scores: dict[str, float | None] = {}
        for name in (name for name in features if name != "real"):
            scores[name] = None
            if sum(map(len, features[name])) > 1:
                pred = torch.cat(features[name])
                is_fid = name == "fid"
                value = fid(pred, torch.cat(features["real"])) if is_fid else inception_score(pred)
                scores[name if self._original else f"{name}_tv"] = value
        return scores


def inception_score(logits: Tensor) -> float:
    splits = min(_SPLITS, max(len(logits) // _MIN_PER_SPLIT, 1))
    measure = InceptionScore(nn.Identity(), splits)
    measure.update(logits)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)  # it shuffles
        return float(measure.compute()[0])


def fid(pred: Tensor, real: Tensor) -> float:
    # n pictures span at most n dimensions, and the distance is the same in those, for less work.
    both = torch.cat([pred, real]).double()
    both = both @ torch.linalg.qr(both.T).Q
    identity: Any = nn.Identity()
    identity.num_features = both.shape[1]
    measure = FrechetInceptionDistance(identity)
    measure.update(both[: len(pred)], real=False)
    measure.update(both[len(pred) :], real=True)
    return float(measure.compute())


def _lpips() -> nn.Module:
    trained = timm_models.create(*timm_models.find(VGG)).features.state_dict()
    network = _LPIPS(net="vgg", pnet_rand=True)  # its own download is from another host
    slices = network.net.state_dict()
    network.net.load_state_dict({key: trained[key.partition(".")[2]] for key in slices})
    return network


def _original_inception() -> nn.Module:
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_TIMEOUT)
    try:
        return NoTrainInceptionV3("inception-v3-compat", ["2048", "logits_unbiased"])
    except OSError as error:
        raise GenkitError(
            f"Cannot fetch torch-fidelity's Inception weights ({error}). The _tv measures use "
            "torchvision's weights, and do not compare with published figures."
        ) from error
    finally:
        socket.setdefaulttimeout(timeout)
