"""One job against what the batch did before: what is left of it, and what it may replace."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from genkit.jobs.batch import hashes
from genkit.jobs.batch.history import Finished, History
from genkit.jobs.batch.record import Outputs, Record
from genkit.runtime.errors import InputError
from genkit.runtime.output import Target


@dataclass
class Attempt:
    key: str
    inputs: str  # their hash, as they are now
    finished: Finished  # from these very inputs
    history: History
    is_intermediate: Callable[[Path], bool]
    _written: dict[Path, tuple[int | None, Path, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._earlier = self.history.outputs(self.key)

    def superseded(self, target: Target) -> Path | None:
        """The batch's own earlier output that `target` takes the place of."""
        written = {path for _, path, _ in self._written.values()}
        own = next((p for p in self._earlier if target.may_become(p) and p not in written), None)
        if not own and target.path not in written and self.is_intermediate(target.path):
            own = target.path
        if own and self.history.is_untouched(own):
            return own
        if own and own.exists() and not target.renumber:
            raise InputError(
                f"{own} is out of date, and may have been changed since this batch wrote it. "
                "Move it away, or add --force."
            )
        return None

    def writing(self, record: Record, seed: int | None, made: Path, final: Path) -> None:
        hashed = hashes.of_output(made)
        record.writing(self.key, seed, self.inputs, {final: hashed})
        self._written[made] = seed, final, hashed  # again if another process takes that name

    def done(self, record: Record, seed: int | None = None) -> None:
        """One seed, or the whole job with the seeds of earlier runs."""
        outputs: Outputs = {
            path: hashed for own, path, hashed in self._written.values() if seed in (None, own)
        }
        if seed is None:
            earlier = [entry.outputs for entry in self.finished.values()]
            outputs = {
                path: hashed for some in (*earlier, outputs) for path, hashed in some.items()
            }
        record.done(self.key, seed, self.inputs, outputs)
