"""Record what one variant's engines predict on this host."""

from pareflow.backends.catalogue import engine_versions
from pareflow.flow.step import Step, run_step
from pareflow.images.crops import Crops
from pareflow.measure.quality import record_predictions


def accuracy_engine(step: Step) -> None:
    versions = engine_versions(step.variant, step.input("engine"))
    photographs = Crops.load(step.input("data") / "evaluation")
    batch = step.params.latency.batch_sizes[0]  # the one that the report recommends for
    record_predictions(versions, photographs, step.output, threads=step.threads, batch_size=batch)


run_step(accuracy_engine)
