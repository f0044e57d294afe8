"""LoCon, LoHa, LoKr, DoRA and extracted LoRAs, against lycoris-lora, peft and real key listings."""

import json
import re

import numpy as np
import peft
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from lycoris.modules.locon import LoConModule
from lycoris.modules.loha import LohaModule
from lycoris.modules.lokr import LokrModule
from safetensors.torch import load_file

from genkit.checkpoint import single_file
from genkit.checkpoint.adapters import deltas
from genkit.checkpoint.adapters.summary import summarise
from genkit.checkpoint.lora import Lora, bake
from genkit.checkpoint.model import Checkpoint, Layout
from genkit.checkpoint.reading import open_checkpoint
from genkit.checkpoint.weight import CHUNK, Weight
from genkit.runtime.errors import InputError
from tests.conftest import genkit, needs_shared
from tests.random_models import KEYS, read_json
from tests.test_transformer_families import denoiser_tensors, saved

FLUX, ANIMA = "flux1_all_in_one", "anima_comfyui"
ON_INPUT = {"weight_decompose": True, "wd_on_out": False}
LYCORIS = {
    "locon": (LoConModule, {}),
    "locon-tucker": (LoConModule, {"use_tucker": True}),
    "dora": (LoConModule, {"weight_decompose": True}),
    "dora-on-input": (LoConModule, ON_INPUT),
    "loha": (LohaModule, {}),
    "loha-tucker-dora": (LohaModule, {"use_tucker": True, **ON_INPUT}),
    "lokr": (LokrModule, {}),
    "lokr-both": (LokrModule, {"decompose_both": True, "rs_lora": True}),
    "lokr-tucker": (LokrModule, {"use_tucker": True, "factor": 4}),
    "lokr-whole": (LokrModule, {"full_matrix": True, "weight_decompose": True}),
}


def attached(kind, layer, name, spread=0.3):
    """The tensors of a trained module, which the layer runs from now on."""
    build, options = LYCORIS[kind]
    module = build(name, layer, lora_dim=2, alpha=3, **options).eval()
    for parameter in module.parameters():
        parameter.data += spread * torch.randn_like(parameter)
    module.apply_to()
    return {f"{name}.{key}": t.detach().contiguous() for key, t in module.state_dict().items()}


def lycoris(kind, layer, name):
    """A trained module's tensors, and the weight that gives the outputs that it does."""
    tensors, shape = attached(kind, layer, name), layer.weight.shape
    with torch.no_grad():  # each input is one entry of the kernel
        weight = layer(torch.eye(shape[1:].numel()).view(-1, *shape[1:])).flatten(1).T
    return tensors, weight.reshape(shape)


def linear(weight):
    layer = torch.nn.Linear(*weight.shape[::-1], bias=False)
    layer.weight.data = weight.float()
    return layer


def baked(model, lora):
    """Each weight that changed, before it is rounded."""
    before = open_checkpoint(str(model))
    after = bake(before, Lora.parse(str(lora))).weights
    return {n: torch.from_numpy(w.array()) for n, w in after.items() if w is not before.weights[n]}


@pytest.mark.parametrize("kind", LYCORIS)
def test_lycoris_modules_bake_as_they_run(kind):
    torch.manual_seed(0)
    layers = {
        "wide": torch.nn.Linear(36, 64, bias=False),
        "square": torch.nn.Linear(36, 36, bias=False),
        "conv": torch.nn.Conv2d(36, 48, 3, bias=False),
        "point": torch.nn.Conv2d(36, 48, 1, bias=False),
    }
    base = {f"{name}.weight": layer.weight.detach().clone() for name, layer in layers.items()}
    trained = {name: lycoris(kind, layer, name) for name, layer in layers.items()}
    adapter = {key: tensor for tensors, _ in trained.values() for key, tensor in tensors.items()}
    for strength in (1, 0.6):  # as in ComfyUI, a strength goes part of the way, also for DoRA
        ours = baked(saved("base", base), f"{saved('adapter', adapter)}:{strength}")
        for name, (_, weight) in trained.items():
            expected = base[f"{name}.weight"].lerp(weight, strength)
            torch.testing.assert_close(ours[f"model/{name}.weight"], expected)


