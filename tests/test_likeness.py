import numpy as np
import pytest
import scipy.linalg
import torch

from genkit.metrics import neural_metrics
from genkit.metrics.image_metrics import MetricTracker
from genkit.runtime.device import Precision, choose
from genkit.runtime.errors import GenkitError
from tests.conftest import fetched, genkit

CPU = choose("cpu", Precision.FP32)


def test_fid_in_the_span_of_the_pictures_is_the_usual_one():
    torch.manual_seed(0)
    made, real = torch.randn(9, 40), 2 * torch.randn(12, 40) + 1
    a, b = np.cov(made.T), np.cov(real.T)
    expected = (made.mean(0) - real.mean(0)).square().sum() + np.trace(a + b)
    expected -= 2 * np.sqrt(scipy.linalg.eigvals(a @ b)).real.sum()
    assert neural_metrics.fid(made, real) == pytest.approx(float(expected), rel=1e-4)


def test_the_inception_score_counts_the_classes():
    assert neural_metrics.inception_score(50 * torch.eye(5).repeat(4, 1)) == pytest.approx(
        5, rel=1e-3
    )


def refuse(*arguments, **options):
    raise GenkitError("It cannot be fetched.")


def test_a_network_that_cannot_be_had_says_so(figures, monkeypatch):
    monkeypatch.setattr(neural_metrics, "_original_inception", refuse)
    monkeypatch.setattr(neural_metrics.timm_models, "find", refuse)
    done = genkit("tryon", "eval", figures, "-m", "mini", "--limit", 2, "--json")
    row = done.records[0]
    assert row["fid"] is row["lpips"] is None and row["ssim"] > 0.5
    assert "Not measured: lpips" in done.err and "is and fid" in row["not_measured"]


def test_the_original_inception_gives_fid_its_own_name(monkeypatch):
    from torch_fidelity import feature_extractor_inceptionv3 as original

    monkeypatch.setattr(original, "load_state_dict_from_url", lambda *arguments, **options: None)
    monkeypatch.setattr(
        original.FeatureExtractorInceptionV3, "load_state_dict", lambda *arguments: None
    )
    monkeypatch.setattr(neural_metrics.timm_models, "find", refuse)
    tracker, pictures = (
        MetricTracker(neural_metrics.NeuralMetrics(choose("cpu"))),
        torch.zeros(2, 3, 32, 32).byte(),
    )
    tracker.update(l1=[0.0])
    for kind in ("fid", "real", "is"):
        tracker.collect(kind, pictures)
    assert tracker.result() == {
        "n": 1,
        "l1": 0,
        "fid": pytest.approx(0, abs=1e-3),
        "is": pytest.approx(1),
    }


@pytest.mark.hub
def test_the_real_networks_rank_the_miniature_over_the_baselines(figures):
    fetched(neural_metrics.VGG), fetched(neural_metrics.TORCHVISION_INCEPTION)
    done = genkit(
        "tryon", "eval", figures, "-m", "mini", "--limit", 8, "--inception", "torchvision", "--json"
    )
    model, mean, copy = done.records[:3]
    assert model["lpips"] < copy["lpips"] < mean["lpips"]
    assert model["fid"] is None and model["fid_tv"] < mean["fid_tv"]
