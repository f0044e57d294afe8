"""Time and peak memory of a whole process."""

import subprocess
import sys
from dataclasses import dataclass

GENKIT = (sys.executable, "-m", "genkit")

# A child starts with its parent's peak memory, so a small process stands in between.
_GO_BETWEEN = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start, peak / (2**20 if sys.platform == "darwin" else 2**10))
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    mebibytes: float


def measure(*command):
    done = subprocess.run(
        [sys.executable, "-c", _GO_BETWEEN, *map(str, command)], capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(done.stderr)
    return Cost(*map(float, done.stdout.split()))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
