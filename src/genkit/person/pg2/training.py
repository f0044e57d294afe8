"""PG²'s two stages: G1 alone, then G2 against D."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from genkit.person import maps
from genkit.person.data import samples
from genkit.person.data.samples import PersonBatch, PersonSample, augment
from genkit.person.data.sets import DataSet
from genkit.person.feature_extractor import FeatureExtractor, TimmWeights, find_timm_weights
from genkit.person.pg2.networks import PG2, Discriminator
from genkit.person.pg2.settings import PoseSettings
from genkit.person.training import trainer
from genkit.person.training.job import Job
from genkit.person.training.spec import (
    Stage,
    TrainSpec,
    Updates,
    constant_schedule,
    warmup_decay_schedule,
)
from genkit.runtime.device import Hardware
from genkit.runtime.models import public_name
from genkit.runtime.optimiser import Optimiser
from genkit.runtime.sheet import labelled_grid

_SAMPLES = 12
_FEATURE_STRIDE = 8


def mask_loss(pred: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """L = mean(|ŷ − y|·(1 + M))."""
    return ((pred - target).abs() * (1 + mask)).mean()


def feature_loss(pred: dict[int, Tensor], real: dict[int, Tensor]) -> Tensor:
    """L1 between a frozen network's features, each level relative to its own size."""
    distances = [(pred[s] - real[s]).abs().mean() / real[s].abs().mean() for s in pred]
    return torch.stack(distances).sum()


def adversarial_loss(scores: Sequence[Tensor], real: bool) -> Tensor:
    """Binary cross-entropy, averaged over the discriminator's branches."""
    return torch.stack([F.softplus(-s if real else s).mean() for s in scores]).mean()


def train(data: DataSet, settings: PoseSettings, job: Job) -> trainer.TrainState | None:
    timm = find_timm_weights(settings.features)
    settings = settings.model_copy(update={"features": public_name(settings.features)})
    config = job.config("pose", settings, data, settings.steps)
    return trainer.train(lambda on: PG2Training(data, settings, on, timm).spec(), config, job)


class PG2Training:
    def __init__(
        self, data: DataSet, settings: PoseSettings, hardware: Hardware, timm: TimmWeights | None
    ) -> None:
        self.extractor = timm and hardware.holding(FeatureExtractor(*timm, _FEATURE_STRIDE))
        self.settings, self.device = settings, hardware.device
        self.split = data.split("train", paired=True)
        self.preview_split = data.test if data.test and len(data.test.pairs) else self.split
        self.model, self.discriminator = PG2(settings), Discriminator(settings)
        self.networks = nn.ModuleDict(
            {"g1": self.model.g1, "g2": self.model.g2, "d": self.discriminator}
        )

    def spec(self) -> TrainSpec:
        settings, share = self.settings, self.settings.coarse_share
        refining = {"g2": settings.refiner_rate, "d": settings.critic_rate}
        schedule = warmup_decay_schedule if settings.hurried else constant_schedule
        stages = [
            Stage("coarse", share, {"g1": settings.coarse_rate}, self.pair, self.coarse, schedule),
            Stage("refinement", 1 - share, refining, self.pair, self.refinement, schedule),
        ]
        return TrainSpec(
            self.model, self.networks, self.optimiser, stages, settings.batch, self.samples
        )

    def optimiser(self, name: str) -> Optimiser:
        network, hurried = self.networks[name], self.settings.hurried
        if hurried and name == "g1":
            return Optimiser(network, (0.9, 0.99), muon=True, clip=1)
        return Optimiser(network, (0.5, 0.999), muon=hurried and name == "g2")

    def pair(self, rng: np.random.Generator) -> list[PersonSample]:
        numbers = self.split.pairs[rng.integers(len(self.split.pairs))]
        pair = [samples.read_sample(self.split, n, self.settings.size) for n in numbers]
        return augment(pair, rng, self.settings.hurried)

    def coarse(self, batch: Sequence[PersonBatch]) -> Updates:
        source, target = batch
        pred = self.model.coarse(source.pictures, target.points)
        mask = maps.pose_mask(target.points, pred.shape[-2:])
        yield ["g1"], {"mask_l1": mask_loss(pred, target.pictures, mask)}

    def refinement(self, batch: Sequence[PersonBatch]) -> Updates:
        source, target = batch
        with torch.no_grad():
            coarse = self.model.coarse(source.pictures, target.points)
        pred = self.model.refine(source.pictures, coarse)
        mask = maps.pose_mask(target.points, pred.shape[-2:])
        terms = {
            "mask_l1": self.settings.l1_weight * mask_loss(pred, target.pictures, mask),
            "adversarial": adversarial_loss(self.discriminator(source.pictures, pred), real=True),
        }
        if self.extractor:
            distance = feature_loss(self.extractor(pred), self.extractor(target.pictures))
            terms["features"] = self.settings.feature_weight * distance
        yield ["g2"], terms
        d_real = adversarial_loss(self.discriminator(source.pictures, target.pictures), real=True)
        d_fake = adversarial_loss(self.discriminator(source.pictures, pred.detach()), real=False)
        yield ["d"], {"d_real": d_real, "d_made": d_fake}

    def samples(self) -> Image.Image:
        pairs = self.preview_split.pairs[:: -(-len(self.preview_split.pairs) // _SAMPLES)]
        source, target = (
            samples.read_batch(self.preview_split, side, self.settings.size, self.device)
            for side in pairs.T
        )
        coarse = self.model.coarse(source.pictures, target.points)
        refined = self.model.refine(source.pictures, coarse)
        first, *rest = map(samples.to_images, (source.pictures, coarse, refined, target.pictures))
        labels = ["source", "pose", "G1", "G1 + G2", "target"]
        return labelled_grid([first, samples.skeletons(target), *rest], [], labels)
