"""Stored records: what is written is read, and what is damaged is named."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from pareflow.errors import PareflowError
from pareflow.formats import Stored


@dataclass(frozen=True)
class Layer:
    name: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Notes(Stored, format="notes", file="notes.json", version=2):
    layers: list[Layer]
    place: Path = Path()

    @classmethod
    def upgraded(cls, content, version):
        return {"layers": [content.pop("layer")], **content}


def test_a_record_reads_back_equal_even_with_a_name_that_is_not_unicode(tmp_path):
    notes = Notes([Layer(os.fsdecode(b"caf\xe9"), (1, 2))], Path("a/b"))
    notes.save(tmp_path)
    assert Notes.load(tmp_path) == notes


def test_an_earlier_version_is_upgraded():
    text = '{"format": "pareflow.notes", "version": 1, "layer": {"name": "a", "shape": [3]}}'
    assert Notes.loads(text, "text") == Notes([Layer("a", (3,))])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"version": 3}, "is notes version 3, and this pareflow reads version 2"),
        ({"version": [2]}, r"is notes version \[2\]"),
        ({"format": "pareflow.other"}, "is not a pareflow notes file"),
        ({"layers": [{"name": "a"}]}, "damaged at 'layers.0.shape'"),
        ({"layers": [{"name": "a", "shape": ["wide"]}]}, "damaged at 'layers.0.shape.0'"),
        ({"layers": [{"name": "a", "shape": [], "more": 1}]}, "damaged at 'layers.0.more'"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, content, message):
    whole = {"format": "pareflow.notes", "version": 2, "layers": []}
    (tmp_path / "notes.json").write_text(json.dumps(whole | content))
    with pytest.raises(PareflowError, match=message):
        Notes.load(tmp_path)
    assert Notes.find(tmp_path) is None
