"""Batches, read ahead by threads. A batch depends only on the seed, the stage and the step."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from genkit.person.data.people import Sitter

_AHEAD = 4


def batches(
    example: Callable[[np.random.Generator], Sequence[Sitter]],
    seeds: Sequence[int],
    first_step: int,
    rows: range,
) -> Generator[list[Sequence[Sitter]]]:
    """For each step, this process's `rows` of the batch, as one list of sitters a role."""

    def read(step: int) -> list[Sequence[Sitter]]:
        examples = [example(np.random.default_rng([*seeds, step, row])) for row in rows]
        return list(zip(*examples, strict=True))

    pool, steps = ThreadPoolExecutor(_AHEAD), itertools.count(first_step)
    try:
        waiting = deque(pool.submit(read, next(steps)) for _ in range(_AHEAD))
        while True:
            yield waiting.popleft().result()
            waiting.append(pool.submit(read, next(steps)))
    finally:
        pool.shutdown(cancel_futures=True)
