import pytest
import torch
from compel import Compel
from hypothesis import given
from hypothesis import strategies as st

from genkit.diffusion.prompt import parse_prompt
from genkit.runtime.errors import InputError


def weights(prompt):
    return [
        (f.text.strip(), round(f.weight, 4))
        for f in parse_prompt(prompt).fragments
        if f.text.strip()
    ]


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("a (red cat:1.3), dog", [("a", 1), ("red cat", 1.3), (", dog", 1)]),
        ("a (red cat)1.3, dog", [("a", 1), ("red cat", 1.3), (", dog", 1)]),
        ("a cat++ and dog-", [("a", 1), ("cat", 1.21), ("and", 1), ("dog", 0.9)]),
        ("(a (cat)2 (x))0.5", [("a", 0.5), ("cat", 1), ("(x)", 0.5)]),
        ("(cat:0)", [("cat", 0)]),
        (r"C\+\+ \(1:2\)", [("C++ (1:2)", 1)]),
    ],
)
def test_weights(prompt, expected):
    assert weights(prompt) == expected


@pytest.mark.parametrize(
    "text", ['a sign: "open" (neon)', "f/1.8, 16:9, x-ray", ":) a ( b", "[bold]{0}%s", "(a cat)3d"]
)
def test_ordinary_text_is_untouched(text):
    assert weights(text) == [(text, 1)]


@given(st.text("ab ()+-:.1\\,", max_size=40))
def test_no_letter_is_ever_lost(text):
    try:
        parsed = parse_prompt(text)
    except InputError as error:
        assert "weight" in str(error)
    else:
        assert [c for c in parsed.text if c in "ab"] == [c for c in text if c in "ab"]


_WORDS = st.sampled_from(["cat", "dog+", "bird--", "red car"])
_PROMPTS = st.recursive(
    _WORDS,
    lambda inner: st.builds(
        "({} {}){}".format, inner, inner, st.sampled_from(["1.3", "0.7", "+", "-"])
    ),
    max_leaves=4,
)


@given(_PROMPTS)
def test_compels_syntax_means_what_it_does_in_compel(prompt):
    theirs = Compel.parse_prompt_string(prompt).prompts[0].children
    each_word = [(word, round(f.weight, 4)) for f in theirs for word in f.text.split()]
    assert [
        (word, weight) for text, weight in weights(prompt) for word in text.split()
    ] == each_word


@pytest.mark.parametrize(
    "text", ["<lora:x:1>", '("a", "b").blend(1, 1)', "a" * 4001, "(a:99)", "\udcff"]
)
def test_what_would_be_misread_is_refused(text):
    with pytest.raises(InputError):
        parse_prompt(text)


def test_weighted_embeddings_are_compels(mini):
    provider = mini.text._providers[0]
    theirs = Compel(provider.tokenizer, provider.text_encoder)("a (red)1.4 car and a cat--")
    assert torch.allclose(
        mini.embed("a (red:1.4) car and a cat--", "").tokens[1], theirs[0], atol=1e-5
    )


def test_words_past_77_tokens_count_and_can_be_found(mini):
    filler = "a photo of a meadow, " * 20
    cat, dog = (mini.embed(f"{filler}a ({animal}:1.2)", "").tokens for animal in ("cat", "dog"))
    assert cat.shape[1] == 154
    parsed = parse_prompt(f"{filler}a (cat:1.2)")
    mask = mini.text.token_mask(parsed, [(len(parsed.text) - 3, len(parsed.text))], 154)[0]
    first_change = (cat[1] != dog[1]).any(-1).nonzero()[0]
    assert mask.nonzero().tolist() == [first_change.tolist()] and first_change > 77
