"""The evidence for docs/families.md: the same commands on each family's tiny random model."""

import copy
import shutil
from pathlib import Path
from unittest import mock

import diffusers
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from diffusers.models.autoencoders.vae import DecoderOutput
from PIL import Image
from safetensors.torch import load_file, save_file

from genkit.diffusion.edit import DiffusionEditor
from genkit.diffusion.settings import Sampling, Size
from genkit.merge import sweep
from genkit.qr.from_prompt import Painter
from genkit.qr.settings import CodeSettings, Guidance
from tests import test_editing_models, test_generate
from tests.conftest import genkit
from tests.people import GREEN, JUMPING
from tests.people import saved as saved_person
from tests.random_models import pixels
from tests.test_adapter_formats import attached
from tests.test_backbones import FAMILIES, by_diffusers, load, photo
from tests.test_generate import distance, left_half
from tests.test_qrart import every_decoder_says
from tests.test_transformer_families import saved

small_qwen, vae_modes = test_editing_models.small_qwen, test_generate.vae_modes

URL = "https://a.example"
# What `by_diffusers` draws.
DRAW = "--steps", 3, "--size", "48x32", "-s", 5, "--dtype", "fp32"
# For each family, our options and diffusers' arguments that mean the same.
ALIKE = {
    "sd2": (("--sampler", "ddim", "--stored-spacing"), {}),
    "sdxl": (("--sampler", "ddim"), {"guidance_scale": 7.5}),
    "sd3": ((), {"guidance_scale": 4.5}),
    "flux1": ((), {}),
    "flux2": ((), {}),
    "qwen_image": ((), {"negative_prompt": " "}),
    "z_image": ((), {}),
    "pixart": ((), {"use_resolution_binning": False, "clean_caption": False}),
}


def drawn(family, model, *options):
    ours, _ = ALIKE[family]
    return Image.open(genkit("generate", "a cat", "-m", model, *DRAW, *ours, *options).path)


def denoiser_of(pipeline):
    return "unet" if "unet" in pipeline.components else "transformer"


def with_parts(pipeline, kind=None, **parts):
    other = (kind or type(pipeline)).from_pipe(pipeline, **parts)
    other.set_progress_bar_config(disable=True)
    return other


def adapted(pipeline, kind):
    """A copy that runs lycoris-lora's own modules, which are also saved under kohya's names."""
    torch.manual_seed(0)
    name, tensors = denoiser_of(pipeline), {}
    network = copy.deepcopy(pipeline.components[name])
    for path, layer in [*network.named_modules()]:
        if path.endswith((".to_v", ".to_out.0", ".img_mod.1", "resnets.0.conv2")):
            prefix = "lora_unet_" if name == "unet" else "lycoris_"
            tensors |= attached(kind, layer, prefix + path.replace(".", "_"), spread=1)
    return with_parts(pipeline, **{name: network}), saved(kind, tensors)


@pytest.mark.parametrize("family", ALIKE)
def test_each_format_of_lora_draws_what_lycoris_does(tiny, family):
    """The transformer families' plain LoRAs are compared with diffusers in test_backbones.py."""
    folder, pipeline = tiny(family)
    plain = by_diffusers(pipeline, **ALIKE[family][1])
    for kind in ("loha", "lokr", "dora", *["locon"] * (family not in FAMILIES)):
        theirs, file = adapted(pipeline, kind)
        expected = by_diffusers(theirs, **ALIKE[family][1])
        assert distance(drawn(family, folder, "--lora", file), expected) <= 1, kind
        assert distance(plain, expected) > 4, kind


