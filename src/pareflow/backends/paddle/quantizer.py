"""Converting a model for Paddle and quantizing it, each compared with what it came from."""

import logging
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx

from pareflow.arrays import Array
from pareflow.backends.paddle.backend import PaddleRunner
from pareflow.backends.paddle.config import PaddleConfig
from pareflow.backends.paddle.lowering import lowered
from pareflow.backends.paddle.process import PaddleProcess
from pareflow.backends.paddle.record import FLOAT, INT8, PaddleFiles, PaddleRecord
from pareflow.errors import PareflowError, some_of
from pareflow.formats import sha256_of
from pareflow.graph.difference import difference
from pareflow.graph.feed import Feed
from pareflow.graph.sessions import open_session
from pareflow.images.dataset import Dataset
from pareflow.machine import allowed_threads
from pareflow.models.artifact import Artifact
from pareflow.models.matching import TOLERANCE
from pareflow.quantize.float_model import FloatModel
from pareflow.tasks.classification import Classification
from pareflow.tasks.estimation import estimate_loss, sampled, worst
from pareflow.tasks.task import LossEstimate

logger = logging.getLogger(__name__)

MOST_SET_ASIDE = 64
_GOOD_ENOUGH = 1  # points
_CONVOLUTIONS = ["conv2d", "depthwise_conv2d", "fused_conv2d"]
_PRODUCTS = ["fc", "fused_matmul", "matmul", "matmul_v2"]
_OLD_PRODUCT = "mul"  # which runs as `fc`


