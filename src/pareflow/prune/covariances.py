"""Taking a covariance apart."""

from typing import cast

import torch
from torch import Tensor

from pareflow.errors import PareflowError


def root(matrix: Tensor) -> Tensor:
    """`L` with `L Lᵀ = matrix`, nudged so that dead channels and rounding do not stop it."""
    identity = torch.eye(len(matrix), dtype=torch.float64) * (matrix.diag().mean() + 1e-25)
    for nudge in (1e-5, 1e-4, 1e-3, 1e-2):
        lower, failed = torch.linalg.cholesky_ex(matrix.double() + nudge * identity)
        if not failed:
            return cast(Tensor, lower.float())
    raise PareflowError("A layer's activations overflow or are NaN. Check the preprocessing.")


def kronecker_factors(covariance: Tensor, taps: int) -> tuple[Tensor, Tensor]:
    """Of a patch: the correlation between its taps, and the covariance within an average one."""
    by_tap = covariance.view(taps, -1, taps, len(covariance) // taps)
    between = by_tap.diagonal(dim1=1, dim2=3).sum(-1)
    return between / between.diag().mean(), by_tap.diagonal(dim1=0, dim2=2).mean(-1)
