"""Redraws the manual's pictures with the commands that it documents."""

import contextlib
import io
import shlex
import tempfile
from pathlib import Path

import skimage.data
from PIL import Image, ImageOps

from genkit.cli.app import app
from genkit.runtime.sheet import labelled_grid

HERE = Path(__file__).parent.resolve()
URL = "--url https://example.com"


def genkit(line):
    """The last picture that the command saves."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        app([*shlex.split(line), "-q"], standalone_mode=False)
    return Image.open(printed.getvalue().splitlines()[-1]).convert("RGB")


def side_by_side(pictures, height):
    scaled = [
        ImageOps.scale(
            p,
            height / p.height,
            Image.Resampling.NEAREST if p.height <= 64 else Image.Resampling.LANCZOS,
        )
        for p in pictures
    ]
    sheet = Image.new("RGB", (sum(p.width + 12 for p in scaled) - 12, height), "white")
    for index, picture in enumerate(scaled):
        sheet.paste(picture, (sum(p.width + 12 for p in scaled[:index]), 0))
    return sheet


def pictures():
    photographs = ("astronaut", "chelsea", "coffee", "rocket")
    for name in photographs:
        Image.fromarray(getattr(skimage.data, name)()).save(f"{name}.png")
    codes = [genkit(f"qrart {URL} --image {name}.png") for name in photographs]
    codes += [genkit(f"qrart {URL} --prompt '{p}' -m mini -s 1") for p in ("a turtle", "a lion")]
    codes = [code.resize((384, 384), Image.Resampling.LANCZOS) for code in codes]
    yield "gallery", labelled_grid([codes[:3], codes[3:]], [""] * 3, [""] * 2)
    yield (
        "robustness",
        side_by_side(
            [genkit(f"qrart {URL} --image chelsea.png --robustness {r}") for r in (0, 0.5, 1)], 300
        ),
    )

    sweep = "sweep mini mini-night --prompt 'a lion' --x unet=0,0.5,1 -s 1"
    grids = [genkit(f"{sweep} --y {part}=0,0.5,1") for part in ("clip", "vae")]
    yield "sweep", side_by_side(grids, grids[0].height)
    yield "diff", genkit("diff mini mini-night --words 5 -o diff.png")

    pets = "dualopt 'a cat and a rabbit' -m mini -s 1"
    yield "explain", genkit(f"{pets} --explain")
    dusk = genkit("sweep mini mini-night --prompt 'a lion' --x unet=0,1 --y clip=0,1 -s 1")
    yield "headline", side_by_side([genkit(pets), dusk, codes[1]], 320)
    prompts = [
        "a cat and a rabbit",
        "a frog above a lion",
        "a bear with a crown",
        "a dog and a blue car",
        "three mice",
    ]
    modes = ["text", "dualopt"]
    rows = [
        [genkit(f"dualopt '{p}' -m mini -s 1 --mode {mode}") for p in prompts] for mode in modes
    ]
    yield "dualopt", labelled_grid(rows, prompts, modes)
    prompts = ["a cat", "an elephant", "a purple car", "a bird and a turtle", "a lion on the beach"]
    models = ["mini", "mini-night"]
    rows = [
        [genkit(f"generate '{p}' -m {m} -s {s}") for s, p in enumerate(prompts)] for m in models
    ]
    yield "mini", labelled_grid(rows, prompts, models)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for name, picture in pictures():
            picture.save(HERE / f"{name}.png", optimize=True)
