"""The search: runtime and precision first, and then smaller models until the time is up."""

import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pareflow.errors import PareflowError, explaining
from pareflow.images.crops import Crops
from pareflow.interrupts import TimeUp
from pareflow.models.artifact import Artifact, save_artifacts
from pareflow.models.card import ONNX, Description, copy_checkpoint, why_no_module
from pareflow.search.bench import Bench
from pareflow.search.config import PREFIX, Goal, SearchConfig
from pareflow.search.record import Attempt, Move, SearchRecord, Variant
from pareflow.search.strategy import (
    DISTILLED,
    REFITTED,
    choose_finalists,
    clear_int8_win,
    next_rung,
    next_to_train,
)
from pareflow.search.timekeeper import Timekeeper

if TYPE_CHECKING:
    from pareflow.search.workshop import Workshop

logger = logging.getLogger(__name__)

# Per output, and in all. With fewer, the time is better spent on more variants.
_PHOTOGRAPHS_TO_TRAIN, _LEAST_TO_TRAIN = 5, 200
_TEACHERS_RISK = 0.2  # points, which is as far as it may be from the original


def search(
    checkpoint: Path,
    original: Artifact,
    data: Crops,
    config: SearchConfig,
    goal: Goal,
    out: Path,
    state: Path,
    *,
    spent: float = 0,
    reserved: float = 0,
    improved: Callable[[], object] = lambda: None,
) -> list[Artifact]:
    """Writes the finalists into `out`, each variant in a folder, with the record of the search.

    `original` is the checkpoint's float graph, and names the unchanged variant. `out` is also
    written whenever the finalists change, and `improved` is then called. That counts towards the
    minutes, as do the seconds `spent` before the search and `reserved` for after it. With the same
    `state`, an interrupted search resumes.
    """
    if not (home := state / "variants" / original.variant).exists():
        (draft := state / "original").mkdir(parents=True, exist_ok=True)
        copy_checkpoint(checkpoint, draft)
        shutil.copyfile(original.file, draft / ONNX)
        home.parent.mkdir(exist_ok=True)
        draft.rename(home)
    if data.undrawn and config.distil:
        logger.info(
            "distilling gains from every photograph, and the limit on them left out %d",
            data.undrawn,
        )
    searcher = _Searcher(original.variant, data, config, goal, state, spent, reserved)
    try:
        while searcher.advance():
            if searcher.has_news():
                with searcher.clock.timing("publishing"):
                    searcher.write_finalists(out)
                    improved()
    except KeyboardInterrupt:
        logger.warning("the search is saved, and the same command resumes it")
        raise
    finally:
        searcher.save()
    searcher.has_news()
    return searcher.write_finalists(out)


