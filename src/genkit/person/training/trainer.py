"""Training in stages, on one device or several, resumable at any checkpoint."""

import itertools
import json
import math
import statistics
import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from genkit.person import runs, weights
from genkit.person.data.samples import PersonBatch, PersonSample
from genkit.person.runs import RunConfig
from genkit.person.training.job import Job
from genkit.person.training.spec import Stage, TrainSpec
from genkit.runtime import progress
from genkit.runtime.device import Hardware
from genkit.runtime.distributed import accelerated
from genkit.runtime.errors import GenkitError, InputError
from genkit.runtime.output import Target

_MAX_GRIDS = 40
_PREFETCH = 4
_LOG_EVERY = 10


@dataclass
class TrainState:
    """How far a run has come."""

    steps: dict[str, int] = field(default_factory=dict)  # by stage
    seconds: float = 0
    seconds_loading: float = 0

    @property
    def step(self) -> int:
        return sum(self.steps.values())


def train(build: Callable[[Hardware], TrainSpec], config: RunConfig, job: Job) -> TrainState | None:
    """Train, or go on training, in the job's folder. Only the first process gets a result."""
    job.require_usable_folder(config)
    with accelerated(job.device, job.dtype) as (accelerator, hardware), ExitStack() as stack:
        with torch.random.fork_rng([]):
            torch.manual_seed(job.seed)
            spec = build(hardware)
        if spec.batch % accelerator.num_processes:
            raise InputError(
                f"A batch of {spec.batch} does not divide among {accelerator.num_processes} "
                "processes. Choose another with --batch."
            )
        if job.start_from:
            weights.fill(spec.model, job.start_from.weights)
        hardware.holding(spec.networks)
        if accelerator.is_main_process:
            stack.enter_context(job.claimed(config))
        accelerator.wait_for_everyone()
        try:
            state = _Trainer(spec, config, job, accelerator).run()
        except KeyboardInterrupt:
            progress.notice(f"The same command, with -o {job.folder} and no --force, resumes it.")
            raise
        return state if accelerator.is_main_process else None


