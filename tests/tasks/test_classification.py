"""The classification task's losses, against PyTorch's own."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from pareflow.tasks.classification import Classification

TASK = Classification()
ENDS = {"logits": lambda x: x, "softmax": lambda x: x.softmax(1), "sigmoid": torch.sigmoid}


@pytest.fixture
def logits():
    return torch.randn(2, 6, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


@pytest.mark.parametrize("end", ENDS.values(), ids=ENDS)
def test_distillation_is_the_kl_divergence_and_a_tenth_of_the_cross_entropy(logits, end):
    (student, teacher), labels = logits, torch.arange(6) % 4
    softened = [(each / 2).log_softmax(1) for each in logits]
    divergence = 4 * functional.kl_div(*softened, reduction="none", log_target=True).sum(1)
    loss = TASK.distillation_loss(end(teacher))
    torch.testing.assert_close(loss(end(student), end(teacher), None), divergence)
    labelled = divergence + functional.cross_entropy(student, labels, reduction="none") / 10
    torch.testing.assert_close(loss(end(student), end(teacher), labels), labelled)


def test_the_probes_gradients_have_the_fisher_information_as_their_covariance(logits):
    scores = logits[0, :1].repeat(4, 1).requires_grad_()
    (gradients,) = torch.autograd.grad(TASK.fisher_probe(scores, torch.eye(4)), scores)
    chances = logits[0, 0].softmax(0)
    torch.testing.assert_close(gradients.T @ gradients, chances.diag() - chances.outer(chances))


def test_labels_clear_a_student_that_differs_and_is_as_accurate_but_no_mere_noisy_copy():
    random = np.random.default_rng(0)
    truth, one, other = random.normal(0, np.array([3, 0.6, 0.6])[:, None, None], (3, 1500, 10))
    labels = (truth + random.gumbel(size=truth.shape)).argmax(axis=1).tolist()
    teacher, forecast = truth + one, Classification().forecast_loss
    assert np.mean(teacher.argmax(1) != (truth + other).argmax(1)) > 0.1
    for student, cleared in ((truth + other, True), (teacher + 1.4 * other, False)):
        labelled, unlabelled = (forecast(teacher, student, each) for each in (labels, None))
        assert labelled < 0.6 * unlabelled if cleared else labelled == pytest.approx(unlabelled)


@pytest.mark.parametrize("noise", [0.2, 0.8])
def test_an_agreement_is_turned_into_the_loss_of_a_model_that_has_it(noise):
    random, task = np.random.default_rng(1), TASK
    original = 4 * random.standard_normal((4000, 20))
    _, loss, agreement = task.estimate_loss(original, random.normal(original, noise))
    assert task.loss_at_agreement(original, agreement) == pytest.approx(loss, rel=0.5)
