from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any

from genkit.cli import examining, options, people, pictures, training
from genkit.cli.command import Group, Work
from genkit.cli.options import OUTPUT, option
from genkit.cli.training import TRAINING
from genkit.person import photos, posing
from genkit.person.backends import BackendChoice
from genkit.person.data.sets import open_data
from genkit.person.dior import wardrobe
from genkit.person.dior.settings import PRESETS, Preset, Safe
from genkit.person.dior.wardrobe import Layer
from genkit.person.explain import explain as explained
from genkit.person.parses import GARMENTS, Part
from genkit.runtime.errors import InputError
from genkit.runtime.output import Target, slug

OUTFIT = "Outfit"


def train(
    choice: people.Data,
    *,
    labels: people.LabelsOption = None,
    preset: Annotated[
        Preset, option(TRAINING, "small suits a CPU; deepfashion is the paper's.")
    ] = Preset.SMALL,
    size: training.TrainingSize = None,
    batch: training.Batch = None,
    safe: Annotated[Safe, option(TRAINING, "Where SAFE attention sits.")] = Safe.MASK,
    features: training.Features = None,
    planning: training.Planning,
    report: options.Reporting,
) -> Work:
    """Train on photos with keypoints and parses, paired or not. `annotate` writes both."""
    settings = training.adjusted(PRESETS[preset], size, batch=batch, safe=safe, features=features)
    job, data = planning("tryon", preset, choice), open_data(replace(choice, labels=labels), True)
    data.split("train")
    yield [Target(job.folder)]

    from genkit.person.dior.training import train

    training.report_training(job, train(data, settings, job), report)


def _taken(what: str) -> Any:
    return option(OUTFIT, f"Take {what} from this photo. Repeat it to layer.", metavar="PHOTO")


def _donors(
    top: Annotated[list[Path] | None, _taken("the top or dress")] = None,
    bottom: Annotated[list[Path] | None, _taken("the trousers or skirt")] = None,
    jacket: Annotated[list[Path] | None, _taken("the jacket")] = None,
    hair: Annotated[list[Path] | None, _taken("the hair")] = None,
) -> list[tuple[Part, Path]]:
    given = zip(GARMENTS, (top, bottom, jacket, hair), strict=True)
    donors = [(part, path) for part, paths in given for path in paths or ()]
    if len(donors) > wardrobe.MOST_GARMENTS:
        raise InputError(f"That is more than the limit of {wardrobe.MOST_GARMENTS} garments.")
    return donors


def run(
    photo: people.PhotoPath,
    *,
    donors: Annotated[list[tuple[Part, Path]], Group(_donors)],
    order: Annotated[
        str | None,
        option(OUTFIT, "Innermost first: top,bottom tucks in. Default: the wearer's own."),
    ] = None,
    over: Annotated[
        bool, option(OUTFIT, "Keep the wearer's own garments underneath.", "--over")
    ] = False,
    pose: Annotated[Path | None, option(OUTFIT, "A new pose: OpenPose JSON, or a photo.")] = None,
    model: people.RunName = None,
    explain: Annotated[
        bool, option(OUTPUT, "Also save the inputs, masks and result.", "--explain")
    ] = False,
    no_check: people.NoCheck = False,
    dtype: options.Dtype = None,
    labels: people.LabelsOption = None,
    estimators: people.Estimating,
    destination: options.Output,
    report: options.Reporting,
) -> Work:
    """Dress the person in a photo in garments from other photos, worn or laid flat."""
    if not (donors or pose or order):
        raise InputError(
            "Say what to change: --top, --bottom, --jacket, --hair, --order or --pose."
        )
    backend = BackendChoice.of(model, "tryon", not no_check, estimators.device, dtype)
    asked = [] if order is None else wardrobe.parse_order(order)
    paths = [photo, *(path for _, path in donors), *([pose] if pose else [])]
    inputs = [file for path in paths for file in photos.with_annotations(path)]
    name = slug(" ".join([photo.stem, "in", *(f"{path.stem} {part}" for part, path in donors)]))
    target = destination.file(f"{name}.png", inputs)
    sheet = destination.file(f"{name}-explained.png", inputs, "explained") if explain else None
    people.require_readable(paths)
    yield [target, *([sheet] if sheet else [])]
    # One photo may give several garments, and estimating its annotations is slow.
    read = cache(partial(photos.read_donor, estimates=estimators, labels=labels))
    wearer = photos.read_photo(photo, estimators, with_parse=True, labels=labels)
    borrowed = [Layer(part, read(path)) for part, path in donors]
    poses = posing.read_poses(pose, estimators) if pose else None
    dresser = backend.dresser()
    outfit = wardrobe.plan_outfit(wearer, borrowed, asked, over, dresser.relabels)
    fitting = dresser.dress(outfit, poses)
    pictures.save(fitting.picture, target, report)
    if sheet:
        pictures.save(explained(outfit, fitting), sheet, report)


def evaluate(
    choice: people.Data,
    *,
    labels: people.LabelsOption = None,
    model: people.RunName = None,
    measuring: examining.Measuring,
    report: options.Reporting,
) -> Work:
    """Measure the warp or a model on a data set's test photos, beside trivial baselines."""
    backend = measuring.backend(model, "tryon")
    data = open_data(replace(choice, labels=labels), True)
    data.split("test")
    yield measuring.targets

    from genkit.person.evaluation.tryon import evaluate

    # Only a trained model redraws whole pictures, which is what the networks measure.
    perception = measuring.perception() if backend.run else None
    found = evaluate(backend.dresser(), data, perception, measuring.sample, measuring.most)
    measuring.show(found, perception, report)
