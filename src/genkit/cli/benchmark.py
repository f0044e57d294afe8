from pathlib import Path
from typing import Annotated

from genkit.cli import options
from genkit.cli.dualopt import METHOD, Balance, Fast, Grounding
from genkit.cli.evaluate import Measuring, recipe_of, score_all, scorer_for
from genkit.cli.options import argument, option
from genkit.dualopt import flagged
from genkit.dualopt.prompt_sets import PromptSet
from genkit.dualopt.settings import Mixing, Mode
from genkit.dualopt.suite import Suite
from genkit.runtime.seeds import parse_seeds

_PAPERS = [PromptSet.ANIMALS, PromptSet.ANIMALS_OBJECTS, PromptSet.OBJECTS]


def benchmark(
    folder: Annotated[Path, argument("Where the pictures go. Run it again to resume.")],
    *,
    sets: Annotated[
        list[PromptSet] | None, option(None, "May be repeated. Default: the first three.", "--set")
    ] = None,
    modes: Annotated[
        list[Mode] | None, option(METHOD, "May be repeated. Default: text and dualopt.", "--mode")
    ] = None,
    balance: Balance = Mixing.balance,
    fast: Fast = False,
    grounding: Grounding = None,
    choice: options.Choosing,
    seed: Annotated[str, option(options.SAMPLING, "The paper has 1-64.", "-s", "--seed")] = "1",
    sampling: options.SamplingOptions,
    networks: Measuring,
    report: options.Reporting,
) -> None:
    """Draw and score Attend-and-Excite's prompt sets with any model."""
    mixings = [Mixing(mode, balance, fast) for mode in modes or (Mode.TEXT, Mode.DUALOPT)]
    scorer = scorer_for(networks, choice.device)
    suite = Suite(folder, choice, sampling, grounding)
    paths = suite.draw(sets or _PAPERS, mixings, parse_seeds(seed))
    notes = [path for path in paths if path.suffix == flagged.SUFFIX]
    pictures = {path: recipe_of(path) for path in paths if path.suffix != flagged.SUFFIX}
    score_all(pictures, notes, scorer, report)
