import json
import shlex
import shutil
from functools import cache
from pathlib import Path

import pytest
import qrcode
from PIL import Image
from sd_parsers import ParserManager

from genkit.runtime.models import BUILT_IN
from genkit.runtime.recipe import Picture, describe_picture
from tests import tiny_pipelines
from tests.conftest import genkit
from tests.people import GREEN, JUMPING, saved
from tests.random_models import pixels

QUICK = "-m mini --steps 2"
FROM_A_PROMPT = f"qrart --url hello --prompt 'a turtle' {QUICK}"
pytestmark = pytest.mark.usefixtures("one_projection")


def made(line):
    return Path(genkit(*shlex.split(line), "--json").records[-1]["output"])


@pytest.fixture(scope="module")
def made_once(tmp_path_factory):
    """As `made`, but later tests get a copy of the first one's picture."""

    @cache
    def kept(line):
        return shutil.copy(made(line), tmp_path_factory.mktemp("made"))

    return lambda line: Path(shutil.copy(kept(line), "."))


@pytest.fixture
def inputs():
    saved("a")
    saved("b", JUMPING, top=GREEN)
    Path("walk").mkdir()
    for name in "ab":
        shutil.copy(f"{name}_keypoints.json", "walk")


@pytest.mark.parametrize(
    "line",
    [
        f"generate '(a cat:1.2)' {QUICK} -n 'a dog' --sampler euler --size 64x96",
        f"generate 'a cat' {QUICK} --dtype fp32 --low-memory",
        f"generate 'a cat' {QUICK} --image a.png --mask mask.png --strength 0.6 --size 64",
        f"dualopt 'a cat and a dog' {QUICK} --fast --balance 0.3 --explain",
        "layout 'a cat' --box cat=0.1,0.2,0.33333,0.9 --size 300x500 -o l.png",
        "sweep mini mini-night --prompt 'a cat' --x unet=0,1 --clip 0.2 --method slerp --steps 2",
        "diff mini mini-night --words 3 -o d.png",
        "qrart --url=-x --image a.png --fit pad --scale 0.8 --at 0.4,0.6 --size 300 --level Q",
        f"{FROM_A_PROMPT} --method srg --version 3",
        f"{FROM_A_PROMPT} --method controlnet",
        f"{FROM_A_PROMPT} --controlnet none",
        "pose run a.png --pose b.png -m mini",
        "pose run a.png --pose walk -m mini --fps 3 -o walk.gif",
        "tryon run a.png --top b.png --hair b.png --over --order top,bottom -m mini --explain",
        "tryon run a.png --bottom b.png --pose b_keypoints.json -m mini",
    ],
)
def test_every_command_replays_to_the_same_pixels(inputs, made_once, line):
    Image.linear_gradient("L").resize(Image.open("a.png").size).save("mask.png")
    picture = made_once(line)
    again = genkit("replay", picture, "--json")
    last = Path(again.records[-1]["output"])
    assert last != picture and pixels(last) == pixels(picture)
    assert "differ" not in again.err and again.records[-1]["identical"]


def test_a_single_file_with_its_components_runs_in_a_batch_and_replays(inputs):
    tiny_pipelines.saved(tiny_pipelines.flux1, Path("flux"))
    shutil.copytree("flux/vae", "parts/own-vae")
    parts = "--component base=flux --component vae=parts/own-vae"
    model = "flux/transformer/diffusion_pytorch_model.safetensors"
    line = f"generate cat -m {model} {parts} --steps 2 --size 32 --image a.png"
    again = genkit("replay", genkit("batch", stdin=line).path, "--json")
    assert again.record["identical"] and "no fingerprint" not in again.err
    Path("parts/own-vae/diffusion_pytorch_model.safetensors").write_text("other")
    genkit("replay", again.record["output"]).refused("own-vae has changed", "--component")


def test_a_repair_and_a_map_replay():
    code = qrcode.make("hello").convert("RGB")
    Image.blend(code, Image.new("RGB", code.size, "grey"), 0.6).save("faint.png")
    for line in ("qrart --repair faint.png", "scan faint.png --map"):
        picture = made(line)
        assert pixels(made(f"replay {picture}")) == pixels(picture)


@pytest.mark.parametrize("method", ["srpg", "srg", "controlnet"])
def test_a_code_from_0_2_0_replays_with_the_scanning_weight_that_it_meant(made_once, method):
    """That release's kernel summed to 1, and its recipes hold every weight whatever the method."""
    weight = "" if method == "controlnet" else f" --scanning-weight {500 / 14.234}"
    picture = made_once(f"{FROM_A_PROMPT} --method {method}{weight}")
    recipe = describe_picture(picture)["recipe"]
    del recipe["guidance"]["kernel_sum"], recipe["model_files"][1]["files"]["genkit.json"]
    recipe["guidance"]["scanning_weight"] = 500.0
    Picture(Image.open(picture), recipe).save(Path("old.png"))
    assert genkit("replay", "old.png", "--json").record["identical"]


