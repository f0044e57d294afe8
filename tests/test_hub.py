"""Real published models that are small enough for any machine: `pytest -m hub`."""

import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
import transformers as tf
from PIL import Image
from safetensors.torch import load_file

from genkit.dualopt.layout import from_json, locate
from genkit.metrics.detector import PretrainedDetector
from genkit.runtime import device
from tests.conftest import fetched, genkit, needs_shared
from tests.random_models import SHARED

pytestmark = pytest.mark.hub

TUNED = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
BASE = "distilbert/distilbert-base-uncased"
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_a_classifier_merges_with_its_base_by_the_formula():
    a, b = (load_file(fetched(name) / "model.safetensors") for name in (TUNED, BASE))
    run = genkit("merge", TUNED, BASE, "--ratio", 0.3)
    result = load_file(run.path / "model.safetensors")
    assert len(a.keys() & b.keys()) == 100 and result.keys() == a.keys()
    assert all(
        torch.equal(t, 0.7 * a[k] + 0.3 * b[k] if k in b else a[k]) for k, t in result.items()
    )
    assert "classifier.weight" in run.err and "vocab_projector.bias" in run.err
    classify = tf.pipeline("text-classification", str(run.path))
    assert [r["label"] for r in classify(["A joy to watch.", "A dull mess."])] == [
        "POSITIVE",
        "NEGATIVE",
    ]


@pytest.mark.parametrize(("ratio", "parent"), [(0, TUNED), (1, BASE)])
def test_the_endpoints_are_the_parents(ratio, parent):
    folders = fetched(parent), genkit("merge", TUNED, BASE, "--ratio", ratio).path
    tokens = tf.AutoTokenizer.from_pretrained(folders[1])("A joy to watch.", return_tensors="pt")
    assert torch.equal(
        *(tf.AutoModel.from_pretrained(f)(**tokens).last_hidden_state for f in folders)
    )


@pytest.mark.parametrize("prompt", ["a cat to the left of a dog", 'two "odd" {things} \\ and é'])
def test_a_small_instruction_model_always_gives_a_valid_layout(prompt):
    fetched(CHAT)
    boxes = from_json(genkit("layout", prompt, "--planner", CHAT, "--json").ok.out, "stdout")
    assert len(locate(boxes, prompt)) == len(boxes) > 0


def test_a_model_that_cannot_chat_is_refused():
    fetched(BASE)
    genkit("layout", "a cat", "--planner", BASE).refused("not an instruction model")


@contextmanager
def served(model):
    """`transformers serve` on a free loopback port."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    program = Path(sys.executable).with_name("transformers")
    command = [
        program,
        "serve",
        model,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--device",
        "cpu",
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(240):
                try:
                    urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5).close()
                    break
                except OSError:
                    assert server.poll() is None, "the server stopped"
                    time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def test_the_same_model_behind_a_real_server():
    fetched(CHAT)
    with served(CHAT) as url:
        run = genkit("layout", "a cat on top of a chair", "--planner", url, "--planner-model", CHAT)
    assert "cat=" in run.ok.out


@needs_shared
def test_a_real_detector_finds_the_horse_under_its_rider():
    fetched("facebook/detr-resnet-50")
    detector = PretrainedDetector(
        "facebook/detr-resnet-50", device.choose("cpu", device.Precision.FP32)
    )
    picture = Image.open(SHARED / "data/pictures/sd_horse_rider.jpg").crop((0, 0, 768, 700))
    seen = detector(picture, ["a brown horse", "a man", "a cat", "a dragon"])
    assert seen.keys() == {"a brown horse", "a man", "a cat"} and not seen["a cat"]
    assert seen["a man"][0][1] < seen["a brown horse"][0][1]
