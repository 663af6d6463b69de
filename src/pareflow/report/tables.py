"""The results as files for other programs: spreadsheets, `dvc exp show` and `dvc plots`."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from pareflow.report.results import Results, Row
from pareflow.report.spreadsheet import with_interval, write_csv

MAX_METRICS = 16  # so that `dvc exp show` fits a terminal


def write_results_csv(results: Results, file: Path) -> None:
    rows = [_columns(row, results) for row in results.rows]
    for absence in results.absences:
        named = {key: getattr(absence, key) for key in ("variant", "runtime", "precision")}
        status = f"{absence.status}: {' '.join(absence.reason.split())}"
        blank = dict.fromkeys(rows[0]) | named | {"status": status, "host": rows[0]["host"]}
        rows += [blank | {"batch": batch} for batch in results.batch_sizes]
    write_csv(file, rows)


def write_frontier_csv(results: Results, file: Path) -> None:
    points = [
        {
            "variant": row.timing.label,
            "latency_ms": round(row.timing.percentile(50), 4),
            "accuracy": round(row.accuracy.value, 2),
        }
        for row in results.headline()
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
    """The host, then as many measures per variant as fit, the most telling first."""
    rows = results.headline()[: (MAX_METRICS - 1) // 2]
    room = (MAX_METRICS - 1) // len(rows)
    metrics: dict[str, Any] = {"host": results.timings.host.name}
    for row in rows:
        measures = {
            "speedup": round(row.speedup.value, 2),
            **({"top1": round(row.top1.value.value, 2)} if row.top1 else {}),
            "agreement": round(row.agreement.value, 2),
            "latency_ms": float(f"{row.timing.percentile(50):.4g}"),
        }
        # A variant may itself be called `host`.
        name = "host_" if row.timing.label == "host" else row.timing.label
        metrics[name] = dict(list(measures.items())[:room])
    file.write_text(json.dumps(metrics, indent=2) + "\n", encoding="utf-8")


def _columns(row: Row, results: Results) -> dict[str, object]:
    timing = row.timing
    record = results.quantizations.get(timing.name) if timing.precision == "int8" else None
    int8 = getattr(record, timing.runtime, None)
    transfers = timing.with_transfers_ms
    return {
        "variant": timing.name,
        "runtime": timing.runtime,
        "precision": timing.precision,
        "batch": timing.batch,
        "status": "ok",
        "latency_ms": round(timing.percentile(50), 4),
        "p90_ms": round(timing.percentile(90), 4),
        "p99_ms": round(timing.percentile(99), 4),
        "with_transfers_ms": round(float(np.median(transfers)), 4) if transfers else None,
        "throughput": round(timing.throughput, 2),
        **with_interval("speedup", row.speedup, digits=3),
        "baseline": f"{row.baseline.label} in {row.baseline.runtime}",
        "stable": str(timing.stable).lower(),
        "samples": sum(map(len, timing.samples_ms)),
        **with_interval("top1", row.top1.value if row.top1 else None),
        **with_interval("top1_change", row.top1.change if row.top1 else None),
        **with_interval("top5", row.top5.value if row.top5 else None),
        **with_interval("top5_change", row.top5.change if row.top5 else None),
        **with_interval("agreement", row.agreement),
        "photographs": len(results.evaluation),
        "macs": row.cost.macs,
        "int8_macs": round(100 * int8.int8_share, 2) if int8 else None,
        "params": row.cost.params,
        "size_bytes": row.size_bytes,
        "file": row.file,
        "device": timing.device,
        "threads": timing.threads,
        "host": results.timings.host.name,
    }
