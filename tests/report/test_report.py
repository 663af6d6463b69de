import csv
import json
import re
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from reports import TINY, model, results

from pareflow.images.crops import Crops
from pareflow.measure.host import describe_host
from pareflow.measure.scoring import predict
from pareflow.measure.timings import Timing, Timings
from pareflow.models.recommended import unpack
from pareflow.prune.record import Epoch, LayerChange, PruningRecord
from pareflow.quantize.record import GraphRecord, LayerRecord, Quantization
from pareflow.report.folder import write_report
from pareflow.report.page import write_page
from pareflow.report.tables import write_metrics, write_results_csv
from pareflow.tasks.classification import Classification


def plain(folder, names, **others):
    return results(folder, [model(name, 1, noise=0.5) for name in names], count=4, **others)


def test_scores_count_the_right_photographs():
    original = np.array([[0, 1, 2, 3, 4], [1, 0, 2, 3, 4], [5, 4, 3, 2, 1], [0, 1, 2, 3, 4]])
    variant = np.array([[0, 1, 2, 3, 4], [0, 2, 3, 4, 1], [5, 4, 3, 2, 1], [1, 0, 2, 3, 5]])
    labels = [0, 1, 0, 5]
    row = Classification().quality(variant, original, labels)
    top1, top5 = row.scores.values()
    assert (top1.value.value, top1.change.value) == (25, -25)
    assert (top5.value.value, top5.change.value) == (75, 25)
    assert (row.agreement.value, row.tally) == (50, (4, 2, 0, 1))
    assert Classification().quality(variant, original, None).score is None


def test_nan_scores_are_never_right_and_never_agree(tmp_path):
    class Broken:
        def run(self, inputs):
            return [np.full((len(inputs[0]), 6), np.nan)]

    (tmp_path / "crops.bgr").write_bytes(bytes(6))
    ranking = predict(
        Broken(), Crops(tmp_path, "", TINY, ["a", "b"], [0, 0], 2, [], 0), Classification()
    )
    row = Classification().quality(ranking, ranking, [0, 0])
    assert row.scores["top-5"].value.value == row.agreement.value == 0


@pytest.mark.parametrize("variants", [1, 3, 4, 7, 20])
def test_metrics_fit_a_terminal_and_name_the_host(tmp_path, variants):
    names = ["dense", "host", *map(str, range(variants - 1))]
    write_metrics(plain(tmp_path, names), tmp_path / "metrics.json")
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    first = [metrics.pop(key) for key in ("host", "ship", "ms", "speedup", "top1", "unstable")]
    assert first[::4] == ["desk", 75]
    assert list(metrics) == ["host:", *names[2:]][:5]
    assert all(measures.keys() == {"speedup", "top1"} for measures in metrics.values())


def test_users_text_stays_text(tmp_path):
    texts = {"source": "<b>x</b>", "host": "=1+1", "unreadable": ["<img src=x>.jpg"]}
    hostile = plain(tmp_path, ["_软件 a"], **texts)
    write_page(hostile, tmp_path / "index.html", tmp_path)
    write_results_csv(hostile, tmp_path / "results.csv")
    page = (tmp_path / "index.html").read_text()
    assert "&lt;b&gt;x&lt;/b&gt;" in page
    assert "&lt;img src=x&gt;.jpg" in page
    assert "_软件 a</text>" in page
    (row,) = csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
    assert (row["variant"], row["host"]) == ("_软件 a", "'=1+1")


@pytest.mark.parametrize(("source", "warned"), [("sample", True), ("photos", False)])
def test_the_page_flags_demonstration_data_and_unstable_timings(tmp_path, source, warned):
    write_page(plain(tmp_path, ["dense"], source=source), tmp_path / "index.html", tmp_path)
    page = (tmp_path / "index.html").read_text()
    assert ("demonstration data" in page.partition("</section>")[0]) == warned
    assert ("Point <code>data</code> in" in page) == warned
    assert '<small class="unstable">' in page


