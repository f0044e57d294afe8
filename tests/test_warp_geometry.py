import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from genkit.person.keypoints import Joint
from genkit.person.warp import inpainting, masks
from genkit.person.warp.body import ARM, Body
from genkit.person.warp.charts import LimbChart, Outline, TrunkChart
from genkit.person.warp.reposing import retarget
from tests.people import JUMPING, STANDING

angles, lengths = st.floats(-3.1, 3.1), st.floats(0.7, 1.2)


@given(angles, st.floats(-0.3, 0.3), st.floats(-0.4, 0.4))
def test_the_trunks_chart_inverts(lean, tilt, sway):
    chart = TrunkChart(50 + 20j, 50 + 20j + 100 * np.exp(1j * lean), tilt, sway)
    w = np.linspace(-0.5, 0.5, 9) + 1j * np.linspace(-0.3, 2.5, 15)[:, None]
    np.testing.assert_allclose(chart.to_uv(chart.to_xy(w)), w, atol=0.005)
    assert chart.to_xy(np.array(1j)) == pytest.approx(chart.hips, abs=1e-3)


@given(angles, st.floats(-1.5, 1.5), lengths, lengths, st.sampled_from([-1, 1]))
def test_a_limbs_chart_inverts_away_from_its_bend(angle, bend, upper, lower, side):
    elbow = 55 * upper * np.exp(1j * angle)
    wrist = elbow + 47 * lower * np.exp(1j * (angle + bend))
    chart = LimbChart((0j, elbow, wrist), ARM, 100, side)
    w = np.linspace(-0.08, 0.08, 5) + 1j * np.array([-0.1, 0, 0.3, 0.85, 1.02, 1.3])[:, None]
    np.testing.assert_allclose(chart.to_uv(chart.to_xy(w)), w, atol=1e-3)
    assert chart.to_xy(np.array(1j * ARM[2])) == pytest.approx(wrist, abs=1e-3)


def test_u_grows_away_from_the_body_on_both_sides():
    left, right = Body.of(STANDING.points(), "").limbs(legs=False)
    assert left.to_xy(np.array(0.1)).real < left.joints[0].real < right.joints[0].real
    assert right.to_xy(np.array(0.1)).real > right.joints[0].real


def test_a_hidden_edge_is_guessed_and_a_visible_one_measured():
    chart, z = TrunkChart(150 + 50j, 150 + 150j), masks.pixel_grid((400, 300))
    shown, hidden = (z.real >= 110) & (z.real < 160), (z.real >= 160) & (z.real < 220)
    usual = Outline.around(chart.rows, np.full(len(chart.rows), 0.3))
    found = Outline.measured(chart, shown, hidden, usual)
    assert (found.low[100], found.high[100]) == pytest.approx((-0.4, 0.3), abs=0.015)


@pytest.mark.parametrize("zoom", [1, 3])
@pytest.mark.parametrize("period", [7, 12])
def test_stripes_go_on_across_a_hole(period, zoom):
    rows = np.arange(120 * zoom) // zoom % period < period / 2
    stripes = np.where(rows[:, None, None], 220, 30) * np.ones((1, 120 * zoom, 3), np.float32)
    hole = np.zeros(stripes.shape[:2], bool)
    hole[45 * zoom : 80 * zoom, 40 * zoom : 85 * zoom] = True
    damaged = np.where(hole[..., None], 0, stripes).astype(np.float32)
    filled = inpainting.patch_fill(damaged, ~hole, hole, 20 * zoom)
    np.testing.assert_array_equal(filled[~hole], stripes[~hole])
    assert np.abs(filled - stripes)[hole].mean() < 10


def test_a_pose_gives_directions_and_the_person_keeps_their_size_and_ground():
    own, asked = Body.of(STANDING.points(), ""), Body.of(3 * JUMPING.points() + 500, "")
    (posed,) = retarget(own, [asked])
    for first, second in ((2, 3), (3, 4), (5, 6), (8, 9), (12, 13)):
        found, wanted = (b.joints[second] - b.joints[first] for b in (posed, asked))
        assert np.angle(found / wanted) == pytest.approx(0, abs=1e-5)
    assert posed.unit == pytest.approx(own.unit)
    assert posed.joints.imag.max() == pytest.approx(own.joints.imag.max())


def test_a_limb_that_the_pose_lacks_stays_as_it_is():
    points = JUMPING.points()
    points[[Joint.L_ELBOW, Joint.L_WRIST]] = np.nan
    own = Body.of(STANDING.points(), "")
    (posed,) = retarget(own, [Body.of(points, "")])
    np.testing.assert_allclose(np.diff(posed.joints[5:8]), np.diff(own.joints[5:8]), atol=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_morphology_on_a_masks_box_equals_that_on_the_whole_picture(seed):
    rng = np.random.default_rng(seed)
    mask, radius = np.zeros((24, 30), bool), int(rng.integers(1, 5))
    for top, left in rng.integers(-6, 24, (seed % 4, 2)):  # none, or some that the frame may cut
        mask[max(top, 0) : top + 12, max(left, 0) : left + 12] = True
    levels = mask.astype(np.uint8)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
    np.testing.assert_array_equal(masks.dilate(mask, radius), cv2.dilate(levels, disc))
    np.testing.assert_array_equal(masks.erode(mask, radius), cv2.erode(levels, disc))
    parts = masks.components(mask)
    assert len(parts) == cv2.connectedComponents(levels)[0] - 1
    np.testing.assert_array_equal(sum(parts, np.zeros_like(levels)), levels)
