import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import networks
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file

from pareflow.errors import PareflowError
from pareflow.models.card import Cost
from pareflow.models.checkpoint import load_checkpoint, save_checkpoint
from pareflow.models.loading import load_model
from pareflow.models.trust import trusting


def same_scores(model, module):
    with torch.no_grad():
        return torch.equal(model.module(model.example()), module.eval()(model.example()))


def test_a_timm_model_comes_with_its_weights_preprocessing_and_classes():
    model = load_model("timm:resnet18.a1_in1k")
    assert same_scores(model, timm.create_model("resnet18.a1_in1k", pretrained=True))
    assert not model.card.random_weights
    assert (model.card.preprocessing.resize, model.card.preprocessing.interpolation) == (
        235,
        "bicubic",
    )
    assert model.card.class_names[1].startswith("n01443537 goldfish")
    assert model.cost() == Cost(macs=1_814_073_344, params=11_689_512)


def test_torchvision_weights_survive_a_checkpoint(tmp_path, monkeypatch):
    """GoogLeNet is built differently with weights than without. They come from torch's cache."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    cached = (
        tmp_path
        / "hub/checkpoints"
        / torchvision.models.GoogLeNet_Weights.DEFAULT.url.split("/")[-1]
    )
    cached.parent.mkdir(parents=True)
    stand_in = torchvision.models.googlenet(init_weights=False)
    for layer in stand_in.modules():
        if isinstance(layer, torch.nn.Conv2d):  # or the scores would not depend on the input
            torch.nn.init.kaiming_normal_(layer.weight)
    torch.save(stand_in.state_dict(), cached)
    save_checkpoint(load_model("torchvision:googlenet"), tmp_path / "checkpoint")
    reloaded = load_checkpoint(tmp_path / "checkpoint")
    assert same_scores(reloaded, torchvision.models.googlenet(weights="DEFAULT"))


@pytest.mark.parametrize("source", ["timm:resnet18.tv_in1k", "torchvision:squeezenet1_1"])
def test_weights_that_cannot_be_downloaded_are_an_error(source, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "https_proxy": "http://127.0.0.1:9", "no_proxy": ""}
    empty_caches = {"HF_HUB_CACHE": str(tmp_path), "TORCH_HOME": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, "-m", "pareflow", "export", source, "-o", tmp_path / "out"],
        env=os.environ | offline | empty_caches,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert "Could not get the pretrained weights" in result.stderr
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("timm:resnet18.tv_ink1", r"Did you mean 'resnet18\.tv_in1k'"),
        ("torchvision:resnet_18", "Did you mean 'resnet18'"),
        ("torchvision:resnet18.V9", "Choose from: IMAGENET1K_V1"),
        ("tim:resnet18", "Did you mean 'timm'"),
        ("networks:chian", "Did you mean 'chain'"),
        ("networks:block", "Calling networks:block.. failed"),
        ("./zoo/nets.py:build", "not a file: 'zoo.nets:build'"),
        ("networks:one_output", "Return two scores"),
        ("networks:kept_between_calls", "same object each time"),
        ("builtins:dict", "returned dict, not a torch.nn.Module"),
        ("networks:several_outputs", "must return one tensor"),
        ("networks:flattened", "does not run on a batch of shape .2, 3, 224, 224."),
    ],
)
def test_a_bad_source_gets_its_cause(source, message):
    with pytest.raises(PareflowError, match=message):
        load_model(source)


def test_random_weights_are_announced_and_repeatable_and_leave_the_global_seed_alone(caplog):
    state = torch.get_rng_state()
    model = networks.load("chain")
    assert model.card.random_weights
    assert "has random weights" in caplog.text
    assert same_scores(model, networks.load("chain").module)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("plain.pt", torch.save),
        ("plain.safetensors", save_file),
        ("run.pth", lambda weights, file: torch.save({"epoch": 3, "state_dict": weights}, file)),
        (
            "ddp.pt",
            lambda weights, file: torch.save({f"module.{k}": v for k, v in weights.items()}, file),
        ),
    ],
)
def test_own_weights_as_people_save_them(tmp_path, name, save):
    trained = networks.chain()
    save(trained.state_dict(), tmp_path / name)
    model = networks.load("chain", weights=tmp_path / name)
    assert same_scores(model, trained)
    assert not model.card.random_weights


@pytest.mark.parametrize(
    ("source", "build"),
    [
        ("timm:test_resnet", lambda: timm.create_model("test_resnet", num_classes=10)),
        ("torchvision:squeezenet1_1", lambda: torchvision.models.squeezenet1_1(num_classes=10)),
    ],
)
def test_own_weights_may_have_their_own_number_of_classes(tmp_path, source, build):
    trained = build()
    torch.save(trained.state_dict(), tmp_path / "ten.pt")
    save_checkpoint(load_model(source, tmp_path / "ten.pt"), tmp_path)
    model = load_checkpoint(tmp_path)
    assert (model.card.outputs, model.card.class_names) == (10, ())
    assert same_scores(model, trained)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: weights.pop("1.0.bias"), "missing: 1.0.bias"),
        (lambda weights: weights.update(extra=torch.ones(1)), "unexpected: extra"),
        (
            lambda weights: weights.update({"1.0.bias": torch.ones(3)}),
            r"1.0.bias is \[3\], not \[20\]",
        ),
        (lambda weights: weights["1.0.bias"].fill_(torch.nan), "not a number: 1.0.bias"),
        (lambda weights: weights.clear(), "missing: 0.0.weight"),
    ],
)
def test_weights_that_do_not_fit_are_an_error(tmp_path, change, message):
    weights = networks.chain().state_dict()
    change(weights)
    torch.save(weights, tmp_path / "weights.pt")
    with pytest.raises(PareflowError, match=message):
        networks.load("chain", weights=tmp_path / "weights.pt")


def test_pickled_code_is_never_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": MakesAFolder()}, tmp_path / "weights.pt")
    with pytest.raises(PareflowError, match="could run code"):
        networks.load("chain", weights=tmp_path / "weights.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["weights.pt", "weights.safetensors"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04cut short", b"<html>Not found</html>"])
def test_a_file_that_is_not_weights_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(PareflowError, match=f"{name} is not a file of weights"):
        networks.load("chain", weights=tmp_path / name)


def test_checkpoints_of_a_function_that_keeps_its_model_are_separate_models(tmp_path):
    torch.save(networks.chain().state_dict(), tmp_path / "weights.pt")
    model = networks.load("kept_between_calls", weights=tmp_path / "weights.pt")
    save_checkpoint(model, tmp_path / "dense")
    save_checkpoint(networks.prune(model, 0.5), tmp_path / "half")
    dense, half = (load_checkpoint(tmp_path / name, trust=True) for name in ("dense", "half"))
    assert dense.cost().macs > 2 * half.cost().macs


def test_pruned_checkpoints_reload_in_a_new_process(tmp_path):
    names = ["residual", "grouped", "depthwise", "normalised", "shared_layer"]
    pruned = {name: networks.prune(networks.load(name), 0.5) for name in names}
    for name, model in pruned.items():
        save_checkpoint(model, tmp_path / name)
    script = f"""
