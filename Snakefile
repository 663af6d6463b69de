# A rule for each stage of dvc.yaml. To add a step, edit that file, not this one.
import sys

sys.path.insert(0, "src")  # as the steps do

from pareflow.flow.schedule import Schedule

schedule = Schedule(workflow)


for target, stamps in schedule.targets().items():

    rule:
        name: target
        input: stamps


for stage in schedule.pipeline.stages.values():

    rule:
        name: stage.name
        input: schedule.inputs(stage)
        output: touch(schedule.stamp(stage))
        params:
            command=stage.command,  # `shell` is evaluated after the loop has moved on
            reason=schedule.reasons.get(stage.name, "forced"),
        threads: schedule.threads(stage)
        resources:
            **schedule.resources(stage),
        message: "{rule}: {params.reason}"
        shell: "set +u; {params.command}"


onstart:
    schedule.start()


onsuccess:
    schedule.finish()


onerror:
    schedule.finish()
