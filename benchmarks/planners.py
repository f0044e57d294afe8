"""Scores every planner on T2I-CompBench's prompts. Language models get a seeded sample."""

import argparse
from random import Random

from genkit.dualopt.planners.choosing import Planner
from tests import planner_scores
from tests.test_hub import CHAT, served


def report(label, planner, sample=None):
    cells = []
    for name in planner_scores.SETS:
        prompts = planner_scores.prompts(name)
        chosen = Random(0).sample(prompts, sample) if sample else prompts
        cells.append(f"{planner_scores.score(planner.plan, name, chosen):.3f}")
    print(f"| {label} | {len(chosen)} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=CHAT)
    parser.add_argument("--sample", type=int, default=20)
    arguments = parser.parse_args()
    print(f"| Planner | Prompts a set | {' | '.join(planner_scores.SETS)} |")
    report("rules", Planner())
    report("in process", Planner(arguments.model), arguments.sample)
    with served(arguments.model) as url:
        report("transformers serve", Planner(url, arguments.model), arguments.sample)


if __name__ == "__main__":
    main()
