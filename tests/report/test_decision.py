import json
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import rich
from hypothesis import given, settings
from hypothesis import strategies as st
from reports import model, results

from pareflow.errors import PareflowError
from pareflow.report.comparison import comparison_table, read_results
from pareflow.report.config import ReportConfig
from pareflow.report.decision import Decision
from pareflow.report.page import write_page
from pareflow.report.summary import write_summary
from pareflow.report.tables import write_metrics, write_results_csv
from pareflow.report.terminal import timings_table
from pareflow.report.verdict import verdict_of
from pareflow.tasks.intervals import bounded_change
from pareflow.tasks.quality import Quality

DENSE = model("dense", 10)


def said(shown):
    verdict = verdict_of(shown)
    return " | ".join(
        [verdict.headline, verdict.grounds, *verdict.answers.values(), *verdict.doubts]
    )


def test_the_fastest_within_the_limit_is_shipped(tmp_path):
    models = [DENSE, model("dense:int8", 6, 5, 5), model("light", 8), model("tiny", 1, 900)]
    text = said(results(tmp_path, models))
    assert text.startswith("Ship dense in int8 on onnxruntime | It is 1.6")
    assert "changes top-1 by +0.0 points (-0." in text
    assert "That is proven to be within the limit." in text


def test_a_model_qualifies_by_its_bound_and_the_report_says_how_many_would_settle_it(tmp_path):
    few = results(tmp_path, [DENSE, model("light", 5, 3, 2)], count=400)
    assert few.decision.row.timing.name == "dense"
    assert said(few).startswith("Keep the original for now | The evidence is too thin")
    needed = few.decision.contenders[0].photographs_needed
    assert f"about {needed:,} would settle it" in said(few)
    for count, winner in ((400 * (needed // 800), "dense"), (400 * (needed // 400 + 1), "light")):
        scaled = model("light", 5, 3 * count // 400, 2 * count // 400)
        assert results(tmp_path, [DENSE, scaled], count=count).decision.row.timing.name == winner


def test_341_photographs_prove_a_model_that_changes_no_answer(tmp_path):
    assert results(tmp_path, [DENSE, model("same", 5)], count=341).decision.winner


def test_bold_models_never_cost_a_safe_one(tmp_path):
    borderline = model("light", 5, 19, 10)
    assert -1 < bounded_change(10, 19, 2000).low < -0.9
    bold = [model(f"ruined {n}", ms, 500 + n) for n, ms in enumerate([1, 2, 3, 6, 8])]
    for others in ([], bold):
        assert results(tmp_path, [DENSE, borderline, *others]).decision.row.timing.name == "light"


def test_testing_stops_at_the_first_failure_and_the_report_says_so(tmp_path):
    models = [model("safe", 8), model("unlucky", 6, 25, risk=1), model("lucky", 4, 1, 1, risk=2)]
    shown = results(tmp_path, [DENSE, *models])
    assert [row.timing.name for row in shown.decision.rows.values()] == ["safe", "safe", "lucky"]
    assert "its own bound is within the limit. Testing stopped at unlucky" in said(shown)


@pytest.mark.parametrize(("count", "swapped"), [(280, 0), (341, 0), (650, 0.02), (2000, 0.04)])
def test_a_model_past_the_limit_is_proven_at_most_once_in_twenty(tmp_path, count, swapped):
    """By simulation: a harmless model, then four that each lose a hair over the point."""
    random, (dense, *rows) = (
        np.random.default_rng(0),
        (
            shown := results(
                tmp_path, [DENSE, *(model(f"m{n}", 9 - n, risk=n) for n in range(5))], count=count
            )
        ).rows,
    )
    contenders, before = shown.decision.contenders, np.arange(count) >= count // 4

    @cache
    def contender(number, gained, lost):
        after = before ^ (np.arange(count) < gained) ^ (np.arange(count) >= count - lost)
        quality = Quality(before == after, True, {"top-1": (before, after)})
        return replace(contenders[4 - number], row=replace(rows[number], quality=quality))

    wrong = 0
    for draws in random.multinomial(count, [swapped, swapped + 0.0101, 0], (runs := 4000, 4)):
        tried = [contender(0, 0, 0), *(contender(n + 1, *d[:2]) for n, d in enumerate(draws))]
        decision = Decision(shown.limits, dense, tried[::-1], True, None)
        wrong += len(decision.passed) > 1
    assert wrong / runs <= 0.05
    assert wrong / runs > 0.02 or count < 300  # and it is not needlessly strict


def test_both_answers_are_given_and_ship_picks_either_or_a_name(tmp_path):
    models = [DENSE, model("dense:int8", 6, 1, 1), model("light", 4, 30, 14), model("tiny", 1, 900)]
    for ship, name, standing in (
        ("proven", "dense:int8", "That is proven"),
        ("estimated", "light", "estimated to be within the limit, and not proven"),
        ("tiny", "tiny", "past the limit, but `report.ship` names it"),
        ("dense", "dense:int8", "That is proven"),
        ("dense:fp32", "dense", "Keep the original | `report.ship` names it"),
    ):
        shown = results(tmp_path, models, limits=ReportConfig(ship=ship))
        labels = [row.timing.label for row in shown.decision.rows.values()]
        assert labels == [name, "dense:int8", "light"]
        assert standing in said(shown)
        assert re.search(r"top-1 by -0\.8 points \(-1\.4 to -0\.2\)", said(shown))
    with pytest.raises(PareflowError, match=r"no model 'lite' to ship\. Did you mean 'light'"):
        said(results(tmp_path, models, limits=ReportConfig(ship="lite")))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(lost=st.integers(0, 30), gained=st.integers(0, 6), limit=st.sampled_from([0.25, 0.5, 1]))
def test_a_printed_figure_is_on_the_same_side_of_the_limit(tmp_path_factory, lost, gained, limit):
    limits = ReportConfig(max_accuracy_loss=limit, ship="light")
    models = [DENSE, model("light", 5, lost, gained)]
    shown = results(tmp_path_factory.mktemp("r"), models, count=2013, limits=limits)
    value, low = map(float, re.search(r"by (\S+) points \((\S+) to", said(shown)).groups())
    answers = shown.decision.answers
    assert (low >= -limit, value >= -limit) == (bool(answers["proven"]), bool(answers["estimated"]))


@pytest.mark.parametrize("busy", ["dense", "light", None])
def test_the_mark_of_either_timing_reaches_every_output_with_the_speed_up(tmp_path, capsys, busy):
    models = [model(n, ms, preempted=n == busy) for n, ms in (("dense", 10), ("light", 5))]
    shown, writers = results(tmp_path, models), (write_results_csv, write_metrics, write_summary)
    for write in writers:
        write(shown, tmp_path / write.__name__)
    write_page(shown, tmp_path / "page", None)
    rows = read_results((tmp_path / "write_results_csv").read_bytes(), "")
    rich.print(comparison_table({"run": rows[1:]}, None), timings_table(shown.timings))
    printed = capsys.readouterr().out
    marks = [
        rows[1]["stable"] == "false",
        "ship" in json.loads((tmp_path / "write_metrics").read_text()).get("unstable", ""),
        re.search(r"\*\d\.\d\d×", (tmp_path / "write_summary").read_text()),
        re.search(r"× \(\S+ to \S+, unstable\)", said(shown)),
        re.search(r'2\.\d\d</small><small class="unstable">', (tmp_path / "page").read_text()),
        re.search(r"cpu \*\d", printed),
        re.search(r"\*\d\.\d\d \(", printed),
    ]
    assert list(map(bool, marks)) == [bool(busy)] * len(marks)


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
        ([model("a", 5, 2, 2, noise=0.03), model("b", 5.05, noise=0.03)], "may be as fast"),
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
    assert re.findall(r"\d\.\d+×", (tmp_path / "summary.txt").read_text()) == ["1.00×"]


def test_the_verdict_says_what_the_photographs_leave_out(tmp_path):
    shown = results(
        tmp_path, [DENSE, model("light", 5)], calibration="sample", unreadable=["a.dng"]
    )
    card = replace(shown.card, outputs=10, assumed_normalisation=True, own_crop=(224, 224))
    text = said(replace(shown, card=card, evaluation=replace(shown.evaluation, copies=597)))
    assert text.startswith("On this evidence, ship light")
    for doubt in (
        "only 3 of the model's 10 classes",
        "calibrated on the demonstration photographs",
        "597 evaluation file(s) are copies",
        "left out: sample/a.dng",
        "gets ImageNet's mean and std",
        "runs the original at 1×1, where its source has 224×224",
    ):
        assert doubt in text
