from dataclasses import replace
from pathlib import Path
from typing import Annotated

from genkit.cli import examining, options, people, pictures, training
from genkit.cli.command import Work
from genkit.cli.options import OUTPUT, option
from genkit.cli.training import TRAINING
from genkit.person import photos, posing
from genkit.person.backends import BackendChoice
from genkit.person.data.sets import open_data
from genkit.person.estimators import Estimators
from genkit.person.pg2.settings import PRESETS, Preset
from genkit.runtime.errors import InputError, require_range
from genkit.runtime.output import Target, slug
from genkit.runtime.recipe import Animation


def train(
    choice: people.Data,
    *,
    preset: Annotated[
        Preset, option(TRAINING, "small suits a CPU; the others are the paper's.")
    ] = Preset.SMALL,
    size: training.TrainingSize = None,
    batch: training.Batch = None,
    cot: Annotated[bool, option(TRAINING, "CoT blocks in G2.")] = True,
    patch_branch: Annotated[bool, option(TRAINING, "The discriminator's second branch.")] = True,
    features: training.Features = None,
    planning: training.Planning,
    report: options.Reporting,
) -> Work:
    """Train on pairs in Market-1501's or DeepFashion's layout. `annotate --data-set` makes some."""
    settings = training.adjusted(
        PRESETS[preset], size, batch=batch, cot=cot, patch_branch=patch_branch, features=features
    )
    job, data = planning("pose", preset, choice), open_data(choice)
    data.split("train", paired=True)
    yield [Target(job.folder)]

    from genkit.person.pg2.training import train

    training.report_training(job, train(data, settings, job), report)


def run(
    photo: people.PhotoPath,
    pose: Annotated[
        Path,
        option(None, "OpenPose JSON, a photo, or for an animation a folder or JSON list of them."),
    ],
    *,
    model: people.RunName = None,
    fps: Annotated[float, option(OUTPUT, "An animation's frames a second.")] = 10,
    frames: Annotated[
        bool, option(OUTPUT, "A picture for each pose, and no animation.", "--frames")
    ] = False,
    no_check: people.NoCheck = False,
    dtype: options.Dtype = None,
    labels: people.LabelsOption = None,
    estimators: people.Estimating,
    destination: options.Output,
    report: options.Reporting,
) -> Work:
    """Draw the person in a photo in another pose."""
    require_range("--fps", fps, 0.1, 50)
    backend = BackendChoice.of(model, "pose", not no_check, estimators.device, dtype)
    files = posing.pose_files(pose)
    inputs = [file for path in (photo, *files) for file in photos.with_annotations(path)]
    name = slug(f"{photo.stem} as {pose.stem.removesuffix('_keypoints')}")
    people.require_readable([photo, *files])
    count = posing.count_poses(pose)
    animated = bool(count) and not frames
    as_gif = (destination.output or "").lower().endswith(".gif")
    if animated and Path(destination.output or "").suffix.lower() in (".mp4", ".webm", ".webp"):
        raise InputError(
            "An animation is saved as .png or .gif. For a video's frames, add --frames."
        )
    if as_gif and not animated:
        raise InputError("Only an animation is saved as a GIF. Give -o a name that ends in .png.")
    numbers = [f"{n + 1:04}" for n in range(count)] if count and frames else [""]
    suffix = ".gif" if as_gif else ".png"
    targets = [destination.file(f"{name}-{n}".rstrip("-") + suffix, inputs, n) for n in numbers]
    yield targets
    poser = backend.poser()
    source = photos.read_photo(photo, estimators, poser.needs_parse, labels)
    made = poser.transfer(source, posing.read_poses(pose, estimators))
    if animated:
        images = [picture.image for picture in made]
        made = [Animation(images[0], made[0].recipe | {"fps": fps}, images[1:], as_gif)]
    for number, picture, target in zip(numbers, made, targets, strict=True):
        numbered = (
            replace(picture, recipe=picture.recipe | {"frame": int(number)}) if number else picture
        )
        pictures.save(numbered, target, report)


def evaluate(
    choice: people.Data,
    *,
    model: people.RunName = None,
    measuring: examining.Measuring,
    report: options.Reporting,
) -> Work:
    """Measure the warp or a model on a data set's test pairs, beside trivial baselines."""
    backend, data = measuring.backend(model, "pose"), open_data(choice)
    data.split("test", paired=True)
    yield measuring.targets

    from genkit.person.evaluation.pose import evaluate

    perception, estimators = measuring.perception(), Estimators(device=measuring.device)
    found = evaluate(
        backend.poser(), data, estimators, perception, measuring.sample, measuring.most
    )
    measuring.show(found, perception, report)
