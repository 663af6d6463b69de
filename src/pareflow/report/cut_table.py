"""`pareflow split --list`."""

import json
from itertools import accumulate

from pareflow.partition.names import NameResolver
from pareflow.partition.survey import CutSurvey
from pareflow.partition.whole import WholeModel
from pareflow.report.text import text_table


def cut_table(whole: WholeModel) -> str:
    graph, survey = whole.graph, CutSurvey(whole)
    macs, sizes = (list(accumulate(survey.costs(measure))) for measure in ("macs", "size"))
    # A module's path names the cut after its last node. The outermost is the shortest.
    modules = {steps[-1]: path for path, steps in reversed(NameResolver(graph).modules.items())}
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
    return text_table(rows, headings, "lllrrrr")
