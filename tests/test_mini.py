"""The shipped miniature does what the docs say of it."""

from pathlib import Path
from random import Random

import numpy as np
import pytest
import torch
from PIL import Image

from genkit.diffusion.generate import generate
from genkit.diffusion.pixels import from_image, to_image
from genkit.diffusion.settings import Sampling
from genkit.dualopt import prompt_sets
from genkit.dualopt.generate import dualopt
from genkit.dualopt.planners.choosing import Planner
from genkit.dualopt.settings import Mixing, Mode
from genkit.metrics.detection import check
from genkit.mini import words
from genkit.mini.judge import MiniDetector
from genkit.mini.training import __main__ as recipe
from genkit.mini.training import autoencoder, control, denoiser, detector, scenes
from genkit.qr.structure import Level
from genkit.runtime import training
from genkit.runtime.models import BUILT_IN
from tests.conftest import genkit
from tests.test_qr_symbol import plain


def test_it_is_small_and_knows_the_benchmark(mini):
    files = [*BUILT_IN.rglob("*.safetensors"), *BUILT_IN.parent.glob("*.safetensors")]
    assert sum(path.stat().st_size for path in files) < 29e6
    said = {
        word
        for each in prompt_sets.PromptSet
        for prompt in each.prompts()
        for word in prompt.split()
    }
    assert said <= set(mini.defaults.vocabulary) == set(words.vocabulary())


def test_the_headline_picture_has_its_cat_and_rabbit():
    picture = Image.open(genkit("dualopt", "a cat and a rabbit", "-m", "mini", "-s", 1).path)
    assert [s.subject for s in sorted(MiniDetector().detect(picture), key=lambda s: s.x)] == [
        "cat",
        "rabbit",
    ]


def test_the_layout_model_alone_puts_each_animal_in_its_box(mini):
    judge, right = MiniDetector(), []
    for seed, prompt in enumerate(prompt_sets.PromptSet.ANIMALS.prompts()[::3]):
        boxes = Planner().plan(prompt)
        picture = dualopt(mini, prompt, boxes, seed, Sampling(steps=6), Mixing(Mode.LAYOUT)).image
        right.append(
            check(judge.find, picture, [b.phrase for b in boxes], [b.box for b in boxes]).place
        )
    assert np.mean(right) >= 0.9


def test_night_is_dark_and_all_three_components_moved(mini):
    night = Image.open(genkit("generate", "a cat", "-m", "mini-night", "-s", 1, "--steps", 6).path)
    assert np.mean(night) < 0.6 * np.mean(generate(mini, "a cat", 1, Sampling(steps=6)).image)
    moved = genkit("diff", "mini", "mini-night", "--json").record["components"]
    assert [name for name, c in moved.items() if c["distance"] > 0.001] == [
        "text_encoder",
        "unet",
        "vae",
    ]


def test_the_vae_carries_qr_modules(mini):
    code = (
        plain("https://example.com", 3, Level.M)
        .render(2, border=1)
        .convert("RGB")
        .crop((0, 0, 64, 64))
    )
    latents = mini.vae.encode(2 * from_image(code) - 1).latent_dist.mode()
    back = to_image(mini.decode(latents * mini.vae.config.scaling_factor))
    assert np.array_equal(np.array(back.convert("L")) > 127, np.array(code.convert("L")) > 127)


@pytest.fixture
def font():
    try:
        scenes.sprite("cat", None, 16)
    except OSError:
        pytest.skip(f"{scenes.FONT} is not installed")


def test_the_judge_is_right_on_unseen_scenes_and_sees_nothing_in_a_blur(font):
    judge, rng, right, fooled = MiniDetector(), Random("held out"), [], []
    for _ in range(100):
        scene = scenes.random_scene(rng, off_grid=True)
        picture = to_image(scenes.render(scene)[None] / 2 + 0.5)
        right.append(
            sorted(s.subject for s in judge.detect(picture))
            == sorted(f.subject for f in scene.figures)
        )
        fooled.append(bool(judge.detect(picture.resize((7, 7), Image.Resampling.BOX))))
    assert np.mean(right) >= 0.95 and np.mean(fooled) <= 0.05


def test_training_resumes_exactly(monkeypatch):
    def trained(path, fail_at=None):
        torch.manual_seed(0)
        network, calls = torch.nn.Conv2d(16, 16, 3), []

        def losses(rng):
            calls.append(1)
            if len(calls) == fail_at:
                raise KeyboardInterrupt
            return {"loss": (network(torch.randn(1, 16, 4, 4)) - rng.random()).square().mean()}

        recipe.train(network, losses, recipe.Schedule(6, 0.1), Path(path))
        return network.weight

    monkeypatch.setattr(training, "_CHECKPOINT_EVERY", 2)
    Path("other").mkdir()
    with pytest.raises(KeyboardInterrupt):
        trained("run.pt", fail_at=4)
    assert torch.equal(trained("run.pt"), trained("other/run.pt"))


@pytest.mark.usefixtures("one_projection", "small_previews")
def test_every_part_trains_and_saves_into_a_model_that_runs(font, tmp_path, monkeypatch):
    schedule = recipe.Schedule
    monkeypatch.setattr(recipe, "BUILT_IN", tmp_path)
    monkeypatch.setattr(recipe.judge, "WEIGHTS", tmp_path / "judge.safetensors")
    monkeypatch.setattr(recipe, "Schedule", lambda steps, *rest, **more: schedule(1, *rest, **more))
    monkeypatch.setattr(recipe.people.runs, "MINIATURES", tmp_path / "people")
    monkeypatch.setattr(recipe.people, "PEOPLE", (1, 1))
    monkeypatch.setattr(recipe.people, "STEPS", 4)
    for part in (autoencoder, control, denoiser, detector):
        monkeypatch.setattr(part, "BATCH", 2)
    for presets in (recipe.people.pg2.PRESETS, recipe.people.dior.PRESETS):
        offline = presets["small"].model_copy(update={"features": "none", "batch": 1})
        monkeypatch.setitem(presets, "small", offline)
    for save in recipe.PARTS.values():
        save(tmp_path)
    options = "--controlnet", "./mini-controlnet", "-m", "./mini-night", "--steps", 1
    assert genkit("qrart", "--url", "a", "--prompt", "a cat", *options).path.exists()
    assert MiniDetector(tmp_path / "judge.safetensors").detect(Image.new("RGB", (64, 64))) == []
    photo = "figures/train/id00000000_0.png"
    for method in ("pose", "tryon"):
        assert genkit(method, "run", photo, "--pose", photo, "-m", f"people/{method}").ok
