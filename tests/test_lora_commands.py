"""`lora extract`, `lora merge` and `lora resize`, and what reads their outputs."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import diffusers
import numpy as np
import peft
import pytest
import torch
import transformers
from diffusers.loaders import PeftAdapterMixin
from diffusers.utils import convert_unet_state_dict_to_peft
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from genkit import api
from genkit.checkpoint.adapters import deltas, svd
from genkit.checkpoint.adapters.comparison import compare_adapters
from genkit.checkpoint.adapters.extraction import plan_extraction
from genkit.checkpoint.adapters.metadata import trigger_words
from genkit.checkpoint.adapters.summary import summarise
from genkit.checkpoint.reading import open_checkpoint
from genkit.checkpoint.weight import Weight
from tests import tiny_pipelines
from tests.conftest import fetched, genkit, needs_shared
from tests.test_adapter_formats import baked, header, linear, lycoris
from tests.test_transformer_families import denoiser_folder, denoiser_tensors, saved

QKV = "lora_unet_double_blocks_0_img_attn_qkv"


def weights(model):
    return {n: torch.from_numpy(w.array()) for n, w in open_checkpoint(str(model)).weights.items()}


def changes(model, *loras):
    """What the LoRAs add to each weight."""
    before, total = weights(model), {}
    for lora in loras:
        for name, after in baked(model, lora).items():
            total[name] = total.get(name, 0) + after - before[name]
    return total


def assert_same_changes(ours, theirs):
    """A part of a fused weight that has no change may be stored as zeros."""
    ours, theirs = ({n: t for n, t in each.items() if t.any()} for each in (ours, theirs))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def plain(name, shape, rank=2, halves=("lora_up", "lora_down")):
    up, down = torch.randn(shape[0], rank), torch.randn(rank, shape[1])
    return {f"{name}.{halves[0]}.weight": up, f"{name}.{halves[1]}.weight": down}


def tune(network, rank=lambda n: 1 + n % 3):
    """A change of low rank in each linear layer and convolution."""
    for n, layer in enumerate(network.modules()):
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d):
            rows, columns = len(layer.weight), layer.weight[0].numel()
            change = torch.randn(rows, rank(n)) @ torch.randn(rank(n), columns)
            layer.weight.data += 0.02 * change.view_as(layer.weight)


@settings(max_examples=30)
@given(st.integers(1, 90), st.integers(1, 90), st.integers(1, 12), st.booleans())
def test_truncation_is_the_svds(rows, columns, rank, is_dense):
    random = np.random.default_rng(rows)
    scales = 0.7 ** np.arange(20, dtype=np.float32)
    up, down = (random.standard_normal(s, np.float32) for s in ((rows, 20), (20, columns)))
    matrix = deltas.LowRank(up * 1e3 * scales**2, down / 1e3 / scales[:, None])
    whole = matrix.array()
    if is_dense:
        matrix = deltas.stored(Weight.computed("F32", whole.shape, lambda: whole, ""))
    squares = np.linalg.svd(whole.astype(float), compute_uv=False) ** 2
    result = svd.truncate(matrix, svd.Limit(rank))
    lost = np.square(whole - result.factors.array()).sum()
    assert lost == pytest.approx(squares[rank:].sum(), abs=1e-5 * squares.sum())
    assert result.energy - result.kept == pytest.approx(lost, abs=1e-5 * squares.sum())
    by_energy = svd.truncate(matrix, svd.Limit(energy=0.9)).factors.rank
    assert by_energy == 1 + np.count_nonzero(squares.cumsum() < 0.9 * squares.sum())


def test_an_energy_that_needs_a_high_rank_of_a_matrix_too_large_to_hold(monkeypatch):
    monkeypatch.setattr(svd, "_MOST_HELD", 0)
    whole = np.random.default_rng(0).standard_normal((1000, 150), np.float32)
    matrix = deltas.stored(Weight.computed("F32", whole.shape, lambda: whole, ""))
    factors = svd.truncate(matrix, svd.Limit(energy=0.8)).factors
    assert 0.19 < np.square(whole - factors.array()).sum() / np.square(whole).sum() <= 0.2


@pytest.mark.parametrize(
    "family", ["sd2", "sdxl", "sd3", "flux1", "flux2", "qwen_image", "z_image", "pixart"]
)
def test_diffusers_loads_an_extracted_lora_and_gets_the_fine_tune(family):
    torch.manual_seed(0)
    pipeline = getattr(tiny_pipelines, family)()
    pipeline.save_pretrained("base")
    networks = {
        name: getattr(network, "text_model", network).encoder if "text" in name else network
        for name, network in pipeline.components.items()
        if name in ("unet", "transformer") or type(network).__name__.startswith("CLIPText")
    }
    for network in networks.values():
        tune(network)
    pipeline.save_pretrained("tuned")
    expected = {
        n: {k: t.clone() for k, t in net.state_dict().items()} for n, net in networks.items()
    }
    before = weights("base")
    for name in networks:
        for key, tensor in pipeline.components[name].state_dict().items():
            tensor.copy_(before.get(f"{name}/{key}", before.get(f"{name}/text_model.{key}")))
    made = genkit(
        "lora", "extract", "tuned", "--base", "base", "--energy", 0.99999, "--json"
    ).record
    assert made["kept"] > 0.9999 and made["ranks"]["min"] == 1
    # Merging and resizing find the same names again, with no model to go by.
    added = genkit("lora", "merge", f"{made['output']}:1.5", f"{made['output']}:-0.5").path
    again = genkit("lora", "resize", added, "--rank", 16).path
    assert load_file(again).keys() == load_file(made["output"]).keys()
    if family == "pixart":  # which has no loader of its own
        network = pipeline.transformer
        network.__class__ = type("Adaptable", (type(network), PeftAdapterMixin), {})
        network.load_lora_adapter(again)
        network.fuse_lora()
        network.unload_lora()
    else:
        pipeline.load_lora_weights(again)
        pipeline.fuse_lora(components=list(networks))
        pipeline.unload_lora_weights()
    fused = {name: network.state_dict() for name, network in networks.items()}
    torch.testing.assert_close(fused, expected, atol=2e-3, rtol=0)
    after = weights("tuned")
    torch.testing.assert_close(before | baked("base", again), after, atol=2e-3, rtol=0)


@needs_shared
@pytest.mark.parametrize("listing", ["sd15", "sdxl", "transformers/flux2_transformer_bfl"])
def test_names_at_full_size_are_those_that_comfyui_and_diffusers_look_for(listing):
    """ComfyUI takes a single file's names, and a U-Net's in diffusers too, after a prefix."""
    model = header(listing)
    plan = plan_extraction(model, header(listing))
    held = [name for name, change in plan.changes.items() if change.is_held and change.shape[1:]]
    names = {plan.spelling.name(plan.spelling.target(name)) for name in held}
    stored = {
        re.sub(r"^model\.diffusion_model\.|\.weight$", "", k) for k in model.file_keys.values()
    }
    if not model.has_unet:
        assert names and names <= {f"diffusion_model.{module}" for module in stored}
        return
    unet = {key.removesuffix(".weight") for key in model.component("unet")}
    comfyui = {"lora_unet_" + module.replace(".", "_") for module in stored | unet}
    clip = r"lora_te[12]?_text_model_encoder_layers_\d+_(mlp_fc[12]|self_attn_(q|k|v|out)_proj)"
    assert all(re.fullmatch(clip, name) for name in names - comfyui)
    loader = diffusers.StableDiffusionXLPipeline.lora_state_dict
    tensors = {key: tensor for name in names for key, tensor in plain(name, (1, 1)).items()}
    loaded = loader(tensors, unet_config=SimpleNamespace(layers_per_block=2))[0]
    found = {key.partition(".lora_")[0] for key in convert_unet_state_dict_to_peft(loaded)}
    expected = {name.replace("/", ".").removesuffix(".weight") for name in held}
    assert {m for m in found if m.startswith("unet")} == {
        m for m in expected if m.startswith("unet")
    }


def test_the_share_kept_is_what_baking_gives_back():
    tuned, base = weights("mini-night"), weights("mini")
    result = api.lora_extract("mini-night", "mini", rank=8, keep_diffs=True)
    ours = base | baked("mini", result.save("night.safetensors"))
    left, whole = (
        float(sum((m[n] - tuned[n]).square().sum() for n in tuned)) for m in (ours, base)
    )
    assert result.kept == pytest.approx(1 - left / whole, abs=1e-3)
    assert result.details["components"]["vae"] == {"kept": 0, "cannot_hold": 1}
    run = genkit("lora", "resize", "night.safetensors", "--rank", 8, "--json")
    assert run.record["kept"] == pytest.approx(1 - run.record["cannot_hold"])
    assert f"Kept {run.record['kept']:.1%}" in run.err and "--keep-diffs" in run.err
    assert all(
        re.search(r"\.(alpha|lora_(up|down)\.weight)$", k) for k in load_file(run.record["output"])
    )


def test_a_lora_from_mini_night_draws_night_and_replays_with_both_strengths():
    lora = api.lora_extract("mini-night", "mini", rank=16).save("night.safetensors")
    options = {"model": "mini", "seed": 1, "steps": 4}
    day = api.generate("a cat", **options)
    night = api.generate("a cat", lora={lora: (1, 0.5)}, **options)
    assert np.mean(night.image) < 0.7 * np.mean(day.image)
    assert night.recipe["model"]["loras"] == [
        {"name": "night.safetensors", "strength": 1, "text_strength": 0.5}
    ]
    again = genkit("replay", night.save("night.png"), "--dry-run", "--json").record["command"]
    assert any(re.search(r"night\.safetensors:1\.0+:0\.50+$", word) for word in again)


@pytest.mark.parametrize("kind", ["Bert", "GPT2"])
def test_peft_loads_a_transformers_models_lora_with_its_head(kind):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 20}
    config = getattr(transformers, f"{kind}Config")(**sizes, intermediate_size=8, pad_token_id=0)
    tuned = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    tuned.base_model.save_pretrained("base")
    for parameter in tuned.parameters():
        if parameter.ndim == 2:
            parameter.data += 0.1 * torch.randn(len(parameter), 1) * torch.randn(parameter.shape[1])
    tuned.save_pretrained("tuned")
    made = genkit("lora", "extract", "tuned", "--base", "base", "--rank", 2).path
    smaller = genkit("lora", "resize", made, "--rank", 1, "-o", "small").path
    load, words = (
        transformers.AutoModelForSequenceClassification.from_pretrained,
        torch.tensor([[3, 4]]),
    )
    merged = genkit("merge", "base", "--lora", smaller).path
    for ours in (peft.PeftModel.from_pretrained(load("base"), smaller), load(merged)):
        torch.testing.assert_close(ours.eval()(words).logits, tuned(words).logits)


@pytest.mark.parametrize("family", ["flux1", "flux2"])
def test_trainers_spellings_and_formats_add_up(family):
    torch.manual_seed(0)
    stored, model = denoiser_tensors(family, 0), denoiser_folder(family, 0)
    last, first = "final_layer.adaLN_modulation.1", "single_blocks.1.linear1"
    shapes = {module: stored[f"{module}.weight"].shape for module in (last, first)}
    kohya = plain(QKV, (48, 16)) | {f"{QKV}.alpha": torch.tensor(1.0)}
    kohya |= plain("lora_unet_single_blocks_1_linear1", shapes[first])
    halves = "lora_B", "lora_A"
    split = plain("transformer.transformer_blocks.0.attn.to_k", (16, 16), 3, halves)
    split |= plain("transformer.transformer_blocks.1.attn.add_v_proj", (16, 16), 3, halves)
    lokr, _ = lycoris("lokr", linear(stored[f"{last}.weight"]), f"diffusion_model.{last}")
    loras = [f"{saved('a', kohya)}:0.8", f"{saved('b', split)}:-0.5", saved("c", lokr)]
    exact = genkit("lora", "merge", *loras[:2], "--json").record
    assert exact["kept"] == 1 and exact["ranks"]["max"] == 5
    assert_same_changes(changes(model, exact["output"]), changes(model, *loras[:2]))
    genkit("lora", "merge", *loras).refused("LoKr", "--rank")
    whole = genkit("lora", "merge", *loras, "--rank", 16).path
    assert_same_changes(changes(model, whole), changes(model, *loras))

    a, b = changes(model, "a.safetensors"), changes(model, whole)
    found = compare_adapters(open_checkpoint("a.safetensors"), open_checkpoint(str(whole)))
    norms = [float(sum(t.square().sum() for t in each.values())) ** 0.5 for each in (a, b)]
    assert found.total.norms == pytest.approx(norms, rel=1e-4)
    cosine = float(sum((a[name] * b[name]).sum() for name in a)) / norms[0] / norms[1]
    assert found.total.cosine == pytest.approx(cosine, rel=1e-4)
    assert list(found.blocks) == ["double.0", "double.1", "single.1", "other"]
    assert (found.blocks["single.1"].cosine, found.blocks["other"].cosine) == (
        pytest.approx(1),
        None,
    )


def test_loras_on_different_layers_of_a_custom_unet_merge():
    torch.manual_seed(0)
    shapes = {name: weight.shape for name, weight in open_checkpoint("mini").weights.items()}
    loras = []
    for layer in ("attn1.to_q", "attn2.to_k", "self_attn.q_proj"):
        name = next(name for name in shapes if name.endswith(f"{layer}.weight"))
        module = name.replace("/", ".").removesuffix(".weight")
        loras.append(saved(layer, plain(module, shapes[name], halves=("lora_B", "lora_A"))))
    made = genkit("lora", "merge", *loras).path
    assert_same_changes(changes("mini", made), changes("mini", *loras))


def test_two_deep_loras_compare_on_one_screen():
    torch.manual_seed(0)
    modules = (f"transformer.transformer_blocks.{n}.img_mlp.net.2" for n in range(60))
    file = open_checkpoint(saved("a", {k: t for m in modules for k, t in plain(m, (4, 4)).items()}))
    found = compare_adapters(file, file)
    assert len(found.blocks) == 60 and len(found.lines()) < 20
    assert found.lines()[-1].split()[::3] == ["double.55-59", "1.000"]


def test_a_dora_needs_its_base():
    torch.manual_seed(0)
    stored, model = denoiser_tensors("flux1", 0), denoiser_folder("flux1", 0)
    dora, _ = lycoris("dora", linear(stored["double_blocks.0.img_attn.qkv.weight"]), QKV)
    genkit("lora", "resize", saved("dora", dora), "--rank", 16).refused("DoRA", "--base")
    made = genkit("lora", "resize", "dora.safetensors", "--rank", 16, "--base", model).path
    assert_same_changes(changes(model, made), changes(model, "dora.safetensors"))


def test_an_unknown_familys_loras_merge_under_their_own_names():
    torch.manual_seed(0)
    shapes = {
        "blocks.0.self_attn.q_proj": (6, 6),
        "blocks.0.mlp.layer_1": (8, 6),
        "t_embedder.1": (6, 6),
    }
    model = saved("model", {f"{m}.weight": torch.randn(s) for m, s in shapes.items()}, "net.")
    kohya = plain("lora_unet_blocks_0_self_attn_q_proj", (6, 6))
    dotted = {k: t for m, s in shapes.items() for k, t in plain(f"diffusion_model.{m}", s).items()}
    loras = saved("a", kohya), saved("b", dotted)
    made = genkit("lora", "merge", *loras).path
    assert "diffusion_model.blocks.0.self_attn.q_proj.lora_A.weight" in load_file(made)
    assert_same_changes(changes(model, made), changes(model, *loras))
    other = saved("c", plain("lora_unet_blocks_0_attn_wq", (6, 6)))
    genkit("lora", "merge", loras[0], other).refused("no module in common")


def test_a_batch_redoes_a_merge_whose_lora_changed():
    torch.manual_seed(0)
    jobs = "lora resize ab.safetensors --rank 1 -o small.safetensors\n"
    jobs = "lora merge a.safetensors:0.8:0.3 b.safetensors -o ab.safetensors\n" + jobs
    Path("jobs.txt").write_text(jobs)
    saved("b", plain(QKV, (48, 16)))
    results = set()
    for _ in range(2):
        saved("a", plain(QKV, (48, 16)))
        assert len(genkit("batch", "jobs.txt").paths) == 2
        results.add(Path("small.safetensors").read_bytes())
    assert len(results) == 2


def test_refusals():
    torch.manual_seed(0)
    key = "lora_unet_mid_block_attentions_0_transformer_blocks_0_attn2_to_k"
    sd1, sdxl = (saved(f"{width}", plain(key, (1280, width))) for width in (768, 2048))
    flux, wider = saved("flux", plain(QKV, (48, 16))), saved("wider", plain(QKV, (96, 32)))
    for arguments, words in [
        (["merge", sd1, sdxl], ["SD 1.x", "SDXL", "one family"]),
        (["merge", flux, sd1], ["FLUX.1", "SD 1.x"]),
        (["merge", flux, wider], ["different sizes"]),
        (["merge", flux, f"{flux}:-1"], ["no change"]),
        (["merge", flux, "mini"], ["not a LoRA"]),
        (["resize", flux], ["--rank", "--energy"]),
        (["resize", flux, "--rank", 0], ["--rank"]),
        (["resize", flux, "--energy", 95], ["--energy"]),
        (["resize", flux, "--rank", 1, "-o", flux, "--force"], ["input"]),
        (["extract", "mini", "--base", "mini"], ["same weights"]),
        (["extract", flux, "--base", "mini"], ["not a whole model"]),
    ]:
        genkit("lora", *arguments).refused(*words)
    assert len(list(Path().iterdir())) == 4


def test_trigger_words_travel_and_private_metadata_does_not():
    torch.manual_seed(0)
    tags = {"10_anna_home": {"ohwx woman": 20, " smiling": 7, "/home/anna/x.png": 1}}
    said = {
        "ss_tag_frequency": json.dumps(tags), "ss_sd_model_name": "/home/anna/flux.safetensors",
        "sshs_model_hash": "stale", "modelspec.license": "MIT", "ss_network_dim": "2",
    }  # fmt: skip
    save_file(plain(QKV, (48, 16)), "a.safetensors", said)
    for name, phrase in (("b", "ink, bold lines"), ("c", "blurry")):
        save_file(plain(QKV, (48, 16)), f"{name}.safetensors", {"modelspec.trigger_phrase": phrase})
    loras = {Path("a.safetensors").absolute(): 1, "b.safetensors": 0.5, "c.safetensors": -1}
    made = api.lora_merge(loras, output="all.safetensors").path
    assert summarise(open_checkpoint(str(made))).trigger_words == [
        "ohwx woman",
        "ink",
        "bold lines",
    ]
    text = json.dumps(safe_open(made, "pt").metadata())
    assert "smiling" in text and "MIT" in text
    assert not re.search(rf"anna|stale|ss_network_dim|{Path.cwd().name}", text)


_JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=2),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=1), inner, max_size=2)
    ),
    max_leaves=6,
)


@settings(max_examples=25)
@given(_JSON, _JSON)
def test_any_tags_give_trigger_words_or_none(tags, folders):
    said = {"ss_tag_frequency": json.dumps(tags), "ss_dataset_dirs": json.dumps(folders)}
    assert all(word == word.strip() != "" for word in trigger_words(said))


@pytest.mark.hub
def test_a_lora_from_a_real_fine_tune_classifies_as_it_does():
    base = "distilbert/distilbert-base-uncased"
    tuned = f"{base}-finetuned-sst-2-english"
    base, tuned = fetched(base), fetched(tuned)
    made = api.lora_extract(tuned, base)
    sentences = [
        "a gorgeous, witty film.",
        "dull and far too long.",
        "not bad at all.",
        "hardly a triumph.",
    ]
    words = transformers.AutoTokenizer.from_pretrained(tuned)(
        sentences, padding=True, return_tensors="pt"
    )
    load = transformers.AutoModelForSequenceClassification.from_pretrained
    ours = peft.PeftModel.from_pretrained(load(base), made.save("sst2")).eval()
    with torch.no_grad():
        chances = [model(**words).logits.softmax(1) for model in (ours, load(tuned))]
    torch.testing.assert_close(*chances, atol=0.02, rtol=0)
