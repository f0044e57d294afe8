import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from genkit.person import keypoints, parses, photos
from genkit.person.data import tables
from genkit.person.data.sets import DataChoice, open_data
from genkit.person.framing import CropBox, Framing, is_drawn
from genkit.person.keypoints import Pose
from genkit.person.parses import LabelScheme, Part
from genkit.runtime.errors import InputError
from tests.conftest import genkit, needs_shared
from tests.people import JUMPING, STANDING, levels, saved, write_annotations
from tests.random_models import SHARED

joints = st.lists(
    st.none() | st.tuples(st.integers(3, 900), st.integers(3, 900)), min_size=18, max_size=18
).filter(lambda some: sum(map(bool, some)) >= 4)


def as_points(some):
    return np.array([one or (np.nan, np.nan) for one in some], np.float32)


def openpose(*people, **more):
    path = Path("pose.json")
    path.write_text(json.dumps({"people": [{"pose_keypoints_2d": p} for p in people], **more}))
    return path


@given(joints)
def test_keypoints_survive_json_and_csv(tmp_path_factory, some):
    path, points = tmp_path_factory.getbasetemp() / "joints", as_points(some)
    keypoints.write_pose(Pose(points, (901, 902)), path)
    np.testing.assert_array_equal(keypoints.read_pose(path).points, points)
    write_annotations(path, {"a: b.jpg": points})
    np.testing.assert_array_equal(tables.read_annotations(path)["a: b.jpg"], points)


def test_the_csv_has_y_first_unless_its_header_says_otherwise():
    lists = f"a.jpg: {[10] * 18}: {[20] * 17 + [-1]}"
    for header, expected in (
        ("keypoints_y:keypoints_x", [20, 10]),
        ("keypoints_x:keypoints_y", [10, 20]),
    ):
        Path("a.csv").write_bytes(f"\ufeffname:{header}\r\n\r\n{lists}\r\n".encode())
        points = tables.read_annotations(Path("a.csv"))["a.jpg"]
        assert points[0].tolist() == expected and np.isnan(points[17]).all()


def test_body_25_loses_its_mid_hip_and_feet():
    pose = keypoints.read_pose(openpose([v for n in range(25) for v in (10 + n, 50, 0.9)]))
    assert pose.points[:, 0].tolist() == [*range(10, 18), *range(19, 29)]


def test_shares_of_a_canvas_become_pixels():
    path = openpose([0.25, 0.5, 1] * 18, canvas_width=200, canvas_height=400)
    assert keypoints.read_pose(path).points[0].tolist() == [49.5, 199.5]


@pytest.mark.parametrize(
    ("people", "said"),
    [
        ([], "no person"),
        ([[0] * 54], "no person"),
        ([[5, 5, 1] * 18] * 2, "2 people"),
        ([[5, 5, 1] * 17], "18 or 25"),
        ([[5, float("nan"), 1] * 18], "finite"),
        ([[0.5, 0.5, 1] * 18], "canvas_width"),
        (["words"], "OpenPose"),
    ],
)
def test_a_pose_that_cannot_be_used_is_named(people, said):
    with pytest.raises(InputError, match=said):
        keypoints.read_pose(openpose(*people))


def in_atr(parse):
    names = list(parses.LIP)
    return np.array([parses.ATR.index(n) if n in parses.ATR else 0 for n in names], np.uint8)[parse]


@pytest.mark.parametrize("mode", ["L", "P", "RGB"])
def test_lip_and_atr_parses_give_the_same_parts(mode):
    drawn = saved("a")
    Image.fromarray(in_atr(drawn.parse)).convert(mode).save("a_parse.png")
    read = photos.read_photo(Path("a.png"), None, with_parse=True)
    np.testing.assert_array_equal(read.parse, drawn.parse)


def test_annotations_follow_a_resized_photo_and_refuse_a_cropped_one():
    drawn = saved("a")
    drawn.image.resize((352, 512)).save("a.png")
    read = photos.read_photo(Path("a.png"), None, with_parse=True)
    np.testing.assert_allclose(read.points, 2 * drawn.points + 0.5, atol=0.02)
    np.testing.assert_array_equal(read.parse[::2, ::2], drawn.parse)
    drawn.image.crop((0, 0, 176, 150)).save("a.png")
    with pytest.raises(InputError, match="does not fit its photo"):
        photos.read_photo(Path("a.png"), None)


def test_a_coloured_rendering_is_not_a_parse():
    saved("a").image.save("a_parse.png")
    with pytest.raises(InputError, match="not a parse"):
        parses.read_indices(Path("a_parse.png"))


@pytest.mark.parametrize("tucked", [True, False])
def test_the_order_is_read_from_the_waist(tucked):
    drawn = saved("a", JUMPING, tucked=tucked)
    order = parses.wearing_order(drawn.parts(), keypoints.normalize(drawn.points, (176, 256)))
    assert order[0] is (Part.TOP if tucked else Part.BOTTOM)


