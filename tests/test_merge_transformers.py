"""`merge` on models that are not Stable Diffusion."""

from pathlib import Path

import pytest
import torch
import transformers as tf
from safetensors.torch import load_file, save_file

from tests.conftest import genkit

BODY = "bert.encoder.layer.0.output.LayerNorm.weight"


def bert(name, kind, value, **changes):
    size = {
        "hidden_size": 8,
        "num_hidden_layers": 2,
        "num_attention_heads": 1,
        "intermediate_size": 8,
    }
    network = kind(tf.BertConfig(vocab_size=20, **size | changes))
    for parameter in network.parameters():
        parameter.data.fill_(value)
    network.save_pretrained(name)
    return name


def loaded(run, kind=tf.BertForSequenceClassification):
    network, report = kind.from_pretrained(run.path, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    return {key: tensor.unique().item() for key, tensor in network.state_dict().items()}


def test_heads_for_one_task_blend():
    a, b = (bert(n, tf.BertForSequenceClassification, v) for n, v in (("a", 0), ("b", 4)))
    assert set(loaded(genkit("merge", a, b, "--ratio", 0.25)).values()) == {1}


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        (tf.BertForMaskedLM, {}),
        (tf.BertModel, {}),
        (tf.BertForSequenceClassification, {"num_labels": 5}),
        (tf.BertForSequenceClassification, {"id2label": {0: "ham", 1: "spam"}}),
        (tf.BertForTokenClassification, {}),
    ],
)
def test_the_body_blends_and_a_keeps_its_head(kind, changes):
    run = genkit(
        "merge", bert("a", tf.BertForSequenceClassification, 0), bert("b", kind, 4, **changes)
    )
    result = loaded(run)
    assert (result[BODY], result["classifier.weight"]) == (2, 0)
    assert "Kept as they are in a" in run.err and "classifier.weight" in run.err
    assert ("Not taken from b" in run.err) == (kind is not tf.BertModel)


def test_a_bare_model_takes_the_body_of_one_with_a_head():
    run = genkit(
        "merge", bert("a", tf.BertModel, 0), bert("b", tf.BertForSequenceClassification, 4)
    )
    assert set(loaded(run, tf.BertModel).values()) == {2}


def test_old_layer_norm_names_are_matched():
    a, b = bert("a", tf.BertForSequenceClassification, 0), bert("b", tf.BertForMaskedLM, 4)
    state = load_file("b/model.safetensors")
    old = {
        k.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): t
        for k, t in state.items()
    }
    save_file(old, "b/model.safetensors")
    assert loaded(genkit("merge", a, b))[BODY] == 2


@pytest.mark.parametrize("changes", [{"num_hidden_layers": 3}, {"hidden_size": 4}])
def test_another_size_is_refused(changes):
    a, b = bert("a", tf.BertForMaskedLM, 0), bert("b", tf.BertForMaskedLM, 0, **changes)
    genkit("merge", a, b).refused("different architectures")
    genkit("merge", a, "mini").refused("different architectures")
    genkit("merge", a, a, "--unet", 0.5).refused("--ratio")


def test_any_two_safetensors_files_merge():
    for name, value in (("a", 0.0), ("b", 4.0)):
        save_file(
            {"w": torch.full((3,), value), "steps": torch.tensor([int(value)])},
            f"{name}.safetensors",
        )
    result = load_file(genkit("merge", "a.safetensors", "b.safetensors", "--ratio", 0.75).path)
    assert (result["w"].tolist(), result["steps"].tolist()) == ([3, 3, 3], [0])


def test_a_folder_survives_a_trip_through_a_single_file():
    Path(bert("a", tf.BertForSequenceClassification, 3), "spiece.model").write_bytes(
        bytes(range(256))
    )
    run = genkit("convert", genkit("convert", "a").path, "-o", "back")
    assert set(loaded(run).values()) == {3}
    assert Path("back/spiece.model").read_bytes() == bytes(range(256))
