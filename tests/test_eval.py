import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers as tf
from open_clip import OPENAI_IMAGENET_TEMPLATES
from PIL import Image

from genkit.diffusion.safety import FlaggedError
from genkit.dualopt import generate
from genkit.dualopt.prompt_sets import PromptSet
from genkit.metrics import scoring
from genkit.metrics.detection import DetectionScores, check
from genkit.metrics.intervals import estimate
from genkit.mini.training.networks import tokenizer
from genkit.runtime.errors import GenkitError
from genkit.runtime.models import BUILT_IN
from tests.conftest import genkit

LEFT, WHOLE = (0, 0, 0.5, 1), (0, 0, 1, 1)
TINY = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
}
SEEING = TINY | {"image_size": 32, "patch_size": 8}


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        ({"cat": [(0.2, 0.5), (0.8, 0.5)]}, DetectionScores(True, True, True)),
        ({"cat": [(0.2, 0.5)]}, DetectionScores(True, False, False)),
        ({"cat": [(0.7, 0.5), (0.8, 0.5)]}, DetectionScores(True, True, False)),
        ({"cat": []}, DetectionScores(False, False, False)),
        ({}, DetectionScores()),
    ],
)
def test_presence_count_and_place(seen, expected):
    assert check(lambda *_: seen, None, ["cat", "cat"], [WHOLE, LEFT]) == expected


def test_intervals_by_hand():
    certain, spread = estimate([True] * 10), estimate([0.1, 0.3])
    assert (certain.low, certain.high) == pytest.approx((0.7225, 1), abs=1e-4)
    assert (spread.low, spread.high) == pytest.approx((0.004, 0.396))


def test_the_prompt_sets_have_the_papers_sizes():
    assert [len(set(each.prompts())) for each in PromptSet] == [66, 144, 66, 66]


def records(run):
    return [json.loads(line) for line in run.ok.out.splitlines()]


@pytest.fixture
def drawn():
    return genkit(
        "dualopt", "a cat and a frog", "-m", "mini", "-s", 1, "--steps", 2, "-o", "in/"
    ).path


def reading():
    ids = {
        f"{name}_token_id": getattr(tokenizer(), f"{name}_token_id")
        for name in ("bos", "eos", "pad")
    }
    return TINY | ids | {"vocab_size": len(tokenizer()), "max_position_embeddings": 77}


def test_clip_measures_are_the_cosines_that_clip_gives(drawn):
    """With random weights: this checks the arithmetic, and says nothing about the picture."""
    torch.manual_seed(0)
    clip = tf.CLIPModel(tf.CLIPConfig(text_config=reading(), vision_config=SEEING)).eval()
    processor = tf.CLIPProcessor(tf.CLIPImageProcessor(size=32, crop_size=32), tokenizer())
    blip = tf.BlipForConditionalGeneration(
        tf.BlipConfig(text_config=reading() | {"sep_token_id": 1}, vision_config=SEEING)
    )
    for folder, parts in {
        "clip": (clip, processor),
        "blip": (blip, tf.BlipProcessor(tf.BlipImageProcessor(size=32), tokenizer())),
    }.items():
        for part in parts:
            part.save_pretrained(folder)

    def cosine(text):
        texts = [template(text) for template in OPENAI_IMAGENET_TEMPLATES]
        output = clip(
            **processor(text=texts, images=Image.open(drawn), padding=True, return_tensors="pt")
        )
        return torch.cosine_similarity(output.text_embeds.mean(0), output.image_embeds[0], 0).item()

    scores = records(genkit("eval", drawn, "--clip", "clip", "--captioner", "blip", "--json"))[0]
    assert scores["full_prompt"] == pytest.approx(cosine("a cat and a frog"), abs=1e-4)
    assert scores["minimum_object"] == pytest.approx(
        min(cosine("a cat"), cosine("a frog")), abs=1e-4
    )
    assert -1 <= scores["caption"] <= 1
    genkit("eval", drawn, "--clip", "blip", "--captioner", "none").refused("blip")


