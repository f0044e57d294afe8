import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import diffusers
import huggingface_hub
import pytest
import torch
import transformers
from accelerate import init_empty_weights
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save, save_file

from genkit.checkpoint import configs, families, folder, safetensors_file, single_file
from genkit.checkpoint.dtypes import DTYPES
from genkit.checkpoint.model import Checkpoint, Layout
from genkit.checkpoint.reading import open_checkpoint, read_file
from genkit.checkpoint.weight import CHUNK, Weight
from genkit.diffusion.networks import load_processor, tensor
from genkit.runtime.errors import InputError
from genkit.runtime.models import BUILT_IN
from tests import random_models, tiny_pipelines
from tests.conftest import genkit, needs_shared
from tests.random_models import CONFIGS, KEYS, read_json

_TENSORS = st.dictionaries(
    st.text(min_size=1, max_size=8).filter(lambda key: key != "__metadata__"),
    st.builds(
        lambda dtype, shape: (torch.rand(shape) * 9).to(getattr(torch, DTYPES[dtype].torch_name)),
        st.sampled_from(list(DTYPES)),
        st.lists(st.integers(0, 4), max_size=3),
    ),
    min_size=1,
    max_size=4,
)


def same(a, b):
    return a.keys() == b.keys() and all(
        a[key].dtype == b[key].dtype and torch.equal(a[key].double(), b[key].double()) for key in a
    )


def tensors(name):
    return {key: tensor(weight) for key, weight in open_checkpoint(str(name)).weights.items()}


@given(_TENSORS)
def test_our_reader_and_writer_agree_with_the_library(written):
    Path("theirs").write_bytes(save(written, {"note": "é"}))
    weights, metadata = safetensors_file.read(Path("theirs"))
    assert same({key: tensor(weight) for key, weight in weights.items()}, written)
    safetensors_file.write(Path("ours"), weights, metadata, lambda _: None)
    assert same(load_file("ours"), written) and metadata == {"note": "é"}


@given(st.data())
def test_a_damaged_header_is_refused_or_still_consistent(data):
    sound = save({"a": torch.ones(2, 3), "b": torch.ones(4, dtype=torch.float16)})
    damaged = bytearray(sound)
    damaged[data.draw(st.integers(0, len(sound) - 33))] = data.draw(st.integers(0, 255))
    Path("file").write_bytes(damaged)
    try:
        weights, _ = read_file(Path("file"))
    except InputError:
        return
    assert sum(tensor(weight).nbytes for weight in weights.values()) == 32


@given(st.integers(0, 150))
def test_a_file_cut_anywhere_is_refused(length):
    Path("file").write_bytes(save({"a": torch.ones(40)})[:length])
    with pytest.raises(InputError, match=r"truncated|not a safetensors"):
        read_file(Path("file"))


def test_a_weight_of_several_chunks_reads_whole():
    save_file({"a": torch.arange(2.5 * CHUNK)}, "file")
    assert torch.equal(tensor(read_file(Path("file"))[0]["a"]), torch.arange(2.5 * CHUNK))


def listed(listing):
    """A published single file's header, with no values behind it."""
    entries = read_json(KEYS / f"{listing}.json")
    stored = {key: Weight(e["dtype"], tuple(e["shape"]), iter, key) for key, e in entries.items()}
    file = Checkpoint(listing, Layout.FILE, {f"model/{key}": w for key, w in stored.items()})
    return stored, Checkpoint(listing, Layout.FILE, single_file.unpack(file).weights)


_LISTINGS = {
    "sd15": "SD 1.x", "sd15_full_ema": "SD 1.x", "sd15_inpainting": "SD 1.x inpainting",
    "sd15_pix2pix": "SD 1.x pix2pix", "sd2": "SD 2.x", "sd2_23_layer_clip": "SD 2.x",
    "sd2_inpainting": "SD 2.x inpainting", "sdxl": "SDXL", "sdxl_refiner": "SDXL refiner",
}  # fmt: skip


