"""DualOpt as the paper writes it, with RealCompo's schedule: eight passes and two backward ones."""

import math

import torch

from genkit.diffusion.loop import POSITIVE
from genkit.dualopt.predictor import DualOpt


class Recording:
    """An attention processor that keeps its probabilities."""

    def __init__(self, maps):
        self.maps = maps

    def __call__(self, layer, states, encoder_hidden_states=None, attention_mask=None):
        query = layer.head_to_batch_dim(layer.to_q(states))
        key, value = (
            layer.head_to_batch_dim(to(encoder_hidden_states)) for to in (layer.to_k, layer.to_v)
        )
        probabilities = layer.get_attention_scores(query, key)
        self.maps.append(probabilities.float().mean(0))
        return layer.to_out[0](layer.batch_to_head_dim(probabilities @ value))


class Reference(DualOpt):
    """Shares only the set-up with the product: the prompt, the masks and the slots."""

    def attention(self, latents, step, grounded):
        maps = []
        before = [layer.processor for layer in self.probe.layers]
        for layer in self.probe.layers:
            layer.set_processor(Recording(maps))
        self.run(latents, step, grounded, POSITIVE)
        for layer, processor in zip(self.probe.layers, before, strict=True):
            layer.set_processor(processor)
        mean = sum(maps) / len(maps)
        return [mean[:, tokens.bool()].sum(1).view(self.masks.shape[1:]) for tokens in self.tokens]

    def __call__(self, z, step):
        i, count = step.index + 1, step.count
        text, layout = self.guided(z, step, False), self.guided(z, step, True)
        with torch.enable_grad():
            coefficients = self.coefficients.clone().requires_grad_()
            xi = coefficients.softmax(0)
            trial = step.ddim(z, xi[0] * text + xi[1] * layout)
            total = sum(
                1 - (a * mask).sum() / a.sum() + ((1 - a) ** 2 * mask).sum() / mask.sum()
                for grounded in (False, True)
                for a, mask in zip(self.attention(trial, step, grounded), self.masks, strict=True)
            )
            (gradient,) = torch.autograd.grad(total, coefficients)
        self.coefficients -= (
            math.sqrt(1 - 0.5 * i / count) * gradient / gradient.square().mean().sqrt()
        )
        xi = self.coefficients.softmax(0)
        text, layout = self.guided(z, step, False), self.guided(z, step, True)
        w = 0.3 if i <= 0.3 * count else 0.8 if i <= 0.8 * count else 1
        dynamic, phased = xi[0] * text + xi[1] * layout, w * text + (1 - w) * layout
        balance = self.mixing.balance
        self.next_latents = balance * step.ddim(z, dynamic) + (1 - balance) * step.ddim(z, phased)
        return balance * dynamic + (1 - balance) * phased
