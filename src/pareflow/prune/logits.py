"""A model's scores as logits, which is what a softmax or a loss takes."""

from collections.abc import Callable

from torch import Tensor


def logit_reader(sample: Tensor) -> Callable[[Tensor], Tensor]:
    """Undoes a final softmax or sigmoid, which would flatten any loss that is taken after it.

    `sample` is the model's scores for a batch of photographs.
    """
    if not 0 <= sample.min() <= sample.max() <= 1:
        return lambda logits: logits
    if (sample.sum(1) - 1).abs().max() < 1e-3:
        return lambda chances: chances.clamp(min=1e-30).log()
    return lambda chances: chances.logit(eps=1e-7)