def test_a_variant_with_a_smaller_input_is_shipped_with_its_own_preprocessing(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").touch()
    found = results(tmp_path, [model("dense", 2), model("small", 1)])
    card = found.card.with_preprocessing({"crop": 16, "resize": 18})
    small = replace(card, preprocessing=card.preprocessing.scaled_to((8, 8)))
    (reports := tmp_path / "reports").mkdir()
    write_report(replace(found, card=card, cards={"small": small}), reports, tmp_path)
    shipped, preprocessing, _ = unpack(reports / "recommended")
    assert (shipped.variant, preprocessing.resize, preprocessing.crop) == ("small", 9, (8, 8))


def test_the_page_shows_each_layer_before_and_after_and_the_learning_curves(tmp_path):
    epochs = [Epoch(0, 0, 0, None, 0.9, 50), Epoch(1, 3, 1, 1, 0.4, 75), Epoch(2, 5, 1, 1, 0.5, 80)]
    records = {
        "dense": PruningRecord([]),
        "fixed": PruningRecord([LayerChange("stem", 64, 64, None, None, None, True)]),
        "light": PruningRecord([LayerChange("stem", 64, 48, "spatial", 32, 0.0125, False)], epochs),
    }
    write_page(plain(tmp_path, records, records=records), tmp_path / "index.html", tmp_path)
    page = (tmp_path / "index.html").read_text().partition("<h2>Layers")[2]
    text = " ".join(re.sub("<[^>]*>", " ", page).split())
    assert "fixed light stem 12.50 64 64, cannot shrink 48, rank 32 (k×1, 1×k)" in text
    assert "Epochs: 2, of 4.0 s each. Epoch 1 was kept" in text
    assert "validation</text>" in page


@pytest.mark.parametrize(
    ("int8_ms", "flags", "target", "said"),
    [
        (0.5, ["avx2"], "portable", []),
        (2, ["avx2"], "portable", ["no faster", "no int8 dot-product", "25% of the MACs stay"]),
        (2, ["avx_vnni"], "vnni", ["no faster", "25% of the MACs stay"]),
        (0.5, ["avx2"], "vnni", ["saturate here"]),
    ],
)
def test_the_page_says_when_int8_is_no_gain_and_why(tmp_path, int8_ms, flags, target, said):
    layers = [LayerRecord("<stem>", 1, "sensitive", 0.3, 9.0), LayerRecord("fc", 3, None, 0.01, 0)]
    graph = GraphRecord(target, 0.5, 9, 99, False, 1, 2, layers)
    timings = [
        Timing("dense", "onnxruntime", precision, "cpu", 1, 1, [[ms], [1.01 * ms]])
        for precision, ms in {"fp32": 1, "int8": int8_ms}.items()
    ]
    host = replace(describe_host(), system="Linux x86_64", flags=flags)
    shown = replace(
        plain(tmp_path, ["dense"]),
        timings=Timings(host, "dense", 0, timings),
        quantizations={
            "dense": Quantization(1, 24, {"onnxruntime": graph, "tensorrt": graph}, {}, "", 0)
        },
    )
    write_page(shown, tmp_path / "index.html", tmp_path)
    page = " ".join((tmp_path / "index.html").read_text().split())
    phrases = "no faster", "no int8 dot-product", "25% of the MACs stay", "saturate here"
    assert [phrase for phrase in phrases if phrase in page] == said
    assert "&lt;stem&gt;" in page


def test_every_photograph_is_scored_in_a_batch_of_the_size_asked_for(tmp_path):
    class Echo:
        def run(self, inputs):
            assert len(inputs[0]) == 4
            return [inputs[0].reshape(4, 3)]

    (tmp_path / "crops.bgr").write_bytes(bytes([0, 0, 255] * 4 + [255, 0, 0]))
    ranking = predict(
        Echo(), Crops(tmp_path, "", TINY, [""] * 5, None, 5, [], 0), Classification(), 4
    )
    assert ranking[:, 0].tolist() == [0, 0, 0, 0, 2]


def test_scoring_holds_five_classes_a_photograph_and_not_all(tmp_path):
    class Wide:
        def run(self, inputs):
            return [np.zeros((len(inputs[0]), 21_000), np.float32)]

    (tmp_path / "crops.bgr").write_bytes(bytes(3 * 500))
    tracemalloc.start()
    predict(Wide(), Crops(tmp_path, "", TINY, [""] * 500, None, 500, [], 0), Classification())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * 21_000 * 8 / 8
