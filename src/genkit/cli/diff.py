from typing import Annotated, Any

from genkit.checkpoint.reading import open_checkpoint
from genkit.cli import options
from genkit.cli.command import Work
from genkit.cli.console import printable
from genkit.cli.options import argument, option
from genkit.merge.chart import bar_chart
from genkit.runtime.recipe import Picture, new_recipe


def diff(
    first: Annotated[str, argument("The model to measure from.", metavar="A")],
    second: Annotated[str, argument("The model to measure.", metavar="B")],
    *,
    prompt: Annotated[str | None, option(None, "Rank these words, not the vocabulary.")] = None,
    words: Annotated[
        int, option(None, "How many of the vocabulary to list.", min=0, max=1000)
    ] = 10,
    destination: options.Output,
    report: options.Reporting,
) -> Work:
    """Say which components, blocks and words differ, as ‖B − A‖ / ‖A‖. With -o, also chart it."""
    target = destination.file("diff.png") if destination.output else None
    for name in (first, second):
        open_checkpoint(name)
    yield [target] if target else []

    from genkit.merge.diff import compare, moved_words

    difference = compare(first, second)
    if prompt is None:
        moves = moved_words(difference, words) if difference.text_encoder_tuned else {}
    else:
        from genkit.merge.word_moves import moved_in_prompt

        moves = moved_in_prompt(difference, prompt)
    groups = {"components": difference.components, "blocks": difference.blocks}
    sections = {title: {n: c.relative for n, c in group.items()} for title, group in groups.items()}
    sections["words"] = moves
    record: dict[str, Any] = {
        title: {
            name: {
                "distance": change.relative,
                "changed": change.changed,
                "tensors": change.tensors,
            }
            for name, change in group.items()
        }
        for title, group in groups.items()
    }
    record |= {"text_encoder_fine_tuned": difference.text_encoder_tuned, "words": moves}
    lines = []
    for title, rows in sections.items():
        lines += [f"{title}:"] if rows else []
        for name, distance in rows.items():
            change = groups.get(title, {}).get(name)
            counts = f"  {change.changed} of {change.tensors} tensors changed" if change else ""
            lines.append(f"  {printable(name):<{max(map(len, rows))}}  {distance:8.3%}{counts}")
    if difference.text_encoder_tuned is not None:
        lines.append(
            f"The text encoder was {'' if difference.text_encoder_tuned else 'not '}fine-tuned."
        )
    if target:
        names = [difference.first.name, difference.second.name]
        chart = bar_chart("How far {1} is from {0}".format(*names), sections)
        files = difference.first.describe_files() + difference.second.describe_files()
        recipe = new_recipe(
            "diff", models=names, model_files=files, prompt=prompt or "", words=words
        )
        path = target.write(Picture(chart, recipe).save)
        lines.append(str(path))
        record["output"] = str(path)
    report.result(lines, record)
