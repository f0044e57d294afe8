"""`qrart --image` beside a peer and a plain code, and `qrart --repair`, by eight decoders."""

import argparse
import csv
import runpy
import statistics
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import segno
from PIL import Image, ImageOps
from skimage.metrics import structural_similarity

from benchmarks.measuring import GENKIT, measure, row
from genkit.qr.scanning import scan
from genkit.runtime.pictures import read_picture
from tests.random_models import SHARED

SHORT = "https://example.com/genkit"
LONG = "https://example.com/genkit/menu/table-12?lang=en&utm=card-27"
SEEDS = (11, 12, 13)
PICTURES = sorted((SHARED / "data" / "pictures").glob("*.*g"))
panel = SimpleNamespace(**runpy.run_path(str(SHARED / "tools" / "scan_panel" / "panel.py")))
EIGHT = panel.COMMON + panel.STRICT


def judged(payloads, seeds=SEEDS):
    return [read for seed in seeds for read in panel.judge(payloads, seed)]


def rates_of(reads, paths):
    return [panel.rate([r for r in reads if r.picture == path], panel.COMMON) for path in paths]


def likeness(original, made):
    """SSIM in grey at 256 px, against the original's centre square."""
    a, b = (
        np.array(ImageOps.fit(p, (256, 256), Image.Resampling.LANCZOS).convert("L"))
        for p in (original, made)
    )
    return structural_similarity(a, b)


def ours(*options):
    def make(path, url, output):
        words = "qrart", "--url", url, "--image", path, "--size", "768", *options, "-o", output
        return 0, measure(*GENKIT, *words).seconds

    return make


def artistic(path, url, output):
    square, code = output.with_suffix(".in.png"), segno.make(url, error="h")
    ImageOps.fit(read_picture(path), (768, 768), Image.Resampling.LANCZOS).save(square)
    code.to_artistic(background=str(square), target=str(output), scale=18)
    return 4 / code.symbol_size(border=4)[0], None


def plain(_, url, output):
    code = segno.make(url, error="m")
    code.save(output, scale=768 // code.symbol_size(border=4)[0])
    return 4 / code.symbol_size(border=4)[0], None


def at_night(work):
    """Each picture with a gamma of 2.2, at half its brightness."""
    work.mkdir()
    for path in PICTURES:
        darkened = read_picture(path).point(lambda level: 255 / 2 * (level / 255) ** 2.2)
        darkened.save(work / f"{path.stem}.png")
    return [work / f"{path.stem}.png" for path in PICTURES]


def compare(work, name, make, url, seeds=SEEDS, sources=PICTURES):
    """Prints a row, and gives each picture's `scan` score and panel rate."""
    work.mkdir()
    outputs, ssim, ratios = [work / f"{path.stem}.png" for path in sources], [], []
    for path, output in zip(sources, outputs, strict=True):
        border, seconds = make(path, url, output)
        made = read_picture(output)  # likeness leaves the others' white borders out
        ssim.append(likeness(read_picture(path), ImageOps.crop(made, round(border * made.width))))
        if seconds and name == "genkit" and url == SHORT:
            ratios.append(seconds / measure(sys.executable, "-c", "import torch").seconds)
    reads = judged(dict.fromkeys(outputs, url), seeds)
    rates = rates_of(reads, outputs)
    cells = [
        panel.rate(reads, panel.COMMON),
        np.mean(rates[1::2]),
        min(panel.rate(reads, [decoder]) for decoder in panel.COMMON),
        min(panel.rate(reads, panel.COMMON, view) for view in {read.view for read in reads}),
        *(panel.rate(reads, names) for names in (["OpenCV"], ["quirc"], EIGHT)),
    ]
    row(name, len(url), *(f"{100 * cell:.1f}" for cell in cells), f"{np.mean(ssim):.3f}")
    if ratios:
        print(f"over `import torch`: {statistics.median(ratios):.2f}, at most {max(ratios):.2f}")
    return [
        (scan(read_picture(o), url).score, rate) for o, rate in zip(outputs, rates, strict=True)
    ]


def pictures(work):
    six = "Common six", "Untuned pictures", "Worst decoder", "Worst view"
    row("Codes", "Bytes", *six, "OpenCV", "quirc", "All eight", "SSIM")
    makers = {
        "genkit": ours(),
        "--robustness 1": ours("--robustness", "1"),
        "qrcode-artistic": artistic,
        "A plain code": plain,
    }
    pairs = []
    for url in (SHORT, LONG):
        for name, make in makers.items():
            pairs += compare(work / f"{name} {len(url)}", name, make, url)
    pairs += compare(work / "weak", "--robustness 0", ours("--robustness", "0"), SHORT)
    dark = at_night(work / "darkened")
    pairs += compare(work / "night", "Dark pictures", ours(), SHORT, sources=dark)
    return pairs


def repairs(work):
    folder = SHARED / "data" / "ai_qr"
    entries = list(csv.DictReader((folder / "payloads.csv").read_text().splitlines()))
    published = {folder / entry["file"]: entry["payload"] for entry in entries}
    repaired = {work / f"{path.stem}.png": payload for path, payload in published.items()}
    for path, (output, payload) in zip(published, repaired.items(), strict=True):
        measure(*GENKIT, "qrart", "--repair", path, "--url", payload, "-o", output)
    row("Codes", "Common six", "At 90% or more", "SSIM")
    pairs = []
    for name, codes in (("As published", published), ("Repaired", repaired)):
        rates = rates_of(judged(codes), codes)
        both = zip(published, codes, strict=True)
        ssim = np.mean([likeness(read_picture(a), read_picture(b)) for a, b in both])
        row(name, f"{100 * np.mean(rates):.1f}", sum(rate >= 0.9 for rate in rates), f"{ssim:.3f}")
        scores = [scan(read_picture(path), payload).score for path, payload in codes.items()]
        pairs += zip(scores, rates, strict=True)
    return pairs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the codes")
    with tempfile.TemporaryDirectory() as scratch:
        work = parser.parse_args().keep or Path(scratch)
        work.mkdir(exist_ok=True)
        score, rate = np.array(pictures(work) + repairs(work)).T
    print(
        f"`scan` and the common six, {len(score)} codes: r = {np.corrcoef(score, rate)[0, 1]:.2f}"
        f", mean error {abs(score - rate).mean():.3f}; of those that score 0.95 or more, the six "
        f"read {rate[score >= 0.95].mean():.3f}, and {rate[score >= 0.95].min():.3f} of the worst"
    )
