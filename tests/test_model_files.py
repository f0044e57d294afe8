"""What a merge may replace, what travels with it, and what is fetched."""

import cProfile
import json
import pstats
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import diffusers
import huggingface_hub
import pytest
import torch
import transformers
from huggingface_hub import constants
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import genkit as package
from genkit.checkpoint import privacy, safetensors_file
from genkit.checkpoint.reading import open_checkpoint
from genkit.diffusion.opening import open_model
from genkit.diffusion.settings import DEFAULT_MODEL, ModelChoice
from genkit.runtime import models
from genkit.runtime.device import Precision
from genkit.runtime.models import BUILT_IN
from tests.conftest import genkit
from tests.random_models import read_json, snapshot
from tests.test_checkpoint import same, tensors
from tests.test_merge import model
from tests.test_merge_transformers import bert

SECRET = "hush-hush"


def put(path, content=SECRET):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content))


def put_weights(path, **state):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    save_file(state or {SECRET: torch.ones(2)}, path)


def update(path, **entries):
    put(path, read_json(Path(path)) | entries)


def copy_of_mini(name="mine"):
    return Path(shutil.copytree(BUILT_IN / "mini", name))


def contents(root):
    paths = [root] if root.is_file() else root.rglob("*")
    return {str(path.relative_to(root)): path.read_bytes() for path in paths if path.is_file()}


def leaks(root):
    return [
        name for name, data in contents(root).items() if SECRET.encode() in name.encode() + data
    ]


@pytest.mark.parametrize("is_a_model", [False, True])
@pytest.mark.parametrize("place", ["a", "x/y/a", "unet/old"])
def test_force_never_deletes_a_model_further_down(is_a_model, place):
    root = copy_of_mini("models") if is_a_model else Path("models")
    copy_of_mini(root / place)
    before = contents(root)
    genkit("merge", "mini", "mini-night", "-o", "models/", "--force").refused(place)
    assert contents(root) == before


@pytest.mark.parametrize(
    "other",
    ["model.safetensors", "unet/model.safetensors", "backup/diffusion_pytorch_model.safetensors"],
)
@pytest.mark.parametrize("is_a_model", [False, True])
def test_force_never_deletes_other_weights_with_a_usual_name(other, is_a_model):
    root = copy_of_mini("models") if is_a_model else Path("models")
    put_weights(root / other)
    genkit("convert", "mini", "-o", root, "--force").refused(other)


def test_force_sees_a_stranger_among_many_folders():
    root = copy_of_mini("out")
    for number in range(1100):
        (root / str(number)).mkdir()
    put(root / "unet/deep/notes.txt")
    genkit("convert", "mini", "-o", root, "--force").refused("notes.txt")


def test_force_replaces_one_model_with_its_shards_and_variants():
    network = transformers.BertModel.from_pretrained(bert("a", transformers.BertModel, 1))
    network.save_pretrained("out", max_shard_size="2KB")
    network.save_pretrained("out", variant="fp16")
    assert same(tensors(genkit("convert", "mini", "-o", "out", "--force").path), tensors("mini"))


def flux(name, value):
    index = {"_class_name": "FluxPipeline", "scheduler": ["diffusers", "FlowMatchEuler"]}
    for component in ("transformer", "vae"):
        index[component] = ["diffusers", "Network"]
        put(f"{name}/{component}/config.json", {"_class_name": "Network"})
        weights = {"blocks.0.weight": torch.full((2,), float(value))}
        put_weights(f"{name}/{component}/diffusion_pytorch_model.safetensors", **weights)
    put(f"{name}/model_index.json", index)
    scheduler = {"_class_name": "FlowMatchEulerDiscreteScheduler"}
    put(f"{name}/scheduler/scheduler_config.json", scheduler)
    return name


def test_another_pipeline_is_never_written_without_its_denoiser():
    a, b, good = flux("a", 0), flux("b", 4), Path(model("good", 1))
    before = good.read_bytes()
    for command in (("convert", a), ("merge", a, b)):
        genkit(*command, "-o", good, "--force").refused("transformer", "FluxPipeline", "folder")
    assert good.read_bytes() == before
    result = genkit("merge", a, b, "--ratio", 0.25).path
    assert tensors(result)["transformer/blocks.0.weight"].tolist() == [1, 1]
    assert genkit("inspect", result, "--json").record["prediction"] == "flow"
    Path("a/transformer/diffusion_pytorch_model.safetensors").rename("a/transformer/q8.gguf")
    genkit("convert", a, "-o", "folder").refused("no weights for its transformer")


def test_a_second_network_beside_a_unet_is_not_left_out():
    root = copy_of_mini()
    update(root / "model_index.json", movq=["diffusers", "VQModel"])
    put_weights(root / "movq/diffusion_pytorch_model.safetensors")
    genkit("convert", root).refused("movq")


