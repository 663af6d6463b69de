"""PaddleSlim's options and dl-benchmark's XML. Neither needs Paddle."""

import re
from pathlib import Path

import pytest

from pareflow.backends.paddle.config import PaddleConfig
from pareflow.backends.paddle.dl_benchmark import read_jobs
from pareflow.cli.paddle_inputs import quantize_configs
from pareflow.errors import PareflowError
from pareflow.images.preprocessing import Preprocessing
from pareflow.params import PaddleParams

ENTRY = """<Config>
  <Model>
    <Name>net</Name><PathPrefix>models/other</PathPrefix><ModelDir>models</ModelDir>
    <ModelFileName>net.pdmodel</ModelFileName><ParamsFileName>weights.pdiparams</ParamsFileName>
  </Model>
  <Dataset>
    <Name>photos</Name><Path>фото</Path>
    <Mean>[127.5, 51, 25.5]</Mean><Std>[51, 51, 51]</Std><ChannelSwap>[2, 1, 0]</ChannelSwap>
    <BatchSize>2</BatchSize><BatchNum>3</BatchNum><ResizeResolution>[300, 256]</ResizeResolution>
  </Dataset>
  <QuantizationParameters>
    <InputShape>[3, 224, 224]</InputShape><InputName>x</InputName>
    <SaveDir>out</SaveDir><Algorithm>KL</Algorithm>
  </QuantizationParameters>
</Config>"""


@pytest.fixture
def read(tmp_path):
    def edited(encoding="utf-8", prolog="", text=ENTRY, **tags):
        for tag, value in tags.items():
            text = re.sub(f"(?<=<{tag}>).*?(?=</{tag}>)", value.replace("\\", r"\\"), text)
        whole = f"{prolog}<QuantizationConfigs>{text}</QuantizationConfigs>"
        (tmp_path / "c.xml").write_text(whole, encoding, newline="\r\n")
        return read_jobs(tmp_path / "c.xml", PaddleConfig())[0]

    return edited


def test_a_whole_entry(read):
    config = read()
    assert config.model == (Path("models/net.pdmodel"), Path("models/weights.pdiparams"))
    assert (config.images, config.output) == (Path("фото"), Path("out"))
    assert config.options == PaddleConfig(algo="KL", batch_size=2, batch_nums=3)
    assert Preprocessing().updated(config.preprocessing) == Preprocessing(
        (256, 300), (224, 224), channels="rgb", mean=(0.5, 0.2, 0.1), std=(0.2, 0.2, 0.2)
    )


@pytest.mark.parametrize(
    "same",
    [
        {"Mean": "127.5, 51, 25.5"},
        {"Mean": "\n 127.5 51 25.5\n"},
        {"Mean": "(1.275e2,51.,25.5,)"},
        {"InputShape": "[-1, 3, 224, 224]"},
        {"Algorithm": " kl "},
        {"ModelDir": ".\\models\\"},
        {"encoding": "utf-8-sig"},
        {"encoding": "utf-16"},
        {"encoding": "cp1251", "prolog": '<?xml version="1.0" encoding="windows-1251"?>'},
    ],
)
def test_other_ways_of_writing_it_read_the_same(read, same):
    assert read(**same) == read()


def test_empty_tags_mean_the_defaults(read):
    tags = "Mean Std ChannelSwap BatchSize BatchNum ResizeResolution Algorithm ModelFileName"
    config = read(**dict.fromkeys([*tags.split(), "ParamsFileName", "InputName"], ""))
    assert config.model == (Path("models/other.pdmodel"), Path("models/other.pdiparams"))
    assert config.options == PaddleConfig()
    assert Preprocessing().updated(config.preprocessing) == Preprocessing(
        (224, 224), (224, 224), channels="bgr", mean=(0,), std=(1,)
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"ChannelSwap": "[2, 0, 1]"},
            r"Config 1: <ChannelSwap> \[2, 0, 1\] is not a colour order",
        ),
        ({"Mean": "__import__('os').getpid()"}, "must be 1 or 3 number"),
        ({"Mean": "127,5 51,0 25,5"}, "must be 1 or 3 number"),
        ({"Std": "[1e999]"}, "must be 1 or 3 number"),
        ({"Std": "[0.229, 0.224, 0.225]"}, "0–255 scale"),
        ({"BatchSize": "2.5"}, "BatchSize: 2.5 is not a whole number"),
        ({"ResizeResolution": "100"}, "does not fit"),
        ({"InputShape": "[5, 224, 224]"}, "is not of the form"),
        ({"Algorithm": "hsit"}, "Did you mean 'hist'"),
        ({"SaveDir": ""}, "<SaveDir> is empty"),
        ({"text": ENTRY.replace("Mean>", "Maen>")}, "Did you mean 'Mean'"),
        ({"Mean": "1</Mean><Mean>2"}, "must be given once"),
        ({"Path": "a & b"}, "not valid XML"),
        ({"prolog": '<!DOCTYPE x [<!ENTITY a "b">]>'}, "no DOCTYPE"),
        ({"Path": "x" * 2**20}, "over 1 MB"),
    ],
)
def test_mistakes_are_named(read, change, message):
    with pytest.raises(PareflowError, match=message):
        read(**change)


def test_entries_that_would_overwrite_each_other_are_refused(tmp_path):
    (tmp_path / "c.xml").write_text(f"<QuantizationConfigs>{ENTRY * 2}</QuantizationConfigs>")
    with pytest.raises(PareflowError, match="the same <SaveDir>"):
        quantize_configs(tmp_path / "c.xml", PaddleConfig())


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"algo": "min_max"}, "leaves the model in float"),
        ({"round_type": "adaround"}, "at chance"),
        ({"bias_correction": True}, "ignores bias_correction"),
        ({"bias_correction": True, "onnx_format": False}, "far worse"),
        ({"hist_percent": 0.999}, "ignores hist_percent"),
        ({"algo": "hist", "hist_percent": 99.9}, "is a share"),
        ({"batch_size": 0}, "from 1 to 256"),
    ],
)
def test_what_paddleslim_ignores_or_breaks_is_refused_before_any_work(options, reason):
    with pytest.raises(ValueError, match=reason):
        PaddleParams(variants=[], **options)
