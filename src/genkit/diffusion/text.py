"""Prompts of any length and weighting, as the embeddings that a U-Net takes."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from compel import EmbeddingsProvider, ReturnedEmbeddingsType, SplitLongTextMode
from torch import Tensor
from transformers import CLIPTextModel, CLIPTextModelWithProjection, CLIPTokenizer

from genkit.checkpoint.model import MODEL_INDEX, Checkpoint
from genkit.diffusion.networks import load_network, load_processor
from genkit.diffusion.prompt import Fragment, Prompt
from genkit.runtime.device import Hardware

Span = tuple[int, int]


@dataclass(frozen=True)
class Conditioning:
    """A batch of embedded prompts. Only SDXL has `pooled`."""

    tokens: Tensor
    pooled: Tensor | None = None

    def __getitem__(self, rows: slice) -> "Conditioning":
        return Conditioning(self.tokens[rows], None if self.pooled is None else self.pooled[rows])

    def __len__(self) -> int:
        return len(self.tokens)


class TextEncoder:
    """A model's one or two CLIP encoders, each given as (tokenizer, network)."""

    def __init__(self, encoders: list[tuple[Any, Any]], zero_empty_negative: bool) -> None:
        self._pools = len(encoders) > 1
        self._zero_empty_negative = zero_empty_negative
        layer = (
            ReturnedEmbeddingsType.PENULTIMATE_HIDDEN_STATES_NON_NORMALIZED
            if self._pools
            else ReturnedEmbeddingsType.LAST_HIDDEN_STATES_NORMALIZED
        )
        self._providers = [
            EmbeddingsProvider(
                tokenizer,
                network,
                truncate=False,
                returned_embeddings_type=layer,
                split_long_text_mode=SplitLongTextMode.PHRASES,
                model_max_length=network.config.max_position_embeddings,
            )
            for tokenizer, network in encoders
        ]

    @torch.no_grad()
    def embed(self, negative: Prompt, prompt: Prompt) -> Conditioning:
        """The two rows of classifier-free guidance: the negative prompt, then the prompt."""
        parts = [[_embed(one, p) for one in self._providers] for p in (negative, prompt)]
        length = max(len(part) for row in parts for part in row)
        rows = [
            torch.cat([_pad(*pair, length) for pair in zip(self._providers, row, strict=True)], -1)
            for row in parts
        ]
        tokens = torch.stack(rows)
        if not self._pools:
            return Conditioning(tokens)
        pooled = self._pooled(self._providers[-1], [negative.text, prompt.text]).text_embeds
        if self._zero_empty_negative and not negative.text.strip():
            tokens[0], pooled[0] = 0, 0
        return Conditioning(tokens, pooled)

    @torch.no_grad()
    def phrases(self, texts: list[str]) -> Tensor:
        """One vector for each phrase alone, as GLIGEN takes them."""
        each = [self._pooled(provider, texts) for provider in self._providers]
        return torch.cat([out.get("pooler_output", out.get("text_embeds")) for out in each], -1)

    def token_mask(self, prompt: Prompt, spans: list[Span], length: int) -> Tensor:
        """(spans, length): 1 at each token that lies in that span of `prompt.text`."""
        provider = self._providers[0]
        offsets: list[Span] = []
        start = 0
        for fragment in prompt.fragments:
            encoded = provider.tokenizer(
                fragment.text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
            )
            offsets += [(start + first, start + last) for first, last in encoded.offset_mapping]
            start += len(fragment.text)
        ids = provider.get_token_ids_and_expand_weights(*_columns(prompt), "cpu")[0]
        # Each chunk is a start marker, words, an end marker and padding.
        chunks = ids.view(-1, provider.max_token_count)
        is_word = (chunks == provider.tokenizer.eos_token_id).cumsum(1) == 0
        is_word[:, 0] = False
        mask = torch.zeros(len(spans), len(ids))
        mask[:, is_word.flatten()] = torch.tensor(
            [
                [float(first < end and last > begin) for first, last in offsets]
                for begin, end in spans
            ]
        )
        return F.pad(mask, (0, length - len(ids)))

    @staticmethod
    def _pooled(provider: Any, texts: list[str]) -> Any:
        encoded = provider.tokenizer(
            texts,
            padding="max_length",
            max_length=provider.max_token_count,
            truncation=True,
            return_tensors="pt",
        )
        return provider.text_encoder(encoded.input_ids.to(provider.device))


def _columns(prompt: Prompt) -> tuple[list[str], list[float]]:
    worded = [f for f in prompt.fragments if f.text.strip()] or [Fragment("", 1.0)]
    return [f.text for f in worded], [f.weight for f in worded]


def _embed(provider: Any, prompt: Prompt) -> Tensor:
    texts, weights = _columns(prompt)
    embedded: Tensor = provider.get_embeddings_for_weighted_prompt_fragments(
        [texts], [weights], device=provider.device
    )
    return embedded[0].float()


def _pad(provider: Any, embedded: Tensor, length: int) -> Tensor:
    """Lengthen with chunks of the empty prompt."""
    missing = (length - len(embedded)) // provider.max_token_count
    return torch.cat([embedded, *(provider.empty_z[0].float() for _ in range(missing))])


def load_text_encoder(checkpoint: Checkpoint, hardware: Hardware) -> TextEncoder:
    encoders = [
        (
            load_processor(CLIPTokenizer, checkpoint, f"tokenizer{suffix}"),
            load_network(kind, checkpoint, f"text_encoder{suffix}", hardware),
        )
        for suffix, kind in (("", CLIPTextModel), ("_2", CLIPTextModelWithProjection))
        if f"text_encoder{suffix}" in checkpoint.components
    ]
    zeros = checkpoint.config(MODEL_INDEX).get("force_zeros_for_empty_prompt", True)
    return TextEncoder(encoders, zero_empty_negative=zeros)
