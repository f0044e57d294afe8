"""Random captioned scenes: up to three sprites on a sky and a ground, and brightness maps.

The sprites are from Noto Color Emoji (Google, SIL Open Font License).
"""

import string
from collections import Counter
from dataclasses import dataclass
from functools import cache
from random import Random

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor

from genkit.dualopt import prompt_sets
from genkit.mini import words
from genkit.mini.words import COLOURS, SUBJECTS

SIDE = 64
CELL = 4  # sprites sit on the latent grid, so each size has one code to learn and comes out crisp
_SPRITE_SIDES = {1: (24, 32, 40, 48, 48), 2: (20, 24, 28, 28, 32), 3: (16, 20, 20, 24, 28)}

Box = tuple[float, float, float, float]
FONT = "NotoColorEmoji.ttf"
_BITMAP_SIZE = 109  # the only size that the font holds
_EMOJI = dict(zip(SUBJECTS, "🐱🐶🐦🐻🦁🐴🐘🐵🐸🐢🐰🐭🎒👓👑🧳🪑🎈🎀🚗🥣 ⏰🍎", strict=True))
_SHADE_STRENGTH = 0.42  # how far black or white in the map draws a scene towards itself


@dataclass(frozen=True)
class Figure:
    subject: str
    colour: str | None
    x: int
    y: int
    side: int

    @property
    def name(self) -> str:
        return f"{self.colour} {self.subject}" if self.colour else self.subject

    @property
    def subject_label(self) -> int:
        return words.SUBJECTS.index(self.subject) + 1

    @property
    def colour_label(self) -> int:
        return [None, *words.COLOURS].index(self.colour)

    def overlap(self, other: "Figure") -> float:
        """The share of the smaller figure's square that the two have in common."""
        width = min(self.x + self.side, other.x + other.side) - max(self.x, other.x)
        height = min(self.y + self.side, other.y + other.side) - max(self.y, other.y)
        return max(width, 0) * max(height, 0) / min(self.side, other.side) ** 2


@dataclass(frozen=True)
class Scene:
    figures: tuple[Figure, ...]
    place: str
    horizon: int


def random_scene(rng: Random, off_grid: bool = False) -> Scene:
    count = rng.choices((1, 2, 3), (2, 6, 2))[0]
    kinds = [_random_kind(rng) for _ in range(count)]
    if rng.random() < 0.06:
        kinds = kinds[:1] * count
    allowed_overlap = 0.3 if rng.random() < 0.15 else 0.0
    while True:
        figures = [_place(rng, *kind, rng.choice(_SPRITE_SIDES[count]), off_grid) for kind in kinds]
        if all(a.overlap(b) <= allowed_overlap for i, a in enumerate(figures) for b in figures[:i]):
            return Scene(tuple(figures), rng.choice(list(words.PLACES)), rng.choice((32, 36, 40)))


def _random_kind(rng: Random) -> tuple[str, str | None]:
    if rng.random() < 0.6:
        return rng.choice(prompt_sets.ANIMALS), None
    colour = rng.choice(list(words.COLOURS)) if rng.random() < 0.75 else None
    return rng.choice(prompt_sets.OBJECTS), colour


def _place(rng: Random, subject: str, colour: str | None, side: int, off_grid: bool) -> Figure:
    if off_grid:
        side += rng.choice((-2, 0, 2))
    x, y = (rng.randrange(0, SIDE - side + 1, 1 if off_grid else CELL) for _ in range(2))
    return Figure(subject, colour, x, y, side)


def render(scene: Scene, night: bool = False) -> Tensor:
    """The scene as (3, SIDE, SIDE) in [-1, 1]."""
    sky, ground = (np.array(colour, dtype=np.float32) for colour in words.PLACES[scene.place])
    if night:
        sky, ground = 0.12 * sky + (8, 4, 52), 0.22 * ground + (10, 8, 40)
    rows = np.arange(SIDE)[:, None, None]
    backdrop = np.where(rows < scene.horizon, sky + 0.7 * rows, ground - 0.7 * (rows - 40))
    backdrop = backdrop.repeat(SIDE, 1)
    if night:
        ys, xs = np.ogrid[:SIDE, :SIDE]
        backdrop[(ys - 7.5) ** 2 + (xs - 55.5) ** 2 < 28] = (255, 244, 190)
    picture = Image.fromarray(backdrop.clip(0, 255).astype(np.uint8))
    for figure in scene.figures:
        drawing = sprite(figure.subject, figure.colour, figure.side)
        picture.paste(drawing, (figure.x, figure.y), drawing)
    return torch.from_numpy(np.array(picture)).permute(2, 0, 1) / 127.5 - 1


