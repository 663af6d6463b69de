"""The training benchmark as text and as CSV."""

from datetime import datetime
from pathlib import Path

from pareflow.measure.statistics import ratio_of_means
from pareflow.measure.timings import Speedup
from pareflow.measure.training.results import OK, Case, Run, Spread, TrainingResults
from pareflow.report.spreadsheet import with_interval, write_csv
from pareflow.report.text import text_table

_PARTS = ("forward", "backward", "update", "total")


def speedup_of(case: Case, results: TrainingResults) -> Speedup | None:
    """Over the unpruned model, with the same kind of convolution and the same batch size."""
    key = results.baseline, case.convolution, case.batch
    baseline = next(c for c in results.cases if (c.variant, c.convolution, c.batch) == key)
    if case.status != OK or baseline.status != OK:
        return None
    if case is baseline:
        return Speedup(1, 1, 1, case.stable)
    before, after = ([Spread.of(p, "total").mean for p in c.profiles] for c in (baseline, case))
    return Speedup(*ratio_of_means(before, after), case.stable and baseline.stable)


def settings_of(results: TrainingResults) -> dict[str, str]:
    asked, host = results.protocol, results.host
    assert isinstance(asked.image_size, list)
    processor = "; ".join(host.gpus) if results.device == "cuda" else host.cpu
    precision = "float32, with TF32 products" if results.device == "cuda" else "float32"
    return {
        "Started": results.started,
        "Host": f"{host.name}: {processor}, {results.threads} threads",
        "PyTorch": host.libraries.get("torch", "not known"),
        "Inputs": "random, {}×{}".format(*asked.image_size)
        + f", labels 0–{(asked.classes or 0) - 1}, seed {asked.seed}",
        "Step": f"train mode, cross-entropy, SGD at {asked.learning_rate:g} with momentum "
        f"{asked.momentum:g}",
        "Precision": "bfloat16 autocast" if asked.mixed_precision else precision,
        "CUDA graphs": "yes" if asked.cuda_graphs else "no",
        "Batch sizes": ", ".join(map(str, sorted(asked.batch_sizes))),
        "Asked for": f"{asked.profiles} profiles of {asked.runs} runs, after {asked.warmups} "
        "warm-ups",
        "Time per case": f"at most {asked.max_seconds:g} s" if asked.max_seconds else "no limit",
        "Speed-up": f"over {results.baseline}, with the same convolution and batch size",
    }


def write_training_files(results: TrainingResults, folder: Path) -> None:
    name = f"training_results_{datetime.fromisoformat(results.started):%Y%m%d_%H%M%S}.txt"
    (folder / name).write_text(_text(results), encoding="utf-8")
    write_csv(folder / "training.csv", [_summary(case, results) for case in results.cases])
    profiles = [
        {**_key(case), "profile": number, "runs": len(runs), **_times(runs)}
        for case in results.cases
        for number, runs in enumerate(case.profiles, 1)
    ]
    layers = [_key(case) | layer._asdict() for case in results.cases for layer in case.layers]
    for file, rows in {"training_profiles.csv": profiles, "training_layers.csv": layers}.items():
        if rows:
            write_csv(folder / file, rows)


def _key(case: Case) -> dict[str, object]:
    return {"variant": case.variant, "convolution": case.convolution, "batch": case.batch}


def _times(runs: list[Run]) -> dict[str, object]:
    return {
        f"{part}_{statistic}_ms": round(Spread.of(runs, part)[index], 4) if runs else None
        for part in _PARTS
        for index, statistic in enumerate(Spread._fields)
    }


def _summary(case: Case, results: TrainingResults) -> dict[str, object]:
    speedup = speedup_of(case, results)
    return {
        **_key(case),
        "status": case.status,
        "warmups": case.warmups,
        "profiles": len(case.profiles),
        "runs": len(case.runs),
        **_times(case.runs),
        **with_interval("speedup", speedup and speedup.estimate, digits=3),
        "params": case.params,
        "peak_bytes": case.peak_bytes if case.runs else None,
        "kernels": "; ".join(case.kernels),
        "device": results.device,
        "host": results.host.name,
        "stable": str((speedup or case).stable).lower() if case.runs else None,
    }


def _text(results: TrainingResults) -> str:
    headings = ["variant", "convolution", "batch", "params", "runs", "forward", "backward"]
    headings += ["total", "speed-up", "peak MB", "status"]
    sections = {
        "Training benchmark": text_table(list(settings_of(results).items())),
        "Summary (mean milliseconds per step; runs are profiles × runs, as made)": text_table(
            [_summary_line(case, results) for case in results.cases], headings, "llrrrrrrrrl"
        ),
        **{
            f"{case.variant}, {case.convolution}, batch {case.batch}": _detail(case, results)
            for case in results.cases
        },
    }
    return "\n\n".join(f"{title}\n{'=' * len(title)}\n{body}\n" for title, body in sections.items())


def _marked(speedup: Speedup) -> str:
    return f"{speedup.value:.2f}{'' if speedup.stable else ', unstable'}"


def _summary_line(case: Case, results: TrainingResults) -> list[object]:
    measured = [""] * 6
    if case.status == OK:
        speedup = speedup_of(case, results)
        measured = [
            f"{len(case.profiles)} × {len(case.profiles[0])}",
            *(f"{case.spread(part).mean:.2f}" for part in ("forward", "backward", "total")),
            _marked(speedup) if speedup else "",
            f"{case.peak_bytes / 1e6:.1f}",
        ]
    return [*_key(case).values(), f"{case.params:,}", *measured, case.status]


def _detail(case: Case, results: TrainingResults) -> str:
    if case.status != OK:
        return f"Not measured: {case.status}."
    speedup, memory = speedup_of(case, results), "VRAM" if results.device == "cuda" else "memory"
    facts = {
        "Made": f"{case.warmups} warm-ups, then {len(case.profiles)} profiles of "
        f"{len(case.profiles[0])} runs",
        "Parameters": f"{case.params:,}",
        f"Peak {memory}": f"{case.peak_bytes / 1e6:.1f} MB",
        "Speed-up": _marked(speedup) if speedup else "the unpruned model was not measured",
    }
    if speedup and speedup.low < speedup.high:
        facts["Speed-up"] += " (95% interval: {1:.2f} to {2:.2f})".format(
            *speedup.estimate.rounded(2)
        )
    profiles = [*enumerate(case.profiles, 1), ("all", case.runs)]
    times = [
        [name, *("{:.2f} / {:.2f} / {:.2f}".format(*Spread.of(runs, part)) for part in _PARTS)]
        for name, runs in profiles
    ]
    layers = [[*about, f"{forth:.3f}", f"{back:.3f}"] for *about, forth, back in case.layers]
    return "\n\n".join(
        [
            text_table(list(facts.items())),
            "Milliseconds: min / mean / max\n" + text_table(times, ["profile", *_PARTS], "lrrrr"),
            "Convolutions, in milliseconds, from a separate pass\n"
            + text_table(layers, ["layer", "shape", "kernel", "forward", "backward"], "lllrr"),
        ]
    )
