"""Models with random weights, saved by diffusers and transformers themselves."""

import json
import math
import os
import shutil
from pathlib import Path

import diffusers
import torch
import transformers
from accelerate import init_empty_weights
from diffusers.pipelines.stable_diffusion.safety_checker import StableDiffusionSafetyChecker
from PIL import Image
from safetensors.torch import save_file

SHARED = Path(os.environ.get("GENKIT_DATA", Path(__file__).parents[2] / "shared"))
CONFIGS = SHARED / "data" / "model_configs"
KEYS = SHARED / "data" / "checkpoint_keys"

_POOL = 2**20 + 7  # drawing billions of numbers would take minutes


def noise(key, shape, generator, dtype=torch.float16):
    """Values at the scale that keeps a deep network's activations finite."""
    count = math.prod(shape)
    values = torch.randn(min(count, _POOL), generator=generator)
    if len(shape) > 1:
        values *= 0.7 / math.sqrt(count / shape[0])
    else:
        values = 0.05 * values + (
            key.endswith("weights") or key.endswith("weight") or ".alpha_" in key
        )
    return values.to(dtype).repeat(-(-count // _POOL))[:count].view(shape).clone()


def filled(build, seed):
    with init_empty_weights():
        network = build()
    generator = torch.Generator().manual_seed(seed)
    state = {key: noise(key, t.shape, generator) for key, t in network.state_dict().items()}
    network.load_state_dict(state, assign=True)
    return network


def read_json(path):
    return json.loads(path.read_text())


def pipeline_folder(folder, family, seed=0, gated=False, safety_checker=False):
    """A full-size model in its published layout. GLIGEN's holds pickles."""
    shutil.copytree(CONFIGS / family, folder, copy_function=shutil.copyfile)
    for path in (folder, *folder.iterdir()):
        path.chmod(0o755)
    for tokenizer in folder.glob("tokenizer*"):
        for name in ("vocab.json", "merges.txt"):
            shutil.copyfile(CONFIGS / "sd15" / "tokenizer" / name, tokenizer / name)
    unet = (CONFIGS / "gligen14_derived" if gated else folder) / "unet" / "config.json"
    for name, kind, config in (
        ("unet", diffusers.UNet2DConditionModel, read_json(unet)),
        ("vae", diffusers.AutoencoderKL, read_json(folder / "vae" / "config.json")),
    ):
        network = filled(lambda: kind.from_config(config), seed)  # noqa: B023
        network.save_pretrained(folder / name, safe_serialization=not gated)
    for path in folder.glob("text_encoder*"):
        config = transformers.CLIPTextConfig.from_pretrained(path)
        kind = getattr(transformers, config.architectures[0])
        filled(lambda: kind(config), seed).save_pretrained(path)  # noqa: B023
    if safety_checker:
        add_safety_checker(folder, hidden_size=1024, intermediate_size=4096, num_hidden_layers=24)
    else:
        _update_index(folder, safety_checker=[None, None], feature_extractor=[None, None])
    return folder


def add_safety_checker(folder, flags=False, **size):
    vision = {"num_attention_heads": 16, "patch_size": 14, **size}
    config = transformers.CLIPConfig(vision_config=vision, projection_dim=768)
    checker = filled(lambda: StableDiffusionSafetyChecker(config), 0)
    checker.concept_embeds_weights.fill_(-1 if flags else 1)  # thresholds on a cosine
    checker.save_pretrained(folder / "safety_checker")
    (folder / "feature_extractor").mkdir(exist_ok=True)
    processor = {"feature_extractor_type": "CLIPFeatureExtractor", "crop_size": 224, "size": 224}
    (folder / "feature_extractor" / "preprocessor_config.json").write_text(json.dumps(processor))
    _update_index(
        folder,
        safety_checker=["stable_diffusion", "StableDiffusionSafetyChecker"],
        feature_extractor=["transformers", "CLIPImageProcessor"],
    )


def _update_index(folder, **entries):
    path = folder / "model_index.json"
    if "XL" not in read_json(path)["_class_name"]:
        path.write_text(json.dumps(read_json(path) | entries))


def controlnet_folder(folder):
    config = read_json(CONFIGS / "controlnet_sd15_canny" / "config.json")
    filled(lambda: diffusers.ControlNetModel.from_config(config), 0).save_pretrained(folder)
    return folder


def listed_tensors(listing, seed, shrink=lambda key, shape: shape):
    """A single file's tensors, with the keys of a published one."""
    generator = torch.Generator().manual_seed(seed)
    tensors = {}
    for key, entry in read_json(KEYS / f"{listing}.json").items():
        shape = shrink(key, entry["shape"])
        if key.endswith("position_ids"):
            tensors[key] = torch.arange(77)[None]
        elif entry["dtype"].startswith("I"):
            tensors[key] = torch.full(shape, 7, dtype=torch.int32)
        else:
            tensors[key] = noise(key, shape, generator)
    return tensors


def single_file(path, listing, seed):
    save_file(listed_tensors(listing, seed), path)
    return path


def snapshot(cache, repository):
    """Where the hub's client looks for a repository that it has downloaded."""
    root, revision = cache / f"models--{repository.replace('/', '--')}", "0" * 40
    (root / "refs").mkdir(parents=True, exist_ok=True)
    (root / "refs" / "main").write_text(revision)
    return root / "snapshots" / revision


def default_models(cache):
    """The three default models, with random weights, in a hub cache of their own."""
    sd15 = snapshot(cache, "stable-diffusion-v1-5/stable-diffusion-v1-5")
    gligen = snapshot(cache, "masterful/gligen-1-4-generation-text-box")
    monster = snapshot(cache, "monster-labs/control_v1p_sd15_qrcode_monster") / "v2"
    if not monster.exists():
        pipeline_folder(sd15, "sd15", safety_checker=True)
        pipeline_folder(gligen, "sd15", seed=1, gated=True)
        controlnet_folder(monster)
    return sd15, gligen, monster


def pixels(path):
    with Image.open(path) as picture:
        return picture.tobytes()