@given(st.integers(-60, 40), st.integers(-60, 40), st.integers(110, 300), st.integers(110, 300))
def test_a_frame_cuts_a_picture_its_labels_and_its_points_alike(left, top, width, height):
    pixels = np.zeros((90, 70), np.uint8)
    pixels[41:50, 41:50] = 255
    photo, frame = Image.fromarray(pixels), CropBox(left, top, width, height)
    expected = keypoints.denormalize(frame.normalize(np.float32([45, 45])), (120, 160))
    cut = frame.crop(photo.convert("RGB"), (120, 160)).convert("L")
    for picture in (cut, frame.crop_labels(photo, (120, 160))):
        assert np.abs(np.argwhere(np.asarray(picture) > 127).mean(0)[::-1] - expected).max() < 0.8
    assert (
        np.abs(np.argwhere(np.asarray(frame.uncrop(cut, (70, 90))) > 127).mean(0) - 45).max() < 0.6
    )


@given(st.floats(0.5, 20), st.integers(0, 3000), st.integers(0, 3000))
def test_a_person_anywhere_in_a_photo_is_staged_as_in_training(scale, x, y):
    norm_points = keypoints.normalize(STANDING.points(), (176, 256))
    staging, points = Framing.of(norm_points[None], 176 / 256), STANDING.points() * scale + (x, y)
    np.testing.assert_allclose(
        staging.crop_box(points[None], (9000, 9000)).normalize(points), norm_points, atol=2e-3
    )


def summary(root, **choice):
    data = open_data(DataChoice(Path(root), **choice))
    return [
        (split.norm_points.round(2).tolist(), split.pairs.tolist())
        for split in (data.train, data.test)
    ]


@pytest.fixture
def data(figures):
    """The figures in Market-1501's form: keypoints in a table, and bare names."""
    root = Path(shutil.copytree(figures, "data", ignore=shutil.ignore_patterns("*.json")))
    for split in ("train", "test"):
        files = sorted(figures.glob(f"{split}/*.json"))
        named = {
            f.name.replace("_keypoints.json", ".png"): keypoints.read_pose(f).points for f in files
        }
        write_annotations(root / f"figures-annotation-{split}.csv", named)
        pairs = root / f"figures-pairs-{split}.csv"
        pairs.write_text(pairs.read_text().replace(f"{split}/", ""))
    return root


def test_market_1501_as_it_is_downloaded(data, figures):
    inside = data / "Market-1501-v15.09.15"
    shutil.copytree(data / "train", inside / "gt_bbox")
    for split in ("train", "test"):
        (data / split).rename(inside / f"bounding_box_{split}")
        rows = (data / f"figures-pairs-{split}.csv").read_text().splitlines()
        indexed = [f"{number or ''},{row}" for number, row in enumerate(rows)]
        (data / f"figures-pairs-{split}.csv").write_text("\r\n".join(indexed), encoding="utf-8-sig")
    assert summary(data) == summary(figures)
    assert open_data(DataChoice(data)).train.pictures[0].parent.name == "bounding_box_train"


@pytest.mark.parametrize(("size", "left"), [((750, 1101), 0), ((256, 256), 40)])
def test_deepfashion_as_it_is_downloaded(size, left):
    folder = Path("data/img/MEN/Jackets_Vests/id_00000080")
    folder.mkdir(parents=True)
    Image.new("RGB", size).save(folder / "01_1_front.jpg")
    listed = {"fashionMENJackets_Vestsid0000008001_1front.jpg": STANDING.points()}
    write_annotations(Path("data/fasion-resize-annotation-train.csv"), listed)
    (norm_points,) = open_data(DataChoice(Path("data"))).train.norm_points
    expected = keypoints.normalize(np.add(STANDING.points(), (left, 0)), (176 + 2 * left, 256))
    np.testing.assert_allclose(norm_points, expected, atol=1e-3)


def test_viton_hd_as_it_is_downloaded():
    drawn = saved("a")
    for folder in ("agnostic", "cloth", "image", "image-parse-v3", "openpose_json"):
        Path("data/train", folder).mkdir(parents=True)
    for folder in ("agnostic", "cloth", "image"):
        drawn.image.save(f"data/train/{folder}/00001_00.jpg")
    Image.fromarray(in_atr(drawn.parse)).save("data/train/image-parse-v3/00001_00.png")
    shutil.copy("a_keypoints.json", "data/train/openpose_json/00001_00_keypoints.json")
    found = open_data(DataChoice(Path("data")), with_parses=True)
    assert [path.parent.name for path in found.train.pictures] == ["image"]
    assert (found.train.labels, found.test) == (LabelScheme.ATR, None)


def change_keypoints(data, change):
    for table in data.glob("*annotation*"):
        write_annotations(table, {n: change(p) for n, p in tables.read_annotations(table).items()})