import pathlib, torch
from pareflow.models.checkpoint import load_checkpoint
for folder in list(pathlib.Path({str(tmp_path)!r}).iterdir()):
    model = load_checkpoint(folder, trust=True)
    torch.save((model.module(model.example()), repr(model.module)), folder / "result.pt")
"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1], check=True)
    for name, model in pruned.items():
        scores, layers = torch.load(tmp_path / name / "result.pt")
        torch.testing.assert_close(scores, model.module(model.example()))
        assert layers == repr(model.module)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stored: stored.update(version=2), "version 2, and this pareflow reads version 1"),
        (
            lambda stored: stored["card"].update(source="networks:residual"),
            "no longer the architecture",
        ),
    ],
)
def test_a_checkpoint_that_does_not_match_is_refused(tmp_path, change, message):
    save_checkpoint(networks.load("chain"), tmp_path)
    stored = json.loads((tmp_path / "model.json").read_text())
    change(stored)
    (tmp_path / "model.json").write_text(json.dumps(stored))
    with pytest.raises(PareflowError, match=message):
        load_checkpoint(tmp_path, trust=True)


@pytest.mark.parametrize(("tag", "rescales"), [("None", False), ("IMAGENET1K_V1", True)])
def test_googlenets_own_weights_need_to_say_whether_it_rescales_its_input(tmp_path, tag, rescales):
    options = {"aux_logits": False, "init_weights": False, "transform_input": rescales}
    trained = torchvision.models.googlenet(num_classes=4, **options)
    for layer in trained.modules():
        if isinstance(layer, torch.nn.Conv2d):  # or the scores would not depend on the input
            torch.nn.init.kaiming_normal_(layer.weight)
    torch.save(trained.state_dict(), weights := tmp_path / "own.pt")
    with pytest.raises(PareflowError, match=rf"transform_input.*torchvision:googlenet\.{tag}"):
        load_model("torchvision:googlenet", weights)
    save_checkpoint(load_model(f"torchvision:googlenet.{tag}", weights, {"crop": 32}), tmp_path)
    assert same_scores(load_checkpoint(tmp_path), trained)


