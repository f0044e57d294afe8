"""Plain `generate` at its own defaults on the 66 animal pairs, for `genkit eval` to score."""

import sys
from pathlib import Path

from genkit.diffusion.generate import generate
from genkit.diffusion.model import Model
from genkit.diffusion.settings import ModelChoice
from genkit.dualopt.prompt_sets import PromptSet
from genkit.dualopt.suite import seed_for

if __name__ == "__main__":
    folder, model = Path(sys.argv[1]), Model.load(ModelChoice("mini"))
    folder.mkdir(parents=True)
    for index, prompt in enumerate(PromptSet.ANIMALS.prompts()):
        generate(model, prompt, seed_for(prompt, 1)).save(folder / f"{index}.png")
