from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from genkit.person import parses
from genkit.person.dior import flow, losses, warping
from genkit.person.dior.outfits import GeneratorOutput
from genkit.person.dior.segments import SafeAttention, SegmentEncoder
from genkit.person.dior.settings import PRESETS, Safe
from genkit.person.keypoints import Pose, write_pose
from genkit.person.parses import Part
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
    saved,
)

CHEST, HIP, PANEL = (
    STANDING.on_torso(0, 0.65),
    STANDING.on_torso(0, 0.08),
    STANDING.on_torso(14, 0.5),
)


def test_safe_scales_by_a_weight_for_each_row_and_each_column():
    torch.manual_seed(0)
    safe, x = SafeAttention(16), torch.rand(1, 16, 5, 3) + 1
    weights = safe(x) / x
    assert (torch.linalg.matrix_rank(weights, atol=1e-5) == 1).all()
    assert weights.min() > 0 and weights.max() < 1 and weights.std((-2, -1)).min() > 0
    torch.testing.assert_close(safe(x.flip(-2)), safe(x).flip(-2))


@pytest.mark.parametrize(
    ("position", "changes"),
    [("1", [False, True]), ("2", [True, True]), ("3", [True, False]), ("4", [True, True])],
)
def test_each_position_acts_on_its_own_branches(position, changes):
    def encoded(safe):
        torch.manual_seed(0)
        encoder = SegmentEncoder(
            PRESETS["small"].model_copy(update={"safe": Safe(safe), "width": 4})
        )
        inputs = torch.randn(1, 3, 32, 32), torch.ones(1, 1, 32, 32), torch.tensor([4])
        return encoder(*inputs, torch.randn(1, 2, 8, 8), torch.randn(1, 16, 8, 8))

    assert [
        not a.equal(b) for a, b in zip(encoded(position), encoded("none"), strict=True)
    ] == changes
    assert position != "4" or not encoded("4").texture.allclose(encoded("2").texture)


@given(st.floats(-9, 9), st.floats(-9, 9))
def test_the_warp_is_bilinear_in_pixels_and_clamped_at_the_border(x, y):
    picture = torch.arange(35.0).view(5, 7) ** 1.5
    found = warping.warp(
        picture[None, None], torch.tensor([x, y]).view(1, 2, 1, 1).expand(1, 2, 5, 7)
    )
    np.testing.assert_allclose(
        found[0, 0], ndimage.shift(picture, (-y, -x), order=1, mode="nearest"), atol=1e-2
    )


@given(st.floats(0.5, 2), st.floats(-1, 1), st.floats(-20, 20))
def test_the_skeleton_flow_follows_a_rigid_move_exactly(scale, angle, shift):
    def moved(points):
        return torch.view_as_real(
            torch.view_as_complex(points) * scale * np.exp(1j * angle) + shift
        )

    target = torch.from_numpy(JUMPING.points())[None] / 8
    target[0, 4] = torch.nan
    grid = torch.stack(torch.meshgrid(torch.arange(22.0), torch.arange(32.0), indexing="xy"), -1)
    found = warping.skeleton_flow(moved(target), target, (32, 22))[0].permute(1, 2, 0)
    torch.testing.assert_close(found, moved(grid) - grid, atol=0.05, rtol=0)


def test_without_a_skeleton_nothing_moves():
    nobody = torch.full((1, 18, 2), torch.nan)
    assert not warping.skeleton_flow(nobody, nobody, (8, 8)).any()
    assert not warping.bone_maps(nobody, (8, 8)).any()


def test_the_flow_losses_vanish_for_the_right_flow_and_for_an_affine_one():
    torch.manual_seed(0)
    source, right = torch.randn(1, 32, 8, 8), torch.ones(1, 2, 8, 8)
    target, everywhere = warping.warp(source, right), torch.ones(1, 1, 8, 8)
    assert flow.sampling_correctness(source, target, right, everywhere) == pytest.approx(
        0, abs=1e-5
    )
    assert flow.sampling_correctness(source, target, -right, everywhere) > 0.4
    ramp = torch.arange(8.0)
    assert flow.affine_residual(right * (2 * ramp - 3 * ramp[:, None] + 1), 3) < 1e-6
    assert flow.affine_residual(right * ramp**2, 3) == pytest.approx(2, rel=1e-3)


def test_a_mask_is_nearly_free_only_under_a_later_garment():
    def loss(order):
        kinds = torch.tensor([[Part.SKIN, *order]])
        return losses.mask_loss(
            GeneratorOutput(None, torch.full((1, 3, 1, 1), 9.0), kinds),
            torch.tensor([[[Part.TOP]]]),
        )

    assert loss([Part.BOTTOM, Part.TOP]) < 0.03 * loss([Part.TOP, Part.BOTTOM])


def run(*arguments):
    return genkit("tryon", "run", "a.png", *arguments, "-m", "mini")


@pytest.mark.parametrize("scale", [1, 3])
def test_only_the_top_changes_and_the_rest_is_the_photos_own(scale):
    wearer = saved("a")
    saved("b", JUMPING, top=GREEN)
    size = 176 * scale, 256 * scale
    grain = np.random.default_rng(0).integers(-4, 5, (*size[::-1], 3))
    photo = (levels(wearer.image.resize(size)) + grain).clip(0, 255)
    Image.fromarray(photo.astype(np.uint8)).save("a.png")
    made, parts = run("--top", "b.png").path, parses.resize(wearer.parts(), size)
    changed = (levels(made) != photo).any(-1)
    assert is_near(colour_at(made, CHEST), GREEN)
    assert not changed[np.isin(parts, [Part.HEAD, Part.HAIR, Part.SHOES])].any()
    assert not changed[ndimage.distance_transform_edt(parts != Part.TOP) > 4 * scale].any()


