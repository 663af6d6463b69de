"""`optimize`."""

import logging
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pareflow.allocator import use_huge_pages
from pareflow.cli.models import ANY_SOURCE, Trust, WeightsFile, store_original
from pareflow.cli.options import Classes, Output, Overrides, TaskName, configured, require_task
from pareflow.delivery import TreeDelivery, drafting
from pareflow.errors import PareflowError
from pareflow.locks import host_lock
from pareflow.measure.config import LatencyConfig, MeasureConfig
from pareflow.measure.stopwatch import Stopwatch
from pareflow.models.artifact import ORIGINAL
from pareflow.models.trust import trusting
from pareflow.report.config import ReportConfig
from pareflow.search.config import Goal, SearchConfig, is_searched
from pareflow.sections import Device

logger = logging.getLogger(__name__)

_LIMITS = ReportConfig()


@configured()
def optimize(
    config: SearchConfig,
    source: Annotated[str, Argument(help=ANY_SOURCE)],
    output: Output,
    images: Annotated[
        Path, Option(exists=True, file_okay=False, help="To calibrate and train on.")
    ],
    evaluation: Annotated[
        Path | None,
        Option(
            exists=True,
            file_okay=False,
            help="To judge the finalists: a folder per class, which the model was not trained "
            "on. By default, half of --images.",
        ),
    ] = None,
    weights: WeightsFile = None,
    classes: Classes = None,
    task: TaskName = None,
    max_loss: Annotated[
        float, Option(min=0, max=100, help="The points of top-1 that you can spare.")
    ] = _LIMITS.max_accuracy_loss,
    min_agreement: Annotated[
        float, Option(min=0, max=100, help="Decides instead, where there are no labels.")
    ] = _LIMITS.min_agreement,
    ship: Annotated[str, Option(help="proven, estimated, or a model's name.")] = _LIMITS.ship,
    batch: Annotated[int, Option(min=1, max=4096, help="The size that you will run.")] = 1,
    threads: Annotated[
        int | None, Option(min=1, max=1024, help="That you will run on; by default every core.")
    ] = None,
    runtime: Annotated[
        list[str] | None, Option(help="One that you can deploy; may be repeated. By default all.")
    ] = None,
    device: Device = "auto",
    seconds: Annotated[float, Option(min=0.01, max=3600, help="To time each finalist.")] = 1.5,
    max_images: Annotated[int, Option(min=2, help="The most to draw from --images.")] = 4096,
    max_evaluation_images: Annotated[int, Option(min=1, help="The same.")] = 2000,
    preprocessing: Overrides = None,
    trust: Trust = False,
) -> None:
    """Find the fastest version of a model within a loss. Writes index.html and recommended/."""
    watch = Stopwatch().start()
    use_huge_pages()
    from pareflow.images.loading import photographs_among
    from pareflow.images.sets import Pool, write_sets
    from pareflow.images.sources import source_named
    from pareflow.models.card import Description
    from pareflow.optimizing import DELIVERED, Optimization
    from pareflow.report.decision import row_named
    from pareflow.report.page import PAGE
    from pareflow.report.summary import SUMMARY
    from pareflow.tasks import TASKS
    from pareflow.tasks.quality import tell_what_they_can_prove

    limits = _LIMITS.updated(max_accuracy_loss=max_loss, min_agreement=min_agreement, ship=ship)
    if (named := limits.shipped_variant) and named != ORIGINAL and not is_searched(named):
        raise PareflowError(
            f"--ship is proven, estimated, original or such as search-2, not '{ship}'."
        )
    if config.is_off():
        raise PareflowError("Give the search some --minutes.")
    for folder in filter(None, (images, evaluation)):
        if output.resolve().is_relative_to(folder.resolve()):
            raise PareflowError(f"{output} lies among the photographs. Choose another folder.")
    require_task(task)
    runtimes = MeasureConfig.parse({"runtimes": runtime} if runtime else {}, "--runtime").runtimes
    latency = LatencyConfig(batch_sizes=[batch], threads=threads, seconds=seconds)
    delivery = TreeDelivery(output, DELIVERED, inputs=[Path(source), weights, images, evaluation])
    watch.stop()  # waiting for the host takes none of the minutes
    with host_lock(exclusive=True), drafting(output) as scratch, watch:
        folders, most = (images, evaluation or images), (max_images, max_evaluation_images)
        pools = list(map(Pool, map(source_named, folders), photographs_among(*folders), most))
        original = store_original(source, weights, preprocessing, trust, scratch / "model")
        card = Description.load(original.file.parent).card
        labeller = TASKS[card.task].labeller(card.outputs, card.class_names, classes)
        sets = write_sets(scratch, pools[0], pools[1], card.preprocessing, labeller)
        tell_what_they_can_prove(sets[1])
        if not sets[1].labels:
            logger.info(
                "with no labels, the limit is --min-agreement %g, not --max-loss", min_agreement
            )
        goal = Goal(
            *(max_loss, batch, threads, runtimes, device, latency.brief_seconds),
            min_agreement=None if sets[1].labels else min_agreement,
            engines=not runtime,
        )
        with trusting(card.source):
            optimization = Optimization(original, *sets, config, goal, limits, delivery, scratch)
            results = optimization.run(latency, spent=watch.elapsed)
    summary = (output / SUMMARY).read_text(encoding="utf-8")
    sys.stdout.write(f"\n{summary}\nThe report is {(output / PAGE).resolve()}\n")
    if named:
        row_named(ship, results.rows)