class _Searcher:
    def __init__(
        self,
        unchanged: str,
        data: Crops,
        config: SearchConfig,
        goal: Goal,
        state: Path,
        spent: float,
        reserved: float,
    ) -> None:
        self._data, self._config, self._state = data, config, state
        self._folder = state / "variants"
        card, found = Description.load(self._folder / unchanged).card, SearchRecord.find(state)
        first = Variant(unchanged, card.preprocessing.crop)
        self._record = found or SearchRecord(goal.max_loss, len(data.check), [first])
        self.clock = Timekeeper(self._record, 60 * config.minutes, spent, reserved)
        self._bench = Bench(self._folder, unchanged, data, config, goal, self._note)
        self._record.max_loss = self._bench.max_loss
        if found:
            logger.info("resuming the search after %.1f minutes", found.seconds / 60)
        self._shown: list[Attempt] = []
        enough = max(_PHOTOGRAPHS_TO_TRAIN * card.outputs, _LEAST_TO_TRAIN)
        self._trains = config.distil and len(data) >= enough
        self._shrinks = config.resize or config.prune
        if self._shrinks and (reason := why_no_module(self._folder / unchanged)):
            self._give_up(f"It cannot be shrunk. {reason}")

    def advance(self) -> bool:
        """Does the next piece of work, if there is any, and time for it."""
        record = self._record
        if not record.attempts:  # however few the minutes
            with self.clock.timing("exporting"):  # which is the best guess at it so far
                self._add(self._bench.in_float(record.variants[0]))
            return True
        with suppress(TimeUp), self.clock.deadline():
            if waiting := record.unquantized:
                self._quantize(waiting[0])
            elif move := record.under_way or self._next_move():
                self._make(move)
            else:
                return False
            self.save()
            return True
        logger.info("the time is up")
        return False

    def has_news(self) -> bool:
        """Whether the finalists have changed. After the first answer, it waits for int8."""
        record, finalists = self._record, choose_finalists(self._record)
        record.finalists = [each.model.key for each in finalists]
        if finalists == self._shown or (self._shown and record.unquantized):
            return False
        self._shown = finalists
        best = [each for each in finalists if each.loss <= record.max_loss] or finalists[:1]
        logger.info("best so far, after %.0f s: %s", self.clock.elapsed, self._described(best[-1]))
        return True

    def write_finalists(self, out: Path) -> list[Artifact]:
        models = {each.model.key: each.model for each in self._record.attempts}
        finalists = [replace(models[k], file=out / models[k].file) for k in self._record.finalists]
        for variant in self._record.variants:
            shutil.rmtree(out / variant.name, ignore_errors=True)
        for name in {self._record.variants[0].name, *(each.variant for each in finalists)}:
            shutil.copytree(self._folder / name, out / name)
        save_artifacts(finalists, out)
        replace(self._record, seconds=self.clock.elapsed).save(out)
        return finalists

    def save(self) -> None:
        self._record.seconds = self.clock.elapsed
        self._record.write(draft := self._state / "draft.json")
        draft.replace(self._state / SearchRecord.FILE)

    @cached_property
    def _workshop(self) -> "Workshop":
        from pareflow.search.workshop import Workshop  # only this needs torch

        drafts = self._state / "drafts"
        return Workshop(self._bench, self._folder, drafts, self._data, self._trains)

    def _next_move(self) -> Move | None:
        if not self._shrinks:
            return None
        ladder = DISTILLED if self._trains else REFITTED
        has_time = self.clock.has_time(to_shrink=True, to_train=self._trains)
        if has_time and (move := next_rung(self._record, ladder)):
            return move
        if self._config.distil and self.clock.has_time(to_shrink=False, to_train=True):
            return next_to_train(self._record)
        return None

    def _make(self, move: Move) -> None:
        record, name = self._record, f"{PREFIX}{len(self._record.variants)}"
        record.under_way = move
        try:
            if draft := record.draft or self._drafted(name, move):
                record.draft = draft
                self.save()
                trains = self._trains or move.only_trains
                variant = self._distilled(draft, move) if trains else draft
                if move.only_trains and variant is draft:
                    self._give_up(f"Distilling did not improve {move.start}.")
                else:
                    self._finish(variant)
            else:
                record.fruitless.append(move.speedup)
        except PareflowError as error:
            self._learn_from(move, error)
        record.under_way, record.draft, record.draft_minutes = None, None, None
        shutil.rmtree(self._state / "drafts", ignore_errors=True)

    def _learn_from(self, move: Move, failure: PareflowError) -> None:
        """Gives up as little as it can: that rung, or pruning, or all shrinking."""
        if move.only_trains:
            self._give_up(f"{move.start} cannot be distilled. {failure}")
        elif self._record.variants[1:]:  # so the levers themselves work
            self._note(f"It failed at {move.speedup:.2f} times the speed. {failure}")
            self._record.fruitless.append(move.speedup)
        elif self._config.prune and self._config.resize:
            self._note(f"It cannot be pruned. {failure}")
            self._config = self._config.updated(prune=False)
        else:
            self._give_up(f"It cannot be shrunk. {failure}")

    def _drafted(self, name: str, move: Move) -> Variant | None:
        start = self._record.variant(move.start)
        if move.only_trains:
            return self._workshop.copy(name, start)
        fastest = self._bench.located(self._record.attempts_of(start.name)[0])
        with explaining("PyTorch failed on it", kind=RuntimeError):
            with self.clock.timing("planning"):
                plan = self._workshop.plan(start, move, fastest, self._config)
            if not plan:
                self._note(f"It found no new way to {move.speedup:.2f} times the speed.")
                return None
            logger.info("%s: aiming at %.2f× the speed of the unchanged model", name, move.speedup)
            with self.clock.timing("shrinking"):
                return self._workshop.shrink(name, start, plan)

    def _distilled(self, variant: Variant, move: Move) -> Variant:
        if not self._record.draft_minutes:
            self._record.draft_minutes = self.clock.training_minutes(is_last=move.only_trains)
        logger.info("%s: distilling for %.1f minutes", variant.name, self._record.draft_minutes)
        unchanged = self._record.attempts_of(self._record.variants[0].name)
        teacher = self._bench.located(
            next(each for each in unchanged if each.risk <= _TEACHERS_RISK)
        )
        with (
            self._noting("It cannot be distilled."),
            explaining("PyTorch failed on it", kind=RuntimeError),
        ):
            return self._workshop.distil(variant, self._record.draft_minutes, teacher)
        self._config, self._trains = self._config.updated(distil=False), False
        return variant

    def _finish(self, variant: Variant) -> None:
        floats = (
            a for a in self._record.attempts_of(variant.start) if "int8" not in a.model.precision
        )
        with self.clock.timing("exporting"):
            self._workshop.finish(variant.name)
            attempts = self._bench.in_float(variant, like=next(floats))
        self._record.variants.append(variant)
        self._add(attempts)

    def _quantize(self, variant: Variant) -> None:
        record, bench, attempts = self._record, self._bench, []
        with self.clock.timing("quantizing"):
            if bench.has_gpu and bench.goal.engines:
                with self._noting(f"{variant.name} has no TensorRT engine."):
                    attempts = bench.in_tensorrt(variant)
            if self._config.int8 and bench.int8_runtimes and not attempts:
                with self._noting(f"{variant.name} cannot be quantized."):
                    if not (attempts := self._in_int8(variant)):
                        self._note(f"int8 would not make {variant.name} faster here.")
        record.quantized.append(variant.name)
        self._add(attempts)

    def _in_int8(self, variant: Variant) -> list[Attempt]:
        record = self._record
        if (win := clear_int8_win(record)) and win.model.runtime in self._bench.int8_runtimes:
            return self._bench.in_int8_like(variant, win)
        rival = record.attempts_of(variant.name)[0]
        earlier = (each for each in record.attempts if "int8" in each.model.precision)
        return self._bench.in_int8(variant, rival, next(earlier, None))

    def _add(self, attempts: list[Attempt]) -> None:
        self._record.attempts += attempts
        for attempt in attempts:
            logger.info("tried %s", self._described(attempt))

    def _described(self, attempt: Attempt) -> str:
        variant, mark = self._record.variant(attempt.model.variant), " (unstable)"
        levers = f" ({variant.description})" if variant.start else ""
        return (
            f"{attempt.title}{levers}: {attempt.speedup:.2f}×{mark * (not attempt.stable)}, for "
            f"about {attempt.loss:.1f} points"
        )

    @contextmanager
    def _noting(self, failure: str) -> Iterator[None]:
        """One lever that fails costs none of the others."""
        try:
            yield
        except PareflowError as error:
            self._note(f"{failure} {error}")

    def _note(self, text: str) -> None:
        text = text.replace(f"{self._folder}/", "")
        if text not in self._record.notes:
            self._record.notes.append(text)
            logger.info("%s", text)

    def _give_up(self, why: str) -> None:
        self._note(why)
        self._shrinks = False