def test_qwen_edits_with_a_lora_as_diffusers_does(tiny, small_qwen):
    folder, pipeline = tiny("qwen_image_edit")
    theirs, file = adapted(pipeline, "locon")
    saved_person("a"), saved_person("b", JUMPING, top=GREEN)
    options = "-m", folder, "--lora", file, "--steps", 2, "--dtype", "fp32", "--no-check"
    with mock.patch.object(DiffusionEditor, "edit", autospec=True) as edit:
        edit.side_effect = lambda _, __, references, *rest, **more: references[0]
        assert genkit("pose", "run", "a.png", "--pose", "b.png", *options).ok
    # The command's own editor, on references that diffusers takes as they are.
    ours = edit.call_args.args[0].edit("a hat", [photo(64, 64)], 5)
    call = {"prompt": "a hat", "negative_prompt": " ", "num_inference_steps": 2}
    plain, expected = (
        one(photo(64, 64), generator=torch.Generator().manual_seed(5), **call).images[0]
        for one in (pipeline, theirs)
    )
    assert distance(ours, expected) <= 1 and distance(plain, expected) > 4


def test_sd2_draws_and_redraws_as_diffusers_does_from_a_folder_or_a_file(tiny, vae_modes):
    folder, pipeline = tiny("sd2")
    assert genkit("inspect", folder, "--json").record["architecture"] == "SD 2.x"
    file = genkit("convert", folder, "-o", "sd2.safetensors").path
    assert "cond_stage_model.model.transformer.resblocks.0.attn.in_proj_weight" in load_file(file)
    photo().save("photo.png")
    redraw = with_parts(pipeline, diffusers.StableDiffusionImg2ImgPipeline)
    redrawn = by_diffusers(redraw, image=photo(), strength=2 / 3)
    for model in (folder, file):
        assert distance(drawn("sd2", model), by_diffusers(pipeline)) <= 1
        ours = drawn("sd2", model, "--image", "photo.png", "--strength", 2 / 3)
        assert distance(ours, redrawn) <= 1


def test_sd2_inpaints_and_its_inpainting_model_does_so_as_in_diffusers(tiny, vae_modes):
    original, mask = photo(), left_half((48, 32))
    original.save("photo.png"), mask.save("mask.png")
    for inpaints in (False, True):
        folder, pipeline = tiny("sd2", inpaints=True) if inpaints else tiny("sd2")
        ours = drawn("sd2", folder, "--image", "photo.png", "--mask", "mask.png", "--strength", 1)
        assert np.array_equal((np.array(ours) != np.array(original)).any(-1), np.array(mask) > 0)
    theirs = by_diffusers(pipeline, image=original, mask_image=mask)
    assert distance(ours, Image.composite(theirs, original, mask)) <= 1


@pytest.fixture
def grey_vae(monkeypatch):
    """A random VAE carries nothing to steer by. Here four latents are 2×2 grey pixels."""

    def encode(vae, pixels):
        grey = pixels.mean(1).flatten(0, -3)[:, None]
        mean = 4 * F.pixel_unshuffle(grey, 2)
        moments = torch.cat([mean, mean], 1)
        return moments[:, :, None] if pixels.ndim == 5 else moments  # Qwen's has frames

    def decode(vae, latents, return_dict=True):
        pixels = F.pixel_shuffle(latents.squeeze(2) / 4, 2).repeat(1, 3, 1, 1)
        return DecoderOutput(pixels[:, :, None] if latents.ndim == 5 else pixels)

    for kind in (diffusers.AutoencoderKL, diffusers.AutoencoderKLQwenImage):
        monkeypatch.setattr(kind, "_encode", encode)
        monkeypatch.setattr(kind, "_decode", decode)


@pytest.mark.parametrize("family", ["sd2", "sd3", "flux1", "qwen_image", "z_image"])
@pytest.mark.usefixtures("one_projection", "grey_vae")
def test_steering_mends_most_modules_and_the_code_scans(tiny, family):
    folder = tiny(family)[0]
    options = "-m", folder, "--steps", 3, "--size", 56, "-s", 1, "--dtype", "fp32", "--json"
    made = genkit("qrart", "--url", URL, "--version", 2, "--prompt", "a cat", *options).record
    assert every_decoder_says(made["output"], URL) and made["score"] >= 0.9
    settings = Sampling(steps=3, size=Size(56, 56)), CodeSettings(version=2)
    free = Painter(load(folder), None).paint("a cat", URL, 1, *settings, Guidance(control_scale=0))
    assert made["module_errors"] < 0.05 < 0.25 < free.module_errors


