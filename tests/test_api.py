import inspect
import io
import runpy
import shutil
from pathlib import Path

import pytest
from PIL import Image, ImageSequence

from genkit import api
from genkit.diffusion.model import Model
from genkit.runtime.models import BUILT_IN
from genkit.runtime.recipe import Animation, describe_picture, new_recipe
from tests.conftest import genkit
from tests.random_models import pixels

ROOT = Path(__file__).parents[1]
PEOPLE = ROOT / "examples/people"
QUICK = {"model": "mini", "steps": 2}


@pytest.fixture(scope="module")
def cat():
    yield api.generate("a cat", seed=1, **QUICK)
    api.unload()


def test_generate_gives_the_commands_pixels_and_recipe_and_writes_nothing(cat):
    assert api.generate("a dog", **QUICK) and not list(Path().iterdir())
    own = genkit("generate", "a cat", "-m", "mini", "--steps", 2, "-s", 1).path
    assert cat.save("cat.png").read_bytes() == own.read_bytes()
    assert Image.open(io.BytesIO(cat._repr_png_())).tobytes() == cat.image.tobytes()


@pytest.mark.parametrize(
    ("suffix", "kind"), [(".JPG", "JPEG"), (".tif", "TIFF"), (".webp", "WEBP"), (".gif", "GIF")]
)
def test_the_suffix_names_the_format_and_the_recipe_goes_with_it(cat, suffix, kind):
    stored = describe_picture(cat.save(f"new/cat{suffix}"))
    assert (stored["format"], stored["recipe"]["prompt"]) == (kind, "a cat")


@pytest.mark.parametrize("suffix", [".gif", ".png", ".webp"])
def test_a_transparent_animation_shows_one_frame_at_a_time(suffix):
    frames = [Image.new("RGBA", (30, 10), (255, 255, 255, 0)) for _ in range(3)]
    for number, frame in enumerate(frames):
        frame.paste((200, 0, 0, 255), (10 * number, 0, 10 * number + 8, 10))
        frame.paste((255, 255, 255, 40), (10 * number + 8, 0, 10 * number + 10, 10))  # its rim
    Animation(frames[0], new_recipe("pose", fps=5), frames[1:]).save(Path(f"a{suffix}"))
    for number, shown in enumerate(ImageSequence.Iterator(Image.open(f"a{suffix}"))):
        solid = shown.convert("RGBA").getchannel("A").point(lambda level: 255 * (level > 127))
        assert solid.getbbox() == (10 * number, 0, 10 * number + 8, 10)
    assert number == 2


def test_a_format_that_cannot_carry_the_recipe_is_refused(cat):
    with pytest.raises(api.InputError, match=r"\.png"):
        cat.save("cat.bmp")
    assert not list(Path().iterdir())


def test_a_model_stays_loaded_until_its_files_change(monkeypatch):
    loads, real = [], Model.load.__func__
    monkeypatch.setattr(Model, "load", classmethod(lambda *a: loads.append(1) or real(*a)))
    mine = {"model": shutil.copytree(BUILT_IN / "mini", Path("mine")), "steps": 1}
    first, second = api.generate("a cat", seed=range(1, 3), size=(32, 48), **mine)
    assert (second.recipe["seed"], second.image.size) == (2, (32, 48))
    drawn = api.dualopt("a cat", box={"cat": (0, 0, 0.5, 1)}, explain=True, output="out/", **mine)
    assert len(loads) == 1 and drawn.path.exists() and drawn.explanation.path.exists()
    api.merge("mini", "mini-night", unet=1).save("mine", force=True)
    assert api.generate("a cat", seed=1, size=(32, 48), **mine).image != first.image


def test_a_picture_may_be_a_path_an_image_or_a_result(cat):
    saved = cat.save("cat.png")
    sources = "cat.png", Image.open(saved), cat.image.copy(), cat
    made = [api.generate("a dog", image=one, seed=2, **QUICK) for one in sources]
    assert len({one.image.tobytes() for one in made}) == 1
    assert genkit("replay", made[-1].save("dog.png"), "--json").record["identical"]
    with pytest.raises(api.InputError, match="input"):
        made[0].save("cat.png")


