"""What a model predicts: how it is told, kept through a merge, and obeyed."""

import shutil
from pathlib import Path

import diffusers
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from genkit.checkpoint import families
from genkit.checkpoint.reading import open_checkpoint
from genkit.diffusion.loop import denoise
from genkit.diffusion.model import Model
from genkit.diffusion.networks import tensor
from genkit.diffusion.settings import ModelChoice, Sampler, Sampling
from genkit.runtime.device import Precision
from genkit.runtime.recipe import Picture, describe_picture
from tests import tiny_pipelines
from tests.conftest import genkit
from tests.random_models import pixels, read_json
from tests.test_merge import LAST, MIDDLE, model
from tests.test_model_files import copy_of_mini, put, update

SCHEDULER = "scheduler/scheduler_config.json"
V_ZTSNR = {"v_pred": torch.zeros(0), "ztsnr": torch.zeros(0)}
COSXL = {"edm_vpred.sigma_max": torch.tensor(120.0), "edm_vpred.sigma_min": torch.tensor(0.002)}
PLAYGROUND = {"edm_mean": torch.full((1, 4, 1, 1), 0.25), "edm_std": torch.full((1, 4, 1, 1), 8.0)}


def said(path):
    found = genkit("inspect", path, "--json").record
    return found["prediction"], found["zero_terminal_snr"]


def mini_with(name, **scheduler):
    update(copy_of_mini(name) / SCHEDULER, **scheduler)
    return name


@pytest.mark.parametrize("key", ["modelspec.predict_key", "modelspec.prediction_type"])
@pytest.mark.parametrize(
    ("word", "prediction"),
    [("v", "v_prediction"), ("epsilon", "epsilon"), ("rectified_flow", "flow"), ("x0", "sample")],
)
def test_metadata_says_it(key, word, prediction):
    save_file(load_file(model("a", 1)), "b.safetensors", {key: word})
    assert said("b.safetensors")[0] == prediction
    assert said(genkit("convert", "b.safetensors", "-o", "c.safetensors").path)[0] == prediction


def test_an_overridden_marker_does_not_linger():
    save_file(load_file(model("a", 1)), "b.safetensors", {"modelspec.predict_key": "v"})
    path = genkit("convert", "b.safetensors", "--prediction", "epsilon", "-o", "c.safetensors").path
    assert "v" not in genkit("inspect", path, "--json").record["metadata"].values()


@pytest.mark.parametrize(("keys", "kind"), [(COSXL, "edm_v_prediction"), (PLAYGROUND, "edm")])
def test_edm_models_are_recognised_kept_and_not_mixed(keys, kind):
    a, b, plain = model("a", 0, keys), model("b", 2, keys), model("c", 2)
    result = genkit("merge", a, b, "--dtype", "fp16").path
    folder = genkit("convert", result, "-o", "folder").path
    config = read_json(folder / SCHEDULER)
    scheduler = getattr(diffusers, config["_class_name"]).from_config(config)
    assert scheduler.config.sigma_max == (120 if keys is COSXL else 80)
    (folder / "single_file_extras.safetensors").unlink()  # as a published folder is
    back = genkit("convert", folder, "-o", "back.safetensors").path
    assert [said(path)[0] for path in (a, result, folder, back)] == [kind] * 4
    for path in (result, back):
        assert all(load_file(path)[key].equal(tensor) for key, tensor in keys.items())
    for options in ((), ("--prediction", "epsilon")):
        genkit("merge", plain, a, *options).refused("a.safetensors is an EDM model")
        genkit("generate", "a cat", "-m", a, *options).refused("EDM", "cannot sample")


@pytest.mark.parametrize(
    ("scheduler", "kind"),
    [
        ({"_class_name": "FlowMatchEulerDiscreteScheduler"}, "flow"),
        ({"prediction_type": "flow_prediction"}, "flow"),
        ({"prediction_type": "sample"}, "sample"),
    ],
)
def test_a_scheduler_of_another_kind_is_kept_and_not_sampled(scheduler, kind):
    folder = mini_with("other", **scheduler)
    single = genkit("convert", folder).path
    back = genkit("convert", single, "-o", "back").path
    assert [said(path)[0] for path in (folder, single, back)] == [kind] * 3
    assert read_json(back / SCHEDULER) == read_json(Path(folder, SCHEDULER))
    genkit("generate", "a cat", "-m", single).refused("cannot sample")
    genkit("merge", "mini", folder).refused("one kind")


@pytest.mark.parametrize("output", ["out", "out.safetensors"])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("prediction", ["v_prediction", "epsilon"])
@pytest.mark.parametrize("folders", [False, True])
def test_zero_snr_follows_the_prediction_of_the_result(folders, prediction, order, output):
    pair = [model("noise", 0), model("v", 1, V_ZTSNR)]
    if folders:
        pair = [
            mini_with("noise", prediction_type="epsilon"),
            mini_with("v", rescale_betas_zero_snr=True),
        ]
    path = genkit(
        "merge", *pair[::order], "--unet", 1, "--prediction", prediction, "-o", output
    ).path
    assert said(path) == (prediction, prediction == "v_prediction")


@pytest.mark.parametrize(("ratio", "zero_snr"), [(0.2, False), (0.8, True)])
def test_between_v_models_zero_snr_follows_most_of_the_unet(ratio, zero_snr):
    pair = model("a", 0, {"v_pred": torch.zeros(0)}), model("b", 1, V_ZTSNR)
    assert said(genkit("merge", *pair, "--unet", ratio).path) == ("v_prediction", zero_snr)


