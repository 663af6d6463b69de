"""Shrink a vision model, time it on this machine, and see what that costs in accuracy."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pareflow.measure.stopwatch import Stopwatch
    from pareflow.partition.chain import PartitionedModel
    from pareflow.quantize.calibration import Calibration

__all__ = ["Calibration", "PartitionedModel", "Stopwatch"]

# Both report usage to their makers unless told otherwise before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# Imported on first use: every step imports this file, and must not come to depend on these.
_HOMES = {
    "Calibration": "pareflow.quantize.calibration",
    "PartitionedModel": "pareflow.partition.chain",
    "Stopwatch": "pareflow.measure.stopwatch",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
