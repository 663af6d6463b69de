"""`pareflow split --list`."""

import json
from itertools import accumulate

from tabulate import tabulate

from pareflow.partition.graph import Graph
from pareflow.partition.names import modules_of
from pareflow.partition.survey import CutSurvey


def cut_table(graph: Graph, survey: CutSurvey) -> str:
    macs, sizes = (list(accumulate(survey.costs(measure))) for measure in ("macs", "size"))
    # A module's path names the cut after its last node. The outermost is the shortest.
    last = {path: step for step in graph.steps for path in modules_of(graph, step)}
    modules = {step: path for path, step in reversed(last.items())}
    rows = [
        [
            json.dumps(place.cut, ensure_ascii=False),
            graph.nodes[place.step].op_type,
            modules.get(place.step, "") if len(place.cut) == 1 else "",
            str(place.tensors),
            f"{place.crossing_bytes:,}",
            f"{macs[index]:,.0f} ({macs[index] / (macs[-1] or 1):4.0%})",
            f"{sizes[index]:,.0f}",
        ]
        for index, place in enumerate(survey.places())
        if place.cut
    ]
    headings = "cut", "after", "module", "tensors", "bytes that cross", "MACs before", "size before"
    sides = ["left"] * 3 + ["right"] * 4
    return str(tabulate(rows, headings, disable_numparse=True, colalign=sides if rows else None))