def test_order_tucks_the_top_in_or_leaves_it_out():
    saved("a")
    saved("b", JUMPING, top=GREEN)
    assert is_near(colour_at(run("--top", "b.png", "--order", "top,bottom").path, HIP), BLUE)
    assert is_near(colour_at(run("--top", "b.png", "--order", "bottom,top").path, HIP), GREEN)
    assert is_near(colour_at(run("--order", "top,bottom").path, HIP), BLUE)


def test_several_garments_at_once_and_a_new_pose():
    saved("a")
    saved("b", bottom=YELLOW, jacket=garment(GREEN, "open", 1.85), hair=garment(BLUE, "curls"))
    saved("c", JUMPING)
    made = run("--bottom", "b.png", "--jacket", "b.png", "--hair", "b.png", "--pose", "c.png").path
    places = (
        CHEST,
        PANEL,
        JUMPING.arm(1)[1],
        JUMPING.leg(1)[1],
        JUMPING.on_head(0, 18),
        STANDING.arm(1)[2],
    )
    wall = levels(Path("a.png"))[0, 0]
    for place, colour in zip(places, (RED, GREEN, GREEN, YELLOW, BLUE, wall), strict=True):
        assert is_near(colour_at(made, place), colour, 60), place


def test_layering_keeps_the_sleeves_underneath():
    saved("a", top=garment(RED, reach=1.85))
    saved("b", top=GREEN)
    elbow, wrist = STANDING.arm(1)[1:]
    over, instead = run("--top", "b.png", "--over").path, run("--top", "b.png").path
    assert is_near(colour_at(over, CHEST), GREEN) and is_near(
        colour_at(over, (elbow + wrist) / 2), RED
    )
    assert not is_near(colour_at(instead, (elbow + wrist) / 2), RED)


def test_a_new_top_leaves_the_skirt_of_a_dress():
    wearer = saved("a", bottom=garment(RED, "skirt", 1))
    saved("b", top=GREEN)
    dress = np.where(np.isin(wearer.parse, [5, 12]), 6, wearer.parse).astype(np.uint8)
    Image.fromarray(dress).save("a_parse.png")
    made = run("--top", "b.png").path
    assert is_near(colour_at(made, CHEST), GREEN)
    assert tuple(colour_at(made, STANDING.on_torso(0, -0.5))) == RED


def test_explain_saves_a_sheet_beside_the_result():
    saved("a")
    made, sheet = run("--top", "a.png", "--explain", "-o", "out.png").paths
    assert (made.name, sheet.name) == ("out.png", "out-explained.png")
    assert Image.open(sheet).width > 4 * Image.open(made).width


def test_bad_requests_are_named():
    saved("a")
    run("--jacket", "a.png").refused("no jacket", "a top, a bottom, hair")
    run().refused("Say what to change")
    run("--order", "top,hat").refused("--order")
    run("--top", "none.png").refused("none.png")
    run(*["--top", "a.png"] * 13).refused("limit")


def test_the_miniature_meets_its_targets_on_unseen_figures(figures):
    found = genkit("tryon", "eval", figures, "-m", "mini", "--sample", 0, "--limit", 8, "--json")
    model, pasted = (row for row in found.records if row["task"] == "try-on in a new pose")
    assert model["garment_l1"] < pasted["garment_l1"] / 2
    assert model["mask_iou"] > 0.8 > pasted["mask_iou"]
    assert model["right_tuck"] > 0.9 > pasted["right_tuck"]


def test_a_cut_out_stays_one():
    wearer = saved("a", top=garment(RED, reach=0))
    saved("b", top=garment(GREEN, reach=1.85))
    cut_out = np.dstack([levels(wearer.image), 255 * (wearer.parse > 0)]).astype(np.uint8)
    Image.fromarray(cut_out).save("a.png")
    made = np.asarray(Image.open(run("--top", "b.png").path))
    np.testing.assert_array_equal(made[150:], cut_out[150:])
    assert made[int(CHEST.imag), int(CHEST.real), 3] == 255 and made[90, 20, 3] == 0


def test_a_tucked_top_leaves_no_hem_beside_the_hips():
    saved("a")
    hips = levels(run("--order", "top,bottom").path)[130:145]
    assert not (np.abs(hips - RED).max(-1) < 45).any()


def test_annotations_that_cannot_be_right_are_refused():
    wearer, file = saved("a"), Path("a_keypoints.json")
    saved("b", top=GREEN)
    write_pose(Pose(0.4 * wearer.points), file)
    run("--top", "b.png").refused("do not lie on its person")
    write_pose(Pose(np.subtract((175, 255), wearer.points)), file)
    Image.fromarray(wearer.parse[::-1, ::-1]).save("a_parse.png")
    wearer.image.rotate(180).save("a.png")
    run("--top", "b.png").refused("upside down")


def test_a_bottom_that_the_photo_cuts_off_is_refused():
    saved("a")
    donor = saved("b")
    donor.image.crop((0, 0, 176, 160)).save("b.png")
    Image.fromarray(donor.parse[:160]).save("b_parse.png")
    write_pose(
        Pose(np.where(donor.points[:, 1:] < 160, donor.points, np.nan)), Path("b_keypoints.json")
    )
    run("--bottom", "b.png").refused("cut off")
    assert is_near(
        colour_at(run("--pose", "b_keypoints.json").path, STANDING.leg(1)[1] + 25j), BLUE
    )
