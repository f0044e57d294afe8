import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from PIL import Image
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from genkit.person.training import trainer
from tests.conftest import fetched, genkit, in_two_processes
from tests.people import saved

TINY = ("--size", "32x64", "--batch", 2, "--features", "none", "--device", "cpu", "--json")
pytestmark = pytest.mark.usefixtures("small_previews")


def train(method, data, folder, *more):
    return genkit(method, "train", data, "-o", folder, *TINY, *more)


def weights(folder):
    return load_file(Path(folder, "model.safetensors"))


def same(one, other):
    return all(
        a.equal(b) for a, b in zip(weights(one).values(), weights(other).values(), strict=True)
    )


def interrupted_at(step, monkeypatch):
    real = trainer._Trainer._step

    def stopping(self, *arguments):
        losses = real(self, *arguments)
        if self.state.step == step:
            monkeypatch.setattr(trainer._Trainer, "_step", real)
            raise KeyboardInterrupt
        return losses

    monkeypatch.setattr(trainer._Trainer, "_step", stopping)


@pytest.mark.parametrize(("method", "stops"), [("pose", [2, 4, 5]), ("tryon", [1, 4])])
def test_a_run_that_is_stopped_ends_with_the_very_same_weights(figures, monkeypatch, method, stops):
    steps = train(method, figures, "whole", "--steps", 7).record["steps"]
    assert sum(steps.values()) == 7 and min(steps.values()) >= 1
    for stop in stops:
        interrupted_at(stop, monkeypatch)
        assert train(method, figures, "cut", "--steps", 7, "--checkpoint-seconds", 0).code == 130
    assert f"from step {stops[-1]}" in train(method, figures, "cut", "--steps", 7).ok.err
    assert same("whole", "cut")
    assert not Path("cut/checkpoint.safetensors").exists() and [*Path("cut/samples").glob("*.png")]
    curves = EventAccumulator("whole/logs").Reload().Tags()
    assert {tag.split("/")[0] for tag in curves["scalars"]} == set(steps) and curves["images"]
    saved("a")
    assert genkit(method, "run", "a.png", "--pose", "a.png", "-m", "cut").path.exists()


def test_a_killed_process_resumes(figures):
    arguments = "pose", "train", figures, "-o", "run", *TINY, "--steps", 8
    arguments += "--checkpoint-seconds", 0
    with subprocess.Popen([sys.executable, "-m", "genkit", *map(str, arguments)]) as process:
        while process.poll() is None and not [*Path().glob("run/samples/*.png")]:
            time.sleep(0.01)
        process.kill()
    assert "Resuming" in genkit(*arguments).ok.err
    train("pose", figures, "whole", "--steps", 8)
    assert same("run", "whole") and not [*Path("run").rglob("*.partial")]


def test_two_processes_learn_what_one_does(figures):
    options = "--steps", 6, "--dtype", "fp32"
    assert (
        in_two_processes("pose", "train", figures, "-o", "two", *TINY, *options).record["output"]
        == "two"
    )
    train("pose", figures, "one", *options)
    train("pose", figures, "half", *options, "--batch", 1)

    def distance(other):
        return sum(
            (a - b).square().sum()
            for a, b in zip(weights("one").values(), weights(other).values(), strict=True)
        )

    assert distance("two") < distance("half") / 50


def test_a_folder_is_resumed_or_left_alone_and_never_mixed(figures):
    train("pose", figures, "run", "--steps", 4)
    shutil.copytree("run", "before")
    assert "finished" in train("pose", figures, "run", "--steps", 4).ok.err
    train("pose", figures, "run", "--steps", 5).refused("steps was 4", "--force")
    train("tryon", figures, "run", "--steps", 4).refused("method was pose")
    train("pose", figures, figures, "--force").refused("not a run")
    train("pose", figures, "run", "--start-from", "run", "--force").refused("start from")
    with FileLock("run/.lock"):
        train("pose", figures, "run", "--steps", 4, "--force").refused("Another process")
    assert same("run", "before")
    assert train("pose", figures, "run", "--steps", 4, "--seed", 1, "--force").ok
    assert not same("run", "before")


def test_minutes_are_divided_among_the_stages_and_a_run_can_start_from_another(figures):
    first = train(
        "pose", figures, "first", "--minutes", 0.01, "--no-cot", "--no-patch-branch"
    ).record
    assert list(first["steps"]) == ["coarse", "refinement"] and min(first["steps"].values()) >= 1
    options = "--steps", 4, "--seed", 9, "--start-from", "first"
    train("pose", figures, "next", *options).refused("does not fit")
    assert train("pose", figures, "next", *options, "--no-cot").ok
    key = "g1.down.0.0.weight"
    torch.testing.assert_close(weights("next")[key], weights("first")[key], atol=0.01, rtol=0)


def test_try_on_trains_without_pairs(figures):
    for table in Path(shutil.copytree(figures, "data")).glob("*pairs*"):
        table.unlink()
    assert (
        train("tryon", "data", "run", "--steps", 5, "--safe", "none").record["steps"]["flow"] == 1
    )
    assert not any(".safe." in key for key in weights("run"))
    assert weights("run")["flow.at_quarter.weight"].any()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (("--steps", 9, "--minutes", 1), "not both"),
        (("--steps", 0), "--steps"),
        (("--minutes", "nan"), "--minutes"),
        (("--size", "50x128"), "multiple of 16"),
        (("--batch", 0), "--batch"),
    ],
)
def test_bad_settings_are_named(figures, options, said):
    train("pose", figures, "run", *options).refused(said)


@pytest.mark.full_size
@pytest.mark.parametrize(
    ("method", "preset"), [("pose", "market"), ("pose", "deepfashion"), ("tryon", "deepfashion")]
)
def test_the_papers_presets_train_and_run(figures, method, preset):
    if method == "tryon":
        fetched("timm/vgg16.tv_in1k")
    assert genkit(
        method, "train", figures, "-o", "run", "--preset", preset, "--steps", 4, "--batch", 1
    ).ok
    assert json.loads(Path("run/config.json").read_text())["training"]["preset"] == preset
    saved("a")
    assert genkit(method, "run", "a.png", "--pose", "a.png", "-m", "run").path.exists()


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
@pytest.mark.parametrize("method", ["pose", "tryon"])
def test_training_and_measuring_on_a_gpu(figures, method, dtype):
    errors = []
    for steps in (4, 200):
        torch.cuda.reset_peak_memory_stats()
        assert train(
            method, figures, steps, "--steps", steps, "--device", "cuda", "--dtype", dtype
        ).ok
        assert torch.cuda.max_memory_allocated() > Path(f"{steps}/model.safetensors").stat().st_size
        rows = genkit(method, "eval", figures, "-m", steps, "--sample", 0, "--limit", 4, "--json")
        errors.append(rows.records[0]["l1"])
    assert errors[1] < 0.8 * errors[0]


def test_changed_pictures_are_another_run_but_a_run_from_0_2_0_still_opens(figures):
    shutil.copytree(figures, "data")
    assert train("pose", "data", "run", "--steps", 4).ok
    picture = min(Path("data/train").glob("*_0.png"))
    Image.open(picture).point(lambda level: level // 2).save(picture)
    train("pose", "data", "run", "--steps", 4).refused("other pictures")
    config = json.loads(Path("run/config.json").read_text())
    del config["training"]["pictures_sha256"]
    Path("run/config.json").write_text(json.dumps(config))
    assert "has finished" in train("pose", "data", "run", "--steps", 4).ok.err
