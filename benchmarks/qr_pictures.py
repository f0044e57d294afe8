"""`qrart --image` beside its peers and `qrart --repair`, by the outside judge."""

import csv
import runpy
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import segno
from amzqr import amzqr
from PIL import Image, ImageOps
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from benchmarks.measuring import GENKIT, measure, row
from genkit.runtime.pictures import read_picture
from tests.random_models import SHARED

URL = "https://example.com/genkit"
reads = runpy.run_path(str(SHARED / "tools" / "scan_judge.py"))["reads"]


def read_rate(path, payload):
    """Over three of the judge's seeds."""
    return np.mean([list(reads(path, payload, seed).values()) for seed in range(3)])


def likeness(original, made):
    """SSIM and PSNR in grey at 256 px, against the original's centre square."""
    a, b = (
        np.array(ImageOps.fit(p, (256, 256), Image.Resampling.LANCZOS).convert("L"))
        for p in (original, made)
    )
    return structural_similarity(a, b), peak_signal_noise_ratio(a, b) if (a != b).any() else np.inf


def artistic(square, output):
    code = segno.make(URL, error="h")
    code.to_artistic(background=str(square), target=str(output), scale=18)
    return 4 / (code.symbol_size(border=4)[0])


def amazing(square, output):
    options = {"colorized": True, "save_name": output.name, "save_dir": str(output.parent)}
    version, _, _ = amzqr.run(URL, picture=str(square), **options)
    return 4 / (25 + 4 * version)


def pictures(work):
    results, seconds, baseline = {}, [], []
    for path in sorted((SHARED / "data" / "pictures").glob("*.*g")):
        original, output, square = read_picture(path), work / "out.png", work / "square.png"
        ImageOps.fit(original, (768, 768), Image.Resampling.LANCZOS).save(square)
        baseline.append(measure(sys.executable, "-c", "import torch").seconds)
        for name, make in {"genkit": None, "qrcode-artistic": artistic, "amzqr": amazing}.items():
            output.unlink(missing_ok=True)
            if make:
                border = make(square, output)  # likeness leaves the peers' white borders out
            else:
                border = 0
                seconds.append(
                    measure(*GENKIT, "qrart", "--url", URL, "--image", path, "-o", output).seconds
                )
            made = read_picture(output)
            inner = ImageOps.crop(made, round(border * made.width))
            results.setdefault(name, []).append(
                (read_rate(output, URL), *likeness(original, inner))
            )
    row("Tool", "Read rate", "Worst picture", "SSIM", "PSNR")
    for name, scores in results.items():
        rate, ssim, psnr = np.array(scores).T
        row(
            name,
            f"{rate.mean():.3f}",
            f"{rate.min():.2f}",
            f"{ssim.mean():.3f}",
            f"{psnr.mean():.1f}",
        )
    torch = statistics.median(baseline)
    median, worst = statistics.median(seconds) / torch, max(seconds) / torch
    print(f"time over `import torch` ({torch:.2f} s): median {median:.2f}, worst {worst:.2f}")


def repairs(work):
    folder, scores = SHARED / "data" / "ai_qr", []
    for entry in csv.DictReader((folder / "payloads.csv").read_text().splitlines()):
        path, payload, output = folder / entry["file"], entry["payload"], work / "out.png"
        measure(*GENKIT, "qrart", "--repair", path, "--url", payload, "-o", output, "--force")
        ssim, _ = likeness(read_picture(path), read_picture(output))
        scores.append((read_rate(path, payload), read_rate(output, payload), ssim))
    before, after, ssim = np.array(scores).T
    row("Codes", "Read rate", "At 0.90 or more", "SSIM")
    row("as published", f"{before.mean():.3f}", f"{(before > 0.899).sum()} of {len(before)}", 1)
    row(
        "repaired",
        f"{after.mean():.3f}",
        f"{(after > 0.899).sum()} of {len(after)}",
        f"{ssim.mean():.3f}",
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        pictures(Path(scratch))
        repairs(Path(scratch))
