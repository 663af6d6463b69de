"""The folder that a search writes, as the steps after it read it."""

from dataclasses import replace
from pathlib import Path

from pareflow.models.artifact import Artifact, artifacts_in, exported_artifact
from pareflow.models.card import Description
from pareflow.prune.record import PruningRecord
from pareflow.quantize.record import Quantization
from pareflow.search.record import SearchRecord


class Finalists:
    """The mappings are by variant. `baseline` is the `original`, in a runtime that is allowed."""

    def __init__(self, folder: Path) -> None:
        self.record, self.models = SearchRecord.load(folder), artifacts_in(folder)
        self.original = float_model(folder, self.record.variants[0].name)
        unchanged = (each.model for each in self.record.attempts_of(self.original.variant))
        exact = (each for each in unchanged if each.precision == "fp32")
        nearest = max(exact, key=lambda each: each.key == self.original.key)
        self.baseline = replace(nearest, file=folder / nearest.file)
        homes = {each.variant: folder / each.variant for each in (self.original, *self.models)}
        self.described = {name: Description.load(home) for name, home in homes.items()}
        self.prunings = {n: found for n in homes if (found := PruningRecord.find(homes[n]))}
        self.quantizations = {
            each.variant: Quantization.load(homes[each.variant])
            for each in self.models
            if "int8" in each.precision
        }


def float_model(folder: Path, variant: str) -> Artifact:
    return exported_artifact(folder / variant, variant)
