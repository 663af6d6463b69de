"""Split each chosen variant by one plan, and verify the parts."""

import logging
from fnmatch import fnmatchcase

from pareflow.errors import PareflowError
from pareflow.flow.step import Skip, Step, run_step
from pareflow.images.crops import Crops
from pareflow.models.card import ONNX, Description
from pareflow.partition.config import Tolerances
from pareflow.partition.cuts import is_for_another_model
from pareflow.partition.graph import Graph
from pareflow.partition.plan import read_plan
from pareflow.partition.samples import from_photographs
from pareflow.partition.splitter import split
from pareflow.sections import locate


def partition(step: Step) -> None:
    params = step.params.partition
    chosen, source = params.plans[step.variant], Description.load(step.input("model")).card.source
    exports = step.inputs("export")
    if not (variants := [name for name in params.variants if name in exports]):
        raise Skip("partition.variants names no model that was built.")
    if not fnmatchcase(source, chosen.only_for):
        raise Skip(f"It is only for {chosen.only_for}, and the model is {source}.")
    logging.getLogger("pareflow.partition").setLevel(logging.WARNING)  # the report has its notes
    plan, crops = read_plan(locate(chosen.file)), Crops.load(step.photographs("calibration"))
    for variant in variants:
        graph = Graph(exports[variant] / ONNX)
        # A glob cannot tell resnet34 from resnet33ts.
        if chosen.only_for != "*" and variant == variants[0] and is_for_another_model(plan, graph):
            raise Skip(f"{source} has none of the layers at which {chosen.file} cuts.")
        (folder := step.output / variant).mkdir()
        samples = from_photographs(crops.batches(1), graph)
        try:
            split(graph, plan, samples, folder, Tolerances.of(params))
        except PareflowError as error:
            raise PareflowError(f"{chosen.file}, on {variant}: {error}") from error


run_step(partition)