def caption(scene: Scene, rng: Random) -> str:
    """One of the many ways to say the scene, at times with nonsense that the model must ignore."""
    parts = [rng.choice(words.PREFIXES)] if rng.random() < 0.1 else []
    for index, (name, count) in enumerate(Counter(f.name for f in scene.figures).items()):
        if index:
            parts.append("and" if rng.random() < 0.7 else rng.choice(words.CONJUNCTIONS))
        if count > 1:
            *colour, subject = name.split()
            parts.append(" ".join([words.COUNTS[count], *colour, words.plural(subject)]))
        else:
            parts.append(phrase(name, rng))
    if rng.random() < 0.5:
        parts.append(scene.place)
    if rng.random() < 0.15:
        for _ in range(rng.randint(1, 6)):
            nonsense = "".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 8)))
            parts.insert(rng.randint(0, len(parts)), nonsense)
    return " ".join(parts)


def phrase(name: str, rng: Random) -> str:
    indefinite = "an " if name[0] in "aeiou" else "a "
    return rng.choices(("a ", indefinite, "", "the ", "one "), (6, 6, 6, 1, 1))[0] + name


def jittered_box(figure: Figure, rng: Random) -> Box:
    """A box as a user would draw it: centred on the figure, off the grid, seldom square."""
    half = [figure.side / 2 + rng.uniform(-1, 1.5) for _ in range(2)]
    half[rng.randrange(2)] *= rng.choice((1, rng.uniform(1, 1.5), rng.uniform(1, 2.2)))
    centre = [at + figure.side / 2 + rng.uniform(-2, 2) for at in (figure.x, figure.y)]
    x, y = centre
    width, height = (min(h, c + 2, SIDE - c + 2) for h, c in zip(half, centre, strict=True))
    x0, y0, x1, y1 = (
        min(max(edge / SIDE, 0), 1) for edge in (x - width, y - height, x + width, y + height)
    )
    return x0, y0, x1, y1


def label_cells(scene: Scene, cells: int) -> Tensor:
    """(3, cells, cells): each cell's figure, subject and colour, numbered from 1; 0 is none."""
    labels = np.zeros((3, cells, cells), dtype=np.int64)
    centres = (np.arange(cells) + 0.5) * SIDE / cells
    for number, figure in enumerate(scene.figures, 1):
        rows, columns = (
            (centres >= start) & (centres <= start + figure.side) for start in (figure.y, figure.x)
        )
        label = [[number], [figure.subject_label], [figure.colour_label]]
        labels[:, np.outer(rows, columns)] = label
    return torch.from_numpy(labels)


@cache
def sprite(subject: str, colour: str | None, side: int) -> Image.Image:
    """A square RGBA picture of the subject, repainted if a colour is given."""
    drawing = _drawing(subject)
    if colour:
        drawing = _repaint(drawing, colour)
    return ImageOps.pad(drawing, (side, side), Image.Resampling.LANCZOS)


@cache
def _drawing(subject: str) -> Image.Image:
    canvas = Image.new("RGBA", (140, 140))
    draw = ImageDraw.Draw(canvas)
    if subject == "bench":  # Unicode has none
        for x in (16, 104):
            draw.rectangle((x, 20, x + 12, 112), fill=(85, 60, 45))
        for y in (22, 46):
            draw.rounded_rectangle((6, y, 126, y + 15), 4, fill=(190, 125, 65))
        draw.rounded_rectangle((0, 72, 132, 88), 4, fill=(215, 150, 85))
    else:
        font = ImageFont.truetype(FONT, _BITMAP_SIZE)
        draw.text((0, 0), _EMOJI[subject], font=font, embedded_color=True)
    return canvas.crop(canvas.getbbox())


def _repaint(drawing: Image.Image, colour: str) -> Image.Image:
    grey, alpha = np.moveaxis(np.asarray(drawing.convert("LA"), dtype=np.float32), -1, 0)
    shading = grey - np.median(grey[alpha > 128])
    rgb = np.array(COLOURS[colour]) + 0.7 * shading[..., None]
    return Image.fromarray(np.dstack([rgb, alpha]).clip(0, 255).astype(np.uint8))


def random_brightness_map(rng: Random) -> Tensor:
    """(1, SIDE, SIDE) in [0, 1]: QR-like squares or smooth light, on a neutral grey."""
    square = rng.choice((2, 2, 2, 2, 4, 8))
    field = torch.rand(1, 1, SIDE // square, SIDE // square)
    if rng.random() < 0.15:
        return F.interpolate(field[..., :6, :6], SIDE, mode="bicubic")[0].clamp(0, 1)
    # Steered symbols have large even areas, so the odds of a light square vary over the map.
    odds = F.interpolate(torch.rand(1, 1, 4, 4), field.shape[-1], mode="bilinear")
    light = field < 0.5 + (odds - 0.5) * rng.choice((0, 1, 3))
    squares = F.interpolate(light.float(), SIDE)[0]
    top, bottom, left, right = (rng.choice((0, 2, 2, 4, 6)) for _ in range(4))
    inner = squares[:, top : SIDE - bottom, left : SIDE - right]
    return F.pad(inner, (left, right, top, bottom), value=rng.choice((0.5, 0.5, 1.0)))


def shade(picture: Tensor, brightness: Tensor) -> Tensor:
    """Lighten the picture where the map is above mid-grey, and darken it where below."""
    signed = 2 * brightness - 1
    return picture + _SHADE_STRENGTH * signed.abs() * (signed.sign() - picture)
