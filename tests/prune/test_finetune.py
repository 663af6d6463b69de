import os
import signal
from dataclasses import replace
from types import SimpleNamespace

import networks
import photographs
import pytest
import torch

from pareflow.errors import PareflowError
from pareflow.images.crops import Crops
from pareflow.images.preprocessing import Preprocessing
from pareflow.prune.config import FinetuneConfig, PruneConfig
from pareflow.prune.finetuning import lessons, loop, resume
from pareflow.prune.finetuning.loop import finetune
from pareflow.prune.finetuning.schedule import learning_rate
from pareflow.prune.shrinking import shrink
from pareflow.prune.variant import make_variant

SETTINGS = FinetuneConfig(epochs=4, batch_size=8, learning_rate=0.05, device="cpu")


@pytest.fixture(scope="module")
def calibration(tmp_path_factory):
    return photographs.textures(tmp_path_factory.mktemp("crops"), 32, Preprocessing(18, (16, 16)))


def tuned(calibration, state, **changes):
    variant = PruneConfig(ratio=0.5, repair="none", finetune=SETTINGS.model_copy(update=changes))
    return make_variant(networks.load("residual"), variant, calibration, state)


def before_each_step(monkeypatch, action):
    real = loop._Trainer.train

    def train(trainer, step, rate):
        action(step)
        return real(trainer, step, rate)

    monkeypatch.setattr(loop._Trainer, "train", train)


def test_the_rate_warms_up_and_then_falls_to_nothing():
    rates = [learning_rate(1, share) for share in (0, 0.025, 0.05, 0.525, 1)]
    assert rates == pytest.approx([0, 0.5, 1, 0.5, 0])


def test_it_learns_and_never_trains_on_what_it_validates_on(calibration, tmp_path, monkeypatch):
    read, real = [], Crops.pixels
    monkeypatch.setattr(Crops, "pixels", lambda crops, n: (read.append(n), real(crops, n))[1])
    student, teacher = networks.prune(networks.load("residual"), 0.5), networks.load("residual")
    epochs = finetune(student, teacher, calibration, SETTINGS.updated(epochs=12), 0, tmp_path)
    assert [epoch.epoch for epoch in epochs] == list(range(13))
    assert epochs[-1].validation_loss < epochs[0].validation_loss / 2
    assert all(epoch.seconds > 0 for epoch in epochs)
    fit, check = calibration.holdout
    assert (read[: len(check)], set(read[len(check) :])) == (check, set(fit))


@pytest.mark.parametrize("tells_sides", [False, True])
def test_pictures_are_mirrored_unless_the_teacher_tells_left_from_right(
    calibration, tmp_path, monkeypatch, tells_sides
):
    def wiring(m, x):
        left, right = (half.mean((1, 2, 3))[:, None] for half in x.chunk(2, 3))
        score = left - right if tells_sides else left + right
        return m.head(score * torch.ones(1, 4))

    seen, real = set(), lessons.warped
    monkeypatch.setattr(
        lessons, "warped", lambda *given, mirrors: (seen.add(mirrors), real(*given, mirrors))[1]
    )
    head = torch.nn.Linear(4, networks.CLASSES, bias=False)
    teacher = networks.classifier(networks.Wired(wiring, head=head))
    finetune(teacher.copy(), teacher, calibration, SETTINGS.updated(epochs=1), 0, tmp_path)
    assert seen == {not tells_sides}


