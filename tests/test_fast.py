"""What `--fast` leaves out, and that the rest is still right."""

from dataclasses import replace

import diffusers
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from genkit.diffusion import fast
from genkit.diffusion.backbones.base import Start
from genkit.diffusion.deep_cache import DeepCache
from genkit.diffusion.loop import BOTH, POSITIVE, Step, denoise
from genkit.diffusion.schedulers import aligned_timesteps
from genkit.diffusion.settings import Plan, Sampler, Sampling, Schedule, Size
from genkit.dualopt.generate import dualopt
from genkit.dualopt.layout import Box
from genkit.dualopt.settings import Mixing
from genkit.qr import loss
from genkit.qr.from_prompt import canvas_for, first_symbol
from genkit.qr.guidance import Guided
from genkit.qr.settings import CodeSettings, Guidance
from genkit.runtime.errors import InputError
from genkit.runtime.recipe import describe_picture
from tests import tiny_pipelines
from tests.conftest import genkit
from tests.random_models import pixels

SMALL = Size(32, 32)
TINY = "-m", "mini", "--size", 32, "-s", 1
BOXES = [Box(phrase="a cat", box=(0, 0, 0.5, 1))]


def deep_passes(model, draw):
    """The rows of each pass that reached the middle of the U-Net."""
    rows = []
    with model.unet.mid_block.register_forward_hook(lambda *call: rows.append(len(call[2]))):
        draw()
    return rows


@pytest.mark.parametrize(
    ("chosen", "strength", "rows"),
    [
        ({}, None, [2] * 7 + [1] * 3),
        ({}, 0.35, [2, 2, 2, 1]),
        ({"steps": 4}, None, [2, 2, 2, 1]),
        ({"steps": 25}, None, [2] * 6 + [1] * 3),
    ],
)
def test_which_passes_run(mini, chosen, strength, rows):
    plan = mini.plan(Sampling(size=SMALL, fast=True, **chosen))
    start = strength and Start(torch.zeros(1, 12, 8, 8), strength)
    assert deep_passes(mini, lambda: mini.sample("a cat", plan, 0, start)) == rows


@pytest.mark.parametrize(
    ("chosen", "steps", "schedule"),
    [
        ({"sampler": Sampler.EULER_A}, 10, "ays"),
        ({"steps": 12}, 12, "ays"),
        ({"steps": 8}, 8, None),
        ({"sampler": Sampler.DDIM}, 20, None),
        ({"schedule": Schedule.KARRAS}, 20, "karras"),
        ({"stored_spacing": True}, 20, None),
    ],
)
def test_what_the_user_chose_stays(mini, chosen, steps, schedule):
    plan = mini.plan(Sampling(fast=True, **chosen))
    assert (plan.steps, plan.schedule) == (steps, schedule)
    assert mini.plan(Sampling(**vars(plan))) == plan  # as a replay has it


@given(st.integers(1, 500), st.booleans(), st.floats(0.01, 1))
def test_aligned_steps_fall_and_img2img_starts_at_its_strength(steps, is_sdxl, strength):
    timesteps, skipped = aligned_timesteps(steps, is_sdxl, strength)
    assert len(timesteps) == steps and timesteps == sorted(set(timesteps), reverse=True)
    assert 0 <= timesteps[-1] <= timesteps[0] <= 999
    assert steps > 100 or abs(timesteps[skipped] - 999 * strength) <= 1


@given(st.lists(st.integers(0, 999), min_size=1, unique=True), st.sampled_from(Sampler))
def test_features_are_never_stale(timesteps, sampler):
    timesteps.sort(reverse=True)
    reusing = fast.reusing_steps(Plan("", 25, 7, SMALL, sampler, False, fast=True), timesteps)
    assert not reusing[0] and not (sampler is Sampler.EULER_A and any(reusing))
    for index, timestep in enumerate(timesteps):
        whole = max(i for i in range(index + 1) if not reusing[i])
        assert index - whole <= 2 and timesteps[whole] - timestep <= 85


def test_aligned_steps_are_the_published_ones_in_diffusers_solver(mini):
    def predict(latents, timestep):
        return torch.sin(latents + timestep / 100)

    plan = mini.plan(Sampling(steps=10, size=SMALL, schedule=Schedule.AYS))
    ours = denoise(mini, lambda latents, step: predict(latents, step.timestep), plan, 5)
    scheduler = diffusers.DPMSolverMultistepScheduler.from_config(mini.scheduler_config)
    scheduler.set_timesteps(timesteps=[999, 850, 736, 645, 545, 455, 343, 233, 124, 24])
    latents = torch.randn(ours.shape, generator=torch.Generator().manual_seed(5))
    for timestep in scheduler.timesteps:
        latents = scheduler.step(predict(latents, timestep), timestep, latents).prev_sample
    assert torch.equal(ours, latents)
    assert aligned_timesteps(10, is_sdxl=True)[0][:4] == [999, 845, 730, 587]


