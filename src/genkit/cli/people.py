"""The options that name photos, their annotations, a data set and a trained model."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from genkit.cli import options
from genkit.cli.command import Group
from genkit.cli.options import MODEL, OUTPUT, argument, option
from genkit.diffusion.settings import Size
from genkit.person.data.sets import DataChoice
from genkit.person.estimators import BUILT_IN, Estimators
from genkit.person.parses import Labels
from genkit.runtime.errors import InputError
from genkit.runtime.pictures import open_picture

DATA, ESTIMATING = "Data", "Estimating annotations"
PhotoPath = Annotated[Path, argument("A photo of one person, of any size.")]
RunName = Annotated[
    str | None,
    option(
        MODEL,
        "A trained model: a folder from train, a hub id, or mini (drawn figures only). "
        "Default: warp the photos' own pixels.",
        "-m",
        "--model",
        metavar="RUN",
    ),
]
NoCheck = Annotated[bool, option(OUTPUT, "Save a warp even if it fails its check.", "--no-check")]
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
            ESTIMATING,
            "What finds the joints: built-in, a ViTPose model, or BlazePose's .tflite.",
            envvar="GENKIT_KEYPOINT_MODEL",
        ),
    ] = BUILT_IN,
    parser: Annotated[
        str,
        option(
            ESTIMATING,
            "What labels the clothes: built-in, or a model with LIP's or ATR's labels.",
            envvar="GENKIT_PARSER",
        ),
    ] = BUILT_IN,
    detector: Annotated[
        str, option(ESTIMATING, "What finds the person: built-in, or an object detector.")
    ] = BUILT_IN,
    device: options.Device = None,
) -> Estimators:
    return Estimators(keypoint_model, parser, detector, device)


Data = Annotated[DataChoice, Group(_data)]
Estimating = Annotated[Estimators, Group(_estimators)]


def require_readable(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.suffix.lower() != ".json":
            open_picture(path).close()
        elif not path.is_file():
            raise InputError(f"There is no file {path}.")
