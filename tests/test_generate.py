import json
import shutil
from dataclasses import replace
from pathlib import Path

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from genkit.diffusion.backbones import load_backbone
from genkit.diffusion.generate import generate
from genkit.diffusion.loop import denoise
from genkit.diffusion.model import Model
from genkit.diffusion.opening import check_generation
from genkit.diffusion.settings import InitImage, ModelChoice, Sampler, Sampling, Size
from genkit.runtime.device import Precision
from genkit.runtime.errors import InputError
from genkit.runtime.models import BUILT_IN
from tests import random_models, tiny_pipelines
from tests.conftest import genkit

QUICK = ("--steps", 2, "-s", 1)
SCHEDULERS = {
    Sampler.DDIM: diffusers.DDIMScheduler,
    Sampler.UNIPC: diffusers.UniPCMultistepScheduler,
    Sampler.DPMPP: diffusers.DPMSolverMultistepScheduler,
    Sampler.EULER: diffusers.EulerDiscreteScheduler,
}


def distance(a, b):
    return np.abs(np.array(a, int) - np.array(b, int)).max()


@pytest.fixture(scope="module")
def pipeline():
    return diffusers.StableDiffusionPipeline.from_pretrained(BUILT_IN / "mini", dtype=torch.float32)


@pytest.mark.parametrize("sampler", SCHEDULERS)
@pytest.mark.parametrize(
    "schedule",
    [{}, {"prediction_type": "epsilon", "timestep_spacing": "leading"}],
    ids=["v", "eps"],
)
def test_the_same_picture_as_diffusers(mini, pipeline, sampler, schedule):
    model = replace(mini, scheduler_config=mini.scheduler_config | schedule)
    ours = generate(
        model, "a cat", 5, Sampling("a dog", 6, 4.0, Size(64, 48), sampler, stored_spacing=True)
    ).image
    pipeline.scheduler = SCHEDULERS[sampler].from_config(model.scheduler_config)
    theirs = pipeline(
        "a cat", 48, 64, 6, negative_prompt="a dog", guidance_scale=4.0,
        generator=torch.Generator().manual_seed(5),
    ).images[0]  # fmt: skip
    assert distance(ours, theirs) <= 1


def test_sdxl_draws_the_same_picture_as_diffusers(tmp_path):
    theirs = tiny_pipelines.sdxl()
    theirs.save_pretrained(tmp_path / "xl")
    model = Model.load(ModelChoice("xl", device="cpu", dtype=Precision.FP32))
    for negative in ("", "a dog"):
        ours = generate(model, "a cat", 5, Sampling(negative, 3, 4.0, Size(48, 32), Sampler.DDIM))
        expected = theirs(
            "a cat", height=32, width=48, num_inference_steps=3, guidance_scale=4.0,
            negative_prompt=negative or None, generator=torch.Generator().manual_seed(5),
        ).images[0]  # fmt: skip
        assert distance(ours.image, expected) <= 1


@pytest.mark.parametrize("sampler", SCHEDULERS)
@pytest.mark.parametrize("steps", [1, 20, 61, 103, 500])
def test_a_step_knows_its_noise_level_in_every_sampler(mini, sampler, steps):
    """A predictor that always implies one picture must arrive at it, with unit noise on the way."""
    wanted = torch.linspace(-1, 1, 12 * 16 * 16).view(1, 12, 16, 16)

    def predictor(latents, step):
        noise = (latents - step.alpha**0.5 * wanted) / (1 - step.alpha) ** 0.5
        assert 0.8 < noise.std() < 1.2
        return step.prediction_for(latents, wanted)

    latents = denoise(mini, predictor, mini.plan(Sampling(steps=steps, sampler=sampler)), 0)
    assert (latents - wanted).abs().mean() < 0.05


