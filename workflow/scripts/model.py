"""Load the pretrained model and store it as a checkpoint."""

from pareflow.flow.step import Step, run_step
from pareflow.models.artifact import Artifact, checkpoint_artifact
from pareflow.models.files import framework_of


def model(step: Step) -> list[Artifact]:
    params = step.params.model
    changes, files = params.preprocessing.model_dump(exclude_none=True), params.user_files()
    if framework_of(params.source):
        from pareflow.models.imported import import_model, save_imported

        save_imported(import_model(files["source"], changes, trust=params.trust), step.output)
    else:
        from pareflow.models.checkpoint import save_checkpoint
        from pareflow.models.loading import load_model

        save_checkpoint(load_model(params.source, files.get("weights"), changes), step.output)
    return [checkpoint_artifact(step.output)]


run_step(model)