def test_a_noise_model_never_draws_at_zero_snr():
    folder = mini_with("v", rescale_betas_zero_snr=True)
    options = "--prediction", "epsilon", "--sampler", "ddim", "--steps", 2, "-s", 1
    made = [genkit("generate", "a cat", "-m", m, *options).path for m in (folder, "mini")]
    assert pixels(made[0]) == pixels(made[1])


@pytest.mark.parametrize("order", [1, -1])
def test_what_an_unmarked_sd2_file_predicts_is_never_guessed(order):
    sd2 = {MIDDLE: torch.ones(2, 1024)}
    a, marked = model("a", 0, sd2), model("b", 1, sd2 | {"v_pred": torch.zeros(0)})
    genkit("convert", a).refused("a.safetensors does not say", "--prediction")
    genkit("merge", *[a, marked][::order]).refused("a.safetensors does not say", "--prediction")
    assert said(genkit("merge", a, model("c", 2, sd2)).path)[0] is None
    assert said(genkit("convert", a, "-o", "again.safetensors").path)[0] is None
    assert said(genkit("convert", a, "--prediction", "epsilon").path)[0] == "epsilon"


@pytest.mark.parametrize(
    ("share_of_input", "prediction"), [(0, "v_prediction"), (0.9977, "epsilon"), (0.5, None)]
)
def test_an_unmarked_model_is_told_by_running_it_once(monkeypatch, share_of_input, prediction):
    """ε = √ᾱ·v + √(1−ᾱ)·z makes a noise model of the miniature, at the last timestep."""
    predict = Model.predict
    monkeypatch.setattr(families, "known_prediction", lambda checkpoint: None)
    monkeypatch.setattr(
        Model,
        "predict",
        lambda self, z, *rest: (
            (1 - share_of_input**2) ** 0.5 * predict(self, z, *rest) + share_of_input * z
        ),
    )
    run = genkit("generate", "a cat", "-m", "mini", "--steps", 1, "--size", 32, "--json")
    if prediction:
        assert run.record["model"]["prediction"] == prediction
    else:
        run.refused("does not say", "--prediction")


def test_sampling_starts_from_pure_noise_in_either_layout():
    """With SD 1.5's, SDXL's and a single file's scheduler."""
    standard = read_json(genkit("convert", model("a", 1)).path / SCHEDULER)
    published = {k: v for k, v in standard.items() if k != "timestep_spacing"}
    schedules = []
    for config in (standard, published, published | {"timestep_spacing": "leading"}):
        shutil.rmtree("mine", ignore_errors=True)
        put(copy_of_mini() / SCHEDULER, config)
        loaded = Model.load(ModelChoice("mine", device="cpu", dtype=Precision.FP32))
        schedules.append(
            [timesteps(loaded, steps, sampler) for sampler in Sampler for steps in (1, 4, 25)]
        )
    assert schedules[0] == schedules[1] == schedules[2]
    assert {schedule[0] for schedule in schedules[0]} == {999}


def timesteps(loaded, steps, sampler):
    seen = []
    plan = loaded.plan(Sampling(steps=steps, sampler=sampler))
    denoise(loaded, lambda latents, step: seen.append(float(step.timestep)) or latents, plan, 0)
    return seen


def sdxl_with_nan(name, layer):
    pipeline = tiny_pipelines.sdxl()
    for key, values in pipeline.text_encoder.state_dict().items():
        if f"layers.{layer}.mlp.fc1" in key:
            values.view(-1)[0] = torch.nan
    pipeline.save_pretrained(name)
    return name


def test_nan_in_the_layer_that_sdxl_never_reads_is_a_notice():
    sound, spoilt = sdxl_with_nan("sound", None), sdxl_with_nan("spoilt", 1)
    for command in (
        ("convert", spoilt),
        ("merge", spoilt, sound),
        ("merge", sound, spoilt, "--method", "slerp"),
        ("merge", spoilt, spoilt, "--take-finite"),
    ):
        run = genkit(*command)
        assert run.ok.err.count("never read") == 1
        assert all(
            tensor(w).isfinite().all() for w in open_checkpoint(str(run.path)).weights.values()
        )
    assert genkit("diff", sound, spoilt).ok
    draw = "generate", "a cat", "--steps", 1, "-s", 1, "-m"
    assert pixels(genkit(*draw, "spoilt.safetensors").path) == pixels(genkit(*draw, sound).path)
    genkit("convert", sdxl_with_nan("broken", 0)).refused("layers.0.mlp.fc1", "NaN")


def test_take_finite_does_not_advise_itself():
    spoilt = {LAST: torch.full((4,), torch.nan)}
    run = genkit("merge", model("a", 0, spoilt), model("b", 1, spoilt), "--take-finite")
    run.refused(LAST, "NaN")
    assert "--take-finite" not in run.err


def test_a_recipe_from_0_2_0_replays_with_the_spacing_that_it_had():
    put(
        copy_of_mini() / SCHEDULER,
        read_json(Path("mine", SCHEDULER)) | {"timestep_spacing": "leading"},
    )
    draw = "generate", "a cat", "-m", "mine", "-s", 1, "--steps", 3
    old, new = genkit(*draw, "--stored-spacing").path, genkit(*draw).path
    recipe = describe_picture(old)["recipe"]
    del recipe["sampling"]["stored_spacing"]
    Picture(Image.open(old), recipe).save(Path("old.png"))
    assert Image.open(old).tobytes() != Image.open(new).tobytes()
    for picture in ("old.png", new):
        assert genkit("replay", picture, "--json").record["identical"]
