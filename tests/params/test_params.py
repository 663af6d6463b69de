# ruff: noqa: E501
import shutil
from pathlib import Path

import pytest

from pareflow.errors import PareflowError
from pareflow.flow.settings import read_settings
from pareflow.images.config import PreprocessingConfig
from pareflow.params import Params
from pareflow.params.reference import reference
from pareflow.partition.plan import read_plan
from pareflow.prune.config import FinetuneConfig, PruneConfig, VariantConfig
from pareflow.sections import locate

SHIPPED = Path(__file__).parents[2] / "params.yaml"


@pytest.fixture
def edited(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SHIPPED, "params.yaml")
    shutil.copytree(SHIPPED.with_name("partitions"), "partitions")

    def edit(old, new):
        text = SHIPPED.read_text()
        assert old in text
        Path("params.yaml").write_text(text.replace(old, new, 1))
        return read_settings().params

    return edit


def test_the_shipped_values_are_the_defaults():
    shipped = read_settings(SHIPPED).params
    required = {
        "model": {"source": shipped.model.source},
        "prune": {"variants": shipped.prune.variants},
        "quantize": {"variants": shipped.quantize.variants},
        "engine": {"variants": shipped.engine.variants},
        "paddle": {"variants": shipped.paddle.variants},
        "partition": {"variants": shipped.partition.variants, "plans": shipped.partition.plans},
    }
    assert Params.model_validate(required) == shipped


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("min_channels", "min_chanels", "prune.min_chanels: unknown key. Did you mean 'min_channels'?"),
        ("\nlatency:", "\nlatancy:", "latancy: unknown key. Did you mean 'latency'?"),
        ("{ratio: 0.5,", "{ration: 0.5,", "prune.variants.half.ration: unknown key. Did you mean 'ratio'?"),
        ("seconds: 2", "zzz: 2", "latency.zzz: unknown key. Choose from: batch_sizes, threads, seconds."),
        ("preprocessing: {}", "preprocessing: {corp: 3}", "model.preprocessing.corp: unknown key. Did you mean 'crop'?"),
        ("ratio: 0.5", "ratio: 1.5", "prune.variants.half.ratio: 1.5 is too large. The nearest valid value is 0.99."),
        ("ratio: 0.5", "ratio: -1", "prune.variants.half.ratio: -1 is too small. The nearest valid value is 0."),
        ("ratio: 0.5", "ratio: 50%", 'prune.variants.half.ratio: "50%" is not a number. Did you mean 0.5?'),
        ("ratio: 0.5", "ratio: .nan", "prune.variants.half.ratio: NaN is not a number."),
        ("ratio: 0.5", "ratio: true", "prune.variants.half.ratio: true is not a number."),
        ("min_channels: 2", "min_channels: 2.2", "prune.min_channels: 2.2 is not a whole number. Did you mean 2?"),
        ("[1, 8]", "4", "latency.batch_sizes: 4 is not a list, in [brackets]. Did you mean [4]?"),
        ("[1, 8]", "[1, 0]", "latency.batch_sizes: 0 is too small. The nearest valid value is 1."),
        ("[1, 8]", "[1, 1]", "latency.batch_sizes: lists a value twice. Use [1]."),
        ("[1, 8]", "[]", "latency.batch_sizes: is empty. Give at least one."),
        ("device: auto", "device: cude", "measure.device: \"cude\" is not a choice. Did you mean 'cuda'?"),
        ("[onnxruntime, openvino, torch]", "[pytorch]", "measure.runtimes: \"pytorch\" is not a choice. Did you mean 'torch'?"),
        ("evaluation: sample", "evaluation: smaple", "data.evaluation: 'smaple' is not sample, imagenette or a folder. Did you mean 'sample'?"),
        ("weights: null", "weights: params.yml", "model.weights: there is no file 'params.yml'. Did you mean 'params.yaml'?"),
        ("timm:resnet18.tv_in1k", "resnet18", "Did you mean 'timm:resnet18'?"),
        ("preprocessing: {}", "preprocessing: {mean: [127.5]}", "model.preprocessing.mean: is on the 0–1 scale. Use [0.5]."),
        ("preprocessing: {}", "preprocessing: {crop: 0}", "model.preprocessing.crop: 0 is too small. The nearest valid value is 1."),
        ("{macs: 0.75}", "{}", "prune.variants.light: give exactly one of ratio, macs and speedup, or"),
        ("{macs: 0.75}", "{macs: 0.75, ratio: 0}", "give exactly one of"),
        ("{macs: 0.75}", "{macs: 75}", "prune.variants.light.macs: 75 is too large. The nearest valid value is 1."),
        ("{macs: 0.75}", "{speedup: 0.5}", "0.5 is too small. The nearest valid value is 1.01."),
        ("{macs: 0.75}", "{macs: 0.75, repair: none}", "always refit"),
        ("{macs: 0.75}", "{macs: 0.75, batch: 8}", "say how speedup is measured"),
        ("{macs: 0.75}", "{macs: 0.75, finetune: {epoch: 3}}", "prune.variants.light.finetune.epoch: unknown key. Did you mean 'epochs'?"),
        ("{ratio: 0}", "{ratio: 0, finetune: true}", "Remove `finetune`"),
        ("half:", "r0.5:", "Use 'r0_5'."),
        ("half:", "\"a'; rm x\":", "Use 'a__ rm x'."),
        ("half:", "50:", 'prune.variants.50: 50 is not text. Did you mean "50", in quotes?'),
        ("half:", "original:", "'original' means the unpruned model"),
        ("half:", "Dense:", "differ only in case"),
        ("half:", "dense:", 'duplicate key "dense"'),
        ("  seed: 0", "\tseed: 0", "params.yaml, line 16"),
    ],
)  # fmt: skip
def test_a_mistake_is_one_line_with_the_key_and_the_nearest_choice(edited, old, new, message):
    with pytest.raises(PareflowError) as error:
        edited(old, new)
    assert message in str(error.value)
    assert len(str(error.value).splitlines()) <= 2


