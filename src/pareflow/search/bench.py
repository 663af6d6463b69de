"""Trying one variant in runtimes and precisions: how fast it is here, and what it may lose."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from pareflow.arrays import Array
from pareflow.backends import INT8_BACKENDS
from pareflow.backends.registry import find_backend, open_artifact, runnable
from pareflow.errors import PareflowError
from pareflow.images.crops import Crops
from pareflow.images.dataset import Dataset
from pareflow.machine import allowed_threads, visible_gpus
from pareflow.measure.scoring import RUINED, SetAside, first_outputs
from pareflow.models.artifact import Artifact, checkpoint_artifact
from pareflow.models.card import Card, Description
from pareflow.quantize.cache import CACHE
from pareflow.quantize.config import QuantizeConfig
from pareflow.quantize.quantizer import quantize
from pareflow.search.config import Goal, SearchConfig
from pareflow.search.finalists import float_model
from pareflow.search.record import Attempt, Variant
from pareflow.search.regions import RoughGraphs
from pareflow.search.timing import speedups

_CALIBRATED_ON, _GUARDED_ON = 128, 128
# Of the limit, or of what shrinking loses. A guard with less would keep most layers in float.
_LEAST_FOR_INT8 = 0.5


class Bench:
    """Each variant has a folder in `folder`, with its description and its float graph."""

    def __init__(
        self,
        folder: Path,
        original: str,
        photographs: Crops,
        config: SearchConfig,
        goal: Goal,
        note: Callable[[str], None],
    ) -> None:
        self._folder, self._photographs, self._config = folder, photographs, config
        self._note = note
        self.goal, self.anchor = goal, self.float_model(original)
        self.aside = SetAside(self.anchor, photographs)
        if not np.isfinite(self.aside.expected).all():
            raise PareflowError("The model gives NaN or infinity. Check its preprocessing.")
        self.max_loss = goal.max_loss
        if goal.min_agreement is not None:
            self.max_loss = self.aside.task.loss_at_agreement(
                self.aside.expected, goal.min_agreement
            )
        self.int8_runtimes = [name for name in goal.runtimes if name in INT8_BACKENDS]
        self.has_gpu = goal.device != "cpu" and bool(visible_gpus())
        self._outputs = lru_cache(2)(self._run)

    def float_model(self, variant: str) -> Artifact:
        return float_model(self._folder, variant)

    def located(self, attempt: Attempt) -> Artifact:
        return replace(attempt.model, file=self._folder / attempt.model.file)

    def forecast(self, outputs: Array, distilled: bool) -> float:
        """For a shrunken model in float, from its outputs on the photographs set aside.

        A refitted model knows nothing that the original does not, so all its changes count. So do
        any model's, where agreement decides.
        """
        all_count = not distilled or self.goal.min_agreement is not None
        if (risk := self.aside.risk(outputs)) == RUINED or all_count:
            return risk
        return self.aside.task.forecast_loss(self.aside.expected, outputs, self.aside.labels)

    def in_float(self, variant: Variant, like: Attempt | None = None) -> list[Attempt]:
        """In every runtime and precision, or only as `like` is."""
        model, runtimes = self.float_model(variant.name), self.goal.runtimes
        checkpoint = checkpoint_artifact(model.file.parent, variant.name)
        if not self.has_gpu:  # on a CPU it is the slowest, and the hardest to deploy
            runtimes = [name for name in runtimes if name != "torch"] or runtimes
        built = runnable([checkpoint, model], runtimes, self.goal.device)
        built = [each for each in built if each.runtime in runtimes]
        running = {each.runtime for each in built if each.exists}
        reasons = {each.runtime: each.reason for each in built if each.runtime not in running}
        if not running:
            raise PareflowError(f"No runtime that you allow runs it. {' '.join(reasons.values())}")
        for runtime, reason in reasons.items():
            self._note(f"It was not tried on {runtime}. {reason}")
        models = [
            m for m in built if m.exists and (self._config.half_precision or m.precision == "fp32")
        ]
        alike = [each for each in models if like and each.key[1:] == like.model.key[1:]]
        return self._attempts(variant, alike or models, like)

    def in_int8(self, variant: Variant, rival: Attempt, like: Attempt | None) -> list[Attempt]:
        """In the runtime where that is fastest, or in that of `like`, if it beats `rival`."""
        model, photographs = self.float_model(variant.name), self._fitting(variant.name)
        runtimes = [like.model.runtime] if like else self.int8_runtimes
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            placement = RoughGraphs(model, photographs, self.goal, Path(scratch)).best_placement(
                runtimes, self._config.half_precision, self.located(rival)
            )
        if placement is None:
            return []
        slower = [layer for layers in placement.in_float.values() for layer in layers]
        built = self._built(variant, placement.runtime, slower)
        allowed = [m for m in built if self._config.half_precision or m.precision == "int8"]
        return self._attempts(variant, allowed, like, list(placement.in_float))

    def in_int8_like(self, variant: Variant, like: Attempt) -> list[Attempt]:
        """In that runtime and precision, with no trials.

        There, a layer in float costs too much time to be kept for one answer that changed.
        """
        built = self._built(variant, like.model.runtime, steady=True)
        alike = [each for each in built if each.precision == like.model.precision]
        return self._attempts(variant, alike, like)

    def in_tensorrt(self, variant: Variant) -> list[Attempt]:
        from pareflow.backends.tensorrt.build import build_engines
        from pareflow.backends.tensorrt.config import BuildConfig
        from pareflow.backends.tensorrt.toolchain import Toolchain

        precisions = [
            "fp16" if self._config.half_precision else "fp32",
            *["int8"] * self._config.int8,
        ]
        config = BuildConfig.parse({"precisions": precisions, "batch_sizes": [self.goal.batch]})
        toolchain, model, cache = Toolchain.that_runs(config), self.float_model(variant.name), None
        if self._config.int8:
            cache = self._quantized(variant, "tensorrt").file.with_name(CACHE)
        engines = build_engines(model, cache, toolchain, model.file.parent)
        return self._attempts(variant, [each for each in engines if each.exists])

    def _built(
        self, variant: Variant, runtime: str, slower: Sequence[str] = (), steady: bool = False
    ) -> list[Artifact]:
        model = self._quantized(variant, runtime, slower, steady)
        return [each for each in find_backend(runtime).build(model, "cpu") if each.exists]

    def _quantized(
        self, variant: Variant, runtime: str, slower: Sequence[str] = (), steady: bool = False
    ) -> Artifact:
        """The guard gets what shrinking has left of the limit."""
        model, limit = self.float_model(variant.name), self.max_loss
        allowance = max(limit - variant.loss, _LEAST_FOR_INT8 * max(limit, variant.loss), 0.25)
        config = QuantizeConfig(backends=[runtime], max_loss=min(allowance, 100))
        photographs, out = self._fitting(variant.name), model.file.parent
        return quantize(model, photographs, config, out, slower=slower, steady=steady)[0]

    def _attempts(
        self,
        variant: Variant,
        models: Sequence[Artifact],
        like: Attempt | None = None,
        in_float: Sequence[str] = (),
    ) -> list[Attempt]:
        """Timed beside `like`, since a busy host slows one precision more than another."""
        anchor = self.located(like) if like else self.anchor
        attempts, aside = [], self.aside
        exact = self._outputs(self.float_model(variant.name))
        for model, gain in speedups(models, anchor, self.goal).items():
            outputs, file = self._outputs(model), model.file.relative_to(self._folder)
            attempts.append(
                Attempt(
                    model=replace(model, file=file, made_from=None),
                    speedup=gain.value * (like.speedup if like else 1),
                    stable=gain.stable and (like is None or like.stable),
                    loss=variant.loss + aside.risk(outputs, exact),
                    risk=aside.risk(outputs),
                    agreement=100 * float(aside.task.agrees([outputs], [aside.expected]).mean()),
                    in_float=list(in_float),
                )
            )
        return attempts

    def _run(self, model: Artifact) -> Array:
        if model == self.anchor:
            return self.aside.expected
        photographs = self.aside.at(self._card_of(model.variant).preprocessing)
        with open_artifact(model, allowed_threads(), self.goal.device) as runner:
            return first_outputs(runner, photographs, model.batch)

    def _fitting(self, variant: str) -> Dataset:
        photographs = self._photographs.at(self._card_of(variant).preprocessing)
        return photographs.thinned(_CALIBRATED_ON, _GUARDED_ON)

    def _card_of(self, variant: str) -> Card:
        return Description.load(self._folder / variant).card
