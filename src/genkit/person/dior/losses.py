"""DiOr's mask, perceptual, style and GAN losses."""

import torch
import torch.nn.functional as F
from torch import Tensor

from genkit.person.dior.outfits import GeneratorOutput

_HIDDEN_WEIGHT = 0.02


def mask_loss(output: GeneratorOutput, parts: Tensor) -> Tensor:
    """Cross-entropy of each layer's mask, all but free where a later layer hides it.

    A top may then go on under a waistband, and trousers under a hem, so that order matters.
    """
    truth = (parts[:, None] == output.kinds[..., None, None]).float()
    hidden = truth.flip(1).cumsum(1).flip(1) - truth
    truth[:, 0] += hidden[:, 0]  # under clothes, there is more likely a body than not
    weights = 1 - (1 - _HIDDEN_WEIGHT) * hidden
    return F.binary_cross_entropy_with_logits(output.logits, truth, weights)


def gram_matrix(features: Tensor) -> Tensor:
    flat: Tensor = features.permute(0, 2, 3, 1).flatten(1, 2) / features[0].numel() ** 0.5
    return (flat.mT @ flat).float()


def feature_losses(pred: dict[int, Tensor], real: dict[int, Tensor]) -> tuple[Tensor, Tensor]:
    """L1 between the features, and between their Gram matrices, summed over the levels."""
    content = [(pred[level] - real[level]).abs().mean().float() for level in pred]
    style = [F.l1_loss(gram_matrix(pred[level]), gram_matrix(real[level])) for level in pred]
    return torch.stack(content).sum(), torch.stack(style).sum()


def lsgan_loss(scores: list[Tensor], real: bool) -> Tensor:
    return torch.stack([(score.float() - float(real)).square().mean() for score in scores]).sum()
