from pathlib import Path

import pytest
from pydantic import BaseModel

from genkit.runtime import versioned_json
from genkit.runtime.errors import InputError


class Format(BaseModel):
    version: int = 2
    sizes: list[int]


def read(text):
    Path("a.json").write_text(text, encoding="utf-8-sig")
    return versioned_json.read(Format, Path("a.json"))


def test_this_version_and_older_ones_are_read():
    for version in (1, 2):
        assert read(f'{{"version": {version}, "sizes": [3]}}') == Format(version=version, sizes=[3])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"version": 3, "other": 1}', "is from a newer genkit"),
        ('{"version": "x", "sizes": []}', r"is damaged \(version: "),
        ('{"sizes": [1, "x"]}', r"is damaged \(sizes\.1: "),
        ("[]", r"is damaged \(Input should"),
        ('{"sizes": ', "is not valid JSON"),
        ("[" * 10**5, "is not valid JSON"),
    ],
    ids=range(6),
)
def test_a_refusal_names_the_file_and_the_field(text, said):
    with pytest.raises(InputError, match=f"a.json {said}"):
        read(text)
