"""Choose the model to ship, and write the page, the tables and `recommended/`."""

from pareflow.flow.step import Step, run_step
from pareflow.gathering import gather_results
from pareflow.report.folder import write_report
from pareflow.sections import real_workspace


def report(step: Step) -> None:
    write_report(gather_results(step), step.output, real_workspace())


run_step(report)