def leak(data):
    shutil.copy(data / "train/id00000000_0.png", data / "test/id00000000_9.png")
    with (data / "figures-annotation-test.csv").open("a") as table:
        table.write(f"id00000000_9.png:{[100] * 18}:{[80] * 18}\n")


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda d: (d / "train/id00000001_2.png").unlink(), "id00000001_2.png"),
        (lambda d: (d / "train/id00000001_2.png").write_text("<html>"), "not a picture"),
        (lambda d: change_keypoints(d, lambda p: p[:, ::-1]), "swapped"),
        (lambda d: change_keypoints(d, lambda p: 2 * p), "--keypoint-frame"),
        (lambda d: change_keypoints(d, lambda p: p / 2), "--keypoint-frame"),
        (leak, "both train and test"),
        (lambda d: (d / "figures-pairs-train.csv").unlink(), "pairs"),
        (lambda d: (d / "figures-pairs-train.csv").write_text("from,to\na.png,b.png"), "a.png"),
        (lambda d: (d / "figures-pairs-train.csv").write_text("from;to\n"), "header from,to"),
        (shutil.rmtree, "not a folder"),
    ],
)
def test_faulty_data_is_refused_before_training(data, spoil, said):
    spoil(data)
    genkit("pose", "train", data, "-o", "run").refused(said)
    assert not Path("run").exists()


def test_another_frame_can_be_stated(data, figures):
    change_keypoints(data, lambda points: 2 * points + 0.5)
    assert summary(data, keypoint_frame=(352, 512)) == summary(figures)


@needs_shared
def test_the_real_data_sets_pass_the_checks():
    ward = open_data(DataChoice(SHARED / "data/people/ward"))
    ccp = open_data(DataChoice(SHARED / "data/people/ccp"), with_parses=True)
    assert (len(ward.test.pairs), len(ccp.train.parses), ccp.train.labels) == (
        1400,
        500,
        LabelScheme.LIP,
    )
    for split in (ward.test, ccp.test):
        assert np.mean([is_drawn(Image.open(path)) for path in split.pictures[::5]]) < 0.05


@pytest.mark.parametrize(
    "command",
    ["tryon run a.png --top a.png", "pose run a.png --pose a.png -m mini", "annotate a.png"],
)
def test_annotations_of_a_replaced_photo_are_refused(command):
    saved("a")
    saved("b", JUMPING).image.save("a.png")
    genkit(*command.split()).refused("does not fit its photo", "annotate --force")


def test_keypoints_measured_on_a_smaller_picture_are_refused():
    photo = saved("a")
    photo.image.resize((750, 1091)).save("a.png")
    Path("a_parse.png").unlink()
    keypoints.write_pose(keypoints.Pose(photo.points), Path("a_keypoints.json"))
    command = "pose", "run", "a.png", "--pose", "a.png", "-m", "mini"
    genkit(*command).refused("canvas_width")
    keypoints.write_pose(keypoints.Pose(photo.points, (176, 256)), Path("a_keypoints.json"))
    assert genkit(*command).ok


def test_label_10_is_a_neck_when_small_and_a_jumpsuit_when_large():
    photo = saved("a")
    neck = (photo.parse == 13) & (np.arange(256)[:, None] > photo.points[1, 1] - 8)
    with_neck = np.where(neck, 10, photo.parse).astype(np.uint8)
    assert neck.any() and (parses.as_lip(with_neck, parses.LabelScheme.LIP) == photo.parse).all()
    jumpsuit = np.where(photo.parse == 9, 10, photo.parse).astype(np.uint8)
    assert (parses.as_lip(jumpsuit, parses.LabelScheme.LIP) == jumpsuit).all()


def test_a_pose_editors_file_is_a_picture_and_a_list_of_frames_an_animation():
    saved("a")
    saved("b", JUMPING)
    drawn = {"width": 176, "height": 256, "keypoints": JUMPING.points().round(2).tolist()}
    Path("drawn.json").write_text(json.dumps(drawn))
    one, other = (
        levels(genkit("pose", "run", "a.png", "--pose", name).path)
        for name in ("drawn.json", "b_keypoints.json")
    )
    assert np.abs(one - other).mean() < 0.05
    frames = [json.loads(Path(f"{name}_keypoints.json").read_text()) for name in "aba"]
    Path("film.json").write_text(json.dumps(frames))
    film = genkit("pose", "run", "a.png", "--pose", "film.json").path
    assert Image.open(film).n_frames == 3 and genkit("replay", film, "--json").record["identical"]
    assert len(genkit("pose", "run", "a.png", "--pose", "film.json", "--frames").paths) == 3


def test_a_data_set_too_deep_says_so(figures):
    shutil.copytree(figures, "data/1/2/3/4/5/6/7")
    genkit("pose", "train", "data").refused("7 folders deep")
