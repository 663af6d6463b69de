"""`pareflow optimize --max-loss 1 --ship estimated --threads 1` beside its peers, at batch 1.

All are timed together, and scored on photographs that none of them has seen.
"""

import argparse
import logging
import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from commands import run_cases, run_pareflow
from peers import PEER_PHOTOGRAPHS, nncfs_graphs, onnx_runtimes_graphs

from pareflow.backends.openvino.runner import float_precisions
from pareflow.images.folders import find_photographs
from pareflow.images.sets import draw_from_folder
from pareflow.measure.config import LatencyConfig
from pareflow.measure.evaluation import Entrant, evaluate_models
from pareflow.measure.latency import time_artifacts
from pareflow.models.artifact import Artifact
from pareflow.models.recommended import unpack
from pareflow.search.finalists import Finalists
from pareflow.tasks.quality import Quality


class Case(NamedTuple):
    source: str
    least_lead: float  # over the best peer


CASES = {
    "clothes": Case("timm:mobilenetv2_100.ra_in1k", 3),
    "resnet50": Case("timm:resnet50.a1_in1k", 1.4),
    "resnet18": Case("timm:resnet18.tv_in1k", 1.25),
    "deit": Case("timm:deit_tiny_patch16_224.fb_in1k", 1.25),
    "mobilenetv3": Case("timm:mobilenetv3_small_100.lamb_in1k", 1),
    "efficientnet": Case("timm:efficientnet_b0.ra_in1k", 1),
}
MAX_LOSS, MINUTES = 1, 15


def linked(source: Path, names: Iterable[str], folder: Path) -> Path:
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to((source / name).resolve())
    return folder


def peers_of(
    original: Artifact, finalists: Finalists, images: Path, folder: Path
) -> list[Artifact]:
    """The float model, and each peer as it runs by default. OpenVINO's is bf16 where it can be."""
    preprocessing = finalists.described[original.variant].card.preprocessing
    drawn = draw_from_folder(images, folder / "drawn", preprocessing, PEER_PHOTOGRAPHS)
    half = "bf16" if "bf16" in float_precisions() else None
    peers = [original, Artifact("OpenVINO", "openvino", half or "fp32", original.file)]
    peers += onnx_runtimes_graphs(original.file, drawn, folder, defaults=False)
    for graph in nncfs_graphs(original.file, drawn, folder):
        peers += [graph, *[replace(graph, precision=f"int8+{half}")] * bool(half)]
    assert peers[-1].variant == "NNCF", "install nncf"
    return [replace(each, shape=original.shape) for each in peers]


def is_within(quality: Quality) -> bool:
    """Give or take one standard error, for a peer as for us."""
    count, _, gained, lost = quality.tally
    return 100 * (lost - gained - math.sqrt(lost + gained)) / count <= MAX_LOSS


def measure(name: str, given: argparse.Namespace, folder: Path) -> bool:
    """Prints a row for each model, and returns whether the targets were met."""
    case, images, classes, options = CASES[name], given.calibration, None, []
    if name == "clothes":
        photographs, trained = given.clothes
        images, judging, unseen = (photographs / each for each in ("train", "validation", "test"))
        classes = str(trained / "classes.txt")
        options = ["--weights", trained / "weights.pt", "--classes", classes]
    else:
        names = find_photographs(given.evaluation)
        judging, unseen = (linked(given.evaluation, names[n::2], folder / f"{n}") for n in (0, 1))
    minutes, gigabytes = run_pareflow(
        *("optimize", case.source, *options, "--images", images, "--evaluation", judging),
        *("--max-loss", MAX_LOSS, "--ship", "estimated", "--threads", 1, "-o", folder / "out"),
    )
    finalists = Finalists(folder / "out/search")
    shipped, proven = (unpack(folder / "out" / each)[0].key for each in ("recommended", "proven"))
    peers = peers_of(finalists.original, finalists, images, folder)
    models = [*peers, *(each for each in finalists.models if each != finalists.original)]
    cards = [
        finalists.described.get(m.variant, finalists.described["original"]).card for m in models
    ]
    entrants = [
        Entrant(m, c.preprocessing, c.class_names) for m, c in zip(models, cards, strict=True)
    ]
    scored = evaluate_models(entrants, unseen, classes, 50_000, "cpu")
    qualities = {model.key: quality for model, quality in zip(models, scored, strict=True)}
    config = LatencyConfig(batch_sizes=[1], threads=1, seconds=1)
    timings = {each.key: each for each in time_artifacts(models, "", config, "cpu").timings}

    eligible = (timings[each.key] for each in peers if is_within(qualities[each.key]))
    best = min(eligible, key=lambda timing: timing.whole_median)
    print(
        f"{name}: {minutes:.1f} minutes, {gigabytes:.1f} GB, top-1 {scored[0].accuracy.value:.1f}"
    )
    roles = {"best peer": best.key, "shipped": shipped, "proven": proven}
    for key, quality in qualities.items():
        assert quality.score
        print(
            f"  {' '.join(key):40} {timings[key].whole_median:7.3f} ms",
            f"{timings[key].speedup_over(timings[peers[0].key]).value:5.2f}× float",
            f"{timings[key].speedup_over(best)} the best peer",
            "change {:+.1f} ({:+.1f} to {:+.1f})".format(*quality.score.change.rounded(1)),
            f"agreement {quality.agreement.value:.1f}",
            ", ".join(role for role in roles if roles[role] == key),
            sep="  ",
            flush=True,
        )
    lead = timings[shipped].speedup_over(best).value
    return lead >= case.least_lead and is_within(qualities[shipped]) and minutes <= 1.1 * MINUTES


if __name__ == "__main__":
    logging.basicConfig(level=logging.ERROR)
    run_cases(__doc__, CASES, measure)
