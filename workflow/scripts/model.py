"""Load the pretrained model and store it as a checkpoint."""

from pareflow.flow.step import Step, run_step
from pareflow.models.checkpoint import save_checkpoint
from pareflow.models.loading import load_model


def model(step: Step) -> None:
    params = step.params.model
    overrides = params.preprocessing.model_dump(exclude_none=True)
    loaded = load_model(params.source, params.user_files().get("weights"), overrides)
    save_checkpoint(loaded, step.output)


run_step(model)
