"""Training in stages, on one device or several, resumable at any checkpoint."""

import itertools
import json
import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor

from genkit.person import runs, weights
from genkit.person.data.people import People
from genkit.person.runs import RunConfig
from genkit.person.training import feeding
from genkit.person.training.course import Course, Stage
from genkit.person.training.job import Job
from genkit.person.training.journal import Journal
from genkit.runtime import progress
from genkit.runtime.device import Hardware
from genkit.runtime.distributed import accelerated
from genkit.runtime.errors import GenkitError, InputError

_MOST_GRIDS = 40


@dataclass
class Standing:
    """How far a run has come."""

    steps: dict[str, int] = field(default_factory=dict)  # by stage
    seconds: float = 0
    seconds_loading: float = 0

    @property
    def step(self) -> int:
        return sum(self.steps.values())


def train(build: Callable[[Hardware], Course], config: RunConfig, job: Job) -> Standing | None:
    """Train, or go on training, in the job's folder. Only the first process gets a result."""
    job.require_usable_folder(config)
    with accelerated(job.device, job.dtype) as (accelerator, hardware), ExitStack() as held:
        with torch.random.fork_rng([]):
            torch.manual_seed(job.seed)
            course = build(hardware)
        if course.batch % accelerator.num_processes:
            raise InputError(
                f"A batch of {course.batch} does not divide among {accelerator.num_processes} "
                "processes. Choose another with --batch."
            )
        if job.start_from:
            weights.fill(course.model, job.start_from.weights)
        hardware.holding(course.networks)
        if accelerator.is_main_process:
            held.enter_context(job.claimed(config))
        accelerator.wait_for_everyone()
        try:
            standing = _Trainer(course, config, job, accelerator).run()
        except KeyboardInterrupt:
            progress.notice(f"The same command, with -o {job.folder} and no --force, resumes it.")
            raise
        return standing if accelerator.is_main_process else None


