"""DiOr's four stages: the flow, inpainting, everything but the flow, and everything."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from genkit.person.data import samples
from genkit.person.data.samples import PersonBatch
from genkit.person.data.sets import DataSet
from genkit.person.dior import flow, losses, outfits
from genkit.person.dior.examples import PairSampler
from genkit.person.dior.networks import DiOr, patch_discriminator
from genkit.person.dior.settings import TryOnSettings
from genkit.person.feature_extractor import (
    FeatureExtractor,
    PixelFeatures,
    TimmWeights,
    find_timm_weights,
)
from genkit.person.parses import Part
from genkit.person.training import trainer
from genkit.person.training.job import Job
from genkit.person.training.spec import (
    Stage,
    TrainSpec,
    Updates,
    constant_schedule,
    warmup_decay_schedule,
    warmup_schedule,
)
from genkit.runtime.device import Hardware
from genkit.runtime.errors import InputError
from genkit.runtime.models import public_name
from genkit.runtime.optimiser import Optimiser
from genkit.runtime.sheet import labelled_grid
from genkit.runtime.training import Losses

_SAMPLES = 10
_AFFINE_PATCH = {8: 3, 4: 5}  # by stride


def train(data: DataSet, settings: TryOnSettings, job: Job) -> trainer.TrainState | None:
    data.split("train")
    timm = find_timm_weights(settings.features)
    joined = timm[0] if timm and settings.join_features else None
    settings = settings.model_copy(
        update={"joined": joined, "features": public_name(settings.features)}
    )
    config = job.config("tryon", settings, data, settings.steps)
    return trainer.train(lambda on: DiOrTraining(data, settings, on, timm).spec(), config, job)


class DiOrTraining:
    def __init__(
        self, data: DataSet, settings: TryOnSettings, hardware: Hardware, timm: TimmWeights | None
    ) -> None:
        self.settings, self.device = settings, hardware.device
        self.sampler = PairSampler(data.split("train"), settings)
        self.preview_split = data.test or data.split("train")
        self.model = DiOr(settings)
        self.discriminators = nn.ModuleList(
            patch_discriminator(n, settings.critic_width) for n in (18, len(Part))
        )
        networks = {"flow": self.model.flow, "generator": self.model.generator}
        self.networks = nn.ModuleDict({**networks, "critics": self.discriminators})
        self.extractor: nn.Module = PixelFeatures()
        if timm:
            self.extractor = hardware.holding(FeatureExtractor(*timm, settings.feature_stride))
            if not _AFFINE_PATCH.keys() <= self.extractor.widths.keys():
                raise InputError(
                    f"--features needs features at 1/4 and 1/8 size, which {timm[0]} lacks."
                )
            if joined := self.model.generator.segments.frozen:
                joined.load_state_dict(FeatureExtractor(*timm, deepest=2).state_dict())

    def spec(self) -> TrainSpec:
        settings, sampler = self.settings, self.sampler
        decay = warmup_decay_schedule if settings.hurried else constant_schedule
        hold = warmup_schedule if settings.hurried else constant_schedule
        flow_lrs = {"flow": settings.rate}
        lrs = dict.fromkeys(["generator", "critics"], settings.rate)
        final_lrs = dict.fromkeys(self.networks, settings.last_rate)
        of_flow, of_inpainting, of_dressing, of_all = settings.shares
        together = partial(self.generator_step, with_flow=True)
        stages = [
            Stage("flow", of_flow, flow_lrs, sampler.pose_transfer, self.flow_step, decay),
            Stage("inpainting", of_inpainting, lrs, sampler.inpainting, self.generator_step, hold),
            Stage("dressing", of_dressing, lrs, sampler.mixed, self.generator_step, decay),
            Stage("together", of_all, final_lrs, sampler.mixed, together, decay),
        ]
        return TrainSpec(
            self.model, self.networks, self.optimiser, stages, settings.batch, self.samples
        )

    def optimiser(self, name: str) -> Optimiser:
        if self.settings.hurried and name != "critics":
            return Optimiser(self.networks[name], (0.9, 0.99), muon=True, clip=1)
        return Optimiser(self.networks[name], (0.5, 0.999), muon=False)

    def flow_step(self, batch: Sequence[PersonBatch]) -> Updates:
        source, _ = self.sampler.posed(*batch)
        yield ["flow"], self._flow_losses(source, batch[1], self.extractor(batch[1].pictures))

    def _flow_losses(
        self, source: PersonBatch, target: PersonBatch, real: dict[int, Tensor]
    ) -> Losses:
        features, person = self.extractor(source.pictures), (target.parts > 0)[:, None].float()
        flows = self.model.flow(source.pictures, source.points, target.points)
        sampling = [
            flow.sampling_correctness(features[s], real[s], offsets, F.avg_pool2d(person, s))
            for s, (offsets, _) in flows.items()
        ]
        bends = [flow.affine_residual(learnt, _AFFINE_PATCH[s]) for s, (_, learnt) in flows.items()]
        return {
            "sampling": self.settings.sampling_weight * torch.stack(sampling).sum(),
            "affine": self.settings.affine_weight * torch.stack(bends).sum(),
        }

    def generator_step(self, batch: Sequence[PersonBatch], with_flow: bool = False) -> Updates:
        (source, scene), target, settings = self.sampler.posed(*batch), batch[1], self.settings
        self.model.flow.requires_grad_(with_flow)
        output = outfits.render(
            self.model, source, scene, target.points, outfits.wearing_orders(target)
        )
        real = self.extractor(target.pictures)
        content, style = losses.feature_losses(self.extractor(output.pictures), real)
        conditions = (
            flow.pose_maps(target.points, target.parts.shape[-2:]),
            F.one_hot(target.parts, len(Part)).permute(0, 3, 1, 2).float(),
        )

        def gan_loss(pictures: Tensor, is_real: bool) -> Tensor:
            inputs = (torch.cat([pictures, condition], dim=1) for condition in conditions)
            return losses.lsgan_loss(
                [d(x) for d, x in zip(self.discriminators, inputs, strict=True)], is_real
            )

        terms = {
            "l1": settings.l1_weight * F.l1_loss(output.pictures, target.pictures),
            "features": settings.feature_weight * content,
            "gram": settings.gram_weight * style,
            "mask": settings.mask_weight * losses.mask_loss(output, target.parts),
            "adversarial": settings.adversarial_weight * gan_loss(output.pictures, is_real=True),
        }
        if with_flow:
            yield ["generator", "flow"], terms | self._flow_losses(source, target, real)
        else:
            yield ["generator"], terms
        d_real, d_fake = gan_loss(target.pictures, True), gan_loss(output.pictures.detach(), False)
        yield ["critics"], {"d_real": d_real, "d_made": d_fake}

    def samples(self) -> Image.Image:
        """People redrawn in the next one's pose, and in the next one's top."""
        numbers = np.linspace(0, len(self.preview_split.names) - 1, _SAMPLES).astype(int)
        wearers, others = (
            samples.read_batch(self.preview_split, some, self.settings.size, self.device)
            for some in (numbers, np.roll(numbers, -1))
        )
        order, draw = (
            outfits.wearing_orders(wearers),
            partial(outfits.render, self.model, wearers, wearers),
        )
        swapped = order.masked_fill(order == Part.TOP, len(Part))
        rows = {
            "photo": wearers.pictures,
            "redrawn": draw(wearers.points, order).pictures,
            "next pose": draw(others.points, order).pictures,
            "next top": draw(wearers.points, swapped, [(Part.TOP, others)]).pictures,
        }
        return labelled_grid([samples.to_images(row) for row in rows.values()], [], list(rows))
