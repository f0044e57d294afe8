"""The built-in annotator, and the commands on bare photos."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import torch
import transformers
from PIL import Image

from benchmarks import annotator as benchmark
from genkit.person import keypoints, parses
from genkit.person.annotator import dinov2, training, weights
from genkit.person.annotator.augmentation import Augmenter
from genkit.person.annotator.ccp import UNLABELLED, CcpDataset
from genkit.person.annotator.head import CLASSES
from genkit.person.annotator.postprocessing import fix_implausible_labels, merge_garment_regions
from genkit.person.keypoints import Joint
from genkit.person.parses import Label
from genkit.runtime import cache
from tests.conftest import fetched, genkit, needs_shared
from tests.people import RED, STANDING, levels, saved
from tests.random_models import SHARED

PHOTOS = benchmark.CCP / "test/photos"


@pytest.fixture
def backbone():
    return fetched(weights.BACKBONE)


def test_the_shipped_head_is_small():
    assert 10**6 < weights.HEAD.stat().st_size < 5 * 10**6


def test_the_losses_are_least_for_the_right_answer_and_skip_what_is_unlabelled():
    classes = torch.tensor([[[4, 4, UNLABELLED, UNLABELLED]] * 2], dtype=torch.uint8)
    logits = torch.zeros(1, len(CLASSES), 1, 2)
    logits[0, 4, 0, 0] = logits[0, 7, 0, 1] = 30
    assert (
        training.parse_loss(logits, classes) < 0.2 < training.parse_loss(logits.flip(-1), classes)
    )
    people = torch.full((1, 2, 18, 2), torch.nan)
    people[0, 0, 0] = torch.tensor([19.5, 35.5])
    heat = torch.zeros(1, 18, 8, 8, requires_grad=True)
    training.joint_loss(heat, people).backward()
    assert np.unravel_index(heat.grad.argmin(), heat.shape) == (0, 0, 4, 2)


@pytest.mark.parametrize("kind", ["whole", "half_length", "distant", "posed"])
def test_a_training_view_keeps_its_joints_on_the_person(kind):
    photo = saved("a")
    for seed in range(4):
        augmenter = Augmenter(lambda: photo, np.random.default_rng(seed))
        _, parse, people = augmenter.photometric(getattr(augmenter, kind)())
        for person in people[:1] if len(people) == 1 else []:
            x, y = keypoints.torso(person).mean(axis=0).round().astype(int)
            assert not 0 <= y < len(parse) or parse[y, x] == Label.UPPER_CLOTHES
            assert person[Joint.R_SHOULDER, 0] < person[Joint.L_SHOULDER, 0]


def test_a_doubtful_patch_joins_its_garment_unless_the_cloth_differs():
    top, coat = CLASSES.index("upperclothes"), CLASSES.index("coat")
    probabilities = np.zeros((len(CLASSES), 40, 40), np.float32)
    probabilities[top] = 1
    probabilities[[top, coat], :10] = np.array([0.4, 0.6])[:, None, None]
    pixels = np.full((40, 40, 3), RED, np.uint8)
    assert (merge_garment_regions(probabilities, pixels).argmax(axis=0) == top).all()
    pixels[:10] = 0
    assert (merge_garment_regions(probabilities, pixels).argmax(axis=0)[:10] == coat).all()


def test_trousers_on_the_chest_are_a_jacket_and_a_dress_under_a_top_is_a_skirt():
    photo = saved("a")
    top, bottom = photo.parse == Label.UPPER_CLOTHES, photo.parse == Label.PANTS
    np.testing.assert_array_equal(fix_implausible_labels(photo.parse, photo.points), photo.parse)
    denim = fix_implausible_labels(np.where(top, 9, photo.parse).astype(np.uint8), photo.points)
    assert parses.most_common(denim[top]) == Label.COAT and (denim[160:][bottom[160:]] == 9).all()
    dress = fix_implausible_labels(np.where(bottom, 6, photo.parse).astype(np.uint8), photo.points)
    assert (dress[bottom] == Label.SKIRT).all()


def test_skin_takes_the_side_of_the_nearer_limb():
    photo = saved("a")
    one_sided = np.where(photo.parse == Label.RIGHT_ARM, Label.LEFT_ARM, photo.parse)
    sided = parses.assign_left_right(one_sided.astype(np.uint8), STANDING.points())
    arms = np.isin(photo.parse, parses.ARMS)
    np.testing.assert_array_equal(sided[arms], photo.parse[arms])


@pytest.mark.hub
def test_our_dinov2_is_transformers(backbone):
    pictures = torch.rand(1, 3, 5 * 14, 3 * 14, generator=torch.Generator().manual_seed(0))
    ours = dinov2.Dinov2(weights.backbone_file(), torch.device("cpu"), torch.float32)
    processor = transformers.AutoImageProcessor.from_pretrained(backbone)
    mean, std = (
        torch.tensor(x)[:, None, None] for x in (processor.image_mean, processor.image_std)
    )
    theirs = transformers.Dinov2Model.from_pretrained(backbone)
    states = theirs((pictures - mean) / std, output_hidden_states=True).hidden_states
    expected = [torch.layer_norm(states[n][:, 1:], (dinov2.WIDTH,)) for n in dinov2.LAYERS]
    found = ours(pictures, (5, 3)).flatten(1, 2)
    torch.testing.assert_close(found, torch.cat(expected, -1).detach(), atol=2e-3, rtol=0)


@pytest.mark.hub
def test_a_portrait_is_annotated_and_a_cup_is_not(backbone):
    Image.fromarray(skimage.data.astronaut()).save("a.jpg")
    Image.fromarray(skimage.data.coffee()).save("cup.jpg")
    joints, parse, _ = genkit("annotate", "a.jpg").paths
    points = keypoints.read_pose(joints).points
    assert np.linalg.norm(points[Joint.NOSE] - (224, 125)) < 20
    assert not keypoints.visible(points[[Joint.R_ANKLE, Joint.L_ANKLE]]).any()
    assert 0.3 < json.loads(joints.read_text())["people"][0]["pose_keypoints_2d"][2] < 1
    assert parses.read_indices(parse)[[125, 35, 60], [224, 224, 480]].tolist() == [13, 2, 0]
    genkit("annotate", "cup.jpg").refused("no person in cup.jpg")
    genkit("tryon", "run", "a.jpg", "--top", "cup.jpg").refused("neither a person nor a garment")


@pytest.mark.hub
@needs_shared
@pytest.mark.parametrize("change", [lambda photo: photo, benchmark.half_length])
def test_it_agrees_with_the_makers_labels(backbone, change):
    data = CcpDataset(benchmark.CCP, "test")
    with cache.scope():
        photos = [change(data.photo(*listed)) for listed in list(data.poses().items())[::4]]
        iou, *_, joints, refused = benchmark.score(photos)
    assert float(iou) > 0.7 and float(joints) > 0.9 and not refused


@pytest.mark.hub
@needs_shared
def test_two_people_are_refused(backbone):
    both = [np.asarray(Image.open(PHOTOS / name))[:800] for name in ("0006.jpg", "0012.jpg")]
    Image.fromarray(np.hstack(both)).save("two.jpg")
    genkit("annotate", "two.jpg").refused("2 people")


@pytest.mark.hub
@needs_shared
def test_the_three_commands_work_on_bare_photos(backbone):
    me, friend = (benchmark.CCP / "train/photos" / name for name in ("0754.jpg", "0744.jpg"))
    shirt, photo = SHARED / "data/garments/t-shirt_06.jpg", levels(me)
    for command in (
        ("tryon", "--top", friend),
        ("tryon", "--top", shirt),
        ("pose", "--pose", friend),
    ):
        made = genkit(command[0], "run", me, *command[1:]).path
        changed = (levels(made) != photo).any(axis=-1)
        assert 0.03 < changed.mean() < 0.4 and not changed[:, :60].any()
    assert not list(Path().glob("*_parse.png"))
    for path in (me, friend):  # annotating changes nothing until it is corrected
        assert genkit("annotate", shutil.copy(path, ".")).ok
    assert (
        levels(genkit("pose", "run", me.name, "--pose", friend.name).path) == levels(made)
    ).all()
    assert genkit("replay", made, "--json").record["identical"]


@pytest.mark.hub
def test_pose_eval_scores_the_warp(backbone, figures):
    model, copy = genkit("pose", "eval", figures, "--limit", 3, "--sample", 0, "--json").records
    assert (
        model["n"] == copy["n"] == round(3 * (1 - model["refused"])) and model["l1"] != copy["l1"]
    )
