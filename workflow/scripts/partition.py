"""Split each chosen variant by one plan, and verify the parts."""

import logging
from fnmatch import fnmatchcase

from pareflow.errors import PareflowError
from pareflow.flow.step import Skip, Step, run_step
from pareflow.images.crops import Crops
from pareflow.models.artifact import onnx_artifact
from pareflow.models.card import ONNX, Description
from pareflow.models.metadata import read_card
from pareflow.partition.config import SplitConfig
from pareflow.partition.cuts import are_for_another_model
from pareflow.partition.plan import read_plan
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
    config, first = SplitConfig.of(params, plan=plan), exports[variants[0]] / ONNX
    # A glob cannot tell resnet34 from resnet33ts.
    if chosen.only_for != "*" and are_for_another_model(plan.cuts, first):
        raise Skip(f"{source} has none of the layers at which {chosen.file} cuts.")
    for variant in variants:
        (folder := step.output / variant).mkdir()
        model = onnx_artifact(exports[variant] / ONNX, variant)
        try:
            split(model, crops.at(read_card(model.file).preprocessing), config, folder)
        except PareflowError as error:
            raise PareflowError(f"{chosen.file}, on {variant}: {error}") from error


run_step(partition)
