"""Draws whole prompt sets into a folder, and only what is not there yet."""

import itertools
import json
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from genkit.diffusion.settings import ModelChoice, Sampling
from genkit.dualopt.grounding import open_grounded
from genkit.dualopt.planners import rules
from genkit.dualopt.prompt_sets import PromptSet
from genkit.dualopt.settings import Mixing
from genkit.runtime import models, progress
from genkit.runtime.errors import InputError
from genkit.runtime.output import Destination, slug

FORMAT_VERSION = 1
_SETTINGS_FILE = "benchmark.json"


def seed_for(prompt: str, seed: int) -> int:
    """The same noise for every mode, and other noise for each prompt, so trials are independent."""
    return zlib.crc32(f"{prompt} {seed}".encode())


@dataclass(frozen=True)
class Suite:
    folder: Path
    choice: ModelChoice
    sampling: Sampling
    grounding: str | None = None

    def draw(
        self, sets: Sequence[PromptSet], mixings: Sequence[Mixing], seeds: list[int]
    ) -> list[Path]:
        jobs = {
            self.folder / kind / slug(mixing.label) / f"{slug(prompt)}-{seed}.png": (
                prompt,
                mixing,
                seed,
            )
            for kind, mixing in itertools.product(sets, mixings)
            for prompt, seed in itertools.product(kind.prompts(), seeds)
        }
        left = {path: job for path, job in jobs.items() if not path.exists()}
        settings = Destination(str(self.folder / _SETTINGS_FILE))
        target = None if self._resumes() else settings.file(_SETTINGS_FILE)
        if left:
            checkpoint = open_grounded(self.choice, self.grounding)

            from genkit.diffusion.model import Model
            from genkit.dualopt.generate import dualopt

            model = Model.load(self.choice, checkpoint)
            width, height = model.plan(self.sampling).size
            if target:
                target.write(lambda path: path.write_text(self._settings()))
            with progress.task("Drawing", len(left)) as advance:
                for path, (prompt, mixing, seed) in left.items():
                    boxes, own_seed = rules.plan(prompt, width / height), seed_for(prompt, seed)
                    made = dualopt(
                        model, prompt, boxes, own_seed, self.sampling, mixing, self.grounding
                    )
                    Destination(str(path)).file(path.name).write(made.save)
                    advance(1)
        return list(jobs)

    def _settings(self) -> str:
        names = [self.choice.name, self.grounding, *(lora.name for lora in self.choice.loras)]
        settings = {
            "version": FORMAT_VERSION,
            "models": [name and models.public_name(name) for name in names],
            "strengths": [lora.strength for lora in self.choice.loras],
            "prediction": self.choice.prediction,
            "sampling": asdict(self.sampling),
        }
        return json.dumps(settings, indent=2) + "\n"

    def _resumes(self) -> bool:
        path = self.folder / _SETTINGS_FILE
        if path.is_file() and path.read_bytes().split() != self._settings().encode().split():
            raise InputError(
                f"{self.folder} holds a run with another model or other sampling settings "
                f"(see {_SETTINGS_FILE}). Use those, or another folder."
            )
        return path.is_file()
