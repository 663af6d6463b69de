"""`paddle`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pareflow.backends.paddle.config import ALGORITHMS, Options
from pareflow.cli.options import Overrides, parse_overrides
from pareflow.errors import PareflowError
from pareflow.locks import host_lock


def paddle(
    model: Annotated[
        Path, Argument(exists=True, help="An ONNX file, a .pdmodel, or dl-benchmark's XML config.")
    ],
    output: Annotated[
        Path | None, Option("--output", "-o", file_okay=False, help="The folder to write to.")
    ] = None,
    images: Annotated[
        Path | None, Option(exists=True, file_okay=False, help="Photographs; no labels needed.")
    ] = None,
    preprocessing: Overrides = None,
    algo: Annotated[str, Option(help=f"{', '.join(ALGORITHMS)}.")] = Options.algo,
    hist_percent: Annotated[float | None, Option(help="For hist; by default 0.9999.")] = None,
    round_type: str = Options.round_type,
    is_full_quantize: Annotated[bool, Option(help="Sums, pools and the head too.")] = False,
    bias_correction: bool = Options.bias_correction,
    onnx_format: Annotated[bool, Option(help="Without it, weights are stored as floats.")] = True,
    batch_size: int = Options.batch_size,
    batch_nums: Annotated[int, Option(help="Batches to calibrate on.")] = Options.batch_nums,
    max_loss: Annotated[float, Option(help="Points of top-1 that fail it.")] = Options.max_loss,
) -> None:
    """Quantize with PaddleSlim. Writes model.pdmodel, model.pdiparams and paddle.json."""
    from pareflow.backends.paddle import folders
    from pareflow.backends.paddle.record import PaddleFiles

    options = Options(
        algo=algo,
        hist_percent=hist_percent,
        round_type=round_type,
        is_full_quantize=is_full_quantize,
        bias_correction=bias_correction,
        onnx_format=onnx_format,
        batch_size=batch_size,
        batch_nums=batch_nums,
        max_loss=max_loss,
    )
    kind, changes = model.suffix.lower(), parse_overrides(preprocessing) if preprocessing else None
    with host_lock(exclusive=False):
        if kind == ".xml":
            if output or images or preprocessing:
                raise PareflowError(f"{model} gives the folders and the preprocessing. Give none.")
            folders.quantize_configs(model, options)
        elif not output or not images:
            raise PareflowError(
                "Give a folder of photographs with --images, and one to write with -o."
            )
        elif kind == ".onnx":
            folders.quantize_onnx(output, model, images, changes, options)
        else:
            folders.quantize_paddle(output, PaddleFiles.at(model), images, changes, options)
