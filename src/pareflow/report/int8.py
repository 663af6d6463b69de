"""What the report says about each int8 model."""

from dataclasses import dataclass

from pareflow.measure.host import Host
from pareflow.measure.latency import Timing, Timings
from pareflow.measure.statistics import Estimate, speedup
from pareflow.quantize.record import GraphRecord, Quantization

_DOT_PRODUCTS = {"avx512_vnni", "avx_vnni", "amx_int8", "asimddp", "i8mm"}


@dataclass(frozen=True)
class Int8Summary:
    record: Quantization
    gains: dict[int, Estimate]  # over the same variant in float on the CPU, by batch size
    reasons: list[str]  # why that is no gain, at some batch size; empty where it always is one
    saturates: bool  # the file needs VNNI, and this host has none


def summarise(variant: str, record: Quantization, timings: Timings) -> Int8Summary:
    def timed(precision: str) -> dict[int, Timing]:
        key = variant, "onnxruntime", precision
        return {t.batch: t for t in timings.timings if (t.name, t.runtime, t.precision) == key}

    floats = {n: timing for n, timing in timed("fp32").items() if timing.device == "cpu"}
    gains = {n: speedup(t.samples_ms, timed("int8")[n].samples_ms) for n, t in floats.items()}
    slow = any(gain.low <= 1 for gain in gains.values())
    return Int8Summary(
        record,
        gains,
        _reasons(record.onnxruntime, timings.host) if slow else [],
        record.onnxruntime.target == "vnni"
        and timings.host.system.endswith("x86_64")
        and not _DOT_PRODUCTS & {*timings.host.flags},
    )


def _reasons(graph: GraphRecord, host: Host) -> list[str]:
    reasons = []
    if host.flags and not _DOT_PRODUCTS & {*host.flags}:
        reasons.append("this CPU has no int8 dot-product instructions (VNNI, AMX or Arm's)")
    if graph.in_float:
        reasons.append(f"{1 - graph.int8_share:.0%} of the MACs stay in float")
    # One conversion on the way in and a few on the way out cannot be avoided.
    if (graph.conversions or 0) > 4:
        reasons.append(f"values are converted to or from float in {graph.conversions} places")
    return reasons or ["its layers are too small to repay the conversions, or the timing is noisy"]