@dataclass(frozen=True)
class PaddleModel:
    """A float model, opened in a process that can quantize."""

    process: PaddleProcess
    files: PaddleFiles
    feed: Feed
    operators: dict[str, int]

    @classmethod
    def open(cls, process: PaddleProcess, given: PaddleFiles) -> Self:
        # PaddleSlim wants both files in one folder.
        (folder := process.folder / "float").mkdir()
        files = PaddleFiles.of(folder / "model.pdmodel")
        for link, target in zip(files, given, strict=True):
            link.symlink_to(target.absolute())
        found = process.call(f"load {given.program}", "describe", *files)
        if len(inputs := found["inputs"]) != 1 or len(shape := next(iter(inputs.values()))) != 4:
            takes = some_of([f"{name} {shape}" for name, shape in inputs.items()])
            raise PareflowError(f"{given.program} takes {takes}. It must take only photographs.")
        if any("quantize" in operator for operator in found["operators"]):
            raise PareflowError(f"{given.program} is quantized already. Give the float model.")
        if not found["operators"].keys() & {*_CONVOLUTIONS, *_PRODUCTS, _OLD_PRODUCT}:
            raise PareflowError(
                f"{given.program} has no convolution or matrix product to quantize."
            )
        sizes = [size if size > 0 else None for size in shape]
        feed = Feed(next(iter(inputs)), sizes, np.dtype(np.float32))
        return cls(process, files, feed, found["operators"])

    @classmethod
    def converted(
        cls, process: PaddleProcess, source: FloatModel, images: Dataset, folder: Path
    ) -> Self:
        """Also writes it in `folder`, if it matches ONNX Runtime."""
        onnx.save(lowered(source.model), graph := process.folder / "lowered.onnx")
        process.call(f"convert {source.file}", "convert", graph, process.folder / "converted")
        files = PaddleFiles.of(process.folder / "converted/inference_model/model.pdmodel")
        model, images = cls.open(process, files), images.at_most(3)
        session = open_session(source.model, process.threads)
        expected = _joined(Feed.of(source.model).run(session, images, trimmed=True))
        if not (error := difference(expected, model.outputs(images)).relative) <= TOLERANCE:
            raise PareflowError(
                f"Converted for Paddle, {source.file} differs from ONNX Runtime by {error:.2g} of "
                "the largest score, so X2Paddle mistranslates one of its operators."
            )
        logger.info("Paddle matches ONNX Runtime within %.0e of the largest score", error)
        for file, kept in zip(files, PaddleFiles.of(folder / FLOAT), strict=True):
            shutil.copyfile(file, kept)
        return model

    def quantize(self, photographs: Dataset, options: PaddleConfig, folder: Path) -> PaddleRecord:
        """Writes the int8 model and its record, unless it has collapsed."""
        wanted = options.batch_size * options.batch_nums
        fitting, aside = photographs.fit.at_most(wanted), photographs.check.at_most(MOST_SET_ASIDE)
        size = self.feed.dimensions[0] or min(options.batch_size, len(fitting))
        options = options.updated(batch_size=size, batch_nums=-(-len(fitting) // size))
        logger.info("calibrating by %s on %d photographs", options.algo, len(fitting))
        draft = PaddleFiles.of(self.process.folder / "int8" / INT8)
        stored = self._stored(fitting, size * options.batch_nums)
        arguments = *self.files, stored, draft.program.parent, options.for_paddleslim()
        self.process.call("quantize the model", "quantize", *arguments)

        expected, verdicts = self.outputs(aside), {}
        for operators in self._choices_of_operators(options):
            actual = self.outputs(aside, draft, operators)
            verdicts[tuple(operators)] = _judged(expected, actual, len(aside))
            if verdicts[tuple(operators)].loss <= _GOOD_ENOUGH:
                break
        chosen, verdict = min(verdicts.items(), key=lambda tried: tried[1].loss)
        agrees = "" if verdict.agreement is None else f", and agrees on {verdict.agreement:.0f}%"
        outcome = (
            f"loses about {verdict.loss:.1f} points{agrees} of {len(aside)} photographs set aside"
        )
        if not verdict.loss <= options.max_loss:
            raise PareflowError(
                f"PaddleSlim's int8 model has collapsed: it {outcome}, and max_loss is "
                f"{options.max_loss:g}. It was not kept. `pareflow quantize` can keep the "
                "sensitive layers in float."
            )
        logger.info("the int8 model %s", outcome)
        for file in draft:
            shutil.copyfile(file, folder / file.name)
        record = PaddleRecord(
            options=options.model_dump(),
            int8_operators=list(chosen),
            preprocessing=photographs.preprocessing,
            photographs=len(fitting),
            set_aside=len(aside),
            loss=verdict.loss,
            agreement=verdict.agreement,
            files={file.name: sha256_of(file) for file in sorted(folder.glob("model.*"))},
        )
        record.save(folder)
        return record

    def outputs(
        self, images: Dataset, files: PaddleFiles | None = None, int8: list[str] | None = None
    ) -> list[Array]:
        """Of this model, or of another version of it."""
        runner = PaddleRunner(self.process, files or self.files, int8)
        return _joined(
            [x[:count] if x.shape[:1] == (len(batch),) else x[None] for x in runner.run([batch])]
            for batch, count in self.feed.batches(images)
        )

    def _stored(self, images: Dataset, count: int) -> Path:
        """With repeats, to fill the last batch."""
        file = self.process.folder / "calibration.npy"
        shape = self.feed.arranged(images[0]).shape
        stored: Any = np.lib.format.open_memmap(file, "w+", np.float32, (count, *shape))
        for index in range(count):
            stored[index] = self.feed.arranged(images[index % len(images)])
        stored.flush()
        return file

    def _choices_of_operators(self, options: PaddleConfig) -> list[list[str]]:
        """Left alone, Paddle Inference runs all that it can in int8, whatever PaddleSlim was told.

        Sums and a classifier's head then double the error, and save no time. Other matrix products
        do save time, and may cost too much.
        """
        if options.is_full_quantize:
            return [[]]
        convolutions, products = (
            sum(self.operators.get(name, 0) for name in names)
            for names in (_CONVOLUTIONS, [*_PRODUCTS, _OLD_PRODUCT])
        )
        with_products = [_CONVOLUTIONS + _PRODUCTS] if products > convolutions else []
        return with_products + ([_CONVOLUTIONS] if convolutions else [])


def build_paddle(model: Artifact, data: Dataset, config: PaddleConfig, out: Path) -> list[Artifact]:
    """From an ONNX file. What cannot be converted, or collapses, is returned as failed."""
    source, made = FloatModel.load(model.file), []

    def written(precision: str, name: str, *others: str) -> Artifact:
        program, parameters = PaddleFiles.of(out / name)
        return model.derived("paddle", precision, program, parameters.name, *others)

    with PaddleProcess(allowed_threads(), quantizes=True) as process:
        process.call("start", "ready")  # a broken installation is no fault of the model's
        try:
            converted = PaddleModel.converted(process, source, data, out)
            made.append(written("fp32", FLOAT))
            converted.quantize(data, config, out)
            made.append(written("int8", INT8, PaddleRecord.FILE))
        except PareflowError as error:
            missing = ["fp32", "int8"][len(made) :]
            made += [model.absent("paddle", each, error, "failed") for each in missing]
    return made


def _joined(batches: Iterable[list[Array]]) -> list[Array]:
    """Each output, over all the batches."""
    return list(map(np.concatenate, zip(*batches, strict=True)))


def _judged(expected: list[Array], actual: list[Array], count: int) -> LossEstimate:
    """Whole numbers, such as the five best classes, count only where there is nothing finer."""
    pairs = list(zip(expected, actual, strict=True))
    return worst(
        estimate_loss(before, sampled(rounded, count), Classification())
        for exact, rounded in [pair for pair in pairs if pair[0].dtype.kind == "f"] or pairs
        if (before := sampled(exact, count))
    )
