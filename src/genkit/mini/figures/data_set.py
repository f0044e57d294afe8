"""A data set of figures, with the exact answers to some try-ons."""

from dataclasses import replace
from pathlib import Path
from random import Random

from genkit.mini.figures.drawing import draw
from genkit.mini.figures.figure import Appearance, FigurePose
from genkit.person.data import tables
from genkit.person.data.sets import ANSWER_COLUMNS
from genkit.person.data.writing import SplitWriter
from genkit.runtime import progress

POSES = 3


def write_figures(root: Path, train: int, test: int, seed: int, retucking: bool = False) -> None:
    """`train` and `test` count people. `retucking` lets a top go in or out between two poses."""
    with progress.task("Drawing", train + test) as advance:
        for split, people in (("train", range(train)), ("test", range(train, train + test))):
            writer, answers = SplitWriter(root, "figures", split), []
            for person in people:
                rng, name = Random(f"{seed} {split} {person - people[0]}"), f"id{person:08}"
                look = Appearance.random(rng)
                looks = [
                    replace(look, tucked=rng.random() < 0.5) if retucking else look
                    for _ in range(POSES)
                ]
                names = [
                    writer.add(f"{name}_{n}.png", draw(worn, FigurePose.random(rng)))
                    for n, worn in enumerate(looks)
                ]
                writer.pair(names)
                if split == "test":
                    answers.append([names[0], *_try_on(writer, name, look, rng)])
                advance(1)
            writer.finish()
            if answers:
                tables.write_rows(writer.table("answers"), ANSWER_COLUMNS, answers)


def _try_on(writer: SplitWriter, name: str, look: Appearance, rng: Random) -> list[str]:
    """A donor, and the person in the donor's top and a new pose: tucked in, then out."""
    donor, pose = replace(Appearance.random(rng), jacket=None), FigurePose.random(rng)
    return [
        writer.add(f"{name}_donor.png", draw(donor, FigurePose.random(rng))),
        writer.add(f"{name}_tucked.png", draw(replace(look, top=donor.top, tucked=True), pose)),
        writer.add(f"{name}_untucked.png", draw(replace(look, top=donor.top, tucked=False), pose)),
    ]
