"""`merge` beside sd-mecha and beside loading both files, on full-size files of random weights."""

import os
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import GENKIT, measure, row
from tests.random_models import single_file

SD_MECHA = """
import sys, sd_mecha
a, b, output = sys.argv[1:]
sd_mecha.merge(sd_mecha.weighted_sum(sd_mecha.model(a), sd_mecha.model(b), 0.5), output=output)
"""
LOAD_BOTH = """
import sys
from safetensors.torch import load_file, save_file
a, b = map(load_file, sys.argv[1:3])
blend = {k: (0.5 * t.float() + 0.5 * b[k].float()).to(t.dtype) for k, t in a.items()}
save_file(blend, sys.argv[3])
"""


def compare(title, commands, output, runs):
    """Each command in turn, `runs` times over, so that a slow minute costs them all alike."""
    costs = {name: [] for name in commands}
    for _ in range(runs):
        for name, command in commands.items():
            output.unlink(missing_ok=True)
            os.sync()
            costs[name].append(measure(*command, output))
    seconds = {
        name: statistics.median(cost.seconds for cost in each) for name, each in costs.items()
    }
    for name, each in costs.items():
        peak = max(cost.mebibytes for cost in each)
        row(
            title,
            name,
            f"{seconds[name]:.1f} s",
            f"{seconds[name] / seconds['genkit']:.2f}",
            f"{peak:,.0f} MiB",
        )


def main():
    row("Files", "Tool", "Time", "Over genkit's", "Peak memory")
    for title, listing in (("SD 1.5", "sd15"), ("SDXL", "sdxl")):
        with tempfile.TemporaryDirectory() as scratch:
            a, b, base, output = (
                Path(scratch, f"{name}.safetensors") for name in ("a", "b", "base", "out")
            )
            for seed, path in enumerate((a, b)):
                single_file(path, listing, seed)
            ours = (*GENKIT, "merge", a, b, "--ratio", 0.5)
            commands = {"genkit": (*ours, "-o")}
            if listing == "sd15":
                commands["load both, blend, save"] = sys.executable, "-c", LOAD_BOTH, a, b
                commands["sd-mecha"] = sys.executable, "-c", SD_MECHA, a, b
            else:
                single_file(base, listing, 2)
                for method in ("ties", "dare"):
                    commands[f"genkit, {method}"] = *ours, "--method", method, "--base", base, "-o"
            compare(title, commands, output, runs=3 if listing == "sd15" else 1)


if __name__ == "__main__":
    main()
