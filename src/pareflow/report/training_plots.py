"""Plots of the training benchmark."""

from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from pareflow.measure.training.config import IM2COL, INT8, NATIVE
from pareflow.measure.training.results import OK, Case, TrainingResults
from pareflow.report.drawing import drawing, plain_numbers, svg

_LINES = {IM2COL: "o-", INT8: "^:", NATIVE: "s--"}


def cost_against_batch(results: TrainingResults) -> str:
    """Time and memory: a colour per variant, and a line style per kind of convolution."""
    variants = dict.fromkeys(case.variant for case in results.cases)
    colours = {name: f"C{index}" for index, name in enumerate(variants)}
    styles = {kind: _LINES[kind] for kind in results.protocol.convolutions}
    measured = [case for case in results.cases if case.status == OK]
    sizes = sorted({case.batch for case in measured})
    with drawing(3.6) as figure:
        time, memory = figure.subplots(1, 2)
        for variant, colour in colours.items():
            for kind, style in styles.items():
                cases = [c for c in measured if (c.variant, c.convolution) == (variant, kind)]
                batches, look = [c.batch for c in cases], {"color": colour, "markersize": 4}
                time.plot(batches, [c.spread("total").mean for c in cases], style, **look)
                memory.plot(batches, [c.peak_bytes / 1e6 for c in cases], style, **look)
        for axes, label in ((time, "Mean step (ms)"), (memory, "Peak memory (MB)")):
            axes.set(xscale="log", yscale="log", xlabel="Batch size", ylabel=label)
            axes.set_xticks(sizes, map(str, sizes))
            axes.xaxis.set_minor_locator(NullLocator())
            plain_numbers(axes.yaxis)
        keys = [Line2D([], [], color=colour, linewidth=6) for colour in colours.values()]
        keys += [Line2D([], [], color="grey", marker=s[0], ls=s[1:], ms=4) for s in styles.values()]
        figure.legend(keys, [*colours, *styles], loc="outside right upper")
        return svg(figure)


def layer_times(cases: list[Case]) -> str:
    """One variant at one batch size: a panel per kind of convolution, and a bar per layer."""
    names = list(dict.fromkeys(layer.name for case in cases for layer in case.layers))
    with drawing(1.2 + 0.17 * len(names)) as figure:
        (panels,) = figure.subplots(1, len(cases), sharex=True, sharey=True, squeeze=False)
        for axes, case in zip(panels, cases, strict=True):
            places = [names.index(layer.name) for layer in case.layers]
            forward = [layer.forward_ms for layer in case.layers]
            backward = [layer.backward_ms for layer in case.layers]
            bars = axes.barh(places, forward), axes.barh(places, backward, left=forward)
            axes.set(title=case.convolution, xlabel="ms", ylim=(len(names) - 0.4, -0.6))
            axes.set_yticks(range(len(names)), names, fontsize=8)
            axes.grid(visible=False, axis="y")
        figure.legend(bars, ["forward", "backward"], loc="outside right upper")
        return svg(figure)


def largest_cases(results: TrainingResults) -> dict[str, list[Case]]:
    """By variant, the cases of the largest batch at which its im2col layers were timed."""
    timed = [case for case in results.cases if case.layers]
    largest = {case.variant: case.batch for case in timed if case.convolution == IM2COL}
    return {
        variant: [case for case in timed if (case.variant, case.batch) == (variant, batch)]
        for variant, batch in largest.items()
    }
