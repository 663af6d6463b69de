"""`paddle`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pareflow.backends.paddle.config import PaddleConfig
from pareflow.cli.options import Images, Overrides, configured, parse_overrides
from pareflow.errors import PareflowError
from pareflow.locks import host_lock


@configured()
def paddle(
    config: PaddleConfig,
    model: Annotated[
        Path, Argument(exists=True, help="An ONNX file, a .pdmodel, or dl-benchmark's XML config.")
    ],
    output: Annotated[
        Path | None, Option("--output", "-o", file_okay=False, help="The folder to write to.")
    ] = None,
    images: Images = None,
    preprocessing: Overrides = None,
) -> None:
    """Quantize with PaddleSlim. Writes model.pdmodel, model.pdiparams and paddle.json."""
    from pareflow.backends.paddle.dl_benchmark import PaddleJob
    from pareflow.backends.paddle.record import PaddleFiles
    from pareflow.cli.paddle_inputs import quantize_configs, quantize_onnx, quantize_paddle

    kind, changes = model.suffix.lower(), parse_overrides(preprocessing) if preprocessing else None
    with host_lock(exclusive=False):
        if kind == ".xml":
            if output or images or preprocessing:
                raise PareflowError(f"{model} gives the folders and the preprocessing. Give none.")
            quantize_configs(model, config)
        elif not output or not images:
            raise PareflowError(
                "Give a folder of photographs with --images, and one to write with -o."
            )
        elif kind == ".onnx":
            quantize_onnx(output, model, images, preprocessing, config)
        else:
            quantize_paddle(PaddleJob(PaddleFiles.at(model), images, changes, output, config))
