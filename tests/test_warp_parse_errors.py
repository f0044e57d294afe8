"""The warp, where a real photo's parse differs from a drawn figure's exact one."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from genkit.mini.figures.figure import FigurePose
from genkit.person.keypoints import Joint
from genkit.person.parses import Label
from tests.conftest import genkit
from tests.people import BLUE, GREEN, JUMPING, RED, STANDING, YELLOW, garment, levels, saved

ROWS, COLUMNS = np.mgrid[:256, :176]
LONG_SLEEVES = garment(RED, reach=1.85)


def painted(name, mask, colour, label):
    pixels, parse = (np.array(Image.open(f"{name}{part}.png")) for part in ("", "_parse"))
    pixels[mask], parse[mask] = colour, label
    Image.fromarray(pixels).save(f"{name}.png")
    Image.fromarray(parse).save(f"{name}_parse.png")


def near(point, radius):
    return np.abs(COLUMNS + 1j * ROWS - point) < radius


def where(picture, colour):
    return np.abs(levels(picture) - colour).max(axis=-1) < 45


def dressed(*arguments):
    return genkit("tryon", "run", "a.png", *arguments).path


def posed(stance):
    saved("b", stance)
    return genkit("pose", "run", "a.png", "--pose", "b.png").path


def test_new_hair_leaves_no_line_where_the_old_hair_met_the_face():
    wearer = saved("a", hair=garment(GREEN, "short"))
    saved("b", hair=garment(YELLOW, "short"))
    painted("b", np.array(Image.open("b_parse.png")) == Label.HAIR, (255, 255, 255), 0)
    painted("b", near(complex(*wearer.points[Joint.NOSE]) - 16j, 6), YELLOW, Label.HAIR)
    edge = ndimage.binary_dilation(wearer.parse == Label.HAIR) & (wearer.parse == Label.FACE)
    painted("a", edge, GREEN, Label.FACE)
    made = dressed("--hair", "b.png")
    assert where(made, GREEN).sum() < 0.2 * edge.sum()
    mouth = near(complex(*wearer.points[Joint.NOSE]) + 3j, 3)
    assert (levels(made) == levels(wearer.image))[mouth].all()


@pytest.mark.parametrize(("bearded", "share"), [("a", 1), ("b", 0)])
def test_a_beard_stays_with_its_face(bearded, share):
    eyes = saved("a").points[[Joint.R_EYE, Joint.L_EYE]].mean(axis=0)
    saved("b", hair=garment(YELLOW, "short"))
    beard = near(complex(*eyes) + 17j, 6)
    painted(bearded, beard, GREEN, Label.HAIR)
    assert where(dressed("--hair", "b.png"), GREEN).sum() / beard.sum() == pytest.approx(
        share, abs=0.15
    )


def test_a_sleeve_that_shows_skin_above_the_elbow_moves_whole():
    stance = FigurePose(arms=((6, 0), (6, 0)))
    wearer = saved("a", stance, top=LONG_SLEEVES)
    shoulder, elbow, wrist = stance.arm(1)
    upper = near(0.55 * shoulder + 0.45 * elbow, 14) & (shoulder.real - 4 < COLUMNS)
    painted("a", upper & (wearer.parse > 0), RED, Label.LEFT_ARM)
    forearm = near((elbow + wrist) / 2, 9) & (np.abs(COLUMNS - (elbow + wrist).real / 2) < 4)
    painted("a", forearm, GREEN, Label.UPPER_CLOTHES)
    moved = where(posed(JUMPING), GREEN)
    assert moved[: int(shoulder.imag)].sum() > 20 and not moved[int(elbow.imag) :].any()


def test_a_bag_on_a_strap_keeps_the_part_that_lay_beside_the_arm():
    saved("a", top=LONG_SLEEVES)
    shoulder, elbow, _ = STANDING.arm(1)
    strap = (np.abs(COLUMNS - shoulder.real + 6) < 2) & (np.abs(ROWS - shoulder.imag - 20) < 22)
    bag = (np.abs(COLUMNS - elbow.real + 6) < 9) & (np.abs(ROWS - elbow.imag - 12) < 9)
    painted("a", strap | bag, YELLOW, Label.BAG)
    whole = where(Path("a.png"), YELLOW).sum()
    assert where(posed(FigurePose(arms=((125, 20), (125, 20)))), YELLOW).sum() > 0.85 * whole


def test_trousers_have_no_step_where_the_old_shorts_ended():
    wearer = saved("a", bottom=garment(BLUE, "trousers", 0.6))
    saved("b", bottom=garment(GREEN, "trousers", 1.85))
    hem = np.flatnonzero((wearer.parse == Label.PANTS).any(axis=1))[-1]
    baggy = ndimage.binary_dilation(wearer.parse == Label.PANTS, np.ones((1, 11), bool))
    painted("a", baggy & (wearer.parse == 0), BLUE, Label.PANTS)
    widths = where(dressed("--bottom", "b.png"), GREEN).sum(axis=1)
    assert widths[hem - 3] - widths[hem + 5] <= 8  # a pixel a row


def test_the_frames_of_glasses_do_not_come_with_the_hair():
    saved("a")
    donor = saved("b", hair=garment(YELLOW, "curls"))
    eyes = complex(*donor.points[[Joint.R_EYE, Joint.L_EYE]].mean(axis=0))
    painted("b", near(eyes - 2j, 9), GREEN, Label.HAIR)
    painted("b", near(eyes - 2j, 7), GREEN, Label.SUNGLASSES)
    assert not where(dressed("--hair", "b.png"), GREEN).any()
