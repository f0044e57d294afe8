"""`inspect` on pictures that other generators made."""

import json
from pathlib import Path

import pytest
from PIL import ExifTags, Image
from PIL.PngImagePlugin import PngInfo
from sd_parsers import ParserManager

from tests.conftest import genkit

WANTED = {"prompt": "a teapot", "negative": "blur", "seed": 7, "model": "m"}
PARAMETERS = "a teapot\nNegative prompt: blur\nSteps: 20, Sampler: Euler, Seed: 7, Model: m"


def graph(**nodes):
    return json.dumps({n: {"class_type": "Node", "inputs": inputs} for n, inputs in nodes.items()})


TEXT_NODES = {
    "load": {"ckpt_name": "m"},
    "no": {"text": "blur", "clip": ["load", 1]},
    "yes": {"text": "a teapot", "clip": ["load", 1]},
}
SAMPLER = {"sampler_name": "euler", "steps": 20, "cfg": 7, "model": ["load", 0]}
COMFY = graph(**TEXT_NODES, k=SAMPLER | {"seed": 7, "positive": ["yes", 0], "negative": ["no", 0]})
INVOKE = {"positive_prompt": "a teapot", "negative_prompt": "blur", "seed": 7, "scheduler": "euler"}
CHUNKS = {
    "AUTOMATIC1111": {"parameters": PARAMETERS},
    "ComfyUI": {"prompt": COMFY, "workflow": '{"links": []}'},
    "InvokeAI": {"invokeai_metadata": json.dumps(INVOKE | {"model": {"model_name": "m"}})},
    "NovelAI": {
        "Description": "a teapot",
        "Source": "m",
        "Comment": json.dumps({"uc": "blur", "seed": 7, "sampler": "k_euler"}),
    },
}


def png(chunks, name="a.png"):
    info = PngInfo()
    for key, text in chunks.items():
        info.add_text(key, text)
    Image.new("RGB", (8, 8)).save(name, "PNG", pnginfo=info)
    return name


def generation(name):
    return genkit("inspect", name, "--json").record["generation"]


@pytest.mark.parametrize("tool", CHUNKS)
def test_a_png_reads_as_sd_parsers_reads_it(tool):
    theirs = ParserManager().parse(png(CHUNKS[tool]))
    assert (theirs.full_prompt, theirs.full_negative_prompt) == ("a teapot", "blur")
    assert generation("a.png") == {"tool": tool, **WANTED}
    assert "prompt: a teapot" in genkit("inspect", "a.png").ok.out


@pytest.mark.parametrize(
    "chunks",
    [
        {"parameters": {"prompt": "a teapot", "seed": "7", "base_model": "m"}},
        {"parameters": {"sui_image_params": {"prompt": "a teapot", "seed": 7, "model": "m"}}},
        {"invokeai_metadata": INVOKE | {"model": {"name": "m"}}},
        {"sd-metadata": {"model_weights": "m", "image": {"prompt": "a teapot", "seed": 7}}},
    ],
    ids=["Fooocus", "SwarmUI", "InvokeAI 4", "InvokeAI 2"],
)
def test_other_layouts(chunks):
    found = generation(png({key: json.dumps(value) for key, value in chunks.items()}))
    assert (found["prompt"], found["seed"], found["model"]) == ("a teapot", 7, "m")


def test_comfyuis_links_are_followed_without_its_workflow():
    linked = graph(
        **TEXT_NODES,
        control={"positive": ["yes", 0], "negative": ["no", 0], "loop": ["control", 0]},
        number={"value": 7},
        k={"noise_seed": ["number", 0], "positive": ["control", 0], "negative": ["control", 1]},
    )
    assert generation(png({"prompt": linked})) == {"tool": "ComfyUI", **WANTED}


@pytest.mark.parametrize("name", ["a.jpg", "a.webp"])
@pytest.mark.parametrize(
    "comment",
    [
        b"UNICODE\0" + PARAMETERS.encode("utf-16-be"),
        b"UNICODE\0" + PARAMETERS.encode("utf-16-le"),
        b"ASCII\0\0\0" + PARAMETERS.encode(),
    ],
    ids=["be", "le", "ascii"],
)
def test_parameters_in_exif(name, comment):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.UserComment: comment}
    Image.new("RGB", (8, 8)).save(name, exif=exif)
    assert generation(name) == {"tool": "AUTOMATIC1111", **WANTED}


@pytest.mark.parametrize("text", ["", "[1]", '{"1": 2}', '{"a": {"inputs": 3}}', "[" * 5000])
def test_metadata_that_makes_no_sense_is_none(text):
    keys = "parameters", "prompt", "Comment", "invokeai_metadata", "sd-metadata", "Dream"
    assert generation(png(dict.fromkeys(keys, text))) is None


def test_a_picture_is_known_by_its_content():
    assert generation(png(CHUNKS["ComfyUI"], "download"))["seed"] == 7
    Path("a.heic").write_text("nothing")
    genkit("inspect", "a.heic").refused("not a picture")
