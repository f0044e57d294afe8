"""Embeddings, against AUTOMATIC1111's arithmetic worked on transformers' CLIP."""

import copy
from dataclasses import replace

import pytest
import torch
from compel import Compel
from safetensors.torch import save_file

from genkit.checkpoint import architectures, families
from genkit.checkpoint.reading import open_checkpoint
from genkit.diffusion.chunks import chunked
from genkit.diffusion.clip import emphasised
from genkit.diffusion.model import Model
from genkit.diffusion.prompt import parse_prompt
from genkit.diffusion.reading import hidden_layer
from genkit.diffusion.settings import Emphasis, Inversion, ModelChoice, Reading
from genkit.runtime.device import Precision
from genkit.runtime.errors import InputError
from tests import tiny_pipelines


def reading(model, **chosen):
    return replace(model, text=model.text.with_reading(open_checkpoint("mini"), Reading(**chosen)))


def run(tokenizer, network, text):
    ids = tokenizer(text, padding="max_length", max_length=77, return_tensors="pt").input_ids
    with torch.no_grad():
        return network(ids, output_hidden_states=True)


@pytest.mark.parametrize(
    ("prompt", "sizes"),
    [
        ("", [0]),
        ("a" * 75, [75]),
        ("a" * 76, [75, 1]),
        ("a" * 55 + "," + "a" * 20, [56, 20]),
        ("a" * 54 + "," + "a" * 21, [75, 1]),
        ("a" * 70 + ",aaaa,a", [75, 2]),
        ("a BREAK BREAK aa BREAK", [1, 0, 2]),
        ("a" * 73 + " x a", [73, 4]),
    ],
)
def test_chunks_end_at_75_tokens_a_near_comma_or_a_break(prompt, sizes):
    def letters(text):
        return [(ord(c), (i, i + 1)) for i, c in enumerate(text) if c != " "]

    assert list(map(len, chunked(parse_prompt(prompt), letters, {"x": 3}, 75))) == sizes


def test_a_weight_multiplies_its_tokens_and_the_mean_is_restored(mini):
    clip = mini.text.clips[0]
    network = copy.deepcopy(clip.network)
    network.final_layer_norm.bias -= 0.1  # the published CLIP's mean is far from 0 too
    plain = run(clip.tokenizer, network, "a red cat").last_hidden_state[0]
    weighted = plain * torch.tensor([1, 1, 1.4, 1 / 1.1] + [1] * 73)[:, None]
    for restores, factor in ((True, plain.mean() / weighted.mean()), (False, 1)):
        ours = replace(clip, network=network, restores_mean=restores)
        states, _ = ours.encode(parse_prompt("a (red:1.4) [cat]"))
        assert torch.allclose(states, weighted * factor, atol=1e-6)


def test_a_mean_that_cancels_is_not_restored():
    states, weights = torch.tensor([[1.0], [-1.09]]), torch.tensor([1.1, 1])
    assert torch.equal(emphasised(states, weights, True), states * weights[:, None])


def test_prompts_of_unlike_length_predict_what_each_does_alone(mini):
    prompts = "a dog BREAK snow", "a cat BREAK a car BREAK the beach"
    latents, timestep = torch.randn(1, 12, 8, 8, generator=torch.manual_seed(0)), torch.tensor(500)
    both = mini.embed(*prompts[::-1])
    alone = [mini.predict(latents, timestep, mini.embed(one, one)[:1]) for one in prompts]
    assert torch.allclose(mini.predict(latents, timestep, both), torch.cat(alone), atol=1e-4)
    mask = mini.text.token_mask(parse_prompt(prompts[1]), [(10, 13)], both.tokens.shape[1])
    assert mask[0].nonzero().flatten().tolist() == [77 + 2, 4 * 77 + 2]


@pytest.mark.parametrize("emphasis", [Emphasis.NO_NORM, Emphasis.COMPEL])
def test_words_past_77_tokens_count_and_can_be_found(mini, emphasis):
    model, filler = reading(mini, emphasis=emphasis), "a photo of a meadow, " * 20
    cat, dog = (model.embed(f"{filler}a ({animal}:1.2)", "").tokens for animal in ("cat", "dog"))
    assert cat.shape[1] == 154
    parsed = parse_prompt(f"{filler}a (cat:1.2)")
    mask = model.text.token_mask(parsed, [(len(parsed.text) - 3, len(parsed.text))], 154)[0]
    first_change = (cat[1] != dog[1]).any(-1).nonzero()[0]
    assert mask.nonzero().tolist() == [first_change.tolist()] and first_change > 77


def test_compels_emphasis_is_compels(mini):
    clip = mini.text.clips[0]
    theirs = Compel(clip.tokenizer, clip.network)("a (red)1.4 car and a cat--")
    ours = reading(mini, emphasis=Emphasis.COMPEL).embed("a (red:1.4) car and a cat--", "")
    assert torch.allclose(ours.tokens[1], theirs[0], atol=1e-5)


def test_clip_skip_counts_from_the_last_layer(mini, monkeypatch):
    clip = mini.text.clips[0]
    earlier = run(clip.tokenizer, clip.network, "a cat").hidden_states[-2][0]
    ours = reading(mini, clip_skip=2).embed("a cat", "").tokens[1]
    assert torch.allclose(ours, clip.network.final_layer_norm(earlier), atol=1e-6)
    with pytest.raises(InputError, match="--clip-skip"):
        reading(mini, clip_skip=3)
    monkeypatch.setattr(families, "family_of", lambda _: architectures.SD2)
    assert [hidden_layer(open_checkpoint("mini"), n) for n in (None, 1, 2, 3)] == [-1, -1, -1, -2]


def test_sdxl_has_two_vectors_for_an_inversion_and_pools_its_first_chunk():
    xl = tiny_pipelines.sdxl()
    xl.tokenizer_2.pad_token = "!"
    xl.save_pretrained("xl")
    ids = xl.tokenizer("red cat", add_special_tokens=False).input_ids
    networks = {"clip_l": xl.text_encoder, "clip_g": xl.text_encoder_2}
    save_file({k: n.get_input_embeddings().weight[ids] for k, n in networks.items()}, "pet.st")
    chosen = Reading(clip_skip=2, inversions=(Inversion("pet", "pet.st"),))
    model = Model.load(ModelChoice("xl", device="cpu", dtype=Precision.FP32, reading=chosen))
    ours = model.embed("a Pet BREAK a dog", "")
    with torch.no_grad():
        first, second = (xl.encode_prompt(text) for text in ("a red cat", "a dog"))
    assert torch.allclose(ours.tokens[1], torch.cat([first[0][0], second[0][0]]), atol=1e-5)
    assert torch.allclose(ours.pooled[1], first[2][0], atol=1e-5) and not ours.tokens[0].any()
    assert model.text.clips[1]._tokenize("a!") == model.text.clips[0]._tokenize("a!")
