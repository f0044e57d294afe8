"""The paper's ablation on the miniature, over 30 prompts, before and after projection."""

import argparse
import itertools
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.measuring import row
from benchmarks.qr_pictures import judged, likeness, rates_of
from genkit.checkpoint.reading import open_checkpoint
from genkit.diffusion.model import Model
from genkit.diffusion.settings import ModelChoice, Sampling
from genkit.dualopt.prompt_sets import ANIMALS
from genkit.mini import words
from genkit.qr.finishing import finish
from genkit.qr.from_prompt import Painter, enlarged
from genkit.qr.saliency import saliency
from genkit.qr.settings import CodeSettings, Guidance, Method

URL = "https://example.com"
PROMPTS = [
    f"a {s} {p}"
    for s, p, _ in zip(itertools.cycle(words.SUBJECTS), itertools.cycle(words.PLACES), range(30))
]
PROMPTS[24:] = [f"a {a} and a {b}" for a, b in zip(ANIMALS[:6], ANIMALS[6:], strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, default=len(PROMPTS))
    # The miniature's own is for looks, and leaves nearly all the work to projection.
    parser.add_argument("--control-scale", type=float, default=0.8)
    arguments = parser.parse_args()
    painter = Painter(Model.load(ModelChoice("mini")), open_checkpoint("mini-controlnet"))
    variants = {
        "ControlNet alone": Guidance(Method.CONTROLNET),
        "SRG, one stage": Guidance(Method.SRG),
        "Two stages, λ₂ = 0": Guidance(perceptual_weight=0),
        "SRPG": Guidance(),
    }
    results = {name: [] for name in variants}
    paths = {name: ([], []) for name in variants}
    with tempfile.TemporaryDirectory() as scratch:
        for seed, prompt in enumerate(PROMPTS[: arguments.prompts]):
            first = None
            for name, guidance in variants.items():
                guidance = replace(guidance, control_scale=arguments.control_scale)
                painting = painter.paint(prompt, URL, seed, Sampling(), CodeSettings(), guidance)
                drawn, candidate = enlarged(painting)
                first = first or drawn
                finished = finish(drawn, URL, [candidate], saliency(drawn), CodeSettings())
                both = drawn, finished.artwork.flattened()
                for stage, picture in enumerate(both):
                    paths[name][stage].append(Path(scratch) / f"{name} {seed} {stage}.png")
                    picture.save(paths[name][stage][-1], compress_level=0)
                results[name].append([painting.module_errors, *(likeness(first, p) for p in both)])
        for name, stages in paths.items():
            rates = [rates_of(judged(dict.fromkeys(own, URL), [0]), own) for own in stages]
            errors, drawn, projected = np.array(results[name]).T
            results[name] = np.array([errors, rates[0], drawn, rates[1], projected]).T
    row(
        "Method",
        "Module errors",
        "Read rate",
        "SSIM to stage 1",
        "Projected: read rate",
        "SSIM to stage 1",
    )
    for name, scores in results.items():
        row(name, *(f"{mean:.3f}" for mean in np.mean(scores, axis=0)))
    gain = (np.array(results["SRPG"]) - results["Two stages, λ₂ = 0"])[:, 2]
    margin = 1.96 * gain.std(ddof=1) / len(gain) ** 0.5
    print(f"the perceptual term adds {gain.mean():.3f} ± {margin:.3f} SSIM")


if __name__ == "__main__":
    main()
