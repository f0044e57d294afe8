"""The transformer families on tiny random models, with diffusers' pipelines as the oracle."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from genkit.checkpoint import single_file
from genkit.checkpoint.lora import Lora
from genkit.checkpoint.reading import open_checkpoint
from genkit.diffusion.backbones import family_for, load_backbone
from genkit.diffusion.backbones.base import Start
from genkit.diffusion.generate import generate
from genkit.diffusion.networks import tensor
from genkit.diffusion.opening import check_generation
from genkit.diffusion.pixels import from_image
from genkit.diffusion.settings import InitImage, ModelChoice, Sampler, Sampling, Size
from genkit.merge import sweep
from genkit.merge.axes import Axis
from genkit.merge.settings import MergeSettings
from genkit.qr.from_prompt import Painter
from genkit.qr.opening import open_controlnet
from genkit.qr.settings import CodeSettings, Guidance, Method
from genkit.runtime import memory
from genkit.runtime.device import Precision
from genkit.runtime.errors import GenkitError, InputError
from tests import test_model_files
from tests.test_generate import distance

FAMILIES = ["flux1", "flux2", "qwen_image", "z_image", "sd3"]
hub = test_model_files.hub

SMALL = Sampling(steps=3, size=Size(48, 32))


def choose(name, **more):
    return ModelChoice(str(name), **{"device": "cpu", "dtype": Precision.FP32} | more)


def load(name, **more):
    choice = choose(name, **more)
    return load_backbone(choice, check_generation(choice, Sampling()))


def drawn(name, **more):
    return generate(load(name, **more), "a cat", 5, SMALL).image


def by_diffusers(pipeline, **more):
    frame = {"width": 48, "height": 32, "num_inference_steps": 3}
    generator = torch.Generator().manual_seed(5)
    return pipeline(prompt="a cat", generator=generator, **frame, **more).images[0]


def photo(width=48, height=32):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


@pytest.mark.parametrize(
    ("family", "variant", "ours", "theirs"),
    [
        ("flux1", {}, {}, {}),
        ("flux1", {"guidance_embeds": False}, {}, {}),
        ("flux2", {}, {}, {}),
        ("flux2", {"is_distilled": True}, {}, {"guidance_scale": 1}),
        ("qwen_image", {}, {"negative": "fog"}, {"negative_prompt": "fog"}),
        ("z_image", {}, {"negative": "fog"}, {"negative_prompt": "fog"}),
        ("z_image", {"shift": 3.0}, {}, {"guidance_scale": 0}),
        ("sd3", {}, {"negative": "fog"}, {"negative_prompt": "fog", "guidance_scale": 4.5}),
        ("pixart", {}, {"negative": "fog"},
         {"negative_prompt": "fog", "use_resolution_binning": False, "clean_caption": False}),
    ],
)  # fmt: skip
def test_the_same_picture_as_diffusers(tiny, family, variant, ours, theirs):
    folder, pipeline = tiny(family, **variant)
    picture = generate(load(folder), "a cat", 5, replace(SMALL, **ours)).image
    assert distance(picture, by_diffusers(pipeline, **theirs)) <= 1
    assert np.array(picture).std() > 5


@pytest.mark.parametrize("family", FAMILIES)
def test_a_fixed_x0_is_reached_from_the_right_noise_level(tiny, family):
    model = load(tiny(family)[0])
    plan, wanted, seen = model.plan(SMALL), model.encode(from_image(photo())), []

    def hold(x0, done):
        seen.append((x0, done))
        return wanted

    torch.testing.assert_close(model.sample("a cat", plan, 1, edit_x0=hold), wanted)
    # Held from pure noise, the latents are where img2img starts, so the predictions agree.
    model.sample("a cat", plan, 1, Start(wanted, 1 / 3), hold)
    assert [done for _, done in seen] == [1 / 3, 2 / 3, 1, 1]
    torch.testing.assert_close(seen[3][0], seen[2][0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_decoding_undoes_the_scaling_of_encoding(tiny, family):
    folder, pipeline = tiny(family)
    model, pixels = load(folder), from_image(photo())
    frames = pixels[:, :, None] if family == "qwen_image" else pixels
    expected = pipeline.vae(2 * frames - 1).sample.view_as(pixels) / 2 + 0.5
    torch.testing.assert_close(model.decode(model.encode(pixels)), expected, atol=1e-4, rtol=0)


def test_a_mask_keeps_the_rest_of_the_picture_at_its_own_size(tiny):
    original, mask = photo(51, 35), Image.new("L", (51, 35))
    mask.paste(255, (10, 5, 30, 25))
    init_image = InitImage(original, 0.7, mask)
    picture = generate(load(tiny("flux1")[0]), "a cat", 1, Sampling(steps=2), init_image).image
    changed = (np.array(picture) != np.array(original)).any(-1)
    assert np.array_equal(changed, np.array(mask) > 0)


@pytest.mark.parametrize(
    ("family", "variant", "steps", "guidance"),
    [
        ("flux1", {}, 28, 3.5),
        ("flux1", {"guidance_embeds": False}, 4, 1),
        ("flux2", {"is_distilled": True}, 4, 1),
        ("z_image", {"shift": 3.0}, 8, 1),
        ("pixart", {}, 20, 4.5),
    ],
)
def test_each_variant_has_its_own_defaults(tiny, family, variant, steps, guidance):
    opened = check_generation(choose(tiny(family, **variant)[0]), Sampling())
    plan = family_for(opened).plan(Sampling())
    assert (plan.steps, plan.guidance) == (steps, guidance)


@pytest.mark.parametrize(
    ("family", "variant", "sampling", "words"),
    [
        ("flux1", {}, Sampling(negative="fog"), "no negative prompt"),
        ("flux1", {}, Sampling(sampler=Sampler.DDIM), "--sampler"),
        ("flux1", {}, Sampling(size=Size(34, 32)), "multiple of 4"),
        ("flux2", {"is_distilled": True}, Sampling(guidance=4), "without guidance"),
        ("z_image", {"shift": 3.0}, Sampling(negative="fog"), "no effect"),
        ("qwen_image", {}, Sampling(steps=1), "--steps 2"),
        ("sd3", {}, Sampling(negative="(fog:1.2)"), "no prompt weights"),
    ],
)
def test_what_a_family_would_ignore_is_refused(tiny, family, variant, sampling, words):
    with pytest.raises(InputError, match=words):
        check_generation(choose(tiny(family, **variant)[0]), sampling)


@pytest.mark.parametrize("family", [*FAMILIES, "pixart"])
def test_a_prompt_is_neither_cut_nor_stripped_of_its_weights(tiny, family):
    model = load(tiny(family)[0])
    for prompt, words in (("a cat " * 200, "tokens"), ("a (red:1.3) cat", "weights")):
        with pytest.raises(InputError, match=words):
            generate(model, prompt, 1, SMALL)


def test_sd3_reads_past_its_usual_length(tiny):
    model, start = load(tiny("sd3")[0]), "a cat " * 50
    one, other = (model.sample(start + end, model.plan(SMALL), 1) for end in ("red", "tan"))
    assert not torch.equal(one, other)


def test_a_small_machine_holds_one_stage_at_a_time(tiny, monkeypatch):
    folder, pipeline = tiny("flux2")
    sizes = [4 * sum(t.numel() for t in n.state_dict().values())
             for n in (pipeline.vae, pipeline.text_encoder, pipeline.transformer)]  # fmt: skip
    expected = drawn(folder)
    monkeypatch.setattr(memory, "host_bytes", lambda: (sum(sizes) - min(sizes[1:]) / 2) / 0.85)
    model = load(folder)
    assert distance(generate(model, "a cat", 5, SMALL).image, expected) == 0
    assert "transformer" in model.loader.loaded and "text_encoder" not in model.loader.loaded


@pytest.mark.parametrize("family", ["flux1", "z_image"])  # latents in bf16, and in fp32
def test_half_precision_starts_from_the_same_noise(tiny, family):
    full, half = (drawn(tiny(family)[0], dtype=dtype) for dtype in (Precision.FP32, Precision.BF16))
    assert np.abs(np.array(full, int) - np.array(half, int)).mean() < 3


def test_the_hub_sends_only_what_is_needed_and_nothing_for_a_model_too_large(
    tiny,
    hub,
    monkeypatch,
):
    shutil.rmtree("remote")
    shutil.copytree(tiny("flux1")[0], "remote")
    Path("remote/flux1-dev.safetensors").touch()
    header = SimpleNamespace(parameter_count={"BF16": 10**13})
    monkeypatch.setattr(huggingface_hub, "parse_safetensors_file_metadata", lambda *_, **__: header)
    with pytest.raises(InputError, match="GB of memory"):
        check_generation(choose("owner/flux"), Sampling())
    assert not [file for file in hub if file.endswith(".safetensors")]

    header.parameter_count["BF16"] = 1000
    model = load("owner/flux", components=(("vae", str(tiny("flux1")[0] / "vae")),))
    fetched = {file.partition("/")[0] for file in hub if file.endswith(".safetensors")}
    assert fetched == {"text_encoder", "text_encoder_2", "transformer"}
    picture = generate(model, "a cat", 5, SMALL)
    assert distance(picture.image, drawn(tiny("flux1")[0])) == 0
    assert [origin["name"] for origin in picture.recipe["model_files"]] == ["owner/flux", "vae"]


def test_an_unfetchable_model_is_not_answered_with_the_miniature(monkeypatch):
    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr(huggingface_hub, "model_info", offline)
    with pytest.raises(GenkitError, match="Cannot fetch") as error:
        check_generation(choose("black-forest-labs/FLUX.1-dev"), Sampling())
    assert "mini" not in str(error.value)


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"transformer": ["mine", "Mine"]}, "runs no code"),
        ({"_class_name": ["mine", "Mine"]}, "runs no code"),
        ({"_class_name": "WanPipeline"}, "from text alone"),
    ],
)
def test_no_code_runs_from_a_folder(tiny, entries, words):
    folder = Path(shutil.copytree(tiny("pixart")[0], "custom"))
    for place in (folder, folder / "transformer"):
        (place / "mine.py").write_text("open('ran', 'w')")
    index = folder / "model_index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | entries))
    with pytest.raises(InputError, match=words):
        drawn(folder)
    assert not Path("ran").exists()


def test_an_unknown_pipeline_refuses_a_picture_to_start_from(tiny):
    with pytest.raises(InputError, match="only draw from text"):
        check_generation(choose(tiny("pixart")[0]), Sampling(), InitImage(photo()))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_lora_gives_what_diffusers_gives(tiny, family):
    folder, pipeline = tiny(family)
    generator, tensors = torch.Generator().manual_seed(0), {}
    for name, layer in pipeline.transformer.named_modules():
        if name.endswith(".to_v"):
            for half, shape in (("A", (2, layer.in_features)), ("B", (layer.out_features, 2))):
                key = f"transformer.{name}.lora_{half}.weight"
                tensors[key] = torch.randn(shape, generator=generator)
    save_file(tensors, "style.safetensors")
    guidance = {"guidance_scale": 4.5} if family == "sd3" else {}
    guidance |= {"negative_prompt": " "} if family == "qwen_image" else {}
    pipeline.load_lora_weights("style.safetensors", adapter_name="style")
    pipeline.set_adapters("style", 0.5)
    expected = by_diffusers(pipeline, **guidance)
    pipeline.unload_lora_weights()
    assert distance(drawn(folder, loras=(Lora("style.safetensors", 0.5),)), expected) <= 1
    assert distance(by_diffusers(pipeline, **guidance), expected) > 1

    save_file({k.replace("to_v", "to_w"): t for k, t in tensors.items()}, "other.safetensors")
    with pytest.raises(InputError, match="do not fit"):
        load(folder, loras=(Lora("other.safetensors"),))


def write_single_file(folder, path, components):
    """Under the original keys, and without configs, as such files are published."""
    checkpoint = open_checkpoint(str(folder), components)
    stored = single_file.pack(checkpoint)
    save_file({key: tensor(weight).contiguous() for key, weight in stored.items()}, path)
    return path


@pytest.mark.parametrize("family", FAMILIES)
def test_a_single_file_draws_what_its_folder_does(tiny, family):
    folder = tiny(family)[0]
    file = write_single_file(folder, "denoiser.safetensors", ["transformer"])
    with pytest.raises(InputError, match=r"--component base=\S+/\S+"):
        load(file)
    assert distance(drawn(file, components=(("base", str(folder)),)), drawn(folder)) == 0


def test_components_may_be_folders_or_files_and_are_recorded(tiny):
    folder = tiny("flux1")[0]
    file = write_single_file(folder, "all.safetensors", ["transformer", "vae"])
    shutil.copyfile(folder / "text_encoder_2" / "model.safetensors", "t5.safetensors")
    named = ("text_encoder", str(folder / "text_encoder")), ("text_encoder_2", "t5.safetensors")
    picture = generate(load(file, components=named), "a cat", 5, SMALL)
    assert distance(picture.image, drawn(folder)) == 0
    assert picture.recipe["model"]["components"] == {
        "text_encoder": "text_encoder",
        "text_encoder_2": "t5.safetensors",
    }
    assert str(folder.parent) not in json.dumps(picture.recipe)
    for components, words in (
        (named[:1], "has no text_encoder_2"),
        ((*named, ("clip", "t5.safetensors")), "no component called 'clip'"),
        ((named[0], ("text_encoder_2", file)), "no weights for its text_encoder_2"),
        ((("base", str(tiny("sd3")[0])),), "same family"),
        ((("base", str(tiny("flux1", guidance_embeds=False)[0])),), "does not fit"),
        ((("base", str(folder)), ("text_encoder", "t5.safetensors")), "does not fit"),
    ):
        with pytest.raises(InputError, match=words):
            drawn(file, components=components)


def test_a_file_with_its_components_fetches_only_configs(tiny, hub):
    folder = tiny("z_image")[0]
    shutil.rmtree("remote")
    shutil.copytree(folder, "remote")
    file = write_single_file(folder, "turbo.safetensors", ["transformer", "vae"])
    shutil.copyfile(folder / "text_encoder" / "model.safetensors", "qwen.safetensors")
    model = load(file, components=(("text_encoder", "qwen.safetensors"),))
    assert model.plan(Sampling()).steps == 8
    assert (
        distance(generate(model, "a cat", 5, replace(SMALL, guidance=5)).image, drawn(folder)) == 0
    )
    assert hub and not [sent for sent in hub if sent.endswith(".safetensors")]


def test_a_folder_is_not_replaced_by_a_base(tiny):
    with pytest.raises(InputError, match="is a folder"):
        load(tiny("flux1")[0], components=(("base", str(tiny("flux1", guidance_embeds=False)[0])),))


def test_a_sweeps_ends_are_the_two_models(tiny, monkeypatch):
    folder, cells = tiny("z_image")[0], []
    path = Path(shutil.copytree(folder, "other"), "transformer/diffusion_pytorch_model.safetensors")
    save_file({key: 1.3 * tensor for key, tensor in load_file(path).items()}, path)
    monkeypatch.setattr(sweep, "labelled_grid", lambda rows, *_: cells.extend(rows[0]))
    axes = [Axis.parse("--x", "unet=0,1")]
    grid = sweep.Sweep([str(folder), "other"], MergeSettings(), choose(folder), axes)
    grid.draw("a cat", 5, SMALL)
    assert distance(cells[0], drawn(folder)) == distance(cells[1], drawn("other")) == 0
    assert distance(*cells) > 0


def test_qr_art_runs_on_a_family_without_a_controlnet(tiny):
    choice = choose(tiny("flux2", is_distilled=True)[0])
    opened = check_generation(choice, Sampling())
    painter = Painter(load_backbone(choice, opened), open_controlnet(opened))
    job = "a cat", "https://example.com", 1, Sampling(steps=2, size=Size(64, 64)), CodeSettings()
    painting = painter.paint(*job, Guidance())
    assert distance(painting.image, painting.first_stage) > 0
    with pytest.raises(InputError, match="needs a ControlNet"):
        painter.paint(*job, Guidance(Method.CONTROLNET))
    with pytest.raises(InputError, match="--controlnet is for"):
        open_controlnet(opened, "mini-controlnet")