def test_an_opened_photo_keeps_its_annotations():
    dressed = api.tryon(Image.open(PEOPLE / "wearer.png"), top=PEOPLE / "donor.png", model="mini")
    own = genkit("tryon", "run", PEOPLE / "wearer.png", "--top", PEOPLE / "donor.png", "-m", "mini")
    assert pixels(dressed.save("dressed.png")) == pixels(own.path)


def test_a_code_is_made_again_for_the_format_it_is_saved_in(cat):
    code = api.qrart("hi", image=cat.image, size=200, version=1, level="l", rotation=0)
    assert describe_picture(code.save("code.pdf"))["recipe"]["printing"]["format"] == "pdf"
    read, blank = api.scan("code.pdf", Image.new("RGB", (40, 40)))
    assert (read.payload, bool(read), blank.payload, bool(blank)) == ("hi", True, None, False)
    with pytest.raises(api.GenkitError, match="does not scan"):
        api.scan(Image.new("RGB", (40, 40)), expect="hi")


def test_a_merge_is_written_when_it_is_saved():
    merged = api.merge(["mini", "mini-night"], unet=0.25)
    assert merged.details["ratios"]["unet"] == 0.25 and not list(Path().iterdir())
    own = genkit("merge", "mini", "mini-night", "--unet", 0.25, "-o", "own.safetensors").path
    assert merged.save("dusk.safetensors").read_bytes() == own.read_bytes()
    with pytest.raises(api.InputError, match="exists"):
        merged.save(own)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"stepz": 2}, "Did you mean steps"),
        ({"json": True}, "no option json"),
        ({"steps": 2.5}, "whole number"),
        ({"steps": 0}, "between 1 and 500"),
        ({"low_memory": "no"}, "True or False"),
        ({"negative": Image.new("RGB", (4, 4))}, "takes text"),
        ({"image": "absent.png"}, "Cannot read"),
    ],
)
def test_a_mistake_is_an_exception_that_names_it(options, said):
    with pytest.raises(api.InputError, match=said):
        api.generate("a cat", model="mini", **options)


def test_help_has_the_commands_options_and_defaults():
    parameters = inspect.signature(api.qrart).parameters
    assert (parameters["robustness"].default, parameters["fit"].default) == (0.5, "auto")
    assert "guidance: CFG scale" in api.generate.__doc__


@pytest.mark.usefixtures("one_projection")
def test_the_example_runs():
    runpy.run_path(ROOT / "examples/python_api.py")
    assert len(list(Path().iterdir())) == 5


@pytest.mark.usefixtures("one_projection")
def test_the_example_of_0_2_0_still_runs():
    source = (ROOT / "tests/python_api_0_2_0.py").read_text()
    exec(source, {"__file__": ROOT / "examples/python_api.py"})
    assert {"pets.png", "pets-qr.png", "posed.png", "dressed.png"} <= {*map(str, Path().iterdir())}


def test_a_result_knows_its_inputs_after_a_change_of_folder(monkeypatch):
    Image.new("RGB", (64, 64), "red").save("photo.png")
    photo = Path("photo.png").absolute()
    (made,) = api.generate("a cat", model="mini", steps=1, image="photo.png", seed=[1])
    shutil.copytree(BUILT_IN / "mini-night", "night")
    merged = api.merge("night", "mini")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    with pytest.raises(api.InputError, match="input"):
        made.save(photo)
    assert made.save("photo.png").exists() and merged.save("dusk").samefile("dusk")


def test_a_picture_saved_as_a_jpeg_replays():
    api.generate("a cat", model="mini", steps=1, seed=1).save("cat.jpg")
    run = genkit("replay", "cat.jpg")
    assert run.path.suffix == ".png" and "format lost" in run.err
