"""What a run shows of itself: TensorBoard's curves, and grids of samples."""

import statistics
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from torch.utils.tensorboard import SummaryWriter

from genkit.runtime.output import Target

_STEPS_A_POINT = 10


class Journal:
    def __init__(self, folder: Path, first_step: int) -> None:
        self._folder = folder
        # Points written after the last checkpoint of a killed run are about to be made again.
        self._board = SummaryWriter(folder / "logs", purge_step=first_step + 1, flush_secs=10)
        self._values: dict[str, list[float]] = defaultdict(list)

    def note(self, step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            self._values[name].append(value)
        if step % _STEPS_A_POINT == 0:
            self._plot(step)

    def show(self, step: int, grid: Image.Image) -> None:
        self._plot(step)
        path = self._folder / "samples" / f"step-{step:07}.png"
        Target(path, replace=True).write(partial(grid.save, format="PNG", compress_level=3))
        self._board.add_image("samples", np.asarray(grid), step, dataformats="HWC")
        self._board.flush()

    def close(self) -> None:
        self._board.close()

    def _plot(self, step: int) -> None:
        for name, values in self._values.items():
            self._board.add_scalar(name, statistics.fmean(values), step)
        self._values.clear()
