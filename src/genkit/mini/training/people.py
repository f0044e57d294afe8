"""The two person miniatures: the small presets, trained on drawn figures."""

import shutil
from pathlib import Path

from genkit.mini.figures.data_set import write_figures
from genkit.person import runs, weights
from genkit.person.data.sets import DataChoice, DataSet, open_data
from genkit.person.dior import settings as dior
from genkit.person.dior import training as tryon
from genkit.person.pg2 import settings as pg2
from genkit.person.pg2 import training as pose
from genkit.person.training.job import Job
from genkit.runtime.output import Target

PEOPLE, STEPS = (2500, 100), 5000  # to train on, and to test
_SEED = 0  # `genkit figures` starts from 1, so its people are unseen


def _figures(folder: Path, retucking: bool) -> DataSet:
    if not folder.exists():
        Target(folder, is_folder=True).write(
            lambda root: write_figures(root, *PEOPLE, _SEED, retucking)
        )
    return open_data(DataChoice(folder), with_parses=True)


def save_pose(work: Path) -> None:
    settings = pg2.PRESETS[pg2.Preset.SMALL].model_copy(
        update={"size": (96, 128), "coarse_share": 0.86, "l1_weight": 70.0, "feature_weight": 10.0}
    )
    pose.train(
        _figures(work / "figures", retucking=False), settings, Job(work / "pose", steps=STEPS)
    )
    ship(work / "pose")


def save_tryon(work: Path) -> None:
    data = _figures(work / "retucked-figures", retucking=True)
    tryon.train(data, dior.PRESETS[dior.Preset.SMALL], Job(work / "tryon", steps=STEPS))
    ship(work / "tryon")


def ship(run: Path) -> None:
    folder = runs.MINIATURES / run.name
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(run / runs.CONFIG, folder / runs.CONFIG)
    halved = {key: weight.half() for key, weight in weights.read(run / runs.WEIGHTS).items()}
    weights.save(halved, folder / runs.WEIGHTS)
