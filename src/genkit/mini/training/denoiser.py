"""The U-Net's and text encoder's losses: v-prediction, with and without GLIGEN's boxes."""

from random import Random
from typing import Any

import torch
import torch.nn.functional as F
from diffusers.models.attention_processor import AttnProcessor
from torch import Tensor, nn

from genkit.mini import words
from genkit.mini.training import autoencoder, networks, scenes
from genkit.mini.training.scenes import Scene
from genkit.runtime.training import Losses

BATCH = 32
_BOX_SLOTS = 30
_HIGH_TIMESTEP = 820  # timesteps
_CELLS = 8  # the side of the attention layers


def add_noise(latents: Tensor, scheduler: Any, for_detail: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Noisy latents, their timesteps and the velocity to predict.

    A sprite shows through the noise at all but the highest timesteps, so only those teach the
    model to read its conditions. Once it can, the middle ones teach it to draw.
    """
    count = len(latents)
    high = torch.rand(count) < (0.18 if for_detail else 0.5)
    others = torch.rand(count, 2).mean(1) ** 0.9 if for_detail else torch.rand(count)
    timesteps = torch.where(
        high, torch.randint(_HIGH_TIMESTEP, 1000, (count,)), (others * 999).long()
    )
    noise = torch.randn_like(latents)
    noisy = scheduler.add_noise(latents, noise, timesteps)
    return noisy, timesteps, scheduler.get_velocity(latents, noise, timesteps)


class Denoiser(nn.Module):
    """The U-Net and text encoder, with auxiliary heads that speed up learning.

    The heads classify each cell's subject and colour from the attention blocks' outputs, and one
    head of each gated layer is told to attend to the box that covers its cell.
    """

    def __init__(self) -> None:
        super().__init__()
        self.tokenizer = networks.tokenizer()
        self.scheduler = networks.scheduler()
        self.text_encoder = networks.text_encoder()
        self.unet = networks.unet()
        self.unet.set_attn_processor(AttnProcessor())  # on a CPU, faster to differentiate
        self._blocks = [m for m in self.unet.modules() if hasattr(m, "fuser")]
        self._label_sizes = [len(words.SUBJECTS) + 1, len(words.COLOURS) + 1]
        self.namers = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(block.dim), nn.Linear(block.dim, sum(self._label_sizes)))
            for block in self._blocks
        )

    def embed(self, texts: list[str], padding: str = "max_length") -> Any:
        tokens = self.tokenizer(texts, padding=padding, truncation=True, return_tensors="pt")
        return self.text_encoder(tokens.input_ids)

    def losses(self, rng: Random, for_detail: bool, night: bool = False) -> Losses:
        batch = [scenes.random_scene(rng) for _ in range(BATCH)]
        latents = autoencoder.fixed_latents(
            torch.stack([scenes.render(scene, night) for scene in batch])
        )
        labels = torch.stack([scenes.label_cells(scene, _CELLS) for scene in batch]).flatten(2)
        noisy, timesteps, velocity = add_noise(latents, self.scheduler, for_detail)
        with_boxes = rng.random() < 0.5
        # The unconditional pass has neither caption nor boxes; others lose only the caption.
        conditioned = torch.rand(BATCH) > 0.1
        captioned = conditioned & (torch.rand(BATCH) > (0.25 if with_boxes else 0))
        captions = [
            scenes.caption(scene, rng) if keep else ""
            for scene, keep in zip(batch, captioned.tolist(), strict=True)
        ]
        activations: dict[nn.Module, Tensor] = {}
        hooks = [
            module.register_forward_hook(
                lambda module, _, out: activations.__setitem__(module, out)
            )
            for block in self._blocks
            for module in (block, block.fuser.attn.to_q, block.fuser.attn.to_k)
        ]
        with torch.autocast("cpu", torch.bfloat16):
            boxes = {"gligen": self._boxes(batch, conditioned, rng)} if with_boxes else None
            text = self.embed(captions).last_hidden_state
            predicted = self.unet(noisy, timesteps, text, cross_attention_kwargs=boxes).sample
        for hook in hooks:
            hook.remove()
        errors = (predicted.float() - velocity).square()
        if for_detail:  # the backdrop is easy, and would take most of the attention
            on_sprite = torch.stack(
                [scenes.label_cells(s, latents.shape[-1])[:1] > 0 for s in batch]
            )
            errors = errors * (1 + 2 * (on_sprite & (timesteps < _HIGH_TIMESTEP).view(-1, 1, 1, 1)))
        terms = {
            "boxed" if with_boxes else "plain": errors.mean(),
            "classification": 0.03 * self._classification_loss(activations, labels),
        }
        if with_boxes:
            terms["attention"] = 0.03 * self._attention_loss(activations, labels[:, 0], conditioned)
        return terms

    def _boxes(self, batch: list[Scene], conditioned: Tensor, rng: Random) -> dict[str, Tensor]:
        figures = [figure for scene in batch for figure in scene.figures]
        used = torch.arange(_BOX_SLOTS) < torch.tensor([[len(scene.figures)] for scene in batch])
        boxes = torch.zeros(BATCH, _BOX_SLOTS, 4)
        boxes[used] = torch.tensor([scenes.jittered_box(figure, rng) for figure in figures])
        phrases = [scenes.phrase(figure.name, rng) for figure in figures]
        embeddings = torch.zeros(BATCH, _BOX_SLOTS, networks.TEXT_WIDTH)
        embeddings[used] = self.embed(phrases, padding="longest").pooler_output.float()
        masks = (used & conditioned[:, None]).float()
        return {"boxes": boxes, "positive_embeddings": embeddings, "masks": masks}

    def _classification_loss(self, activations: dict[nn.Module, Tensor], labels: Tensor) -> Tensor:
        logits = torch.cat(
            [
                head(activations[b].float())
                for head, b in zip(self.namers, self._blocks, strict=True)
            ]
        )
        subjects, colours = logits.flatten(0, 1).split(self._label_sizes, -1)
        _, subject, colour = labels.repeat(len(self._blocks), 1, 1).transpose(0, 1).flatten(1)
        return F.cross_entropy(subjects, subject) + F.cross_entropy(colours, colour)

    def _attention_loss(
        self, activations: dict[nn.Module, Tensor], owner: Tensor, conditioned: Tensor
    ) -> Tensor:
        cells = _CELLS**2
        # Background cells look at the last slot, which is always empty.
        slot = torch.where((owner > 0) & conditioned[:, None], owner - 1, _BOX_SLOTS - 1)
        each = []
        for block in self._blocks:
            attention = block.fuser.attn
            width = attention.inner_dim // attention.heads
            query = activations[attention.to_q][:, :cells, :width].float()
            key = activations[attention.to_k][..., :width].float()
            log_share = (query @ key.mT * attention.scale).log_softmax(-1)
            each.append(-log_share.gather(-1, cells + slot[..., None]).mean())
        return torch.stack(each).mean()
