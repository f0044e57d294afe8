"""Which ControlNet `qrart --prompt` uses, and steering without one."""

import diffusers
import pytest
import torch
from safetensors.torch import load_file, save_file

from genkit.checkpoint import architectures, families
from genkit.checkpoint.keymap import KeyMap
from genkit.checkpoint.model import ROOT, UNET
from genkit.diffusion.model import Model
from genkit.diffusion.opening import open_model
from genkit.diffusion.settings import ModelChoice, Sampling, Size
from genkit.qr import opening
from genkit.qr.from_prompt import Painter
from genkit.qr.opening import open_controlnet
from genkit.qr.settings import CodeSettings, Guidance
from genkit.runtime.device import Precision
from genkit.runtime.models import BUILT_IN
from tests import random_models, tiny_pipelines
from tests.test_generate import distance

JOB = "a turtle on the beach", "https://example.com", 1


def test_steering_through_x0_alone_leaves_few_wrong_modules(mini):
    painter = Painter(mini, open_controlnet(open_model(mini.choice), "none"))
    steered, free = (
        painter.paint(*JOB, Sampling(steps=5), CodeSettings(), Guidance(control_scale=scale))
        for scale in (None, 0)
    )
    assert steered.module_errors < 0.05 < 0.25 < free.module_errors


def with_original_keys(tensors, model):
    """diffusers' own converter checks this."""
    key_map = KeyMap(families.architecture_of(model).denoiser_table(model.component(UNET)))
    hints = sorted({key.split(".")[2] for key in tensors if "cond_embedding.blocks" in key})
    names = {
        f"controlnet_cond_embedding.blocks.{i}": f"input_hint_block.{2 * int(i) + 2}" for i in hints
    }
    names |= {f"controlnet_down_blocks.{i}": f"zero_convs.{i}.0" for i in range(20)}
    names |= {
        "controlnet_cond_embedding.conv_in": "input_hint_block.0",
        "controlnet_cond_embedding.conv_out": "input_hint_block.14",
        "controlnet_mid_block": "middle_block_out.0",
    }
    original = {}
    for key, tensor in tensors.items():
        module, _, kind = key.rpartition(".")
        old = f"{names[module]}.{kind}" if module in names else key_map.original_key(key)
        original[f"control_model.{old}"] = tensor
    return original


@pytest.mark.parametrize("original_keys", [False, True])
def test_a_single_file_is_the_controlnet_of_its_folder(mini, original_keys):
    model, folder = open_model(mini.choice), BUILT_IN / "mini-controlnet"
    tensors = stored = load_file(folder / "diffusion_pytorch_model.safetensors")
    if original_keys:
        stored = with_original_keys(tensors, model)
        config = random_models.read_json(folder / "config.json")
        converted = diffusers.loaders.single_file_utils.convert_controlnet_checkpoint(
            stored, config
        )
        assert all(converted[key] is tensor for key, tensor in tensors.items())
    save_file(stored, "control.safetensors")
    settings = Sampling(steps=2), CodeSettings(), Guidance(scanning_weight=35)
    from_file, from_folder = (
        Painter(mini, open_controlnet(model, name)).paint(*JOB, *settings).image
        for name in ("control.safetensors", None)
    )
    assert distance(from_file, from_folder) == 0


def test_sdxl_is_given_its_own_qr_monster(monkeypatch):
    pipeline = tiny_pipelines.sdxl()
    pipeline.save_pretrained("xl")
    controlnet = diffusers.ControlNetModel.from_unet(
        pipeline.unet, conditioning_embedding_out_channels=(4, 4, 4)
    )
    torch.nn.init.normal_(controlnet.controlnet_mid_block.weight)
    controlnet.save_pretrained("monster-labs/control_v1p_sdxl_qrcode_monster")
    choice = ModelChoice("xl", device="cpu", dtype=Precision.FP32)
    model = open_model(choice)
    monkeypatch.setattr(opening.families, "architecture_of", lambda _: architectures.SDXL)
    monster = open_controlnet(model)
    assert monster.name == "control_v1p_sdxl_qrcode_monster" and ROOT in monster.components
    painter, sampling = (
        Painter(Model.load(choice, model), monster),
        Sampling(steps=2, size=Size(64, 64)),
    )
    shown, hidden = (
        painter.paint(*JOB, sampling, CodeSettings(), Guidance(control_scale=scale)).image
        for scale in (1, 0)
    )
    assert distance(shown, hidden) > 0
