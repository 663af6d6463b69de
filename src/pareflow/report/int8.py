"""What the report says about each int8 model."""

from typing import NamedTuple

from pareflow.measure.host import Host
from pareflow.measure.timings import Speedup, Timings
from pareflow.quantize.record import GraphRecord, Quantization

_DOT_PRODUCTS = {"avx512_vnni", "avx_vnni", "amx_int8", "asimddp", "i8mm"}


class Int8Gain(NamedTuple):
    gains: dict[int, Speedup]  # over the same variant in float on the CPU, by batch size
    reasons: list[str]  # why that is no gain, at some batch size; empty where it always is one


def int8_gains(variant: str, record: Quantization, timings: Timings) -> dict[str, Int8Gain]:
    """By runtime."""
    speeds = {}
    timed = {(*t.key, t.batch): t for t in timings.timings if t.device == "cpu"}
    for runtime, graph in record.graphs.items():
        gains = {
            batch: timed[variant, runtime, "int8", batch].speedup_over(timing)
            for (*key, batch), timing in timed.items()
            if key == [variant, runtime, "fp32"] and (variant, runtime, "int8", batch) in timed
        }
        if gains:
            slow = any(gain.low <= 1 for gain in gains.values())
            speeds[runtime] = Int8Gain(gains, _reasons(graph, timings.host) if slow else [])
    return speeds


def saturates(record: Quantization, host: Host) -> bool:
    """Whether a file needs VNNI, and this host has none."""
    lacks_vnni = host.system.endswith("x86_64") and not _DOT_PRODUCTS & {*host.flags}
    return lacks_vnni and any(graph.target == "vnni" for graph in record.graphs.values())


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