def test_a_code_from_0_2_0_replays_at_its_size_and_with_an_idle_at(inputs):
    picture = made("qrart --url hello --image a.png --size 300")
    recipe = describe_picture(picture)["recipe"]
    for name in ("printing", "page", "min_width_mm", "keep"):
        del recipe[name]
    recipe["code"] = {"robustness": 0.5, "version": None, "level": None, "standard_padding": False}
    recipe["size"], recipe["placement"]["centre"] = None, [0.9, 0.9]
    Picture(Image.open(picture), recipe).save(Path("old.png"))
    assert genkit("replay", "old.png", "--json").record["identical"]


def test_a_codes_source_can_be_replaced(inputs):
    picture = made("qrart --url hello --image a.png --size 300 --level Q --version 2")
    assert genkit("replay", picture, "--repair", picture).ok


def test_options_and_the_prompt_override_the_recipe():
    picture = made(f"dualopt 'a cat' {QUICK} -s 1 -n frog --size 32")
    expected = made("dualopt 'a dog' -m mini-night --steps 3 -s 2 -n frog --size 32")
    for prompt in ("'a dog'", "--prompt 'a dog'"):
        assert pixels(made(f"replay {picture} {prompt} -s2 --steps=3 -m mini-night")) == pixels(
            expected
        )
    genkit("replay", picture, "--stepz", 3).refused("--steps")
    genkit("replay", picture, "-o", picture.stem, "--force").refused("picture to replay")
    assert len(genkit("batch", stdin=f"replay {picture} -s 2\nreplay {picture} -s 3").paths) == 2


def test_a_changed_or_missing_model_is_named(monkeypatch):
    shutil.copytree(BUILT_IN / "mini", "models/mine")
    picture = made("generate 'a cat' -m models/mine --steps 2")
    assert pixels(made(f"replay {picture}")) == pixels(picture)
    shutil.copytree(BUILT_IN / "mini-night/unet", "models/mine/unet", dirs_exist_ok=True)
    genkit("replay", picture).refused("mine has changed", "unet", "--model")
    assert genkit("replay", picture, "-m", "models/mine").ok
    shutil.rmtree("models")
    genkit("replay", picture).refused("mine is missing")


def test_a_changed_or_missing_input_is_named(inputs):
    picture = made("tryon run a.png --top b.png -m mini")
    shutil.copy("a_parse.png", "b_parse.png")
    genkit("replay", picture).refused("b.png has changed", "b_parse.png", "--top")
    Path("a.png").unlink()
    genkit("replay", picture, "--top", "b.png").refused("a.png is missing")


@pytest.fixture
def forged(made_once):
    def forge(change):
        recipe = describe_picture(made_once(f"dualopt 'a cat' {QUICK} -s 1"))["recipe"]
        change(recipe)
        Picture(Image.new("RGB", (64, 64)), recipe).save(Path("theirs.png"))
        return "theirs.png"

    return forge


def test_a_recipe_cannot_add_an_option(forged):
    def change(recipe):
        recipe |= {"output": "../x.png", "planner": "http://127.0.0.1:1", "prompt": "-o../cat.png"}
        recipe["sampling"] |= {"negative": "--output=../x.png", "force": True}
        recipe["model"] |= {"safety_checker": False, "compiled": True, "device": "cuda:7"}

    words = genkit("replay", forged(change), "--dry-run", "--json").record["command"]
    names = {word.partition("=")[0] for word in words[1 : words.index("--")]}
    assert names == {
        "--model",
        "--output",
        "--dtype",
        "--prediction",
        "--negative",
        "--steps",
        "--guidance",
        "--sampler",
        "--size",
        "--seed",
        "--box",
        "--mode",
        "--balance",
    }
    again = genkit("replay", "theirs.png")
    assert again.path == Path("o-cat-png-1.png") and "pixels differ" in again.err


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda r: r["model"].update(name="stranger/model"), "To fetch and use it"),
        (lambda r: r["model"].update(name=str(BUILT_IN / "mini")), "missing"),
        (lambda r: r["model_files"][0].update(files={"../../x": ""}), "damaged"),
        (lambda r: r.update(command="batch"), "not from a command"),
        (lambda r: r.update(layout=7), "damaged"),
        (lambda r: r["sampling"].update(steps=10**9), "--steps"),
        (lambda r: r.update(version=2), "newer"),
    ],
)
def test_a_strangers_recipe_is_refused_with_its_cause(forged, change, said):
    genkit("replay", forged(change)).refused(said)


def test_a_recipe_without_fingerprints_still_replays(forged):
    again = genkit("replay", forged(lambda recipe: recipe.pop("model_files")))
    assert pixels(again.path) == pixels("a-cat-1.png") and "no fingerprint" in again.err


def test_a_picture_without_a_recipe_is_named(inputs):
    genkit("replay", "a.png").refused("no genkit recipe")


def test_sd_parsers_reads_the_parameters():
    picture = made(f"generate 'a cat, Steps: 9' {QUICK} -n 'a dog' -s 5 --guidance 2.5")
    read = ParserManager().parse(picture)
    (sampler,) = read.samplers
    assert (read.full_prompt, read.full_negative_prompt) == ("a cat, Steps: 9", "a dog")
    assert (sampler.name, sampler.model.name) == ("DPM++ 2M", "mini")
    assert (
        json.dumps(sampler.parameters, sort_keys=True)
        == '{"cfg_scale": "2.5", "scheduler": "SGM Uniform", "seed": "5", "steps": "2"}'
    )