@pytest.mark.parametrize("order", [1, -1], ids=["attention last, as SD 1", "none, as SDXL"])
@torch.no_grad()
def test_a_shallow_pass_on_fresh_features_is_the_whole_pass(order):
    torch.manual_seed(0)
    unet = diffusers.UNet2DConditionModel(
        block_out_channels=(8, 16),
        norm_num_groups=4,
        cross_attention_dim=8,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D")[::order],
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D")[::order],
    )
    latents, text, cache = torch.randn(2, 4, 5, 7), torch.randn(2, 3, 8), DeepCache(unet)
    whole = cache.network(BOTH, reuse=False)(latents, 500, text).sample
    shallow = cache.network(POSITIVE, reuse=True)
    torch.testing.assert_close(shallow(latents[1:], 500, text[1:]).sample, whole[1:])
    assert not torch.allclose(shallow(latents[:1], 500, text[1:]).sample, whole[1:], atol=1e-3)
    assert torch.equal(unet(latents, 500, text).sample, whole)


def test_qr_guidance_lowers_its_loss_with_no_gradient_through_the_denoiser(mini):
    symbol = first_symbol("hello", CodeSettings())
    _, grid = canvas_for(mini, None, symbol.side)
    step = Step(0, 2, torch.tensor(500), 0.3, 0.9, predicts_v=True)
    latents = torch.randn(1, 12, 16, 16, generator=torch.Generator().manual_seed(0))

    def base(latents, step):
        assert not torch.is_grad_enabled()
        return torch.zeros_like(latents)

    @torch.no_grad()
    def scanning_loss(predictor):
        drawn = mini.decode(step.pred_x0(latents, predictor(latents, step)))
        modules = loss.modules_of(drawn, int(grid.x), int(grid.y), int(grid.width), grid.side)
        return loss.scanning_loss(modules, torch.from_numpy(~symbol.dark), 1)

    guided = Guided(mini, base, grid, symbol, Guidance(scanning_weight=35), decoder_only=True)
    assert scanning_loss(guided) < scanning_loss(base)


def test_dualopt_starts_with_the_layout_model_and_then_shares_the_negative_pass(mini):
    sampling = Sampling(steps=4, size=SMALL, fast=True)
    rows = deep_passes(mini, lambda: dualopt(mini, "a cat", BOXES, 1, sampling))
    assert rows == [2] + [1] * 3 * 3


def test_an_old_fast_recipe_keeps_its_meaning(mini):
    old = dualopt(mini, "a cat", BOXES, 1, Sampling(steps=2, size=SMALL), Mixing(fast=True))
    del old.recipe["sampling"]["fast"]
    old.save("old.png")
    again = genkit("replay", "old.png", "--json").record
    assert again["identical"] and not again["sampling"]["fast"]


def test_a_fast_picture_replays_from_its_recipe_or_its_parameters():
    picture = genkit("generate", "a cat", *TINY, "--fast").path
    assert describe_picture(picture)["recipe"]["sampling"]["steps"] == 10
    assert genkit("replay", picture, "--json").record["identical"]
    with Image.open(picture) as opened:
        chunks = PngInfo()
        chunks.add_text("parameters", opened.text["parameters"])
        opened.save("bare.png", pnginfo=chunks)
    assert pixels(genkit("replay", "bare.png").path) == pixels(picture)


def test_sdxl_inpaints_and_sweeps():
    tiny_pipelines.sdxl().save_pretrained("xl")
    Image.linear_gradient("L").resize((32, 32)).save("ramp.png")
    masked = "--image", "ramp.png", "--mask", "ramp.png", "--steps", 20, "--strength", 0.2
    made = genkit("generate", "a cat", "-m", "xl", "--fast", *masked, "--low-memory", "--json")
    assert made.record["sampling"]["fast"]
    grid = genkit("sweep", "xl", "xl", "--prompt", "a cat", "--x", "vae=0,1", "--fast", "--json")
    assert grid.record["sampling"]["schedule"] == "ays"


def test_a_model_with_nothing_to_spare_is_refused(mini, tmp_path):
    genkit("generate", "cat", "--fast", "--sampler", "lcm").refused("no work", "lcm")
    genkit("generate", "cat", "--fast", "--steps", 4, "--guidance", 0).refused("4 unguided")
    noisy = "--sampler", "euler-a"
    genkit("generate", "cat", "--fast", "--steps", 25, *noisy).refused("25 steps of euler-a")
    assert all(fast.guided_steps(mini.plan(Sampling(sampler=Sampler.EULER_A, fast=True)), 10))
    karras = "-m", "mini", "--fast", "--steps", 10, "--schedule", "karras"
    assert "saves euler-a no steps" in genkit("generate", "cat", *karras, *noisy).ok.err
    turbo = replace(mini, defaults=mini.defaults.model_copy(update={"steps": 2, "guidance": 1}))
    with pytest.raises(InputError, match="2 unguided"):
        turbo.plan(Sampling(fast=True))
    tiny_pipelines.saved(tiny_pipelines.flux1, tmp_path / "flux")
    genkit("generate", "cat", "-m", tmp_path / "flux", "--fast").refused(
        "--fast is for SD", "--steps"
    )