def test_averaged_weights_are_preferred_if_they_are_whole_and_the_choice_is_said(tmp_path, caplog):
    raw, averaged = networks.chain(), networks.chain()
    wrapped = torch.optim.swa_utils.AveragedModel(averaged).state_dict()
    for content, expected, said in (
        ({"state_dict_ema": averaged.state_dict()}, averaged, "'state_dict_ema', not 'state_dict'"),
        ({"model_ema": wrapped}, averaged, "'model_ema', not 'state_dict'"),
        ({"ema": dict(averaged.named_parameters())}, raw, "'state_dict', not 'ema'"),
    ):
        torch.save({"state_dict": raw.state_dict(), **content}, tmp_path / "run.pt")
        assert same_scores(networks.load("chain", weights=tmp_path / "run.pt"), expected)
        assert said in caplog.text


def test_own_weights_with_a_thousand_outputs_are_not_taken_for_imagenets(tmp_path):
    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "own.pt")
    card = load_model("timm:test_resnet", tmp_path / "own.pt").card
    assert (card.outputs, card.class_names) == (1000, ())


def test_a_model_without_a_head_is_no_classifier(tmp_path):
    torch.save(timm.create_model("convnextv2_atto.fcmae").state_dict(), tmp_path / "own.pt")
    with pytest.raises(PareflowError, match="has no classifier: it gives 320 features"):
        load_model("timm:convnextv2_atto.fcmae", tmp_path / "own.pt")


def test_a_functions_default_normalisation_is_recorded_as_assumed():
    assert networks.load("chain").card.assumed_normalisation
    stated = networks.PREPROCESSING | {"mean": [0.5], "std": [0.5]}
    assert not load_model("networks:chain", preprocessing=stated).card.assumed_normalisation


@pytest.mark.parametrize("source", ["networks:chain", "networks:chain.onnx", "os:getcwd"])
def test_no_source_but_a_librarys_loads_without_trust(tmp_path, source):
    model = networks.load("chain")
    save_checkpoint(replace(model, card=replace(model.card, source=source)), tmp_path)
    with trusting("networks:residual"), pytest.raises(PareflowError, match="trust=True"):
        load_checkpoint(tmp_path)


def test_an_image_encoder_is_refused_before_it_is_downloaded():
    with pytest.raises(PareflowError, match="has no classifier: it gives 512 features"):
        load_model("timm:vit_base_patch32_clip_224.openai")
