"""No SAFE and its four positions, at equal steps and three seeds, on the drawn figures' pairs."""

import statistics
from pathlib import Path

from benchmarks.measuring import row
from genkit.metrics.neural_metrics import NeuralMetrics
from genkit.metrics.scoring import Inception
from genkit.mini.figures.data_set import write_figures
from genkit.person import runs
from genkit.person.data.sets import DataChoice, open_data
from genkit.person.dior import evaluation, training
from genkit.person.dior.dressing import TryOnModel
from genkit.person.dior.settings import PRESETS, Preset, Safe
from genkit.person.training.job import Job
from genkit.runtime.device import choose
from genkit.runtime.output import Target

WORK = Path("build/tryon_ablation")  # a second run resumes
STEPS, SEEDS, PAIRS = 300, (0, 1, 2), 64
COLUMNS = "ssim", "lpips", "fid_tv", "mask_iou"


def scores(data, safe, seed, neural_metrics):
    job = Job(WORK / f"{safe}-{seed}", steps=STEPS, seed=seed)
    training.train(data, PRESETS[Preset.SMALL].model_copy(update={"safe": safe}), job)
    model = TryOnModel.load(runs.open_run(str(job.folder), "tryon"), choose())
    return evaluation.redrawn(model, data, neural_metrics, sample=PAIRS, limit=PAIRS)[0]


if __name__ == "__main__":
    if not (folder := WORK / "figures").exists():
        Target(folder, is_folder=True).write(lambda root: write_figures(root, 150, PAIRS, seed=1))
    figures = open_data(DataChoice(folder), with_parses=True)
    networks = NeuralMetrics(choose(), Inception.TORCHVISION)
    row("SAFE", *COLUMNS)
    for position in Safe:
        each = [scores(figures, position, seed, networks) for seed in SEEDS]
        columns = [[one[name] for one in each] for name in COLUMNS]
        row(position, *(f"{statistics.fmean(c):.4f} ± {statistics.stdev(c):.4f}" for c in columns))
