"""The processes that `torchrun` or `accelerate launch` started together, or this one alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

Value = TypeVar("Value")

_TIMEOUT = timedelta(days=30)  # one process may wait out all of another's work


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1

    def all_gather(self, value: Value) -> list[Value]:
        """Every process's value, once all have come this far."""
        if self.size == 1:
            return [value]
        import torch.distributed

        values: list[Any] = [None] * self.size
        torch.distributed.all_gather_object(values, value)
        return values


@contextmanager
def team() -> Iterator[ProcessGroup]:
    if world_size() == 1:
        yield ProcessGroup()
        return
    import torch.distributed

    torch.distributed.init_process_group("gloo", timeout=_TIMEOUT)
    try:
        yield ProcessGroup(torch.distributed.get_rank(), world_size())
    finally:
        torch.distributed.destroy_process_group()