def test_a_seed_is_the_same_picture_alone_or_among_others():
    alone = genkit("generate", "a cat", "-m", "mini", "--steps", 2, "-s", 2).path
    among = genkit(
        "generate", "a cat", "-m", "mini", "--steps", 2, "-s", "1-3", "-o", "x.png"
    ).paths
    assert [path.name for path in (alone, *among)] == [
        "a-cat-2.png",
        "x-1.png",
        "x-2.png",
        "x-3.png",
    ]
    assert distance(Image.open(alone), Image.open(among[1])) == 0
    assert distance(Image.open(alone), Image.open(among[0])) > 0


def test_a_random_seed_is_recorded_and_paths_are_not(tmp_path):
    shutil.copytree(BUILT_IN / "mini", "mine")
    made = genkit("generate", "a cat", "-m", tmp_path / "mine", "--steps", 2, "--json").record
    again = genkit("generate", "a cat", "-m", "mine", "--steps", 2, "-s", made["seed"]).path
    assert distance(Image.open(made["output"]), Image.open(again)) == 0
    assert str(tmp_path) not in json.dumps(Image.open(made["output"]).text)


def test_low_memory_takes_one_row_and_one_tile_at_a_time(mini):
    frugal = Model.load(replace(mini.choice, low_memory=True))
    rows, tiles = [], []
    frugal.unet.conv_out.register_forward_hook(lambda _, __, output: rows.append(len(output)))
    frugal.vae.decoder.register_forward_hook(lambda _, __, output: tiles.append(output.shape[-1]))
    wide = Sampling(steps=3, size=Size(2 * frugal.vae.tile_sample_min_size, 64))
    whole, tiled = (np.array(generate(m, "a cat", 1, wide).image, int) for m in (mini, frugal))
    assert set(rows) == {1} and len(tiles) > 1 and max(tiles) < wide.size.width
    assert np.abs(whole - tiled).mean() < 3


def test_an_unknown_word_gets_one_notice():
    run = genkit("generate", "a [red]zebra[/x]", "-m", "mini", "--steps", 1, "-s", "1,2").ok
    assert run.err.count("does not know zebra, x") == 1
    assert genkit("generate", "a cat", "-m", "mini", *QUICK).ok.err == ""
    assert genkit("generate", "a zebra", "-m", "mini", *QUICK, "-q").ok.err == ""


def test_a_nan_picture_is_an_error_and_no_file():
    shutil.copytree(BUILT_IN / "mini", "broken")
    path = "broken/unet/diffusion_pytorch_model.safetensors"
    save_file(load_file(path) | {"conv_out.bias": torch.full((12,), torch.nan)}, path)
    genkit("generate", "a cat", "-m", "broken", *QUICK).refused("NaN", code=1)
    assert not list(Path().glob("*.png"))


@pytest.mark.parametrize("flags", [False, True])
def test_the_models_safety_checker_runs(flags):
    folder = Path(shutil.copytree(BUILT_IN / "mini", "checked"))
    random_models.add_safety_checker(
        folder, flags, hidden_size=32, intermediate_size=32, num_hidden_layers=1
    )
    run = genkit("generate", "a cat", "-m", folder, *QUICK)
    assert (run.code, "flagged" in run.err, len(list(Path().glob("*.png")))) == (
        flags,
        flags,
        not flags,
    )
    assert genkit("generate", "a cat", "-m", folder, *QUICK, "--no-safety-checker").path.exists()


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        (("--size", "65x64"), "multiple of 4"),
        (("--size", "big"), "WIDTHxHEIGHT"),
        (("--size", "99999"), "8192"),
        (("--size", "5000"), "4096"),
        (("--steps", 0), "--steps"),
        (("--guidance", "nan"), "--guidance"),
        (("-o", "a.jpg"), ".png"),
        (("--lora", "missing.safetensors"), "missing.safetensors"),
        (("-m", "mini-controlnet"), "not a Stable Diffusion"),
    ],
)
def test_bad_options_are_named(arguments, word):
    genkit("generate", "a cat", "-m", "mini", *arguments).refused(word)


@pytest.fixture(scope="module")
def cat(mini):
    return generate(mini, "a cat in the meadow", 1, Sampling(steps=4)).image


