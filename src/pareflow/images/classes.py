"""Which of a model's outputs a class folder stands for."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Self

from pareflow.errors import PareflowError, did_you_mean, some_of
from pareflow.images.imagenet import IMAGENET_CLASSES, imagenet_names

_WORDNET_ID = re.compile(r"(n\d{8})(?![^\W_])[\s_:,-]*")


class AmbiguousOrderError(PareflowError):
    """Folders are named by numbers that may or may not be the indices of the outputs."""


def read_class_list(file: str | Path, outputs: int) -> list[str]:
    """A name per line, in the order of the model's outputs. Or `imagenet`, which is built in."""
    names = list(imagenet_names()) if file == "imagenet" else _lines_of(Path(file))
    if len(names) != outputs:
        raise PareflowError(
            f"{file} lists {len(names)} classes and the model has {outputs} outputs. Give one "
            "line per output, in order, with no heading."
        )
    return names


def _lines_of(file: Path) -> list[str]:
    try:
        lines = [line.strip() for line in file.read_text(encoding="utf-8-sig").splitlines()]
    except UnicodeDecodeError:
        raise PareflowError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    return [line for line in lines if line]


def short_name(names: Sequence[str], index: int) -> str:
    """`tench` for `n01440764 tench, Tinca tinca`, and the index where names are not known."""
    if not names:
        return str(index)
    wordnet = _WORDNET_ID.match(name := names[index])
    return (name[wordnet.end() :].partition(",")[0] if wordnet else "") or name


class ClassIndex:
    """Looks folders up by WordNet id, class name or index, and never guesses their order.

    A name may have the form `n01440764 tench, Tinca tinca`; each part of it then counts.
    """

    def __init__(self, names: Sequence[str], outputs: int) -> None:
        self.names, self._outputs = names, outputs
        self._exact: dict[str, set[int]] = defaultdict(set)
        self._main: dict[str, set[int]] = defaultdict(set)
        self._synonyms: dict[str, set[int]] = defaultdict(set)
        for index, name in enumerate(names):
            self._exact[name].add(index)
            if wordnet := _WORDNET_ID.match(name):
                self._main[wordnet[1]].add(index)
                name = name[wordnet.end() :]
            first, *others = name.split(",")
            for alias in (name, first):
                self._main[_plain(alias)].add(index)
            for alias in others:
                self._synonyms[_plain(alias)].add(index)

    def given_folders(self, folders: Collection[str]) -> Self:
        """A model of unknown classes has ImageNet's if the folders all bear its WordNet ids."""
        ids = [match[1] for match in map(_WORDNET_ID.match, folders) if match]
        if self.names or self._outputs != IMAGENET_CLASSES or not 0 < len(ids) == len(folders):
            return self
        imagenet = type(self)(imagenet_names(), self._outputs)
        return imagenet if imagenet._main.keys() >= set(ids) else self

    def labels(self, folders: Collection[str]) -> dict[str, int]:
        """The output for each folder."""
        labels = {folder: self.index(folder) for folder in folders}
        # Without names, all are numbers. With leading zeros, they sort alike as text.
        if not self.names and all(folder == str(label) for folder, label in labels.items()):
            as_text = sorted(map(str, range(self._outputs)))
            if any(as_text[label] != folder for folder, label in labels.items()):
                raise AmbiguousOrderError(
                    "Its folders are numbers, and the model's outputs may be in numerical order "
                    f"(0, 1, 2, 3, ...) or in alphabetical order ({', '.join(as_text[:4])}, ...), "
                    "as torchvision and Keras train them. List the folders in a file, one a line "
                    "in the order of the outputs, and give it as `data.classes` or --classes."
                )
        return labels

    def index(self, folder: str) -> int:
        wordnet = _WORDNET_ID.match(folder)
        key = wordnet[1] if wordnet else _plain(folder)
        matches = sorted(
            self._exact.get(folder) or self._main.get(key) or self._synonyms.get(key) or ()
        )
        if len(matches) > 1:
            candidates = some_of([f"{index} ({self.names[index]})" for index in matches])
            raise PareflowError(
                f"Class folder '{folder}' could be {candidates}. Name it by its index."
            )
        if matches:
            return matches[0]
        # Where classes are named by numbers, a stray number is not an index.
        numbered = any(name.isdecimal() for name in self._main)
        if folder.isdecimal() and int(folder) < self._outputs and not numbered:
            return int(folder)
        raise PareflowError(
            f"Class folder '{folder}' is none of the model's {self._outputs} classes."
            f"{did_you_mean(key, self._main)} Name folders by WordNet id, class name or index "
            "from 0, or list the model's classes in a file and set `data.classes`; for "
            "ImageNet's, set it to `imagenet`. Photographs without labels go straight into the "
            "folder."
        )


def _plain(name: str) -> str:
    """Without the differences that typing a name as a folder brings in."""
    return " ".join(re.split(r"[\s_-]+", unicodedata.normalize("NFKC", name).casefold())).strip()