@needs_shared
@pytest.mark.parametrize("listing", _LISTINGS)
def test_published_keys_fill_diffusers_networks_exactly_and_come_back(listing):
    stored, checkpoint = listed(listing)
    assert families.describe(checkpoint) == _LISTINGS[listing]
    assert {k: w.shape for k, w in single_file.pack(checkpoint).items()} == {
        k: w.shape for k, w in stored.items()
    }
    files = configs.folder_files(checkpoint)
    index = json.loads(files["model_index.json"]())
    assert hasattr(diffusers, index["_class_name"])
    for component in set(checkpoint.components) - {"extra"}:
        config = json.loads(files[f"{component}/config.json"]())
        with init_empty_weights():
            if component.startswith("text"):
                kind = getattr(transformers, index[component][1])
                network = kind(transformers.CLIPTextConfig.from_dict(config))
            else:
                network = getattr(diffusers, index[component][1]).from_config(config)
        ours = {
            k.removeprefix("text_model."): w.shape
            for k, w in checkpoint.component(component).items()
        }
        ours.pop("embeddings.position_ids", None)
        assert ours == {
            k.removeprefix("text_model."): t.shape for k, t in network.state_dict().items()
        }


@needs_shared
@pytest.mark.parametrize("listing", ["sd15", "sd2", "sdxl"])
def test_key_maps_match_an_independent_tools(listing):
    origins = {name: weight.origin for name, weight in listed(listing)[1].weights.items()}
    for single, names in read_json(KEYS / f"keymap_{listing}.json").items():
        assert all(
            origins[name] == single for name in (names if isinstance(names, list) else [names])
        )


@needs_shared
@pytest.mark.parametrize(
    ("listing", "published"), [("sd15", "sd15"), ("sd2", "sd21"), ("sdxl", "sdxl")]
)
def test_derived_configs_say_what_the_published_ones_do(listing, published):
    files = configs.folder_files(listed(listing)[1])
    for component, kind in (
        ("unet", diffusers.UNet2DConditionModel),
        ("vae", diffusers.AutoencoderKL),
    ):
        path = f"{component}/config.json"
        with init_empty_weights():
            ours, theirs = (
                kind.from_config(config).config
                for config in (json.loads(files[path]()), read_json(CONFIGS / published / path))
            )
        differing = {k for k in ours if k[0] != "_" and (ours[k] or 0) != (theirs[k] or 0)}
        assert not differing


@needs_shared
def test_the_derived_tokenizer_is_clips():
    checkpoint = listed("sd15")[1]
    described = Checkpoint("a", Layout.FILE, {}, configs.folder_files(checkpoint))
    ours = load_processor(transformers.CLIPTokenizer, described, "tokenizer")
    theirs = transformers.CLIPTokenizer.from_pretrained(CONFIGS / "sd15" / "tokenizer")
    text = "An astronaut's façade, 猫! hyperrealistically"
    assert ours.get_vocab() == theirs.get_vocab()
    assert ours(text, padding="max_length") == theirs(text, padding="max_length")


@needs_shared
def test_old_clip_keys_are_read_and_current_ones_written():
    assert single_file.pack(listed("sd15_old_clip_keys")[1]).keys() == listed("sd15")[0].keys()


def test_sdxl_round_trips_bit_for_bit_with_its_joined_and_transposed_weights():
    pipeline = tiny_pipelines.sdxl()
    pipeline.save_pretrained("xl")
    stored = load_file(genkit("convert", "xl").path)
    encoder, prefix = pipeline.text_encoder_2.state_dict(), "conditioner.embedders.1.model."
    assert torch.equal(stored[prefix + "text_projection"], encoder["text_projection.weight"].T)
    parts = [
        t for x in "qkv" for k, t in encoder.items() if k.endswith(f"0.self_attn.{x}_proj.weight")
    ]
    assert torch.equal(
        stored[prefix + "transformer.resblocks.0.attn.in_proj_weight"], torch.cat(parts)
    )
    assert same(tensors(genkit("convert", "xl.safetensors").path), tensors("xl"))


def test_the_miniature_draws_the_same_from_either_layout():
    single = genkit("convert", "mini").path
    assert "v_pred" in load_file(single)
    back = genkit("convert", single, "-o", "back").path
    made = [
        genkit("generate", "a cat", "-m", m, "-s", 1, "--steps", 2).path
        for m in ("mini", single, back)
    ]
    assert len({random_models.pixels(path) for path in made}) == 1
    diffusers.DiffusionPipeline.from_pretrained(back)


