import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from genkit.metrics import detector
from genkit.person import keypoint_models, keypoints, parses
from genkit.person.data.sets import DataChoice, open_data
from genkit.person.estimators import DETR, SEGFORMER, VITPOSE, Estimators
from genkit.runtime.errors import InputError
from tests.conftest import fetched, genkit, needs_shared
from tests.people import JUMPING, STANDING, saved
from tests.random_models import SHARED

CCP = SHARED / "data/people/ccp"
SIDED = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
COCO = ["nose", *(f"{side}_{joint}" for joint in SIDED for side in "lr")]


@pytest.fixture
def boxes(monkeypatch):
    """What a stand-in for the detector sees."""
    found = [(0, 0, 192, 256)]

    class Seeing:
        def __init__(self, *arguments):
            pass

        def boxes(self, *arguments):
            return {"person": found}

    monkeypatch.setattr(detector, "PretrainedDetector", Seeing)
    return found


@pytest.fixture
def vitpose(monkeypatch):
    """A tiny ViTPose on disk, whose heatmaps are made to peak at the standing figure's joints."""
    backbone = transformers.VitPoseBackboneConfig(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=1, out_indices=[1]
    )
    transformers.VitPoseForPoseEstimation(
        transformers.VitPoseConfig(backbone_config=backbone, num_labels=17)
    ).save_pretrained("vitpose")
    transformers.VitPoseImageProcessor().save_pretrained("vitpose")
    points = STANDING.points()[[keypoints.Joint[name.upper()] for name in COCO]]
    x, y = torch.from_numpy(((points - (96, 128)) / 1.25 / (192, 256) + 0.5) * (47, 63)).T[
        ..., None, None
    ]
    heat = torch.exp(
        -((torch.arange(48) - x) ** 2 + (torch.arange(64)[:, None] - y) ** 2) / 8
    ).float()
    heat[COCO.index("l_wrist")] *= 0.1
    decoder = transformers.models.vitpose.modeling_vitpose.VitPoseSimpleDecoder
    monkeypatch.setattr(decoder, "forward", lambda *arguments, **options: heat[None])
    return "--keypoint-model", "vitpose", "--detector", "stand-in"


def segformer(labels, says):
    """A tiny SegFormer on disk that gives every pixel one label."""
    sizes = {
        "hidden_sizes": [8] * 4,
        "num_attention_heads": [1] * 4,
        "depths": [1] * 4,
        "decoder_hidden_size": 8,
    }
    network = transformers.SegformerForSemanticSegmentation(
        transformers.SegformerConfig(id2label=dict(enumerate(labels)), **sizes)
    )
    network.decode_head.classifier.bias.data[labels.index(says)] = 100
    network.save_pretrained("parser")
    transformers.SegformerImageProcessor(size={"height": 64, "width": 64}).save_pretrained("parser")
    return "--parser", "parser"


def bare(name):
    saved("drawn").image.save(name)
    return name


def test_annotate_writes_openposes_order_lips_numbers_and_a_drawing(boxes, vitpose):
    atr = segformer([name.replace("upper", "Upper-") for name in parses.ATR], "Upper-clothes")
    written = genkit("annotate", bare("a.jpg"), *vitpose, *atr).paths
    assert [path.name for path in written] == ["a_keypoints.json", "a_parse.png", "a_annotated.png"]
    expected = STANDING.points()
    expected[keypoints.Joint.L_WRIST] = np.nan
    np.testing.assert_allclose(keypoints.read_pose(written[0]).points, expected, atol=0.5)
    assert parses.read_indices(written[1])[100, 88] == 5
    assert (
        genkit("annotate", "a.jpg", "--parser", "gone", "--keypoint-model", "gone").paths == written
    )


def test_corrected_annotations_are_kept_unless_forced(boxes, vitpose):
    saved("a", JUMPING)
    for force, stance in (([], JUMPING), (["--force"], STANDING)):
        assert genkit("annotate", "a.png", *vitpose, "--parser", "none", *force).ok
        assert keypoints.read_pose(Path("a_keypoints.json")).points[3] == pytest.approx(
            stance.points()[3], abs=0.5
        )


