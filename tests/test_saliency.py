import math

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from skimage import data

from genkit.qr.faces import find_faces
from genkit.qr.lettering import find_lettering
from genkit.qr.saliency import saliency

# In scikit-image's astronaut.
CENTRE, SIZE = (224, 116), 96
EYES, MOUTH, CHEEKS = [(204, 101), (247, 104)], (224, 146), [(193, 130), (254, 134)]


def head(side, margin=1.0):
    x, y, reach = *CENTRE, margin * SIZE
    box = x - reach, y - reach, x + reach, y + reach
    return Image.fromarray(data.astronaut()).resize((side, side), box=box)


def card(ink, paper, size=(480, 320)):
    """The picture, and where its ink is."""
    mask = Image.new("L", size)
    draw = ImageDraw.Draw(mask)
    draw.text((16, 10), "Okafor & Co", 255, ImageFont.load_default(56))
    draw.text((16, 280), "12 High Street, Leeds", 255, ImageFont.load_default(20))
    draw.regular_polygon((430, 50, 28), 5, fill=255)
    picture = (
        paper.resize(size) if isinstance(paper, Image.Image) else Image.new("RGB", size, paper)
    )
    picture.paste(ink, mask=mask)
    return picture, np.asarray(mask) > 128


@pytest.mark.parametrize("tilt", [-30, 0, 30])
def test_a_face_is_found_with_its_place_size_and_tilt(tilt):
    (face,) = find_faces(np.asarray(head(256).rotate(-tilt, Image.Resampling.BILINEAR)))
    assert math.hypot(face.x - 128, face.y - 128) < 10
    assert face.size == pytest.approx(128, rel=0.15)
    assert face.tilt == pytest.approx(tilt, abs=12)


def test_each_small_face_of_a_group_is_found():
    group = Image.new("RGB", (640, 400), "grey")
    places = [(40, 60), (200, 250), (380, 30), (520, 300)]
    for place in places:
        group.paste(head(90), place)
    found = sorted((face.x - 45, face.y - 45) for face in find_faces(np.asarray(group)))
    assert np.array(found) == pytest.approx(np.array(places), abs=6)


def test_a_face_in_a_corner_outweighs_the_subject_in_the_centre():
    picture = Image.fromarray(data.coffee())
    picture.paste(head(100, margin=0.55), (500, 300))
    weights = saliency(picture)
    assert 4 < weights[350, 550] / np.median(weights) < 7
    assert weights[350, 550] > 1.4 * weights[100:300, 200:400].max()


def test_eyes_and_mouth_outweigh_the_cheeks_of_a_face_that_fills_the_frame():
    weights = saliency(head(384, margin=0.5))

    def at(x, y):
        return weights[192 + 4 * (y - CENTRE[1]), 192 + 4 * (x - CENTRE[0])]

    assert min(at(*each) for each in [*EYES, MOUTH]) > 2 * max(at(*each) for each in CHEEKS)


@pytest.mark.parametrize(
    ("ink", "paper"),
    [
        ("black", "white"),
        ("#fca311", "#14213d"),
        ("#e63946", "#2a9d3f"),  # of one luma
        ("white", Image.fromarray(data.chelsea())),
    ],
    ids=["dark on light", "light on dark", "red on green", "over fur"],
)
def test_lettering_is_covered_and_the_space_between_lines_is_not(ink, paper):
    picture, inked = card(ink, paper)
    found = find_lettering(np.asarray(picture))
    assert found[inked].mean() > 0.9
    assert found[100:260].mean() < 0.01


def test_an_enlarged_logo_is_found_despite_its_soft_edges():
    picture, inked = card("black", "white")
    soft = picture.reduce(4).resize(picture.size, Image.Resampling.BILINEAR)
    assert find_lettering(np.asarray(soft))[:100, 390:][inked[:100, 390:]].mean() > 0.9


def test_lettering_at_the_edge_weighs_three_or_four_times_the_paper():
    picture, inked = card("black", "white")
    weights = saliency(picture)
    assert 3 < np.median(weights[inked]) / np.median(weights) < 4.5


@pytest.mark.parametrize("name", ["brick", "grass", "gravel", "chelsea"])
def test_texture_is_neither_lettering_nor_a_face(name):
    rgb = np.asarray(Image.fromarray(getattr(data, name)()).convert("RGB"))
    assert find_lettering(rgb).mean() < 0.03
    assert not find_faces(rgb)


@pytest.mark.parametrize(
    ("mode", "size", "expected"),
    [("RGB", (1, 1), (1, 1)), ("L", (4000, 3), (1, 1024)), ("RGB", (2400, 1600), (523, 784))],
)
def test_a_blank_picture_of_any_shape_gets_a_bounded_map(mode, size, expected):
    weights = saliency(Image.new(mode, size, "white"))
    assert (weights.shape, weights.dtype) == (expected, np.float32)
    assert weights.mean() == pytest.approx(1, abs=1e-3)
    assert weights.min() >= 0.5
