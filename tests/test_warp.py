"""The warp, on drawn people with exact annotations. test_annotator.py has real photos."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage

from genkit.mini.figures.figure import FigurePose
from genkit.person import keypoints, parses
from genkit.person.estimators import Estimators
from genkit.person.evaluation import tryon
from genkit.person.keypoints import Pose, write_pose
from genkit.person.parses import Label, Part
from genkit.person.pattern import fine_contrast
from genkit.person.warp import backend
from tests.conftest import genkit
from tests.people import (
    BLUE,
    GREEN,
    JUMPING,
    RED,
    STANDING,
    YELLOW,
    colour_at,
    garment,
    is_near,
    levels,
    look,
    saved,
)

CHEST, HIP = STANDING.on_torso(0, 0.6), STANDING.on_torso(0, 0.05)
FOREARM, SHIN = (sum(limb[1:]) / 2 for limb in (STANDING.arm(1), STANDING.leg(1)))
OPEN_ARMS = FigurePose(arms=((35, 10), (35, 10)))
SKIN = look().skin


def run(*arguments):
    return genkit("tryon", "run", "a.png", *arguments)


def share_of(picture, colour):
    return (np.abs(levels(picture) - colour).max(axis=-1) < 30).mean()


@pytest.mark.parametrize("scale", [1, 6])
def test_the_old_top_goes_and_the_rest_is_the_photos_own(scale):
    wearer = saved("a")
    saved("b", OPEN_ARMS, top=GREEN)
    size = 176 * scale, 256 * scale
    grain = np.random.default_rng(0).integers(-4, 5, (*size[::-1], 3))
    photo = (levels(wearer.image.resize(size)) + grain).clip(0, 255)
    Image.fromarray(photo.astype(np.uint8)).save("a.png")
    made, parts = run("--top", "b.png").path, parses.resize(wearer.parts(), size)
    changed = (levels(made) != photo).any(-1)
    assert is_near(colour_at(made, CHEST), GREEN)
    assert share_of(made, RED) < 0.02 * share_of(Path("a.png"), RED)
    face = (parts == Part.HEAD) & (np.arange(size[1])[:, None] < scale * wearer.points[0, 1])
    assert not changed[face | np.isin(parts, [Part.HAIR, Part.SHOES])].any()
    assert not changed[ndimage.distance_transform_edt(parts != Part.TOP) > 15 * scale].any()


def test_stripes_keep_their_contrast_and_old_ones_leave_no_print():
    wearer, donor = saved("a", top=GREEN), saved("b", OPEN_ARMS, top=garment(RED, "stripes"))
    made = Image.open(run("--top", "b.png").path)
    after, before = (
        fine_contrast(image, of.parts() == Part.TOP, tryon.torso_length(of))
        for image, of in ((made, wearer), (donor.image, donor))
    )
    assert 0.7 < after / before < 1.4
    plain = Image.open(genkit("tryon", "run", "b.png", "--top", "a.png").path)
    trunk = ndimage.binary_erosion(donor.parts() == Part.TOP, iterations=5)
    assert fine_contrast(plain, trunk, tryon.torso_length(donor)) < 0.1 * before


def test_the_new_top_is_lit_as_the_wearer_is():
    wearer = saved("a", top=(200, 200, 200))
    saved("b", top=YELLOW)
    light = np.interp(np.arange(176), (65, 110), (1.1, 0.6))[:, None]
    Image.fromarray((levels(wearer.image) * light).clip(0, 255).astype(np.uint8)).save("a.png")
    made = run("--top", "b.png").path
    lit, shaded = sorted((CHEST - 10, CHEST + 10), key=lambda z: z.real)
    assert colour_at(made, lit).sum() > 1.1 * colour_at(made, shaded).sum()


@pytest.mark.parametrize("tone", [(240, 205, 180), (80, 50, 35)])
def test_sleeves_keep_their_length_and_bare_arms_get_the_wearers_skin(tone):
    saved("a", top=garment(RED, reach=1.85), skin=tone)
    saved("b", OPEN_ARMS, top=GREEN, skin=(170, 120, 85))
    assert is_near(colour_at(run("--top", "b.png").path, FOREARM), tone, 25)
    longer = genkit("tryon", "run", "b.png", "--top", "a.png").path
    assert is_near(colour_at(longer, sum(OPEN_ARMS.arm(1)[1:]) / 2), RED)


def test_shorts_uncover_the_legs():
    saved("a")
    saved("b", bottom=garment(YELLOW, "trousers", 0.6))
    made = run("--bottom", "b.png").path
    assert is_near(colour_at(made, SHIN), SKIN, 35)
    assert is_near(colour_at(made, STANDING.leg(1)[0] + 10j), YELLOW)
    assert share_of(made, BLUE) < 0.001


def test_order_tucks_the_top_in_or_leaves_it_out():
    saved("a")
    saved("b", top=GREEN)
    assert is_near(colour_at(run("--top", "b.png", "--order", "top,bottom").path, HIP), BLUE)
    assert is_near(colour_at(run("--top", "b.png", "--order", "bottom,top").path, HIP), GREEN)
    assert is_near(colour_at(run("--order", "top,bottom").path, HIP), BLUE)
    saved("a", tucked=True)
    assert is_near(colour_at(run("--order", "bottom,top").path, HIP), RED)


def test_over_keeps_the_sleeves_underneath():
    saved("a", top=garment(RED, reach=1.85))
    saved("b", top=GREEN)
    made = run("--top", "b.png", "--over").path
    assert is_near(colour_at(made, CHEST), GREEN) and is_near(colour_at(made, FOREARM), RED)


def test_a_whole_outfit_in_a_new_pose():
    saved("a")
    saved("b", bottom=YELLOW, jacket=garment(GREEN, "open", 1.85), hair=garment(BLUE, "curls"))
    saved("c", JUMPING)
    taken = "--bottom", "b.png", "--jacket", "b.png", "--hair", "b.png"
    made = run(*taken).path
    places = CHEST, STANDING.on_torso(14, 0.5), FOREARM, SHIN, STANDING.on_head(0, 18)
    for place, colour in zip(places, (RED, GREEN, GREEN, YELLOW, BLUE), strict=True):
        assert is_near(colour_at(made, place), colour, 60), place
    posed = levels(run(*taken, "--pose", "c.png").path)
    raised = np.abs(posed[: int(STANDING.arm(1)[0].imag) - 10] - GREEN).max(axis=-1) < 45
    assert raised[:, :60].sum() > 50 < raised[:, -60:].sum()


def test_a_bag_stays_in_front():
    wearer = saved("a")
    saved("b", top=GREEN)
    pixels, parse = np.array(wearer.image), wearer.parse.copy()
    pixels[95:135, 60:95], parse[95:135, 60:95] = YELLOW, Label.BAG
    Image.fromarray(pixels).save("a.png")
    Image.fromarray(parse).save("a_parse.png")
    assert (levels(run("--top", "b.png").path)[95:135, 60:95] == YELLOW).all()


def test_a_cut_out_stays_one():
    wearer = saved("a", top=garment(RED, reach=0))
    saved("b", top=garment(GREEN, reach=1.85))
    cut_out = np.dstack([levels(wearer.image), 255 * (wearer.parse > 0)]).astype(np.uint8)
    Image.fromarray(cut_out).save("a.png")
    made = np.asarray(Image.open(run("--top", "b.png").path))
    np.testing.assert_array_equal(made[180:], cut_out[180:])
    assert made[int(CHEST.imag), int(CHEST.real), 3] == 255 and made[90, 20, 3] == 0


def test_feet_that_the_frame_cuts_are_not_lifted_into_view_unremarked():
    photo = saved("a")
    saved("b", FigurePose(legs=((45, 0), (5, 0))))
    assert "feet" not in genkit("pose", "run", "a.png", "--pose", "b.png").ok.err
    box = 0, 0, photo.image.width, int(photo.points[[10, 13], 1].max()) + 2
    photo.image.crop(box).save("cut.png")
    parses.as_picture(photo.parse).crop(box).save("cut_parse.png")
    write_pose(Pose(photo.points, box[2:]), Path("cut_keypoints.json"))
    assert "cuts off the feet" in genkit("pose", "run", "cut.png", "--pose", "b.png").ok.err
    assert "feet" not in genkit("pose", "run", "cut.png", "--pose", "a.png").ok.err


@pytest.fixture
def laid_flat(monkeypatch):
    """Saves a garment with its parse, and has the annotator find nobody in it."""

    def nobody(self, image, name):
        raise keypoints.NoPersonError(name)

    monkeypatch.setattr(Estimators, "keypoints", nobody)

    def save(outline, label):
        whole = [(250 + x, y) for x, y in [*outline, *((-x, y) for x, y in outline[::-1])]]
        for name, mode, back, colour in (("", "RGB", "#905020", GREEN), ("_parse", "L", 0, label)):
            picture = Image.new(mode, (500, 500), back)
            ImageDraw.Draw(picture).polygon(whole, colour)
            picture.save(f"flat{name}.png")
        return "flat.png"

    return save


T_SHIRT = [(40, 60), (125, 85), (205, 160), (160, 205), (120, 170), (120, 400)]
SWEATER = [(40, 60), (125, 85), (190, 220), (225, 380), (180, 390), (120, 190), (120, 400)]
TROUSERS = [(70, 20), (90, 120), (110, 480), (40, 480), (1, 150)]


def test_a_garment_with_no_wearer_keeps_its_cut(laid_flat):
    saved("a")
    short = run("--top", laid_flat(T_SHIRT, Label.UPPER_CLOTHES)).path
    long = run("--top", laid_flat(SWEATER, Label.UPPER_CLOTHES)).path
    assert is_near(colour_at(short, CHEST), GREEN) and is_near(colour_at(short, FOREARM), SKIN)
    assert is_near(colour_at(long, FOREARM), GREEN)
    assert share_of(short, (144, 80, 32)) + share_of(short, RED) < 0.001
    assert is_near(colour_at(run("--bottom", laid_flat(TROUSERS, Label.PANTS)).path, SHIN), GREEN)
    run("--top", "flat.png").refused("shows a bottom", "--bottom")
    run("--hair", "flat.png").refused("no hair")
    run("--bottom", "flat.png", "-m", "mini").refused("Leave out -m")


def turned_round(name):
    file = Path(f"{name}_keypoints.json")
    pose = keypoints.read_pose(file)
    write_pose(Pose(pose.points[keypoints.MIRRORED], pose.canvas), file)


def test_nobody_is_turned_round_unless_the_check_is_off():
    saved("a")
    saved("b", top=GREEN)
    turned_round("b")
    for command in (("tryon", "run", "a.png", "--top"), ("pose", "run", "a.png", "--pose")):
        genkit(*command, "b.png", "-o", "out.png").refused("from behind", "--no-check", code=1)
        assert not Path("out.png").exists()
        assert genkit(*command, "b.png", "--no-check").ok
    turned_round("a")
    assert is_near(colour_at(run("--top", "b.png").path, CHEST), GREEN)


def test_a_mostly_hidden_garment_is_refused_unless_it_stays_hidden():
    saved("a", top=garment(RED, reach=1.85))
    saved("b", top=GREEN, jacket=garment(YELLOW, "open", 1.85))
    run("--top", "b.png").refused("mostly hidden", code=1)
    saved("a", jacket=garment(BLUE, "open", 1.85))
    assert is_near(colour_at(run("--top", "b.png").path, CHEST), GREEN)


def test_a_closed_jacket_counts_as_the_top_and_no_chest_is_bared():
    wearer = saved("a")
    saved("b", top=GREEN, jacket=garment(YELLOW, "open", 1.85))
    saved("c", top=GREEN)
    coat = np.where(wearer.parse == Label.UPPER_CLOTHES, Label.COAT, wearer.parse)
    Image.fromarray(coat.astype(np.uint8)).save("a_parse.png")
    done = run("--top", "c.png")
    assert "counts as its top" in done.err and is_near(colour_at(done.path, CHEST), GREEN)
    assert genkit("replay", done.path, "--json").record["identical"]
    run("--jacket", "b.png").refused("shows no top", "--top", code=1)
    assert colour_at(run("--jacket", "b.png", "--no-check").path, CHEST).max() < 70


def test_a_pose_moves_the_person_over_their_own_background():
    wearer = saved("a", top=garment(RED, reach=1.85))
    saved("b", JUMPING)
    made = genkit("pose", "run", "a.png", "--pose", "b.png").path
    pixels, wall = levels(made), levels(wearer.image)[:, :1]
    assert pixels.shape == (256, 176, 3) and is_near(colour_at(made, CHEST + 3j), RED)
    assert is_near(colour_at(made, FOREARM), wall[int(FOREARM.imag), 0], 20)
    raised = np.abs(pixels[: int(STANDING.arm(1)[0].imag) - 10] - RED).max(axis=-1) < 45
    assert raised[:, :60].sum() > 50 < raised[:, -60:].sum()
    np.testing.assert_array_equal(pixels[150:200, :15], levels(wearer.image)[150:200, :15])


def test_animations_batches_and_sheets_work_and_replay(monkeypatch):
    saved("a")
    saved("b", OPEN_ARMS, top=GREEN)
    Path("walk").mkdir()
    for number, name in enumerate("aba"):
        shutil.copy(f"{name}_keypoints.json", f"walk/{number}.json")
    jobs = (
        "pose run a.png --pose walk -o walk.gif\ntryon run a.png --top b.png --explain --no-check"
    )
    walk, made, sheet = sorted(
        genkit("batch", "-", stdin=jobs).paths, key=lambda p: (p.suffix, len(p.name))
    )
    assert Image.open(walk).n_frames == 3 and Image.open(sheet).width > 3 * Image.open(made).width
    for picture in (walk, made):
        assert genkit("replay", picture, "--json").record["identical"]
    assert "--no-check" in genkit("replay", made, "--dry-run").out
    monkeypatch.setattr(backend, "MAX_ANIMATED_PIXELS", 2 * 176 * 256)
    genkit("pose", "run", "a.png", "--pose", "walk").refused("limit is 2 poses")


def test_options_of_the_other_back_end_are_refused():
    saved("a")
    run("--top", "a.png", "--dtype", "fp32").refused("--dtype", "-m")
    run("--top", "a.png", "--no-check", "-m", "mini").refused("--no-check")


def test_eval_scores_the_warp(figures):
    answers = Path(shutil.copytree(figures, "data"), "figures-answers-test.csv")
    answers.write_text("\n".join(answers.read_text().splitlines()[:2]))  # one shows that it runs
    rows = genkit("tryon", "eval", "data", "--limit", 6, "--json").records
    model, pasted, unchanged = (row for row in rows if row["task"] == "swapped top")
    assert model["donors_colour"] == 1 and unchanged["donors_colour"] == 0
    assert model["old_remaining"] < 0.1 < pasted["old_remaining"] < unchanged["old_remaining"] == 1


def test_a_blur_loses_fine_contrast():
    donor = saved("a", top=garment(RED, "stripes"))
    top, torso = donor.parts() == Part.TOP, tryon.torso_length(donor)
    smeared = donor.image.resize((22, 32)).resize(donor.image.size)
    assert fine_contrast(smeared, top, torso) < 0.2 * tryon.fine_contrast(donor.image, top, torso)


def test_a_garment_of_the_wrong_kind_or_on_its_side_is_refused(laid_flat):
    saved("a")
    run("--bottom", laid_flat(T_SHIRT, Label.UPPER_CLOTHES)).refused("shows a top", "--top")
    for name in ("flat.png", "flat_parse.png"):
        Image.open(name).rotate(90).save(name)
    run("--top", "flat.png").refused("sideways")


def test_an_open_jacket_stays_open_over_a_new_top():
    wearer = saved("a", jacket=garment(YELLOW, "open", 1.85))
    saved("b", top=GREEN)
    old = ndimage.binary_erosion(wearer.parts() == Part.TOP, iterations=3)
    pixels = levels(run("--top", "b.png").path)[old]
    assert (pixels.argmax(axis=-1) == 1).all() and pixels[:, 0].max() < 100


def test_a_parse_that_an_editor_saved_in_colour_or_renumbered_reads_the_same():
    parse = saved("a").parse
    coloured = parses.as_picture(parse).convert("RGB")
    for picture in (coloured, coloured.quantize(32)):
        picture.save("edited.png")
        np.testing.assert_array_equal(parses.read_indices(Path("edited.png")), parse)
