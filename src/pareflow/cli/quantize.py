"""`quantize`."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pareflow.backends import INT8_BACKENDS
from pareflow.cli.options import MaxImages, Output, Overrides, configured
from pareflow.delivery import delivering
from pareflow.locks import host_lock
from pareflow.quantize.config import QuantizeConfig


@configured(backends="--backend")
def quantize(
    config: QuantizeConfig,
    model: Annotated[Path, Argument(exists=True, dir_okay=False, help="A float ONNX file.")],
    output: Output,
    images: Annotated[
        Path, Option(exists=True, file_okay=False, help="Photographs; no labels needed.")
    ],
    max_images: MaxImages = 1024,
    preprocessing: Overrides = None,
    cache: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="Use these ranges; do not calibrate.")
    ] = None,
    timing: Annotated[bool, Option(help="Time each graph beside the float model.")] = True,
) -> None:
    """Calibrate, then write an int8 graph for each backend, and calibration.cache."""
    from pareflow.cli.photographs import preprocessing_of
    from pareflow.graph.feed import Feed
    from pareflow.graph.files import read_onnx
    from pareflow.images.sets import draw_from_folder
    from pareflow.models.artifact import onnx_artifact
    from pareflow.quantize import quantizer
    from pareflow.quantize.cache import CACHE, Cache, details_of
    from pareflow.quantize.record import Quantization
    from pareflow.quantize.scheme import find_scheme
    from pareflow.quantize.speed import report_speed

    given = Cache.read(cache) if cache else None
    chosen = preprocessing_of(model, preprocessing, given.preprocessing if given else None)
    schemes = map(find_scheme, INT8_BACKENDS)
    graphs = {name for each in schemes for name in (each.file, each.float16_file) if name}
    caches = [CACHE, details_of(Path(CACHE)).name]
    in_place = cache is not None and cache.resolve() == (output / CACHE).resolve()
    if in_place and not Quantization.accounts_for(output / CACHE):
        caches = []  # a cache of the user's own stays theirs
    names = [*sorted(graphs), *caches, Quantization.FILE]
    with host_lock(exclusive=False), delivering(output, names, Quantization.accounts_for) as draft:
        photographs = draw_from_folder(images, draft / "calibration", chosen, max_images)
        for name, file in zip(caches, (cache, details_of(cache)) if cache else (), strict=False):
            if file.exists():
                shutil.copyfile(file, draft / name)
        made = quantizer.quantize(onnx_artifact(model), photographs, config, draft, given)
        batch, _ = next(Feed.of(read_onnx(model)).batches(photographs))
    if timing:
        delivered = [replace(each, file=output / each.file.name) for each in made]
        with host_lock(exclusive=True):
            report_speed(onnx_artifact(model), delivered, [batch])
