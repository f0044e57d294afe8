"""PG², PG² with the two-branch discriminator, and the whole model, at equal steps on WARD."""

from dataclasses import replace
from pathlib import Path

from benchmarks.measuring import row
from genkit.metrics.neural_metrics import NeuralMetrics
from genkit.metrics.scoring import Inception
from genkit.person import runs, weights
from genkit.person.data.sets import DataChoice, open_data
from genkit.person.feature_extractor import find_timm_weights
from genkit.person.pg2 import training
from genkit.person.pg2.evaluation import evaluate
from genkit.person.pg2.settings import PRESETS, Preset
from genkit.person.pg2.transfer import PoseModel
from genkit.person.training import trainer
from genkit.person.training.job import Job
from genkit.runtime.device import choose
from tests.random_models import SHARED

WORK = Path("build/pose_ablation")  # a second run resumes
WHOLE = PRESETS[Preset.SMALL]
ABLATED = {"PG² + D": {"cot": False}, "PG²": {"cot": False, "patch_branch": False}}
COLUMNS = "ssim", "mask_ssim", "l1", "lpips", "is_tv", "mask_is_tv", "edges", "chest_colour"


def train_with_the_same_g1(data, settings, job):
    """The variants differ only after the first stage, so it need not be run three times."""

    def build(hardware):
        pg2 = training.PG2Training(data, settings, hardware, find_timm_weights(settings.features))
        trained = weights.read(WORK / "whole" / runs.WEIGHTS)
        pg2.model.g1.load_state_dict({k[3:]: v for k, v in trained.items() if k[:3] == "g1."})
        spec = pg2.spec()
        coarse, refinement = spec.stages
        return replace(spec, stages=[replace(coarse, step=lambda batch: iter(())), refinement])

    trainer.train(build, job.config("pose", settings, data, settings.steps), job)


def measured(folder, data, neural_metrics):
    model = PoseModel.load(runs.open_run(str(folder), "pose"), choose())
    evaluation = evaluate(model, data, neural_metrics, sample=200)
    evaluation.sheet.save(folder.with_suffix(".png"))
    return evaluation.rows


def show(name, scores):
    row(name, *("" if scores.get(c) is None else f"{scores[c]:.3f}" for c in COLUMNS))


if __name__ == "__main__":
    ward = open_data(DataChoice(SHARED / "data/people/ward"))
    state = training.train(ward, WHOLE, Job(WORK / "whole"))
    print(f"{state.steps}, {state.seconds_loading / state.seconds:.1%} of it loading")
    networks = NeuralMetrics(choose(), Inception.TORCHVISION)
    row("Output", *COLUMNS)
    for scores in measured(WORK / "whole", ward, networks):
        show(scores["row"], scores)
    for number, (name, changes) in enumerate(ABLATED.items()):
        job = Job(WORK / f"ablated-{number}")
        train_with_the_same_g1(ward, WHOLE.model_copy(update=changes), job)
        show(name, measured(job.folder, ward, networks)[0])