@pytest.mark.parametrize(("bias", "present"), [(20, True), (-20, False)])
def test_an_open_vocabulary_detector_is_asked_about_each_phrase(bias, present):
    torch.manual_seed(0)
    config = tf.Owlv2Config(text_config=reading(), vision_config=SEEING, projection_dim=16)
    network = tf.Owlv2ForObjectDetection(config)
    for layer, value in (
        (network.class_head.logit_shift, bias),
        (network.class_head.logit_scale, 0),
    ):
        layer.weight.data.zero_()
        layer.bias.data.fill_(value)
    network.save_pretrained("owl")
    size = {"height": 32, "width": 32}
    tf.Owlv2Processor(tf.Owlv2ImageProcessor(size=size), tokenizer()).save_pretrained("owl")
    picture = genkit("generate", "a zebra", "-m", "mini", "--steps", 1).path
    assert records(genkit("eval", picture, "--detector", "owl", "--json"))[0]["presence"] is present


def test_a_default_network_that_cannot_be_had_is_left_out_and_named(drawn, monkeypatch, caplog):
    def unavailable(self, role, name):
        if role != "detector":
            raise GenkitError("offline")
        return lambda picture, phrases: {"a cat": [(0.5, 0.5)]}

    monkeypatch.setattr(scoring.Scorer, "_load", unavailable)
    request = scoring.Request("a cat", ["a cat"], None, "evil/model")
    scores = scoring.Scorer(scoring.MetricModels(), {}).score(Image.open(drawn), request)
    assert (
        scores["presence"] and scores["full_prompt"] is None and scoring.DEFAULT_CLIP in caplog.text
    )


def test_a_picture_without_a_recipe_is_refused():
    Image.new("RGB", (8, 8)).save("photo.png")
    genkit("eval", "photo.png").refused("no recipe")


def test_a_benchmark_resumes_and_keeps_to_its_settings(monkeypatch):
    monkeypatch.setattr(PromptSet, "prompts", lambda _: ["a cat and a dog", "a bird and a frog"])
    command = "benchmark", "run", "-m", "mini", "--set", "animals", "--steps", 2, "--json"
    first = records(genkit(*command))
    lost, *kept = sorted(Path("run").rglob("*.png"))
    lost.unlink()
    inodes = [path.stat().st_ino for path in kept]
    assert records(genkit(*command)) == first and [path.stat().st_ino for path in kept] == inodes
    assert [(row["method"], row["pictures"]) for row in first[4:]] == [
        ("mini text", 2),
        ("mini dualopt", 2),
    ]
    genkit(*command, "--steps", 3).refused("differs in its steps")
    shutil.copytree(BUILT_IN / "mini-night", "other/mini")
    genkit(*command, "-m", "other/mini").refused("differs in its weights")
    kept[0].write_bytes(kept[0].read_bytes()[:3000])
    assert f"Skipped: {kept[0]} is damaged" in genkit("eval", "run").ok.err


def test_a_flagged_picture_is_counted_and_does_not_stop_a_benchmark(monkeypatch):
    real, flags = generate.dualopt, []

    def checked(model, prompt, boxes, seed, sampling, mixing, grounding):
        if model.choice.safety_checker and (mixing.label == "text" or "cat" in prompt):
            flags.append(prompt)
            raise FlaggedError("flagged")
        return real(model, prompt, boxes, seed, sampling, mixing, grounding)

    def counts(*arguments):
        rows = [row for row in records(genkit(*arguments, "--json")) if "folder" in row]
        return {row["method"]: (row["pictures"], row["flagged"]) for row in rows}

    monkeypatch.setattr(generate, "dualopt", checked)
    monkeypatch.setattr(PromptSet, "prompts", lambda _: ["a cat and a dog", "a bird and a frog"])
    command = "benchmark", "run", "-m", "mini", "--set", "animals", "--steps", 1
    expected = {"mini text": (0, 2), "mini dualopt": (1, 1)}
    assert counts(*command) == counts("eval", "run") == expected
    assert "flagged=2" in genkit(*command).ok.out and len(flags) == 3
    assert counts(*command, "--no-safety-checker") == dict.fromkeys(expected, (2, 0))
    assert not list(Path("run").rglob("*.flagged"))