class _Trainer:
    def __init__(self, spec: TrainSpec, config: RunConfig, job: Job, accelerator: Any) -> None:
        self.spec, self.args, self.job = spec, config.training, job
        self.accelerator = accelerator
        self.optimisers = {name: spec.optimiser(name) for name in spec.networks}
        self.prepared = {name: accelerator.prepare(o) for name, o in self.optimisers.items()}
        self.state = TrainState()
        self.logger: TrainLogger | None = None
        self.last_sampled = -1.0
        self.saved_at = time.monotonic()

    def run(self) -> TrainState:
        checkpoint, finished = self.job.folder / runs.CHECKPOINT, self.job.folder / runs.WEIGHTS
        if checkpoint.exists():
            self._restore()
            progress.notice(f"Resuming {self.job.folder} from step {self.state.step:,}.")
        elif finished.exists():
            progress.notice(f"{self.job.folder} has finished. Add --force to train it again.")
            return TrainState(**json.loads(weights.metadata(finished)["standing"]))
        self.accelerator.wait_for_everyone()
        with ExitStack() as stack:
            if self.accelerator.is_main_process:
                self.logger = TrainLogger(self.job.folder, self.state.step)
                stack.callback(self.logger.close)
                if not checkpoint.exists():
                    self._save()
            for number, (start, end) in enumerate(itertools.pairwise(self._boundaries())):
                self._run_stage(number, start, end)
        if self.accelerator.is_main_process:
            checkpoint.unlink()
        return self.state

    def _boundaries(self) -> list[float]:
        """Where each stage starts and the last one ends, in steps or in seconds."""
        shares = [0.0, *itertools.accumulate(stage.share for stage in self.spec.stages)]
        if self.args.minutes:
            return [60 * self.args.minutes * share / shares[-1] for share in shares]
        stages = len(self.spec.stages)
        spare = (self.args.steps or 0) - stages
        return [n + round(spare * share / shares[-1]) for n, share in enumerate(shares)]

    def _spent(self) -> float:
        return self.state.seconds if self.args.minutes else self.state.step

    def _run_stage(self, number: int, start: float, end: float) -> None:
        stage, state = self.spec.stages[number], self.state
        first = state.steps.setdefault(stage.name, 0)
        if first and self._spent() >= end:
            return
        rows = range(
            self.accelerator.process_index, self.spec.batch, self.accelerator.num_processes
        )
        batches = _prefetch_batches(stage.example, (self.args.seed, number), first, rows)
        title = f"Stage {number + 1} of {len(self.spec.stages)}, {stage.name}"
        with closing(batches), progress.task(title, end - start) as advance:
            advance(self._spent() - start)
            for step in itertools.count(first):
                began, before = time.monotonic(), self._spent()
                batch = [PersonBatch.of(role, self.accelerator.device) for role in next(batches)]
                state.seconds_loading += time.monotonic() - began
                done = min((before - start) / (end - start), 0.999)
                losses = self._step(stage, batch, stage.schedule(step, done))
                state.steps[stage.name] += 1
                state.seconds += self._all_reduce_mean(time.monotonic() - began)
                advance(self._spent() - before)
                self._record(losses, last=self._spent() >= end)
                if self._spent() >= end:
                    break

    def _step(self, stage: Stage, batch: Sequence[PersonBatch], factor: float) -> dict[str, float]:
        updates, values = stage.step(batch), dict[str, float]()
        while True:
            with self.accelerator.autocast():
                names, losses = next(updates, ((), {}))
            if not names:
                return values
            trainable = [p for name in names for p in self.optimisers[name].trainable]
            total = torch.stack([loss.float() for loss in losses.values()]).sum()
            if not math.isfinite(self._all_reduce_mean(total.item())):
                raise GenkitError(
                    f"The loss is not a number at step {self.state.step + 1:,}; the last "
                    "checkpoint is kept. Try --dtype fp32, or another --seed."
                )
            self.accelerator.backward(total, inputs=trainable)
            self._average_gradients([p.grad for p in trainable if p.grad is not None])
            for name in names:
                self.optimisers[name].set_lr(factor * stage.lrs[name])
                self.prepared[name].step()
                self.prepared[name].zero_grad()
            values |= {f"{stage.name}/{name}": loss.item() for name, loss in losses.items()}

    def _all_reduce_mean(self, value: float) -> float:
        """The mean over processes, so that all of them decide alike."""
        if self.accelerator.num_processes == 1:
            return value
        own = torch.tensor(value, device=self.accelerator.device)
        return float(self.accelerator.reduce(own, "sum")) / int(self.accelerator.num_processes)

    def _average_gradients(self, gradients: list[Tensor]) -> None:
        """By hand: DistributedDataParallel wants every network to learn from every pass."""
        if self.accelerator.num_processes > 1:
            total = self.accelerator.reduce(torch.cat([g.flatten() for g in gradients]), "sum")
            means = (total / self.accelerator.num_processes).split([g.numel() for g in gradients])
            for gradient, mean in zip(gradients, means, strict=True):
                gradient.copy_(mean.view(gradient.shape))

    def _record(self, losses: dict[str, float], last: bool) -> None:
        if not self.logger:
            return
        self.logger.log_scalars(self.state.step, losses)
        if not last and time.monotonic() - self.saved_at < self.job.checkpoint_seconds:
            return
        self._save()
        done = self._spent() / self._boundaries()[-1]
        if last or done - self.last_sampled > 1 / _MAX_GRIDS:
            self.last_sampled = done
            with torch.no_grad(), self.accelerator.autocast():
                self.logger.log_samples(self.state.step, self.spec.samples())

    def _save(self) -> None:
        metadata = {"standing": json.dumps(asdict(self.state))}
        tensors = {f"network.{k}": v for k, v in self.spec.networks.state_dict().items()}
        for name, optimiser in self.optimisers.items():
            tensors |= {f"optimiser.{name}.{k}": v for k, v in optimiser.flat_state_dict().items()}
        scaler = self.accelerator.scaler.state_dict() if self.accelerator.scaler else {}
        header = metadata | {"version": str(runs.FORMAT_VERSION), "scaler": json.dumps(scaler)}
        # The model first: the checkpoint must never be ahead of it.
        if self.state.step:
            weights.save(self.spec.model.state_dict(), self.job.folder / runs.WEIGHTS, metadata)
        weights.save(tensors, self.job.folder / runs.CHECKPOINT, header)
        self.saved_at = time.monotonic()

    def _restore(self) -> None:
        path = self.job.folder / runs.CHECKPOINT
        tensors = weights.read(path)

        def under(prefix: str) -> dict[str, Tensor]:
            return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

        self.spec.networks.load_state_dict(under("network."))
        for name, optimiser in self.optimisers.items():
            optimiser.load_flat_state_dict(under(f"optimiser.{name}."))
        header = weights.metadata(path)
        self.state = TrainState(**json.loads(header["standing"]))
        if self.accelerator.scaler and (scaler := json.loads(header["scaler"])):
            self.accelerator.scaler.load_state_dict(scaler)


def _prefetch_batches(
    example: Callable[[np.random.Generator], Sequence[PersonSample]],
    seeds: Sequence[int],
    first_step: int,
    rows: range,
) -> Generator[list[Sequence[PersonSample]]]:
    """This process's `rows`, by role. A row depends only on the seeds, the step and its number."""

    def read(step: int) -> list[Sequence[PersonSample]]:
        examples = [example(np.random.default_rng([*seeds, step, row])) for row in rows]
        return list(zip(*examples, strict=True))

    pool, steps = ThreadPoolExecutor(_PREFETCH), itertools.count(first_step)
    try:
        waiting = deque(pool.submit(read, next(steps)) for _ in range(_PREFETCH))
        while True:
            yield waiting.popleft().result()
            waiting.append(pool.submit(read, next(steps)))
    finally:
        pool.shutdown(cancel_futures=True)


class TrainLogger:
    def __init__(self, folder: Path, first_step: int) -> None:
        self._folder = folder
        # Points written after the last checkpoint of a killed run are about to be made again.
        self._writer = SummaryWriter(folder / "logs", purge_step=first_step + 1, flush_secs=10)
        self._values: dict[str, list[float]] = defaultdict(list)

    def log_scalars(self, step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            self._values[name].append(value)
        if step % _LOG_EVERY == 0:
            self._flush(step)

    def log_samples(self, step: int, grid: Image.Image) -> None:
        self._flush(step)
        path = self._folder / "samples" / f"step-{step:07}.png"
        Target(path, replace=True).write(partial(grid.save, format="PNG", compress_level=3))
        self._writer.add_image("samples", np.asarray(grid), step, dataformats="HWC")
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()

    def _flush(self, step: int) -> None:
        for name, values in self._values.items():
            self._writer.add_scalar(name, statistics.fmean(values), step)
        self._values.clear()
