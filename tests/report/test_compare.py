from dataclasses import replace

import pytest
from reports import model, results
from typer.testing import CliRunner

from pareflow.cli import app
from pareflow.errors import PareflowError
from pareflow.models.artifact import Artifact
from pareflow.report.tables import write_results_csv


def compare(*arguments):
    result = CliRunner().invoke(app, ["compare", *arguments], catch_exceptions=False)
    return " ".join(result.output.split())


def test_each_host_keeps_its_own_speed_ups(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    absent = [Artifact("light", "tensorrt", "fp16", status="skipped", reason="no GPU")]
    engine = model("light:fp16", 0.25, runtime="tensorrt", noise=0, transfers=0.75)
    for host, ms, others in (("desk", 30, []), ("[b]rack", 7, [engine])):
        (folder := tmp_path / host / "reports").mkdir(parents=True)
        models = [model("dense", ms, noise=0), model("light", ms / 2, 20, noise=0), *others]
        shown = results(tmp_path, models, host=host, absences=[] if others else absent)
        write_results_csv(shown, folder / "results.csv")
    text = compare("desk", "[b]rack/reports/results.csv")
    assert "light onnxruntime fp32 cpu 15.00 ms 2.00× 74.0% cpu 3.50 ms 2.00× 74.0%" in text
    assert "light tensorrt fp16 skipped cuda 1.00 ms 75.0%" in text  # with no original there
    assert "on desk on [b]rack" in text
    assert "The hosts differ" in text
    with pytest.raises(PareflowError, match="timed a batch of 8"):
        compare("desk", "--batch", "8")


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", b"\xff\xfe"])
def test_another_file_is_refused(tmp_path, content):
    (tmp_path / "results.csv").write_bytes(content)
    with pytest.raises(PareflowError, match=r"is not a results\.csv"):
        compare(str(tmp_path))


def test_runs_on_one_host_are_ranked_by_time_though_their_originals_differ(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, side, original, shipped in (("whole", 224, 8.2, 2.05), ("cropped", 160, 2.3, 1.15)):
        models = [model("dense", original, noise=0), model("light", shipped, noise=0)]
        shown = results(tmp_path, models)
        card = shown.card.with_preprocessing({"crop": side})
        write_results_csv(replace(shown, card=card), tmp_path / name)
    text = compare("whole", "cropped")
    assert "cpu 1.15 ms 75.0% cpu 2.05 ms 75.0%" in text
    assert "×" not in text
    assert "The originals differ (160x160 in cropped, 224x224 in whole)" in text
