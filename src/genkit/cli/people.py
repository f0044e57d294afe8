"""The options that name photos, their annotations, a data set and a trained model."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from genkit.cli import options
from genkit.cli.command import Group
from genkit.cli.options import MODEL, argument, option
from genkit.diffusion.settings import Size
from genkit.person import estimators
from genkit.person.data.sets import DataChoice
from genkit.person.estimators import Estimators
from genkit.person.parses import Labels
from genkit.runtime.errors import InputError
from genkit.runtime.pictures import open_picture

if TYPE_CHECKING:
    pass

DATA, ESTIMATING = "Data", "Estimating annotations"
PhotoPath = Annotated[Path, argument("A photo of one person, of any size.")]
RunName = Annotated[
    str | None,
    option(
        MODEL,
        "A folder from train, a hub id, or mini (drawn figures only).",
        "-m",
        "--model",
        metavar="RUN",
    ),
]
LabelsOption = Annotated[
    Labels | None, option(DATA, "The numbering of parses that do not tell their own.")
]


def _data(
    data: Annotated[Path, argument("The data set's folder.")],
    keypoint_frame: Annotated[
        str | None,
        option(
            DATA,
            "The size that the keypoints were measured on, if not the pictures' own.",
            metavar="WIDTHxHEIGHT",
        ),
    ] = None,
) -> DataChoice:
    frame = None if keypoint_frame is None else Size.parse(keypoint_frame, "--keypoint-frame")
    return DataChoice(data, frame)


def _estimators(
    keypoint_model: Annotated[
        str,
        option(
            ESTIMATING, "A ViTPose model, or BlazePose's .tflite.", envvar="GENKIT_KEYPOINT_MODEL"
        ),
    ] = estimators.DEFAULT_KEYPOINT_MODEL,
    detector: Annotated[
        str, option(ESTIMATING, "What finds the person.")
    ] = estimators.DEFAULT_DETECTOR,
    device: options.Device = None,
) -> Estimators:
    return Estimators(keypoint_model, detector=detector, device=device)


Data = Annotated[DataChoice, Group(_data)]
Estimating = Annotated[Estimators, Group(_estimators)]


def require_readable(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.suffix.lower() != ".json":
            open_picture(path).close()
        elif not path.is_file():
            raise InputError(f"There is no file {path}.")