def test_sharded_fp16_pickled_and_old_folders_read_alike():
    pipeline = diffusers.DiffusionPipeline.from_pretrained(BUILT_IN / "mini", dtype=torch.float16)
    pipeline.save_pretrained("sharded", variant="fp16", max_shard_size="2MB")
    pipeline.save_pretrained("old", safe_serialization=False)
    path = "old/vae/diffusion_pytorch_model.bin"
    renamed = {
        k.replace("to_q", "query").replace("to_out.0", "proj_attn"): t
        for k, t in torch.load(path).items()
    }
    torch.save(renamed, path)
    assert same(tensors("sharded"), tensors("mini")) and same(tensors("old"), tensors("mini"))
    next(Path("sharded/unet").glob("*00002-of*")).unlink()
    genkit("inspect", "sharded").refused("lacks 1 of its shards")


def test_only_one_copy_of_each_component_is_chosen():
    listing = [
        "model_index.json", "v1-5.safetensors", "unet/diffusion_pytorch_model.bin",
        "unet/diffusion_pytorch_model.non_ema.safetensors",
        "unet/diffusion_pytorch_model.safetensors",
        "unet/diffusion_pytorch_model.fp16.safetensors", "text_encoder/pytorch_model.bin",
    ]  # fmt: skip
    assert folder.weight_files(listing) == {
        "unet": ["unet/diffusion_pytorch_model.safetensors"],
        "text_encoder": ["text_encoder/pytorch_model.bin"],
    }


class Callback:
    def __init__(self):
        self.best = torch.tensor(1.0)


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_a_lightning_checkpoint_loads_and_its_code_never_runs():
    state = {key: t.clone() for key, t in load_file(genkit("convert", "mini").path).items()}
    torch.save({"state_dict": state, "callbacks": {Callback: Callback()}, "epoch": 3}, "a.ckpt")
    assert same(tensors("a.ckpt"), tensors("mini.safetensors"))
    torch.save({"state_dict": state, "payload": RunsCode()}, "b.ckpt")
    assert genkit("inspect", "b.ckpt").code in (0, 2)
    assert not Path("ran").exists()


def test_configs_inside_a_file_cannot_write_outside_the_output():
    state = load_file(genkit("convert", "mini").path)
    files = json.loads(safetensors_file.read(Path("mini.safetensors"))[1]["genkit_files"])
    files |= {"../escaped.json": "{}", "../../escaped.json": "{}", "unet/code.py": ""}
    save_file(state, "a.safetensors", {"genkit_files": json.dumps(files)})
    genkit("convert", "a.safetensors", "-o", "deep/er/out").path  # noqa: B018
    assert not [*Path().rglob("escaped.json"), *Path().rglob("*.py")]


def test_a_git_lfs_pointer_and_a_truncated_download_say_so():
    shutil.copytree(BUILT_IN / "mini", "clone")
    path = Path("clone/vae/diffusion_pytorch_model.safetensors")
    path.write_bytes(path.read_bytes()[:-100])
    genkit("merge", "mini", "clone").refused("truncated", str(path))
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    genkit("merge", "mini", "clone").refused("Git LFS", str(path))


@pytest.mark.parametrize("inside", ["", "v2/"])
def test_only_the_needed_files_are_fetched_from_the_hub(monkeypatch, inside):
    wanted = {p.relative_to(BUILT_IN / "mini").as_posix() for p in (BUILT_IN / "mini").rglob("*.*")}
    unwanted = {
        "v1-5-pruned.ckpt",
        "unet/diffusion_pytorch_model.bin",
        "safety_checker/model.safetensors",
        "a.png",
    }
    listing = SimpleNamespace(
        siblings=[SimpleNamespace(rfilename=inside + f) for f in wanted | unwanted]
    )
    asked = []
    Path("v2").symlink_to(BUILT_IN / "mini")
    monkeypatch.setattr(huggingface_hub, "model_info", lambda *_, **__: listing)
    monkeypatch.setattr(
        huggingface_hub,
        "snapshot_download",
        lambda _, allow_patterns: asked.extend(allow_patterns) or ("." if inside else "v2"),
    )
    assert open_checkpoint(f"owner/repo/{inside}", ["unet", "vae", "text_encoder"]).has_unet
    assert set(asked) == {inside + file for file in wanted}


def test_a_default_name_is_never_one_that_means_a_built_in_model():
    assert genkit("convert", genkit("convert", "mini").path).path.name == "mini-copy"
