"""Made-up results, for the tests of what a report says about them."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from pareflow.backends.registry import open_artifact
from pareflow.images.crops import PIXELS, Crops
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.synthetic import made_up_picture
from pareflow.images.transforms import preprocess
from pareflow.measure.host import describe_host
from pareflow.measure.predictions import Predicted
from pareflow.measure.timings import Timing, Timings
from pareflow.models.card import Card, Cost
from pareflow.report.results import Results
from pareflow.report.rows import Row
from pareflow.report.serving import write_serving_folder
from pareflow.tasks.classification import Classification

TINY = Preprocessing(1, (1, 1))


def model(
    name,
    ms,
    lost=0,
    gained=0,
    runtime="onnxruntime",
    noise=0.01,
    transfers=None,
    risk=None,
    preempted=0,
):
    """`name` may end in `:int8`. Its risk goes with what it changes, unless that is given."""
    variant, _, precision = name.partition(":")
    random = np.random.default_rng(list(f"{name}{runtime}".encode()))
    samples = ms * np.exp(random.normal(0, noise, (20, 1)) + np.zeros(3))
    device, whole = ("cuda", (samples + transfers).tolist()) if transfers else ("cpu", None)
    return (
        Timing(
            variant, runtime, precision or "fp32", device, 1, 1, samples.tolist(), whole, preempted
        ),
        lost,
        gained,
        lost + gained if risk is None else risk,
    )


def results(
    folder,
    models,
    count=2000,
    labelled=True,
    source="photos",
    host="desk",
    calibration="others",
    unreadable=(),
    edit=lambda row, ranking, original: None,
    **others,
):
    """The original, which comes first, is wrong on the last quarter."""
    (folder / PIXELS).write_bytes(bytes(3 * count))
    truth, names = np.arange(count)[:, None] % 3, [f"<{n}>.jpg" for n in range(count)]
    labels = truth[:, 0].tolist() if labelled else None
    original = (truth + (np.arange(count)[:, None] >= 0.75 * count)) % 3
    timings = [timing for timing, *_ in models]
    timings = Timings(replace(describe_host(), name=host), timings[0].name, 0, timings)
    rows = []
    for timing, lost, gained, risk in models:
        ranking = original.copy()
        ranking[:lost], ranking[count - gained :] = (truth[:lost] + 2) % 3, truth[count - gained :]
        edit(len(rows), ranking, original)
        quality = Classification().quality(ranking, original.copy(), labels)
        artifact = Predicted(*timing.key, Path("model.onnx"), risk=risk)
        baseline = timings.baseline_of(timing)
        rows.append(Row(artifact, timing, baseline, ranking, quality, Cost(1, 1), 1))
    return Results(
        Card("timm:model", TINY, 3),
        Crops(folder, calibration, TINY, [], None, 0, list(unreadable), 0),
        Crops(folder, source, TINY, names, labels, count, [], 0, ["cat", "dog", "<b>"]),
        timings,
        original,
        rows,
        **others,
    )


def serving_folder(artifact, preprocessing, folder):
    """As the report writes it for a real model."""
    with open_artifact(artifact, 1) as runner:
        (scores,) = runner.run([preprocess(made_up_picture(), preprocessing)[None]])[0]
    name = f"{artifact.variant}:{artifact.precision}"
    shown = results(folder, [model(name, 1, runtime=artifact.runtime)], count=4)
    shown = replace(
        shown,
        card=Card("timm:model", preprocessing, len(scores)),
        evaluation=replace(shown.evaluation, class_names=[]),
    )
    row = replace(shown.rows[0], model=Predicted(**vars(artifact), test_output=scores.tolist()))
    write_serving_folder(row, shown, folder / "served")
    return folder / "served"