def test_minutes_end_it_and_an_interruption_does_not_start_them_again(
    calibration, tmp_path, monkeypatch
):
    steps = []  # each takes a second, by the only clock that fine-tuning reads
    for module in (loop, resume):
        monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: len(steps)))

    def step(number):
        steps.append(number)
        if len(steps) == 8:
            os.kill(os.getpid(), signal.SIGINT)

    before_each_step(monkeypatch, step)
    config = PruneConfig(size=8, finetune=FinetuneConfig(minutes=0.4, batch_size=8))
    with pytest.raises(KeyboardInterrupt):
        make_variant(networks.load("residual"), config, calibration, tmp_path)
    model, record = make_variant(networks.load("residual"), config, calibration, tmp_path)
    assert steps == list(range(24))
    assert [epoch.seconds for epoch in record.epochs] == [0, 6, 6, 6, 6]
    assert record.best_epoch.validation_loss < record.epochs[0].validation_loss
    assert model.card.preprocessing.crop == (8, 8)


def test_labels_pull_the_model_towards_them(calibration, tmp_path):
    def chance_of_class_3(crops, folder):
        model, _ = tuned(crops, tmp_path / folder, epochs=15)
        return model.module(model.example(8)).softmax(1)[:, 3].mean()

    labelled = replace(calibration, labels=[3] * len(calibration))
    assert chance_of_class_3(labelled, "with") > chance_of_class_3(calibration, "without") + 0.03


def test_training_that_only_harms_stops_early_and_keeps_the_start(calibration, tmp_path):
    original, light = networks.load("residual"), PruneConfig(macs=0.9)
    harmful = SETTINGS.updated(epochs=50, learning_rate=1.0, patience=2)
    model, record = make_variant(original, light.updated(finetune=harmful), calibration, tmp_path)
    start, _ = make_variant(original, light, calibration, tmp_path)
    assert (len(record.epochs), record.best_epoch.epoch) == (3, 0)
    torch.testing.assert_close(model.module.state_dict(), start.module.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_resumes_to_the_very_same_weights(
    calibration, tmp_path, monkeypatch, number
):
    whole, whole_record = tuned(calibration, tmp_path / "whole")
    handler, steps = signal.getsignal(number), []

    def interrupt_in_the_second_epoch(step):
        steps.append(step)
        if step == 5:
            os.kill(os.getpid(), number)

    before_each_step(monkeypatch, interrupt_in_the_second_epoch)
    with pytest.raises(KeyboardInterrupt):
        tuned(calibration, tmp_path / "parts")
    assert (steps[-1], signal.getsignal(number)) == (5, handler)
    steps.clear()
    resumed, record = tuned(calibration, tmp_path / "parts")
    assert steps == list(range(6, 16))  # none was repeated
    torch.testing.assert_close(
        resumed.module.state_dict(), whole.module.state_dict(), rtol=0, atol=0
    )
    assert [e.training_loss for e in record.epochs] == [
        e.training_loss for e in whole_record.epochs
    ]


def test_divergence_is_an_error(calibration, tmp_path):
    with pytest.raises(PareflowError, match="diverged"):
        tuned(calibration, tmp_path, learning_rate=1e20)


@pytest.mark.parametrize("head", [torch.nn.Softmax(1), torch.nn.Sigmoid()])
def test_a_model_that_gives_probabilities_is_pruned_and_tuned_as_its_logits_are(
    calibration, tmp_path, head
):
    records, plain = [], networks.load("residual")
    for name, last in {"logits": torch.nn.Identity(), "chances": head}.items():
        model = replace(plain, module=torch.nn.Sequential(plain.module, last).eval())
        student, record = shrink(model, PruneConfig(ratio=0.5), calibration)
        (tmp_path / name).mkdir()
        settings = SETTINGS.updated(epochs=1, learning_rate=0.002)
        epochs = finetune(student, model, calibration, settings, 0, tmp_path / name)
        losses = [epoch.validation_loss for epoch in epochs]
        records.append([*losses, *(layer.sensitivity for layer in record.layers)])
    assert records[1] == pytest.approx(records[0], rel=0.05, abs=1e-6)


def test_it_does_not_start_on_labels_of_unknown_order(calibration, tmp_path):
    with pytest.raises(PareflowError, match=r"needs to know the labels\. Two orders"):
        tuned(replace(calibration, ambiguity="Two orders"), tmp_path)
