"""The layout model that needs no training, and --tries."""

import itertools
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from genkit.diffusion.generate import generate
from genkit.diffusion.pipeline_loading import PipelineLoader
from genkit.diffusion.safety import FlaggedError
from genkit.diffusion.settings import Sampling, Size
from genkit.dualopt.collage import backdrop, collage
from genkit.dualopt.cut_out import subject_mask
from genkit.dualopt.draft_mix import DraftMix
from genkit.dualopt.draft_prompts import draft_prompts
from genkit.dualopt.drafts import draft_size
from genkit.dualopt.generate import dualopt
from genkit.dualopt.layout import Box
from genkit.dualopt.prompt_sets import PromptSet
from genkit.dualopt.settings import Mixing, Mode
from genkit.dualopt.tries import Tries, try_seeds
from genkit.jobs import evaluate
from genkit.metrics.detection import check
from genkit.mini.judge import MiniDetector
from genkit.runtime.recipe import Picture, describe_picture
from tests.conftest import genkit
from tests.random_models import pixels

PROMPT = "a bear and a frog"
BOXES = [Box("a bear", (0.55, 0.05, 0.95, 0.45)), Box("a frog", (0.05, 0.55, 0.45, 0.95))]
QUICK = ("-m", "mini", "--grounding", "none", "--steps", 2, "--guidance", 1, "-s", 1)


def anywhere(phrases):
    return [Box(phrase, (0, 0, 1, 1)) for phrase in phrases]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "an oil painting of a fluffy cat to the left of a dog in a forest, by Monet",
            {
                "a cat": "an oil painting of a fluffy cat in a forest, by Monet",
                "a dog": "an oil painting of a dog in a forest, by Monet",
            },
        ),
        (
            "a man in a red coat riding a horse on the beach",
            {"a man": "a man in a red coat on the beach", "a horse": "a horse on the beach"},
        ),
        (
            "a knight in armor fighting a dragon at night",
            {"a knight": "a knight in armor at night", "a dragon": "a dragon at night"},
        ),
        (
            "4k, 2girls, back-to-back, red hair | kimono | garden",
            {"red hair": "4k, 1girl, red hair, garden", "kimono": "4k, 1girl, kimono, garden"},
        ),
        (
            "A robot and a fox. The fox is asleep. They are friends. Soft light.",
            {"a robot": "a robot, Soft light", "a fox": "a fox, Soft light"},
        ),
        (
            "best quality, 2girls, park | 1girl, red hair, smile | 1girl, hat, kimono",
            {
                "1girl, red hair": "best quality, park, 1girl, red hair, smile",
                "1girl, hat": "best quality, park, 1girl, hat, kimono",
            },
        ),
    ],
)
def test_a_draft_has_the_scene_and_style_and_no_other_subject(text, expected):
    breaks = [at for at, letter in enumerate(text) if letter == "|"]
    assert draft_prompts(text.replace("|", " "), anywhere(expected), breaks) == [*expected.values()]


_WORDS = "a the two and in on of with riding red park , . ; ( left 2girls".split()  # noqa: SIM905


@given(st.permutations([*_WORDS, "cat", "dog", "dogs"]))
def test_whatever_the_words_each_draft_names_only_its_own_subject(words):
    cat, dog = draft_prompts(" ".join(words), anywhere(["cat", "dog"]))
    assert "cat" in cat and "dog" not in cat and "dog" in dog and "cat" not in dog


@pytest.mark.parametrize("kind", ["textured", "line art", "cropped"])
def test_a_subject_is_cut_out_of_its_background(kind):
    size, oval = (120, 90), (25, 20, 85, 120 if kind == "cropped" else 75)
    rows = np.where(np.arange(90)[:, None, None] < 50, (120, 170, 220), (70, 130, 60))
    grain = np.random.default_rng(0).normal(0, 12, (90, 120, 3))
    picture = Image.fromarray((rows + grain).clip(0, 255).astype(np.uint8))
    if kind == "line art":
        picture = Image.new("RGB", size, "white")
    ImageDraw.Draw(picture).ellipse(oval, None if kind == "line art" else "#c06030", "black")
    ImageDraw.Draw(truth := Image.new("1", size)).ellipse(oval, 1)
    found = np.asarray(subject_mask(picture)) > 127
    assert (found & truth).sum() / (found | truth).sum() > 0.9


def test_a_blank_picture_gives_its_middle():
    mask = subject_mask(Image.new("RGB", (32, 48), "gray"))
    assert (mask.getpixel((16, 24)), mask.getpixel((0, 0))) == (255, 0)