def test_a_vae_that_a_folder_gains_is_in_its_index():
    shutil.rmtree(copy_of_mini() / "vae")
    result = genkit("merge", genkit("convert", "mine", "-o", "bare").path, "mini-night").path
    assert diffusers.DiffusionPipeline.from_pretrained(result).vae is not None


@pytest.mark.parametrize("output", ["out", "out.safetensors"])
@pytest.mark.parametrize("command", [("convert", "mine"), ("merge", "mine", "mini-night")])
def test_only_what_the_components_need_travels(command, output):
    root = copy_of_mini()
    for stray in (
        "notes.txt", "train_args.json", "config.json", "vocab.txt", "LICENSE-notes", "unet/log.txt",
        "dataset/001.txt", "dataset/config.json", "tokenizer/train_config.json", "vae/vocab.json",
    ):  # fmt: skip
        put(root / stray, {"note": SECRET})
    put_weights(root / "checkpoint-500/model.safetensors")
    put_weights(root / "unet/model.safetensors")
    home = f"/home/{SECRET}/run"
    update(root / "model_index.json", _name_or_path=home)
    update(root / "unet/config.json", _name_or_path=f"clients/{SECRET}")
    update(root / "text_encoder/config.json", nested={"init": f"C:\\Users\\{SECRET}"})
    update(root / "scheduler/scheduler_config.json", trained_on=[home])
    update(root / "tokenizer/tokenizer_config.json", tokenizer_file=home, use_auth_token=SECRET)
    result = genkit(*command, "-o", output).path
    assert not leaks(result)
    assert genkit("generate", "a cat", "-m", result, "--steps", 1).path


def test_a_transformers_folder_keeps_its_modules_and_labels_and_no_more():
    root = Path(bert("a", transformers.BertModel, 1, id2label={0: "/m/09x0r", 1: "/a/b/c"}))
    update(root / "config.json", _name_or_path=f"/home/{SECRET}/a")
    put(root / "modules.json", [{"path": ""}, {"path": "1_Pooling"}])
    put(root / "1_Pooling/config.json", {"pooling_mode_mean_tokens": True})
    put(root / "vocab.txt", "a\nb\n")
    wanted = contents(root).keys()
    for stray in ("trainer_state.json", "10_photos/config.json", "adapter_config.json"):
        put(root / stray)
    result = genkit("convert", genkit("convert", root).path, "-o", "back").path
    assert contents(result).keys() == wanted and not leaks(result)
    assert read_json(result / "config.json")["id2label"] == {"0": "/m/09x0r", "1": "/a/b/c"}


def test_a_picture_names_no_stray_file_of_its_model():
    put(copy_of_mini() / f"{SECRET}.txt")
    assert not leaks(genkit("generate", "a cat", "-m", "mine", "--steps", 1).path)


def test_inspect_lists_what_an_older_file_carries_and_convert_cleans_it():
    path = genkit("convert", "mini").path
    metadata = safe_open(path, "pt").metadata()
    files = json.loads(metadata["genkit_files"]) | {"dataset/001.txt": SECRET}
    config = json.loads(files["unet/config.json"]) | {"_name_or_path": f"/home/{SECRET}/a"}
    files["unet/config.json"] = json.dumps(config)
    save_file(load_file(path), "old.safetensors", metadata | {"genkit_files": json.dumps(files)})
    found = genkit("inspect", "old.safetensors", "--json").record
    assert (
        found["carries_unneeded"] == ["dataset/001.txt"] and "vae/config.json" in found["carries"]
    )
    assert found["private_entries"] == {"unet/config.json: _name_or_path": f"/home/{SECRET}/a"}
    assert "dataset/001.txt" in genkit("inspect", "old.safetensors").ok.out
    clean = genkit("convert", "old.safetensors", "-o", "clean.safetensors").path
    assert not leaks(clean) and same(tensors(clean), tensors(path))
    put(copy_of_mini() / "notes.txt")
    assert genkit("inspect", "mine", "--json").record["carries_unneeded"] == ["notes.txt"]


def test_planning_a_merge_is_linear_in_its_tensors():
    def calls(count):
        for name in "ab":
            put_weights(f"{name}.safetensors", **{f"m.{n}.w": torch.ones(1) for n in range(count)})
        with cProfile.Profile() as profile:
            assert genkit("merge", "a.safetensors", "b.safetensors", "--dry-run").ok
        return pstats.Stats(profile).total_calls

    _, small, medium, large = map(calls, (200, 200, 600, 1000))  # the first warms caches
    assert large - medium < 1.1 * (medium - small)


