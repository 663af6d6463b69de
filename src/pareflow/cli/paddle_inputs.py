"""What `pareflow paddle` takes: an ONNX file, a Paddle model, or an XML config of those."""

import logging
from pathlib import Path

from pareflow.backends.paddle.config import PaddleConfig
from pareflow.backends.paddle.dl_benchmark import PaddleJob, read_jobs
from pareflow.backends.paddle.process import PaddleProcess
from pareflow.backends.paddle.quantizer import MOST_SET_ASIDE, PaddleModel, build_paddle
from pareflow.backends.paddle.record import FLOAT, INT8, PaddleFiles, PaddleRecord
from pareflow.cli.photographs import preprocessing_of
from pareflow.delivery import delivering
from pareflow.errors import PareflowError
from pareflow.images.crops import Crops
from pareflow.images.folders import find_photographs
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.sets import draw_from_folder
from pareflow.machine import usable_cores
from pareflow.models.artifact import onnx_artifact
from pareflow.models.files import require_file
from pareflow.models.import_onnx import stated_preprocessing

logger = logging.getLogger(__name__)

_FILES = [file.name for name in (INT8, FLOAT) for file in PaddleFiles.of(Path(name))]
_FILES.append(PaddleRecord.FILE)


def quantize_onnx(
    folder: Path, onnx: Path, images: Path, changes: str | None, options: PaddleConfig
) -> None:
    preprocessing = preprocessing_of(onnx, changes)
    with delivering(folder, _FILES, PaddleRecord.accounts_for) as draft:
        photographs = _drawn(images, draft, preprocessing, options)
        if not (int8 := build_paddle(onnx_artifact(onnx), photographs, options, draft)[-1]).exists:
            raise PareflowError(int8.reason)


def quantize_paddle(job: PaddleJob) -> None:
    files, images, changes, folder, options, input_name = job
    _require_inputs(files, images)
    # The float model may be the one that an earlier run left in this folder.
    names = [name for name in _FILES if (folder / name).resolve() not in map(Path.resolve, files)]
    if INT8 not in names:
        raise PareflowError(f"The int8 model would replace {files.program}. Choose another folder.")
    with (
        delivering(folder, names, PaddleRecord.accounts_for) as draft,
        PaddleProcess(usable_cores(), quantizes=True) as process,
    ):
        model = PaddleModel.open(process, files)
        if input_name not in ("", model.feed.name):
            logger.warning("the model's one input is '%s', not '%s'", model.feed.name, input_name)
        if changes and model.feed.grey:
            changes = {**changes, "channels": "grey"}
        if changes and "resize" in changes and not all(model.feed.size):
            changes = {"crop": changes["resize"], **changes}
        preprocessing = stated_preprocessing(files.program, model.feed, changes)
        model.quantize(_drawn(images, draft, preprocessing, options), options, draft)


def quantize_configs(file: Path, defaults: PaddleConfig) -> None:
    """All are read before any is run, and one that fails does not stop the rest."""
    jobs, failed = read_jobs(file, defaults), []
    if len({job.output.resolve() for job in jobs}) < len(jobs):
        raise PareflowError(f"Two entries of {file} have the same <SaveDir>. Give each its own.")
    for number, job in enumerate(jobs, 1):
        try:
            quantize_paddle(job)
            logger.info("Config %d: wrote %s", number, job.output / INT8)
        except (PareflowError, OSError) as error:
            if len(jobs) == 1:
                raise
            logger.error("Config %d: %s", number, error)
            failed.append(f"Config {number}")
    if failed:
        raise PareflowError(f"{', '.join(failed)} of {file} failed.")


def _require_inputs(files: PaddleFiles, images: Path) -> None:
    """Before Paddle is installed or started."""
    newer = files.program.with_suffix(".json")
    if newer.is_file() and (files.program == newer or not files.program.exists()):
        raise PareflowError(
            f"{newer} is in Paddle 3's .json program format (PIR), which PaddleSlim cannot read. "
            "Export it again with FLAGS_enable_pir_api=0 for a .pdmodel, or give an ONNX file."
        )
    for file in files:
        require_file(file)
    find_photographs(images)


def _drawn(images: Path, draft: Path, preprocessing: Preprocessing, options: PaddleConfig) -> Crops:
    """Enough for the batches, and for some dozens to be set aside."""
    count = max(3 * options.batch_size * options.batch_nums // 2, 3 * MOST_SET_ASIDE)
    return draw_from_folder(images, draft / "calibration", preprocessing, count)
