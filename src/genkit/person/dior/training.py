"""DiOr's four stages: the flow, inpainting, everything but the flow, and everything."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from genkit.person.data import samples
from genkit.person.data.samples import People
from genkit.person.data.sets import DataSet
from genkit.person.dior import flow, losses, outfits
from genkit.person.dior.examples import Examples
from genkit.person.dior.networks import DiOr, patch_discriminator
from genkit.person.dior.settings import TryOnSettings
from genkit.person.feature_extractor import Backbone, Frozen, Pixels, find_backbone
from genkit.person.parses import Part
from genkit.person.training import trainer
from genkit.person.training.job import Job
from genkit.person.training.spec import Course, Lessons, Losses, Stage, annealed, steady, warmed
from genkit.runtime.device import Hardware
from genkit.runtime.errors import InputError
from genkit.runtime.models import public_name
from genkit.runtime.optimiser import Optimiser
from genkit.runtime.sheet import labelled_grid

_SAMPLES = 10
_AFFINE_PATCH = {8: 3, 4: 5}  # by stride


def train(data: DataSet, settings: TryOnSettings, job: Job) -> trainer.Standing | None:
    data.split("train")
    backbone = find_backbone(settings.features)
    joined = backbone[0] if backbone and settings.join_features else None
    settings = settings.model_copy(
        update={"joined": joined, "features": public_name(settings.features)}
    )
    config = job.config("tryon", settings, data, settings.steps)
    return trainer.train(lambda on: Lesson(data, settings, on, backbone).course(), config, job)


class Lesson:
    def __init__(
        self,
        data: DataSet,
        settings: TryOnSettings,
        hardware: Hardware,
        backbone: Backbone | None,
    ) -> None:
        self.settings, self.device = settings, hardware.device
        self.examples = Examples(data.split("train"), settings)
        self.shown = data.test or data.split("train")
        self.model = DiOr(settings)
        self.critics = nn.ModuleList(
            patch_discriminator(n, settings.critic_width) for n in (18, len(Part))
        )
        self.networks = nn.ModuleDict(
            {"flow": self.model.flow, "generator": self.model.generator, "critics": self.critics}
        )
        self.frozen: nn.Module = Pixels()
        if backbone:
            self.frozen = hardware.holding(
                Frozen(backbone[0], settings.feature_stride, backbone[1])
            )
            if not _AFFINE_PATCH.keys() <= self.frozen.widths.keys():
                raise InputError(
                    f"--features needs features at 1/4 and 1/8 size, which {backbone[0]} lacks."
                )
            if joined := self.model.generator.segments.frozen:
                joined.load_state_dict(Frozen(backbone[0], 2, backbone[1]).state_dict())

    def course(self) -> Course:
        settings, examples = self.settings, self.examples
        ending, going_on = (annealed, warmed) if settings.hurried else (steady, steady)
        rates = dict.fromkeys(["generator", "critics"], settings.rate)
        last_rates = dict.fromkeys(self.networks, settings.last_rate)
        of_flow, of_inpainting, of_dressing, of_all = settings.shares
        together = partial(self.dressing, with_flow=True)
        stages = [
            Stage(
                "flow", of_flow, {"flow": settings.rate}, examples.moving, self.flow_alone, ending
            ),
            Stage("inpainting", of_inpainting, rates, examples.inpainting, self.dressing, going_on),
            Stage("dressing", of_dressing, rates, examples.mixed, self.dressing, ending),
            Stage("together", of_all, last_rates, examples.mixed, together, ending),
        ]
        return Course(
            self.model, self.networks, self.optimiser, stages, settings.batch, self.samples
        )

    def optimiser(self, name: str) -> Optimiser:
        if self.settings.hurried and name != "critics":
            return Optimiser(self.networks[name], (0.9, 0.99), muon=True, clip=1)
        return Optimiser(self.networks[name], (0.5, 0.999), muon=False)

    def flow_alone(self, batch: Sequence[People]) -> Lessons:
        source, _ = self.examples.posed(*batch)
        yield ["flow"], self._flow_losses(source, batch[1], self.frozen(batch[1].pictures))

    def _flow_losses(self, source: People, target: People, wanted: dict[int, Tensor]) -> Losses:
        features, person = self.frozen(source.pictures), (target.parts > 0)[:, None].float()
        flows = self.model.flow(source.pictures, source.points, target.points)
        sampling = [
            flow.sampling_correctness(features[s], wanted[s], offsets, F.avg_pool2d(person, s))
            for s, (offsets, _) in flows.items()
        ]
        bends = [flow.affine_residual(learnt, _AFFINE_PATCH[s]) for s, (_, learnt) in flows.items()]
        return {
            "sampling": self.settings.sampling_weight * torch.stack(sampling).sum(),
            "affine": self.settings.affine_weight * torch.stack(bends).sum(),
        }

    def dressing(self, batch: Sequence[People], with_flow: bool = False) -> Lessons:
        (source, scene), target, settings = self.examples.posed(*batch), batch[1], self.settings
        self.model.flow.requires_grad_(with_flow)
        drawing = outfits.draw(self.model, source, scene, target.points, outfits.orders(target))
        wanted = self.frozen(target.pictures)
        content, style = losses.feature_losses(self.frozen(drawing.pictures), wanted)
        conditions = (
            flow.pose_maps(target.points, target.parts.shape[-2:]),
            F.one_hot(target.parts, len(Part)).permute(0, 3, 1, 2).float(),
        )

        def judged(pictures: Tensor, real: bool) -> Tensor:
            inputs = (torch.cat([pictures, condition], dim=1) for condition in conditions)
            return losses.least_squares(
                [d(x) for d, x in zip(self.critics, inputs, strict=True)], real
            )

        terms = {
            "l1": settings.l1_weight * F.l1_loss(drawing.pictures, target.pictures),
            "features": settings.feature_weight * content,
            "gram": settings.gram_weight * style,
            "mask": settings.mask_weight * losses.mask_loss(drawing, target.parts),
            "adversarial": settings.adversarial_weight * judged(drawing.pictures, real=True),
        }
        if with_flow:
            yield ["generator", "flow"], terms | self._flow_losses(source, target, wanted)
        else:
            yield ["generator"], terms
        yield (
            ["critics"],
            {
                "d_real": judged(target.pictures, real=True),
                "d_made": judged(drawing.pictures.detach(), real=False),
            },
        )

    def samples(self) -> Image.Image:
        """People redrawn in the next one's pose, and in the next one's top."""
        numbers = np.linspace(0, len(self.shown.names) - 1, _SAMPLES).astype(int)
        wearers, others = (
            samples.read_people(self.shown, some, self.settings.size, self.device)
            for some in (numbers, np.roll(numbers, -1))
        )
        order, draw = outfits.orders(wearers), partial(outfits.draw, self.model, wearers, wearers)
        swapped = order.masked_fill(order == Part.TOP, len(Part))
        rows = {
            "photo": wearers.pictures,
            "redrawn": draw(wearers.points, order).pictures,
            "next pose": draw(others.points, order).pictures,
            "next top": draw(wearers.points, swapped, [(Part.TOP, others)]).pictures,
        }
        return labelled_grid([samples.as_images(row) for row in rows.values()], [], list(rows))