def test_a_header_over_the_limit_is_named_as_the_cause(monkeypatch):
    with Path("big.safetensors").open("wb") as file:
        file.write((100_000_008).to_bytes(8, "little") + b'{"__metadata__"')
        file.truncate(100_000_016)
    genkit("inspect", "big.safetensors").refused("header of 100,000,008 bytes", "100 MB")
    monkeypatch.setattr(safetensors_file, "MAX_HEADER_BYTES", 80_000)  # over each of mini's files'
    genkit("convert", "mini", "-o", "out.safetensors").refused("header would have")
    assert not Path("out.safetensors").exists()


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A hub whose every repository is the folder `remote`. Returns the files that it has sent."""
    remote, sent, download = copy_of_mini("remote"), [], huggingface_hub.snapshot_download
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))

    def model_info(*_, **__):
        return SimpleNamespace(siblings=[SimpleNamespace(rfilename=f) for f in contents(remote)])

    def snapshot_download(repository, allow_patterns=(), **options):
        if options.get("local_files_only"):
            return download(repository, **options)
        root = snapshot(tmp_path / "hub", repository)
        for file in allow_patterns:
            if not (root / file).exists():
                (root / file).parent.mkdir(parents=True, exist_ok=True)
                sent.append(file)
                shutil.copyfile(remote / file, root / file)
        return root

    monkeypatch.setattr(huggingface_hub, "model_info", model_info)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    return sent


def test_half_precision_fetches_the_fp16_files_unless_fp32_is_cached_or_asked_for(hub):
    full = sorted(name for name in contents(Path("remote")) if name.endswith(".safetensors"))
    half = [name.replace(".safetensors", ".fp16.safetensors") for name in full]
    for old, new in zip(full, half, strict=True):
        shutil.copyfile(f"remote/{old}", f"remote/{new}")

    def fetched(name, dtype):
        hub.clear()
        open_model(ModelChoice(name, device="cpu", dtype=dtype))
        return sorted(file for file in hub if file.endswith(".safetensors"))

    assert fetched("owner/one", Precision.FP16) == half
    assert fetched("owner/one", Precision.BF16) == []
    assert fetched("owner/two", Precision.FP32) == full
    assert fetched("owner/two", Precision.FP16) == []


@pytest.mark.parametrize("components", [None, ["unet", "vae", "text_encoder"]])
def test_a_spare_vae_is_not_fetched(hub, components):
    wanted = sorted(contents(Path("remote")))
    shutil.copytree("remote/vae", "remote/vae_1_0")
    open_checkpoint("owner/repo", components)
    assert sorted(hub) == wanted


def test_another_pipeline_is_refused_before_its_text_encoders_are_fetched(hub):
    Path("remote/unet").rename("remote/transformer")
    genkit("generate", "a cat", "-m", "owner/repo").refused("not a Stable Diffusion")
    assert not [file for file in hub if file.endswith(".safetensors")]


def test_a_single_file_is_fetched_with_its_yaml(hub):
    model("remote/x", 1)
    put("remote/x.yaml", 'parameterization: "v"')
    assert open_checkpoint("owner/repo/x.safetensors").prediction == "v_prediction"


def test_a_folder_with_an_owners_name_hides_no_default_or_cached_model(hub):
    open_checkpoint("owner/cached")
    for folder in ("stable-diffusion-v1-5", "owner"):
        Path(folder).mkdir()
    assert open_model(ModelChoice()).name == DEFAULT_MODEL
    assert models.at_hand(DEFAULT_MODEL) and open_checkpoint("owner/cached").has_unet
    genkit("inspect", "owner/typo").refused("no model at")


def test_every_default_hub_id_is_known_as_one():
    source = "".join(path.read_text() for path in Path(package.__file__).parent.rglob("*.py"))
    named = set(re.findall(r'^[A-Z_]+ = "([\w-]+/[\w-]+)(?:/\w+)?"', source, re.M))
    assert DEFAULT_MODEL in named and named <= models._DEFAULT_REPOSITORIES


@pytest.mark.parametrize(
    "entry",
    [
        {"url": "https://alice:SECRET@example.com/m"},
        {"wandb_api_key": "SECRET"},
        {"note": "trained from /home/SECRET/x"},
        {"/home/SECRET/x": 1},
        {"bucket": "s3://SECRET/x"},
        {"sets": [{"repeats": 2, "image_dir": "SECRET"}]},
        {"sets": '[{"repeats": 2, "source": "C:\\\\SECRET"}]'},
    ],
)
def test_private_entries_are_found_at_any_depth_and_the_rest_stays(entry):
    harmless = {"source": "https://example.com/a/b", "base": "owner/name", "rate": "1/2"}
    cleaned = privacy.public(entry | harmless)
    assert privacy.private_entries(entry) and "SECRET" not in str(cleaned)
    assert cleaned.items() >= harmless.items() and ("repeats" in str(cleaned)) == ("sets" in entry)


def test_force_does_not_replace_a_component_of_another_model():
    before = sorted(genkit("convert", "mini", "-o", "victim").path.rglob("*"))
    genkit("convert", "mini", "-o", "victim/unet", "--force").refused("inside the model")
    assert sorted(Path("victim").rglob("*")) == before