@pytest.mark.parametrize(
    ("family", "modules"),
    [
        ("flux1", ["single_blocks.0.linear1", "final_layer.adaLN_modulation.1"]),
        ("flux2", ["double_blocks.1.txt_attn.qkv", "single_blocks.0.linear2"]),
        ("sd3", ["joint_blocks.0.x_block.attn2.qkv",
                 "joint_blocks.1.context_block.adaLN_modulation.1"]),
        ("qwen_image", ["transformer_blocks.1.img_mlp.net.0.proj"]),
        ("z_image", ["layers.0.attention.qkv"]),
    ],
)  # fmt: skip
def test_every_format_bakes_on_fused_and_swapped_modules(family, modules):
    stored = {key: tensor.float() for key, tensor in denoiser_tensors(family, 0).items()}
    model = saved("model", stored)
    for kind in ("dora", "dora-on-input", "loha", "lokr"):
        torch.manual_seed(0)
        expected, adapter = dict(stored), {}
        for module in modules:
            name, key = "lora_unet_" + module.replace(".", "_"), f"{module}.weight"
            tensors, expected[key] = lycoris(kind, linear(stored[key]), name)
            adapter |= tensors
        file = single_file.pack(bake(open_checkpoint(model), Lora(saved(kind, adapter))))
        torch.testing.assert_close(
            {k: torch.from_numpy(w.array()) for k, w in file.items()}, expected
        )


@pytest.mark.parametrize(
    "config",
    [
        peft.LoraConfig(r=2, lora_alpha=5, use_dora=True, target_modules=["0", "1", "2"]),
        peft.LoHaConfig(r=2, alpha=5, target_modules=["0", "1"], use_effective_conv2d=True),
        peft.LoKrConfig(r=2, alpha=5, target_modules=["0", "1"], decompose_both=True),
        peft.LoKrConfig(r=8, alpha=5, target_modules=["0", "1"], alpha_pattern={"1": 3}),
    ],
)
def test_pefts_dora_loha_and_lokr_bake_as_it_merges_them(config):
    torch.manual_seed(0)
    layers = torch.nn.Linear(36, 36), torch.nn.Conv2d(36, 36, 3), torch.nn.Embedding(9, 6)
    network = torch.nn.Sequential(*layers)
    model = saved("model", network.state_dict())
    wrapped = peft.get_peft_model(network, config)
    for parameter in wrapped.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter) * parameter.requires_grad
    wrapped.save_pretrained("adapter")
    ours, theirs = baked(model, "adapter"), wrapped.merge_and_unload().state_dict()
    assert len(ours) == len(config.target_modules)
    torch.testing.assert_close(ours, {name: theirs[name.removeprefix("model/")] for name in ours})


def test_comfyuis_extracted_lora_changes_biases_norms_and_text_encoders():
    norm = "text_model.final_layer_norm"
    stored = {key: tensor.float() for key, tensor in denoiser_tensors("flux1", 0).items()}
    text = {f"text_encoders.clip_l.transformer.{norm}.weight": torch.ones(3)}
    model = saved("model", stored, "model.diffusion_model.", **text)
    keys = {
        "double_blocks.0.img_attn.qkv.diff_b": "double_blocks.0.img_attn.qkv.bias",
        "single_blocks.0.norm.key_norm.scale.diff": "single_blocks.0.norm.key_norm.scale",
        "final_layer.adaLN_modulation.1.diff": "final_layer.adaLN_modulation.1.weight",
    }  # fmt: skip
    torch.manual_seed(0)
    diffs = {key: torch.randn_like(stored[target]) for key, target in keys.items()}
    text = {f"text_encoders.clip_l.transformer.{norm}.diff": torch.ones(3)}
    adapter = saved("adapter", diffs, "diffusion_model.", **text)
    result = load_file(genkit("merge", model, "--lora", f"{adapter}:0.5:0.25").path)
    for key, target in keys.items():
        expected = stored[target] + 0.5 * diffs[key]
        torch.testing.assert_close(result[f"model.diffusion_model.{target}"], expected)
    assert result[f"text_encoders.clip_l.transformer.{norm}.weight"].tolist() == [1.25] * 3
    genkit("merge", saved("bare", stored), "--lora", adapter).refused("no text_encoder", "PATH:1:0")
    assert genkit("merge", "bare.safetensors", "--lora", f"{adapter}:1:0").path


