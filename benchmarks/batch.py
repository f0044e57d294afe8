"""50 miniature jobs by `genkit batch` and by a loop, and a batch's memory over 1,000 jobs."""

import tempfile
from pathlib import Path

from benchmarks.measuring import GENKIT, measure, row
from genkit.dualopt.prompt_sets import ANIMALS


def jobs(count, folder, *more):
    return [
        [
            "generate",
            ANIMALS[n % len(ANIMALS)],
            "-m",
            "mini",
            "-s",
            str(n),
            "-o",
            f"{folder}/",
            *more,
        ]
        for n in range(count)
    ]


def batched(folder, count, *more):
    listing = folder.with_suffix(".txt")
    listing.write_text("\n".join(map(" ".join, jobs(count, folder, *more))))
    cost = measure(*GENKIT, "batch", listing, "--record", folder.with_suffix(".record"))
    assert len([*folder.glob("*.png")]) == count
    return cost


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        batch = batched(work / "batch", 50)
        loop = sum(measure(*GENKIT, *job).seconds for job in jobs(50, work / "loop"))
        row(
            "50 jobs",
            f"loop {loop:.0f} s",
            f"batch {batch.seconds:.1f} s",
            f"{loop / batch.seconds:.1f}",
        )
        for count in (50, 1000):
            row(
                f"{count} jobs of 2 steps",
                f"{batched(work / str(count), count, '--steps', '2').mebibytes:.0f} MiB",
            )
