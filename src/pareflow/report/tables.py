"""The results as files for other programs: spreadsheets, `dvc exp show` and `dvc plots`."""

import json
from pathlib import Path
from typing import Any

from pareflow.measure.timings import Speedup
from pareflow.report.results import Results
from pareflow.report.rows import Row, frontier_of
from pareflow.report.spreadsheet import with_interval, write_csv
from pareflow.tasks.quality import Quality

MAX_METRICS = 16  # so that `dvc exp show` fits a terminal


def write_results_csv(results: Results, file: Path) -> None:
    rows = [_columns(row, results) for row in results.rows]
    for absence in results.absences:
        named = {key: getattr(absence, key) for key in ("variant", "runtime", "precision")}
        status = f"{absence.status}: {' '.join(absence.reason.split())}"
        blank = dict.fromkeys(rows[0]) | named | {"status": status, "host": rows[0]["host"]}
        rows += [blank | {"batch": batch} for batch in results.by_batch]
    write_csv(file, rows)


def write_frontier_csv(results: Results, file: Path) -> None:
    frontier = frontier_of(results.headline)
    points = [
        {
            "variant": row.timing.label,
            "runtime": row.timing.runtime,
            "latency_ms": round(row.timing.whole_median, 4),
            "accuracy": round(row.accuracy.value, 2),
            "frontier": "yes" if row in frontier else "no",
            "host": results.timings.host.name,
            "stable": str(row.timing.stable).lower(),
        }
        for row in results.headline
    ]
    write_csv(file, points)


def write_finetuning_csv(results: Results, file: Path) -> None:
    points = [
        {"variant": name, "epoch": epoch.epoch, "set": set_, "loss": round(loss, 6)}
        for name, record in results.records.items()
        for epoch in record.epochs
        for set_, loss in (("training", epoch.training_loss), ("validation", epoch.validation_loss))
        if loss is not None
    ]
    # With no point at all, `dvc plots` would warn that it cannot find the columns.
    write_csv(file, points or [dict.fromkeys(("variant", "epoch", "set", "loss"))])


def write_metrics(results: Results, file: Path) -> None:
    """The answer, and then what a sweep would move: each variant in its device's first runtime."""
    shipped, accuracy = results.decision.row, "top1" if results.evaluation.labels else "agreement"
    alike = [row for row in results.headline if row.timing.device == shipped.timing.device]
    metrics: dict[str, Any] = {
        "host": results.timings.host.name,
        "ship": f"{shipped.timing.label} {shipped.timing.runtime} {shipped.timing.device}",
        "ms": round(shipped.timing.whole_median, 3),
        "speedup": _rounded(results.gain(shipped)),
        accuracy: round(shipped.accuracy.value, 2),
    }
    first = alike[0].timing.runtime
    rows = [row for row in alike if row.timing.runtime == first and row.timing is not row.baseline]
    rows = rows[: (MAX_METRICS - len(metrics) - 1) // 2]
    gains = {"ship": results.gain(shipped) or shipped.timing}
    gains |= {row.timing.label: row.speedup or row.timing for row in rows}
    if unstable := [name for name, gain in gains.items() if not gain.stable]:
        metrics["unstable"] = ", ".join(unstable)
    for row in rows:
        measures = {"speedup": _rounded(row.speedup), accuracy: round(row.accuracy.value, 2)}
        # A variant may itself be called `host`, and none has a colon of its own.
        label = row.timing.label
        metrics[f"{label}:" if label in metrics else label] = measures
    file.write_text(json.dumps(metrics, indent=2) + "\n", encoding="utf-8")


def _rounded(gain: Speedup | None) -> float | None:
    return round(gain.value, 2) if gain else None


def _columns(row: Row, results: Results) -> dict[str, object]:
    timing, gain = row.timing, results.gain(row)
    answers = results.decision.rows.items()
    record = results.quantizations.get(timing.name) if timing.precision.startswith("int8") else None
    int8 = record.graphs.get(timing.runtime) if record else None
    return {
        "variant": timing.name,
        "runtime": timing.runtime,
        "precision": timing.precision,
        "batch": timing.batch,
        "status": "ok",
        "latency_ms": round(timing.percentile(50), 4),
        "p90_ms": round(timing.percentile(90), 4),
        "p99_ms": round(timing.percentile(99), 4),
        "with_transfers_ms": round(timing.whole_median, 4) if timing.with_transfers_ms else None,
        "throughput": round(timing.throughput, 2),
        **with_interval("speedup", row.speedup and row.speedup.estimate, digits=3),
        "baseline": row.baseline and f"{row.baseline.label} in {row.baseline.runtime}",
        **with_interval("overall_speedup", gain and gain.estimate, digits=3),
        "stable": str(all(each.stable for each in (timing, row.speedup, gain) if each)).lower(),
        "samples": sum(map(len, timing.samples_ms)),
        **_scores(row.quality),
        **with_interval("agreement", row.quality.agreement),
        "photographs": len(results.evaluation),
        "input_size": "{}x{}".format(*results.preprocessing_of(row).crop),
        "macs": row.cost.macs,
        "int8_macs": round(100 * int8.int8_share, 2) if int8 else None,
        "params": row.cost.params,
        "size_bytes": row.size_bytes,
        "file": row.model.file.as_posix(),
        "device": timing.device,
        "threads": timing.threads,
        "host": results.timings.host.name,
        "original_size": "{}x{}".format(*results.card.preprocessing.crop),
        "ships": " ".join(name for name, each in answers if each.timing.key == timing.key),
    }


def _scores(quality: Quality) -> dict[str, object]:
    columns: dict[str, object] = {}
    for name, score in quality.scores.items():
        columns |= with_interval(name := name.replace("-", ""), score and score.value)
        columns |= with_interval(f"{name}_change", score and score.change)
    return columns