def left_half(size):
    mask = Image.new("L", size)
    mask.paste(255, (0, 0, size[0] // 2, size[1]))
    return mask


@pytest.fixture
def vae_modes(monkeypatch):
    """diffusers samples the VAE's distribution, with the seed's first numbers."""
    distribution = diffusers.models.autoencoders.vae.DiagonalGaussianDistribution
    monkeypatch.setattr(distribution, "sample", lambda self, generator=None: self.mode())


@pytest.mark.parametrize("sampler", SCHEDULERS)
def test_img2img_is_diffusers(mini, pipeline, cat, vae_modes, sampler):
    sampling = Sampling("", 6, 3.0, None, sampler, stored_spacing=True)
    ours = generate(mini, "a dog", 5, sampling, InitImage(cat, 0.5))
    scheduler = SCHEDULERS[sampler].from_config(mini.scheduler_config)
    theirs = diffusers.StableDiffusionImg2ImgPipeline(
        **pipeline.components | {"scheduler": scheduler}
    )
    expected = theirs(
        "a dog", cat, 0.5, 6, guidance_scale=3.0, generator=torch.Generator().manual_seed(5)
    ).images[0]
    assert distance(ours.image, expected) <= 1
    assert (ours.recipe["strength"], ours.recipe["mask"]) == (0.5, None)


def test_a_mask_keeps_a_large_photos_own_pixels(mini, cat):
    photo = cat.resize((301, 203))
    photo.save("photo.png")
    left_half(photo.size).save("mask.png")
    init_image = InitImage(Path("photo.png"), mask=Path("mask.png"))
    made = generate(mini, "a red car", 2, Sampling(steps=3), init_image)
    kept, redrawn = (150, 0, 301, 203), (0, 0, 150, 203)
    assert distance(made.image.crop(kept), photo.crop(kept)) == 0
    assert distance(made.image.crop(redrawn), photo.crop(redrawn)) > 50
    assert made.recipe["sampling"]["size"] == (76, 52)
    assert [made.recipe[key]["name"] for key in ("image", "mask")] == ["photo.png", "mask.png"]


def test_an_inpainting_model_is_shown_what_diffusers_shows_it(pipeline, cat, vae_modes):
    torch.manual_seed(0)
    unet = diffusers.UNet2DConditionModel.from_config(pipeline.unet.config, in_channels=25).eval()
    scheduler = diffusers.DDIMScheduler.from_config(pipeline.scheduler.config)
    parts = pipeline.components | {"unet": unet, "scheduler": scheduler}
    theirs, mask = diffusers.StableDiffusionInpaintPipeline(**parts), left_half(cat.size)
    theirs.save_pretrained("inpaints")
    choice = ModelChoice("inpaints", device="cpu", dtype=Precision.FP32)
    sampling = Sampling("", 2, 3.0, None, Sampler.DDIM, stored_spacing=True)
    with pytest.raises(InputError, match="--image and --mask"):
        check_generation(choice, sampling, InitImage(cat))
    init_image = InitImage(cat, mask=mask)
    model = load_backbone(choice, check_generation(choice, sampling, init_image))
    # The pipeline knows an inpainting model by its 9 channels, so its inputs are compared by hand.
    shown = []
    model.unet.conv_in.register_forward_pre_hook(lambda _, inputs: shown.append(inputs[0]))
    generate(model, "a dog", 5, sampling, init_image)
    hole = theirs.mask_processor.preprocess(mask)
    masked = theirs.image_processor.preprocess(cat) * (hole < 0.5)
    expected = theirs.prepare_mask_latents(
        hole, masked, 1, 64, 64, torch.float32, "cpu", None, True
    )
    torch.testing.assert_close(shown[-1][:, 12:], torch.cat(expected, 1), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("mask", "words"), [(Image.new("L", (64, 64)), "all black"), (left_half((64, 32)), "shape")]
)
def test_a_useless_mask_is_refused(cat, mask, words):
    with pytest.raises(InputError, match=words):
        check_generation(ModelChoice("mini"), Sampling(), InitImage(cat, mask=mask))