def weights_in(folder):
    """By component. CLIP's keys come with and without a prefix."""
    return {
        file.parent.name: {k.removeprefix("text_model."): t for k, t in load_file(file).items()}
        for file in Path(folder).glob("*/*.safetensors")
    }


def moved(tensors):
    return {k: t + 0.1 * torch.randn_like(t) if t.ndim > 1 else t for k, t in tensors.items()}


def by_hand(a, b, inside=""):
    """What `diff` should say of the tensors whose keys start so."""
    keys = [key for key in a if key.startswith(inside) and a[key].is_floating_point()]
    x, y = (torch.cat([each[key].flatten() for key in keys]).double() for each in (a, b))
    return {
        "distance": pytest.approx(float((y - x).norm() / x.norm()), rel=1e-4),
        "changed": sum(not a[key].equal(b[key]) for key in keys),
        "tensors": len(keys),
    }


@pytest.mark.parametrize("family", [*ALIKE, "qwen_image_edit"])
def test_diff_and_merge_agree_with_arithmetic_and_a_sweeps_cell_is_that_merge(tiny, family):
    folder, pipeline = tiny(family)
    torch.manual_seed(0)
    for file in sorted(Path(shutil.copytree(folder, "b")).glob("*/*.safetensors")):
        save_file(moved(load_file(file)), file)
    a, b, denoiser = weights_in(folder), weights_in("b"), denoiser_of(pipeline)
    found = genkit("diff", folder, "b", "--json").record
    assert found["components"] == {name: by_hand(a[name], b[name]) for name in a}
    assert sum(block["tensors"] for block in found["blocks"].values()) == len(a[denoiser])

    merged = genkit("merge", folder, "b", "--unet", 0.25).path
    blend = {key: tensor.lerp(b[denoiser][key], 0.25) for key, tensor in a[denoiser].items()}
    expected = a | {denoiser: blend}
    torch.testing.assert_close(weights_in(merged), expected)
    found = genkit("diff", folder, merged, "--json").record["components"]
    assert found == {name: by_hand(a[name], expected[name]) for name in a}

    with mock.patch.object(sweep, "labelled_grid", wraps=sweep.labelled_grid) as grid:
        run = genkit("sweep", folder, "b", "--prompt", "a cat", "--x", "unet=0.25", *DRAW)
    if family == "qwen_image_edit":
        run.refused("does not draw a picture from text")
    else:
        cell = genkit("generate", "a cat", "-m", merged, *DRAW).path
        assert run.ok and grid.call_args.args[0][0][0].tobytes() == pixels(cell)


def test_an_unknown_transformer_is_compared_and_converted_as_a_file():
    torch.manual_seed(0)
    modules = "t_embedder.1", "blocks.0.attn.wq", "blocks.1.attn.wq"
    a = {f"net.{module}.weight": torch.randn(6, 6) for module in modules}
    b = moved(a)
    found = genkit("diff", saved("a", a), saved("b", b), "--json").record
    assert found["components"] == {"transformer": by_hand(a, b)}
    assert found["blocks"]["blocks.1"] == by_hand(a, b, "net.blocks.1.")
    half = genkit("convert", "a.safetensors", "--dtype", "bf16", "-o", "half.safetensors").path
    torch.testing.assert_close(load_file(half), {k: t.bfloat16() for k, t in a.items()})
    genkit("convert", "a.safetensors").refused("has no configs", ".safetensors")


def test_two_berts_are_compared_by_layer():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 1, "vocab_size": 20}
    network = transformers.BertForSequenceClassification(
        transformers.BertConfig(**sizes, intermediate_size=8)
    )
    a = network.state_dict()
    b = moved(a)
    network.save_pretrained("a")
    network.save_pretrained("b", state_dict=dict(b))
    found = genkit("diff", "a", "b", "--json").record
    assert found["components"] == {"model": by_hand(a, b)}
    for layer in ("bert.embeddings", "bert.encoder.layer.1", "classifier"):
        assert found["blocks"][layer] == by_hand(a, b, layer)
