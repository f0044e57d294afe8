from typing import Any

from genkit.checkpoint.reading import open_checkpoint
from genkit.jobs.option import ModelName, Option, argument
from genkit.jobs.options import Writing
from genkit.jobs.outline import printable
from genkit.jobs.report import Report
from genkit.jobs.request import Work
from genkit.merge.chart import bar_chart
from genkit.runtime.errors import require_range
from genkit.runtime.recipe import Picture, new_recipe


class Diff(Writing):
    """Say which components, blocks and words differ, as ‖B − A‖ / ‖A‖. With -o, also chart it."""

    command = "diff"

    first: ModelName = argument(
        metavar="A", recipe=lambda old: old.model(old.recipe["models"][0])
    ).doc("The model to measure from.")
    second: ModelName = argument(
        metavar="B", recipe=lambda old: old.model(old.recipe["models"][1])
    ).doc("The model to measure.")
    prompt: str | None = Option(recipe=lambda old: old.recipe["prompt"] or None).doc(
        "Rank this prompt's words, not the vocabulary."
    )
    words: int = Option(default=10, recipe="words").doc(
        "How many of the most changed words to list, 0 to 1000."
    )

    def work(self, report: Report) -> Work:
        first, second, prompt, words = self.first, self.second, self.prompt, self.words
        require_range("--words", words, 0, 1000)
        target = self.destination.file("diff.png") if self.output is not None else None
        for model in (first, second):
            open_checkpoint(model)
        yield [target] if target else []

        from genkit.merge.diff import compare, moved_words

        difference = compare(first, second)
        if prompt is None:
            moves = moved_words(difference, words) if difference.text_encoder_tuned else {}
        else:
            from genkit.merge.word_moves import moved_in_prompt

            moves = moved_in_prompt(difference, prompt)
        groups = {"components": difference.components, "blocks": difference.blocks}
        sections = {
            title: {n: c.relative for n, c in group.items()} for title, group in groups.items()
        }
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
            path = report.write(self.recorded(Picture(chart, recipe)), target)
            lines.append(str(path))
            record["output"] = str(path)
        report.result(lines, record)
