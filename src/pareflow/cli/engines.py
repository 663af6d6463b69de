"""`engine`, `doctor` and `install-gpu`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pareflow.backends.tensorrt.config import BuildConfig
from pareflow.cli.options import ShapeOptions, configured, parse_shapes
from pareflow.errors import PareflowError
from pareflow.locks import host_lock


@configured("precisions", "shapes", batch_sizes="--batch", use_sparsity="--sparsity")
def engine(
    config: BuildConfig,
    model: Annotated[Path, Argument(exists=True, dir_okay=False, help="An ONNX file.")],
    output: Annotated[
        Path, Option("--output", "-o", help="A folder, which gets one per host; or NAME.engine.")
    ],
    dtype: Annotated[
        list[str] | None,
        Option(
            help="fp32, fp16 or int8; may be repeated. By default int8 with --cache or for a "
            "quantized model, and otherwise fp16."
        ),
    ] = None,
    cache: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="The model's calibration cache.")
    ] = None,
    shape: ShapeOptions = None,
) -> None:
    """Build TensorRT engines for this host, and check them against ONNX Runtime."""
    from pareflow.backends.tensorrt.build import engines_into

    with host_lock(exclusive=True):  # a build times kernels
        engines_into(output, model, dtype, cache, config.updated(shapes=parse_shapes(shape)))


def doctor(
    self_test: Annotated[
        bool, Option("--self-test", help="Also build small engines and run them.")
    ] = False,
    device: Annotated[int, Option(min=0, help="The GPU's number.")] = 0,
) -> None:
    """Say which runtimes work here, on which device, and how to get the rest."""
    from pareflow.builds.doctor import examine

    for part, status, detail in examine():
        heading = f"{status:9}{part:14}"
        typer.echo(heading + detail.replace("\n", "\n" + " " * len(heading)))
    if self_test:
        from pareflow.backends.tensorrt.self_test import self_test as run

        with host_lock(exclusive=True):
            run(device)


def install_gpu(
    once: Annotated[
        bool, Option("--once", help="Keep what an earlier run chose, and what you installed since.")
    ] = False,
) -> None:
    """Install the builds of torch, ONNX Runtime and TensorRT that suit the driver and the GPU."""
    from pareflow.builds.install import install_builds

    if failed := install_builds(once=once):
        raise PareflowError(
            f"These cannot use the GPU: {', '.join(failed)}. pareflow runs without that. To try "
            "again, run `pareflow install-gpu`."
        )