def test_no_person_and_several_are_named_and_a_bystander_is_ignored(boxes, vitpose):
    annotate = "annotate", bare("a.png"), *vitpose, "--parser", "none"
    whole = boxes.pop()
    genkit(*annotate).refused("no person in a.png")
    boxes += [whole, (0, 0, 150, 250)]
    genkit(*annotate).refused("2 people in a.png")
    boxes[1] = 0, 0, 30, 60
    assert genkit(*annotate).ok


def test_keypoints_are_still_written_when_the_parser_cannot_be_used(boxes, vitpose):
    done = genkit(
        "annotate", bare("a.png"), bare("b.png"), *vitpose, *segformer(["sky", "road"], "sky")
    )
    assert done.code == 2 and done.err.count("not LIP's or ATR's") == 1
    assert Path("b_keypoints.json").exists() and not Path("a_parse.png").exists()


def test_run_estimates_what_is_not_beside_the_photo(boxes, vitpose):
    made = genkit("pose", "run", bare("a.png"), "--pose", "a.png", "-m", "mini", *vitpose, "--json")
    assert (
        made.record["photo"]["keypoint_model"] == "vitpose"
        and not Path("a_keypoints.json").exists()
    )


def test_folders_of_people_become_a_data_set(boxes, figures):
    for number, name in enumerate(["Ann Ö", "bob", "cy"]):
        Path("photos", name).mkdir(parents=True)
        for path in figures.glob(f"train/id0000000{number}_*"):
            shutil.copy(path, Path("photos", name))
    boxes.clear()
    bare("photos/bob/nobody.png")
    made = genkit("annotate", "photos", "--data-set", "-o", "data", "--detector", "stand-in")
    assert "no person in photos/bob/nobody.png" in made.err
    data = open_data(DataChoice(made.path), with_parses=True)
    assert (len(data.train.pairs), len(data.test.pairs)) == (12, 6)
    genkit("annotate", "photos", "--data-set", "-o", "data").refused("holds files")
    genkit("annotate", "photos/bob", "--data-set").refused("at least two people")


def test_figures_are_the_same_for_a_seed():
    one, other = (genkit("figures", "--people", 2).path for _ in range(2))
    assert (one / "test/id00000001_tucked.png").read_bytes() == (
        other / "test/id00000001_tucked.png"
    ).read_bytes()
    assert (
        json.loads((one / "train/id00000000_0_keypoints.json").read_text())["canvas_width"] == 176
    )


@pytest.mark.hub
@needs_shared
def test_the_real_detector_counts_people():
    fetched(DETR)
    one, other = (np.asarray(Image.open(CCP / "test" / name)) for name in ("0006.jpg", "0012.jpg"))
    assert Estimators(detector=DETR)._only_person(Image.fromarray(one), "")[3] > 230
    for pixels, said in ((np.hstack([one, other]), "2 people"), (one[:, :30], "no person")):
        with pytest.raises(InputError, match=said):
            Estimators(detector=DETR)._only_person(Image.fromarray(pixels), "")


@pytest.mark.weights
@needs_shared
@pytest.mark.parametrize("name", [VITPOSE, os.environ.get("BLAZEPOSE", "")])
def test_real_keypoint_models_agree_with_the_data_set(name):
    if not name:
        pytest.skip("BLAZEPOSE does not name pose_landmark_full.tflite")
    if not name.endswith(".tflite"):
        fetched(name)
    model = keypoint_models.load(name, Estimators().hardware)
    test = open_data(DataChoice(CCP), with_parses=True).test
    for picture, parse, norm_points in zip(
        test.pictures[:10], test.parses, test.norm_points, strict=False
    ):
        points = model(Image.open(picture), Image.open(parse).getbbox())
        assert (
            np.nanmedian(
                np.linalg.norm(points - keypoints.denormalize(norm_points, (176, 256)), axis=1)
            )
            < 5
        )


@pytest.mark.weights
@needs_shared
def test_the_real_parser_agrees_with_the_data_set():
    fetched(SEGFORMER)
    test = open_data(DataChoice(CCP), with_parses=True).test
    parse = Estimators(parser=SEGFORMER).parse(
        Image.open(test.pictures[2]), keypoints.denormalize(test.norm_points[2], (176, 256)), ""
    )
    found, real = (
        parses.parts_of(p) == parses.Part.BOTTOM
        for p in (parse, parses.read_indices(test.parses[2]))
    )
    assert (found & real).sum() / (found | real).sum() > 0.6
