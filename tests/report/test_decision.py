import json
import re
from dataclasses import replace

import numpy as np
import pytest
from reports import model, results

from pareflow.report.comparison import read_results
from pareflow.report.config import ReportConfig
from pareflow.report.page import write_page
from pareflow.report.summary import write_summary
from pareflow.report.tables import write_metrics, write_results_csv
from pareflow.report.verdict import verdict_of
from pareflow.tasks.intervals import change_of

DENSE = model("dense", 10)


def said(shown):
    verdict = verdict_of(shown)
    return " | ".join([verdict.headline, verdict.grounds, *verdict.doubts])


def test_the_fastest_within_the_limit_is_shipped(tmp_path):
    models = [DENSE, model("dense:int8", 6, 5, 5), model("light", 8), model("tiny", 1, 900)]
    text = said(results(tmp_path, models))
    assert text.startswith("Ship dense in int8 on onnxruntime | It is 1.6")
    assert "changes top-1 by +0.0 points (-0." in text
    assert text.endswith("allowing for 3 models compared.")


def test_a_model_qualifies_by_its_bound_and_the_report_says_how_many_would_settle_it(tmp_path):
    few = results(tmp_path, [DENSE, model("light", 5, 3, 2)], count=400)
    assert few.decision.row.timing.name == "dense"
    assert said(few).startswith("Keep the original for now | The evidence is too thin")
    needed = few.decision.contenders[0].photographs_needed
    assert f"about {needed:,} would settle it" in said(few)
    for count, winner in ((400 * (needed // 800), "dense"), (400 * (needed // 400 + 1), "light")):
        scaled = model("light", 5, 3 * count // 400, 2 * count // 400)
        assert results(tmp_path, [DENSE, scaled], count=count).decision.row.timing.name == winner


def test_more_models_compared_means_a_stricter_bound(tmp_path):
    borderline = model("light", 5, 18, 10)
    assert -1 < change_of(10, 18, 2000).low < -0.9
    assert results(tmp_path, [DENSE, borderline]).decision.winner
    others = [model(f"ruined {n}", 2, 500 + n) for n in range(5)]
    assert not results(tmp_path, [DENSE, borderline, *others]).decision.winner


def test_a_model_past_the_limit_is_seldom_shipped_however_many_try(tmp_path):
    random, shipped = np.random.default_rng(0), 0
    for _ in range(20):
        counts = random.multinomial(600, [0.03, 0.019, 0.951], 4)  # 1.1 points lost
        models = [model(f"m{n}", 5, lost, gained) for n, (lost, gained, _) in enumerate(counts)]
        shipped += bool(results(tmp_path, [DENSE, *models], count=600).decision.winner)
    assert shipped <= 1


@pytest.mark.parametrize(("least", "winner"), [(95, "light"), (99, "dense")])
def test_without_labels_agreement_decides(tmp_path, least, winner):
    shown = results(
        tmp_path,
        [DENSE, model("light", 5, 40)],
        labelled=False,
        limits=ReportConfig(min_agreement=least),
    )
    assert shown.decision.row.timing.name == winner
    assert "Without labels" in said(shown)


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([model("slow", 12)], "Keep the original | Nothing measured here beats"),
        ([model("tiny", 1, 900)], "every faster model loses too much"),
        ([model("same", 9.5, noise=0.3)], "The timings overlap: same in fp32"),
        ([model("a", 5, noise=0.1), model("b", 5.01, noise=0.1)], "may be as fast"),
        ([model("light", 5, 30, 6)], "probably past the limit"),
    ],
)
def test_it_says_when_nothing_wins_or_the_evidence_is_thin(tmp_path, others, expected):
    assert expected in said(results(tmp_path, [DENSE, *others]))


def test_against_an_original_at_chance_agreement_decides(tmp_path):
    def always_wrong(row, ranking, original):
        if row == 0:
            original[:] = ranking[:] = (np.arange(2000)[:, None] + 1) % 3

    shown = results(tmp_path, [DENSE, model("tiny", 1, 2000)], edit=always_wrong)
    assert shown.decision.winner is None
    assert "The original's top-1 is only 0.0%" in said(shown)


def test_a_model_that_gives_nan_never_wins(tmp_path):
    def one_nan(row, ranking, original):
        ranking[-1] = -1 if row else ranking[-1]

    assert results(tmp_path, [DENSE, model("half", 1)]).decision.winner
    shown = results(tmp_path, [DENSE, model("half", 1)], edit=one_nan)
    assert shown.decision.winner is None


def test_a_limit_of_zero_cannot_be_shown(tmp_path):
    shown = results(tmp_path, [DENSE, model("same", 5)], limits=ReportConfig(max_accuracy_loss=0))
    assert "no number of them would show" in said(shown)


def test_demonstration_data_gives_no_plain_order_to_ship(tmp_path):
    text = said(results(tmp_path, [DENSE, model("light", 5)], source="sample"))
    assert text.startswith("On this evidence, ship light")
    assert "This is demonstration data" in text


def test_the_original_is_taken_at_its_fastest_and_a_gpu_with_its_transfers(tmp_path):
    engine = model("dense:fp16", 1, runtime="tensorrt", transfers=8)
    models = [DENSE, model("dense", 7, runtime="torch"), model("light", 8), engine]
    assert results(tmp_path, models).decision.row.timing.title == "dense in fp32 on torch"


def test_a_speed_up_is_over_the_original_on_the_same_device(tmp_path):
    """A model that came as a file, with ONNX Runtime on the CPU and engines on the GPU."""
    dense, light = (
        model(name, ms, runtime="tensorrt", transfers=0.1)
        for name, ms in (("dense", 0.93), ("light", 0.9))
    )
    shown = results(tmp_path, [model("dense", 25.75), dense, light])
    assert re.search(r"It is 1\.03× .* as the original in tensorrt on the GPU at", said(shown))
    write_results_csv(shown, tmp_path / "results.csv")
    write_metrics(shown, tmp_path / "metrics.json")
    write_summary(shown, tmp_path / "summary.txt")
    rows = read_results((tmp_path / "results.csv").read_bytes(), "")
    assert [round(float(row["overall_speedup"]), 2) for row in rows] == [1, 1, 1.03]
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert (metrics["ship"], metrics["speedup"]) == ("light tensorrt cuda", 1.03)
    assert re.search(r"tensorrt +cuda +\S+ +1\.03×", (tmp_path / "summary.txt").read_text())


def test_with_no_original_on_its_device_a_model_gets_its_time_and_no_speed_up(tmp_path):
    shown = results(tmp_path, [DENSE, model("light", 0.9, runtime="tensorrt", transfers=0.1)])
    assert re.search(r"takes \S+ ms on the GPU, against \S+ ms for .* on the CPU", said(shown))
    assert (shown.rows[1].speedup, shown.gain(shown.rows[1])) == (None, None)
    write_page(shown, tmp_path / "index.html", tmp_path)
    write_results_csv(shown, tmp_path / "results.csv")
    write_summary(shown, tmp_path / "summary.txt")
    assert "no original on cuda" in (tmp_path / "index.html").read_text()
    assert read_results((tmp_path / "results.csv").read_bytes(), "")[1]["overall_speedup"] == ""
    assert (tmp_path / "summary.txt").read_text().count("×") == 1


def test_the_verdict_says_what_the_photographs_leave_out(tmp_path):
    shown = results(
        tmp_path, [DENSE, model("light", 5)], calibration="sample", unreadable=["a.dng"]
    )
    card = replace(shown.card, outputs=10, assumed_normalisation=True)
    text = said(replace(shown, card=card, evaluation=replace(shown.evaluation, copies=597)))
    assert text.startswith("On this evidence, ship light")
    for doubt in (
        "only 3 of the model's 10 classes",
        "calibrated on the demonstration photographs",
        "597 evaluation file(s) are copies",
        "left out: sample/a.dng",
        "gets ImageNet's mean and std",
    ):
        assert doubt in text