def test_a_lora_on_the_first_layer_leaves_an_inpainting_models_other_inputs():
    keys = {"input_blocks.0.0.weight": (2, 9, 3, 3), "out.2.weight": (4, 2, 3, 3)}
    model = saved("model", {k: torch.zeros(s) for k, s in keys.items()}, "model.diffusion_model.")
    parts = {"lora_up.weight": torch.ones(2, 2, 1, 1), "lora_down.weight": torch.ones(2, 4, 3, 3)}
    adapter = saved("adapter", parts | {"alpha": torch.tensor(1)}, "lora_unet_conv_in.")
    first = baked(model, adapter)["unet/conv_in.weight"]
    assert first.mean((0, 2, 3)).tolist() == [1] * 4 + [0] * 5


@pytest.mark.parametrize("kind", ["dora", "dora-on-input", "lokr"])
def test_a_weight_of_several_blocks_and_chunks(kind):
    torch.manual_seed(0)
    weight = torch.randn(2 * CHUNK // 300 + 27, 300)
    tensors, expected = lycoris(kind, linear(weight), "layer")
    ours = baked(saved("base", {"layer.weight": weight}), saved("adapter", tensors))
    torch.testing.assert_close(ours["model/layer.weight"], expected, atol=1e-4, rtol=1e-4)


@settings(max_examples=15)
@given(st.integers(1, 70), st.sampled_from([1, 7, 4097, CHUNK // 16 + 1]))
def test_a_weights_blocks_are_its_rows_in_order(rows, columns):
    values = np.arange(rows * columns, dtype=np.float32).reshape(rows, columns)
    blocks = list(deltas.stored(Weight.computed("F32", values.shape, lambda: values, "")).blocks())
    assert {len(block) for block in blocks[:-1]} <= {deltas.block_height(columns)}
    assert np.array_equal(np.vstack(blocks), values)


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ({"lora_unet_a.oft_blocks": (2, 2, 2)}, "OFT"),
        ({"lora_unet_a.a1.weight": (2, 2)}, "GLoRA"),
        ({"lora_unet_a.lora_up.weight": (2, 2)}, "down tensor is missing"),
        ({"a.lora_up.weight": (2, 3), "a.lora_down.weight": (2, 2)}, "(2, 3) and (2, 2)"),
        ({"a.hada_w1_a": (2, 2), "a.hada_w1_b": (2, 2)}, "hada_w2_a tensor is missing"),
        ({"a.lokr_w1": (2, 2), "a.lokr_w2": (1, 1), "a.alpha": (2,)}, "alpha"),
        ({"a.lokr_w1": (2, 2), "a.lokr_w2": (2, 1)}, "it is (4, 2), and model/a.weight is (2, 2)"),
        ({"a.lokr_w1": (2, 2), "a.lokr_w2": (1, 1), "a.dora_scale": (3,)}, "3 DoRA lengths"),
    ],
)
def test_other_and_damaged_adapters_are_refused_by_name(shapes, words):
    adapter = saved("adapter", {key: torch.ones(shape) for key, shape in shapes.items()})
    with pytest.raises(InputError, match=re.escape(words)):
        baked(saved("model", {"a.weight": torch.ones(2, 2)}), adapter)
    assert summarise(open_checkpoint(adapter)).format


@given(
    st.sampled_from(["a", "C:/b.safetensors", "x y/c"]),
    st.lists(st.integers(-1000, 1000).map(lambda n: n / 100), min_size=1, max_size=2),
)
def test_strengths_survive_a_recipe(path, strengths):
    lora = Lora.parse(":".join([path, *map(str, strengths)]))
    assert lora == Lora(path, *strengths)
    assert Lora.parse(Lora.option(path, json.loads(json.dumps(lora.describe())))) == lora
    assert ("text_strength" in lora.describe()) == (len(strengths) == 2)


def header(name, metadata=None):
    entries = read_json(KEYS / f"{name}.json")
    shapes = {key: e["shape"] if isinstance(e, dict) else e for key, e in entries.items()}
    weights = {f"model/{k}": Weight("F16", tuple(s), iter, k) for k, s in shapes.items()}
    return single_file.unpack(Checkpoint(name, Layout.FILE, weights, metadata=metadata or {}))


@needs_shared
@pytest.mark.parametrize(
    ("listing", "model", "summary", "changed"),
    [
        ("flux_lora_kohya", FLUX, ("LoRA", "FLUX.1", "16"), 494),
        ("flux_lora_aitoolkit", FLUX, ("LoRA", "FLUX.1", "16"), 418),
        ("flux_lora_diffusers", FLUX, ("LoRA", "FLUX.1", "32"), 494),
        ("flux_lora_diffusers_base_model", FLUX, ("LoRA", "FLUX.1", "4"), 381),
        ("flux_lora_xlabs", FLUX, ("LoRA", "FLUX.1", "16"), 24),
        ("flux_dora_onetrainer", FLUX, ("DoRA", "FLUX.1", "4"), 506),
        ("flux_control_lora", FLUX, ("FLUX.1 Control LoRA", "FLUX.1", "64-128"), "control p"),
        # These listings have real names, and made-up shapes that are not their weights'.
        ("anima_lora_kohya", ANIMA, ("LoRA", None, "8"), r"^3 of the 11 .* is \(2048, 1024\)"),
        ("anima_lora_peft", ANIMA, ("LoRA", None, "8"), r"^2 of the 6 .* is \(2048, 1024\)"),
        ("flux_lokr_bfl", FLUX, ("LoKr", "FLUX.1 or FLUX.2", ""), r"it is \(1024, 3072\)"),
        ("anima_lora_lokr", ANIMA, ("LoKr + DoRA", None, ""), r"it is \(16384, 16384\)"),
        # And these are for other models.
        ("krea2_lora_kohya", ANIMA, ("LoRA", None, "32"), "40 of the 40"),
        ("qwen_image_lora_kohya", ANIMA, ("LoKr", "Qwen-Image", ""), "8 of the 8"),
    ],
)  # fmt: skip
def test_published_transformer_adapters(listing, model, summary, changed, monkeypatch):
    adapter, before = header(f"transformers/{listing}"), header(f"transformers/{model}")
    found = summarise(adapter)
    assert (found.format, found.family, found.rank) == summary
    monkeypatch.setattr("genkit.checkpoint.adapters.reading.open_checkpoint", lambda _: adapter)
    if isinstance(changed, str):
        with pytest.raises(InputError, match=changed):
            bake(before, Lora(listing))
    else:
        after = bake(before, Lora(listing)).weights
        assert sum(after[name] is not weight for name, weight in before.weights.items()) == changed


@needs_shared
@pytest.mark.parametrize(
    ("listing", "kind", "family", "components"),
    [
        ("lora_sd15_kohya", "LoRA", "SD 1.x", {"text_encoder": 72, "unet": 192}),
        ("lora_sdxl_locon_derived", "LoCon", "SDXL",
         {"text_encoder": 72, "text_encoder_2": 192, "unet": 788}),
    ],
)  # fmt: skip
def test_a_unets_adapter_is_known_by_its_shapes_whatever_it_says(listing, kind, family, components):
    found = summarise(header(listing, {"ss_base_model_version": "sd_v2"}))
    assert (found.format, found.family, found.components) == (kind, family, components)
