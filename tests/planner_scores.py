"""Scores a planner on T2I-CompBench, whose spatial and numeracy prompts say what is right.

The answers are read from the prompts by patterns that share no code with the planners.
"""

import re

from genkit.diffusion.prompt import parse_prompt
from genkit.dualopt.layout import locate
from genkit.runtime.errors import GenkitError
from tests.random_models import SHARED

_NUMBERS = dict(
    zip(["one", "two", "three", "four", "five", "six", "seven", "eight"], range(1, 9), strict=True)
)
_COLOURS = "red|orange|yellow|green|blue|purple|pink|brown|gray|grey|black|white|gold|silver"
_AXES = {"left": (0, 1), "right": (0, -1), "top": (1, 1), "bottom": (1, -1)}


def prompts(name):
    return (SHARED / "data" / "prompts" / f"{name}.txt").read_text().strip().splitlines()


def _boxes_on(boxes, prompt, word):
    """The boxes whose phrase covers that place in the prompt."""
    spans = locate(boxes, parse_prompt(prompt).text)
    return [b.box for b, (start, end) in zip(boxes, spans, strict=True) if start <= word < end]


def _overlap(a, b):
    shared = [max(min(a[i + 2], b[i + 2]) - max(a[i], b[i]), 0) for i in (0, 1)]
    return shared[0] * shared[1] / min((e[2] - e[0]) * (e[3] - e[1]) for e in (a, b))


def spatial(prompt, boxes):
    """One box each, apart, and further apart along the named axis than across it."""
    parts = re.fullmatch(r"an? (\w+) (.+?) an? (\w+)", prompt.strip())
    first, second = (_boxes_on(boxes, prompt, parts.start(group)) for group in (1, 3))
    if len(first) != 1 or len(second) != 1 or _overlap(first[0], second[0]) > 0.1:
        return False
    shift = [second[0][i] + second[0][i + 2] - first[0][i] - first[0][i + 2] for i in (0, 1)]
    side = next((word for word in _AXES if word in parts[2]), None)
    axis, sign = _AXES.get(side, (0, 1 if shift[0] > 0 else -1))
    return sign * shift[axis] > abs(shift[1 - axis])


def numeracy(prompt, boxes):
    """As many boxes as each number word says."""
    counted = re.finditer(rf"\b({'|'.join(_NUMBERS)}) (\w+)", prompt)
    return all(len(_boxes_on(boxes, prompt, c.start(2))) == _NUMBERS[c[1]] for c in counted)


def color(prompt, boxes):
    """Usable, and in "a red X and a blue Y" at least one coloured thing keeps its colour."""
    pair = re.fullmatch(rf"an? ({_COLOURS}) \w+ and an? ({_COLOURS}) \w+", prompt)
    return complex(prompt, boxes) and (
        not pair or any(_boxes_on(boxes, prompt, pair.start(g)) for g in (1, 2))
    )


def complex(prompt, boxes):
    """Usable: `dualopt` accepts it, and no two boxes are the same."""
    return bool(locate(boxes, parse_prompt(prompt).text)) and len({b.box for b in boxes}) == len(
        boxes
    )


SETS = {check.__name__: check for check in (spatial, numeracy, color, complex)}


def score(plan, name, chosen):
    def right(prompt):
        try:
            return SETS[name](prompt, plan(prompt))
        except GenkitError:
            return False

    return sum(map(right, chosen)) / len(chosen)
