"""Worker threads for streaming weights."""

from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager

_MOST_WORKERS = 3  # each may hold a whole tensor, and the disk is the limit by then


@contextmanager
def workers() -> Iterator[Executor]:
    """Threads that each keep to one core, so that one's reading overlaps another's arithmetic."""
    import torch

    cores = torch.get_num_threads()
    pool = ThreadPoolExecutor(
        min(cores, _MOST_WORKERS), initializer=lambda: torch.set_num_threads(1)
    )
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)