class _Trainer:
    def __init__(self, course: Course, config: RunConfig, job: Job, accelerator: Any) -> None:
        self.course, self.asked, self.job = course, config.training, job
        self.accelerator = accelerator
        self.optimisers = {name: course.optimiser(name) for name in course.networks}
        self.steppers = {name: accelerator.prepare(o) for name, o in self.optimisers.items()}
        self.standing = Standing()
        self.journal: Journal | None = None
        self.shown = -1.0
        self.saved_at = time.monotonic()

    def run(self) -> Standing:
        checkpoint, finished = self.job.folder / runs.CHECKPOINT, self.job.folder / runs.WEIGHTS
        if checkpoint.exists():
            self._restore()
            progress.notice(f"Resuming {self.job.folder} from step {self.standing.step:,}.")
        elif finished.exists():
            progress.notice(f"{self.job.folder} has finished. Add --force to train it again.")
            return Standing(**json.loads(weights.metadata(finished)["standing"]))
        self.accelerator.wait_for_everyone()
        with ExitStack() as held:
            if self.accelerator.is_main_process:
                self.journal = Journal(self.job.folder, self.standing.step)
                held.callback(self.journal.close)
                if not checkpoint.exists():
                    self._save()
            for number, (start, end) in enumerate(itertools.pairwise(self._boundaries())):
                self._run_stage(number, start, end)
        if self.accelerator.is_main_process:
            checkpoint.unlink()
        return self.standing

    def _boundaries(self) -> list[float]:
        """Where each stage starts and the last one ends, in steps or in seconds."""
        shares = [0.0, *itertools.accumulate(stage.share for stage in self.course.stages)]
        if self.asked.minutes:
            return [60 * self.asked.minutes * share / shares[-1] for share in shares]
        stages = len(self.course.stages)
        spare = (self.asked.steps or 0) - stages
        return [n + round(spare * share / shares[-1]) for n, share in enumerate(shares)]

    def _spent(self) -> float:
        return self.standing.seconds if self.asked.minutes else self.standing.step

    def _run_stage(self, number: int, start: float, end: float) -> None:
        stage, standing = self.course.stages[number], self.standing
        first = standing.steps.setdefault(stage.name, 0)
        if first and self._spent() >= end:
            return
        rows = range(
            self.accelerator.process_index, self.course.batch, self.accelerator.num_processes
        )
        batches = feeding.batches(stage.example, (self.asked.seed, number), first, rows)
        title = f"Stage {number + 1} of {len(self.course.stages)}, {stage.name}"
        with closing(batches), progress.task(title, end - start) as advance:
            advance(self._spent() - start)
            for step in itertools.count(first):
                began, before = time.monotonic(), self._spent()
                batch = [People.of(role, self.accelerator.device) for role in next(batches)]
                standing.seconds_loading += time.monotonic() - began
                done = min((before - start) / (end - start), 0.999)
                losses = self._step(stage, batch, stage.schedule(step, done))
                standing.steps[stage.name] += 1
                standing.seconds += self._shared(time.monotonic() - began)
                advance(self._spent() - before)
                self._record(losses, last=self._spent() >= end)
                if self._spent() >= end:
                    break

    def _step(self, stage: Stage, batch: Sequence[People], factor: float) -> dict[str, float]:
        lessons, values = stage.step(batch), dict[str, float]()
        while True:
            with self.accelerator.autocast():
                learners, losses = next(lessons, ((), {}))
            if not learners:
                return values
            trained = [p for name in learners for p in self.optimisers[name].trained]
            total = torch.stack([loss.float() for loss in losses.values()]).sum()
            if not math.isfinite(self._shared(total.item())):
                raise GenkitError(
                    f"The loss is not a number at step {self.standing.step + 1:,}; the last "
                    "checkpoint is kept. Try --dtype fp32, or another --seed."
                )
            self.accelerator.backward(total, inputs=trained)
            self._average([p.grad for p in trained if p.grad is not None])
            for name in learners:
                self.optimisers[name].set_rate(factor * stage.rates[name])
                self.steppers[name].step()
                self.steppers[name].zero_grad()
            values |= {f"{stage.name}/{name}": loss.item() for name, loss in losses.items()}

    def _shared(self, value: float) -> float:
        """The mean over processes, so that all of them decide alike."""
        if self.accelerator.num_processes == 1:
            return value
        own = torch.tensor(value, device=self.accelerator.device)
        return float(self.accelerator.reduce(own, "sum")) / int(self.accelerator.num_processes)

    def _average(self, gradients: list[Tensor]) -> None:
        """By hand: DistributedDataParallel wants every network to learn from every pass."""
        if self.accelerator.num_processes > 1:
            total = self.accelerator.reduce(torch.cat([g.flatten() for g in gradients]), "sum")
            means = (total / self.accelerator.num_processes).split([g.numel() for g in gradients])
            for gradient, mean in zip(gradients, means, strict=True):
                gradient.copy_(mean.view(gradient.shape))

    def _record(self, losses: dict[str, float], last: bool) -> None:
        if not self.journal:
            return
        self.journal.note(self.standing.step, losses)
        if not last and time.monotonic() - self.saved_at < self.job.checkpoint_seconds:
            return
        self._save()
        done = self._spent() / self._boundaries()[-1]
        if last or done - self.shown > 1 / _MOST_GRIDS:
            self.shown = done
            with torch.no_grad(), self.accelerator.autocast():
                self.journal.show(self.standing.step, self.course.samples())

    def _save(self) -> None:
        metadata = {"standing": json.dumps(asdict(self.standing))}
        tensors = {f"network.{k}": v for k, v in self.course.networks.state_dict().items()}
        for name, optimiser in self.optimisers.items():
            tensors |= {f"optimiser.{name}.{k}": v for k, v in optimiser.tensors().items()}
        scaler = self.accelerator.scaler.state_dict() if self.accelerator.scaler else {}
        state = metadata | {"version": str(runs.FORMAT_VERSION), "scaler": json.dumps(scaler)}
        # The model first: the checkpoint must never be ahead of it.
        if self.standing.step:
            weights.save(self.course.model.state_dict(), self.job.folder / runs.WEIGHTS, metadata)
        weights.save(tensors, self.job.folder / runs.CHECKPOINT, state)
        self.saved_at = time.monotonic()

    def _restore(self) -> None:
        path = self.job.folder / runs.CHECKPOINT
        tensors = weights.read(path)

        def under(prefix: str) -> dict[str, Tensor]:
            return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

        self.course.networks.load_state_dict(under("network."))
        for name, optimiser in self.optimisers.items():
            optimiser.restore(under(f"optimiser.{name}."))
        state = weights.metadata(path)
        self.standing = Standing(**json.loads(state["standing"]))
        if self.accelerator.scaler and (scaler := json.loads(state["scaler"])):
            self.accelerator.scaler.load_state_dict(scaler)