def test_numbers_are_read_as_dvc_reads_them(edited):
    assert edited("ratio: 0.5", "ratio: 1e-1").prune.variants["half"].ratio == 0.1


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    file = tmp_path / "params.yaml"
    file.write_text(SHIPPED.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert read_settings(file) == read_settings(SHIPPED)
    for encoding in ("utf-16", "cp1252"):
        file.write_text(f"{SHIPPED.read_text()}# café", encoding=encoding)
        with pytest.raises(PareflowError, match="Save it as UTF-8"):
            read_settings(file)


def test_an_experiment_takes_folders_from_the_real_workspace(tmp_path, monkeypatch):
    for root in ("real", "copy"):
        (tmp_path / root / "photos").mkdir(parents=True)
        (tmp_path / root / "classes.txt").write_text(root)
    monkeypatch.chdir(tmp_path / "copy")
    monkeypatch.setenv("DVC_ROOT", str(tmp_path / "real"))
    assert locate("photos") == tmp_path / "real/photos"
    assert locate("classes.txt").read_text() == "copy"


def test_preprocessing_on_the_command_line():
    parsed = PreprocessingConfig.parse("{crop: 160, channels: bgr}")
    assert (parsed.crop, parsed.channels) == (160, "bgr")
    with pytest.raises(PareflowError, match=r"chanels: unknown key\. Did you mean 'channels'"):
        PreprocessingConfig.parse("{chanels: bgr}")


def test_a_variant_becomes_the_config_that_python_gives():
    variant = VariantConfig.parse("{macs: 0.5, finetune: true}")
    assert PruneConfig.of(variant, min_channels=2) == PruneConfig(
        macs=0.5, finetune=FinetuneConfig()
    )


def test_the_reference_is_the_one_that_the_code_gives():
    assert SHIPPED.with_name("docs").joinpath("parameters.md").read_text() == reference(), (
        "make docs"
    )


@pytest.mark.parametrize(
    "text",
    [
        "a: " + "[" * 5000,
        "a: &a [*a]",
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
        "#" * 2**21,
    ],
    ids=["deep", "endless", "multiplying", "large"],
)
def test_yaml_past_a_limit_is_refused_before_it_is_built(tmp_path, text):
    (file := tmp_path / "params.yaml").write_text(text)
    for read in (read_settings, read_plan):
        with pytest.raises(PareflowError, match="the limit"):
            read(file)