def test_subjects_fill_their_boxes_unstretched_and_the_small_one_is_in_front():
    red, blue = (Image.new("RGBA", (60, 60), (9, 99, 9, 0)) for _ in range(2))
    blue.paste("blue", (9, 9, 18, 18))
    red.paste("red", (20, 10, 30, 30))
    canvas = collage([blue, red], [(0.2, 0.4, 0.3, 0.5), (0, 0.2, 0.5, 0.8)], Size(100, 100))
    assert canvas.getbbox() == (10, 20, 40, 80) and canvas.getpixel((25, 45)) == (0, 0, 255, 255)
    assert backdrop([red], Size(30, 20)).getcolors() == [(600, (9, 99, 9))]


def test_a_portrait_stands_on_the_bottom_of_its_box_and_fades_out_there():
    bust = Image.new("RGBA", (100, 100))
    bust.paste("red", (25, 50, 75, 100))
    alpha = collage([bust], [(0, 0, 0.5, 1)], Size(100, 100)).getchannel("A")
    assert alpha.getbbox() == (0, 50, 50, 100)
    assert alpha.getpixel((25, 50)) == 255 and alpha.getpixel((25, 99)) < 64


def test_a_draft_is_smaller_than_a_large_picture_and_shaped_like_its_box():
    sdxl = type("Sdxl", (), {"native_side": 1024, "size_multiple": 8})
    boxes = (0, 0, 0.5, 0.5), (0, 0, 0.1, 1), (0, 0, 1, 0.1)
    sizes = [draft_size(sdxl, box, Size(1024, 1024)) for box in boxes]
    assert sizes == [(768, 768), (640, 960), (960, 640)]


def test_drafts_put_each_subject_in_its_box(mini):
    picture = dualopt(mini, PROMPT, BOXES, 1, Sampling(steps=12), Mixing(fast=True), "none").image
    phrases, edges = [box.phrase for box in BOXES], [box.box for box in BOXES]
    seen = check(MiniDetector().find, picture, phrases, edges)
    assert seen.place and seen.count


def test_text_mode_is_plain_generation(mini):
    sampling = Sampling(steps=2, guidance=1, size=Size(32, 32))
    made = dualopt(mini, PROMPT, BOXES, 1, sampling, Mixing(Mode.TEXT), "none")
    assert made.image.tobytes() == generate(mini, PROMPT, 1, sampling).image.tobytes()


def test_the_mix_by_hand_and_what_is_let_go_when():
    """On a picture of 64 latents, whose latents are its pixels."""
    model, plan = SimpleNamespace(encode=lambda x: x), SimpleNamespace(size=Size(64, 64))
    draft = Image.new("RGBA", (40, 40), (0, 0, 0, 0))
    draft.paste("white", (15, 15, 25, 25))
    boxes = [Box("large", (0, 0, 0.5, 0.5)), Box("small", (0.75, 0.75, 0.875, 0.875))]

    def at(mixing, text, *progresses):
        mix = DraftMix(model, [draft] * 2, boxes, plan, mixing)
        last = [mix(torch.full((1, 3, 64, 64), text), done) for done in progresses][-1]
        return pytest.approx([last[0, 0, n, n].item() for n in (16, 52, 40)], abs=2e-3)

    layout = Mixing(Mode.LAYOUT)
    assert at(layout, 5.0, 0.5) == [1, 1, 0]  # the first step holds the backdrop, however long
    assert at(layout, 5.0, 0.1, 0.5) == [1, 1, 5]
    assert at(layout, 5.0, 0.1, 0.7) == [5, 1, 5]
    assert at(layout, 5.0, 0.1, 0.8) == [5, 5, 5]
    assert at(Mixing(Mode.BLEND), 5.0, 0.1) == [3, 3, 2.5]
    assert at(Mixing(balance=0.5), 5.0, 0.1) == [1.6, 1.6, 0.75]  # w = 0.5 · 0 + 0.5 · 0.3
    assert at(Mixing(Mode.DYNAMIC), 1.01, 0.1) == [1.01, 1.01, 0]


@pytest.mark.parametrize(
    "family", ["sd2", "sdxl", "flux1", "flux2", "qwen_image", "z_image", "sd3"]
)
def test_every_family_is_steered_by_drafts(tiny, family):
    model = tiny(family)[0]
    command = "dualopt", r"a cat \(red\)", "-m", model, "--steps", 2, "--size", "48x32", "-s", 1
    left, right = (
        genkit(*command, "--box", f"cat (red)={box}", "--dtype", "fp32", "--json").record
        for box in ("0,0,0.3,1", "0.7,0,1,1")
    )
    assert left["grounding"] == "none" and pixels(left["output"]) != pixels(right["output"])
    if family not in ("sd2", "sdxl"):
        genkit(*command, "--grounding", "mini").refused("only U-Nets")


def test_what_drafts_cannot_do_is_refused(tiny):
    genkit("dualopt", PROMPT, "-m", tiny("pixart")[0]).refused("only draw from text")
    genkit("dualopt", PROMPT, *QUICK, "--steps", 1).refused("--steps 2")
    genkit("dualopt", PROMPT, *QUICK, "--tries", 0).refused("--tries")
    genkit("dualopt", PROMPT, *QUICK, "--tries", 2, "--detector", "none").refused(
        "needs a detector"
    )
    genkit("dualopt", PROMPT, *QUICK, "--detector", "mini-judge").refused("goes with --tries")
    genkit("dualopt", "a zebra", *QUICK, "--tries", 2).refused("does not know 'a zebra'")


def test_the_kept_try_replays_without_a_detector(monkeypatch):
    views = iter([{"a bear": []}, {"a bear": []}, {"a bear": [(0.5, 0.5)]}])
    monkeypatch.setitem(evaluate.BUILT_IN_DETECTORS, "mini-judge", lambda: lambda *_: next(views))
    boxes = "--box=a bear=0,0,1,1", "--box=a zebra=0,0,0.2,0.2"
    run = genkit("dualopt", "a bear and a zebra", *QUICK, *boxes, "--tries", 5, "--explain")
    picture, _ = run.paths
    recipe = describe_picture(picture)["recipe"]
    assert "does not know 'a zebra'" in run.err and picture.stem.endswith("-1")
    assert recipe["seed"] != 1 and recipe["tries"] == {
        "most": 5, "drawn": 2, "first_seed": 1, "passed": None, "missing": [],
        "unchecked": ["a zebra"],
    }  # fmt: skip
    assert genkit("replay", picture, "--json").record["identical"]


def test_the_best_try_is_kept_and_a_flagged_one_is_passed_over(caplog):
    bear, frog = {"a bear": [(0.7, 0.2)]}, {"a frog": [(0.7, 0.2)]}  # the frog is misplaced
    views = iter([{}, frog, bear | frog, bear, {}])
    seeds = list(itertools.islice(try_seeds(7, ()), 5))

    def draw(seed):
        if seed == seeds[1]:
            raise FlaggedError
        return Picture(Image.new("RGB", (8, 8)), {"seed": seed})

    tries = Tries.of(5, lambda _, phrases: dict.fromkeys(phrases, ()) | next(views), BOXES)
    kept = tries.best(draw, 7).recipe
    assert (kept["seed"], kept["tries"]["passed"]) == (seeds[2], False)
    assert "no try of 5" in caplog.text and "misses 'a frog'" in caplog.text
    with pytest.raises(FlaggedError):
        Tries(1, tries.detector, BOXES, []).best(draw, seeds[1])


def test_later_tries_keep_clear_of_the_users_seeds():
    first, second, third = itertools.islice(try_seeds(1, range(1, 100)), 3)
    assert first == 1 and list(itertools.islice(try_seeds(1, {1, second}), 2)) == [1, third]


def test_a_benchmark_tells_drafts_and_tries_apart(monkeypatch):
    monkeypatch.setattr(PromptSet, "prompts", lambda _: ["a cat"])
    command = "benchmark", "run", "--set", "animals", "--mode", "dualopt", *QUICK
    assert "mini dualopt drafts\t" in genkit(*command).ok.out
    assert "mini dualopt drafts tries 2\t" in genkit(*command, "--tries", 2).ok.out
    assert json.loads(Path("run/benchmark.json").read_text())["grounding"] == "none"
    genkit(*command, "--grounding", "mini").refused("differs in its grounding")


def test_a_subject_without_a_box_stays_out_of_the_drafts():
    boxes = [Box(phrase="cat", box=(0, 0, 0.5, 1))]
    assert draft_prompts("a cat and a dog in a forest", boxes) == ["cat in a forest"]


def test_the_text_encoder_and_the_denoiser_take_one_turn_each(tiny, monkeypatch):
    stages, pipeline = [], PipelineLoader.pipeline

    def noted(loader, stage, **more):
        stages.append(stage)
        return pipeline(loader, stage, **more)

    monkeypatch.setattr(PipelineLoader, "pipeline", noted)
    assert genkit(
        "dualopt",
        "a cat and a dog",
        "-m",
        tiny("flux1")[0],
        "--steps",
        2,
        "--size",
        32,
        "-s",
        "1-2",
    ).ok
    assert len([*itertools.groupby(stages)]) == 2
