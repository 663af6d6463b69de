"""The order in which to drop channels, given that the remaining ones will stand in for them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pareflow.prune.sensitivity import Moments


def elimination_order(readers: Sequence[Moments], limit: int, unit: int) -> tuple[Tensor, Tensor]:
    """The first `limit` channels to drop, and the total error after each.

    `readers` has the moments of each layer that reads them, with `unit` rows to a channel.
    Dropping a channel costs the part of it that the others cannot predict, times its importance,
    which then passes to those that predict it.
    """
    width = len(readers[0].covariance) // unit
    precision = torch.stack([_inverse(reader.covariance.double()) for reader in readers])
    importance = torch.stack([reader.importance.double() for reader in readers])
    left = torch.arange(width)
    order, errors = [], []
    while (dropped := width - len(left)) < limit:
        alone = torch.linalg.inv(_diagonal(precision, unit)) * _diagonal(importance, unit)
        ranked = alone.sum((0, 2, 3)).argsort(stable=True)
        count = min(max(width // 48, 1), limit - dropped)  # wide layers go a few at a time
        gone, rest = rows_of(ranked[:count], unit), rows_of(ranked[count:], unit)
        leftover = torch.linalg.inv(_block(precision, gone, gone))
        own, shared = _block(importance, gone, gone), _block(precision, rest, gone)
        stand_in = -shared @ leftover
        inherited = _block(importance, rest, gone) + stand_in @ own / 2
        precision = _block(precision, rest, rest).baddbmm_(stand_in, shared.mT)
        importance = (
            _block(importance, rest, rest)
            .baddbmm_(stand_in, inherited.mT)
            .baddbmm_(inherited, stand_in.mT)
        )
        order.append(left[ranked[:count]])
        errors.append(((own * leftover).sum() / count).repeat(count))
        left = left[ranked[count:]]
    return torch.cat(order), torch.cat(errors).cumsum(0)


def rows_of(channels: Tensor, unit: int) -> Tensor:
    return (unit * channels[:, None] + torch.arange(unit)).flatten()


def unexplained(covariance: Tensor, gone: Tensor) -> Tensor:
    """A matrix from all channels to the part of those in `gone` that the rest cannot predict."""
    precision = _inverse(covariance.double())
    return (precision[gone][:, gone].inverse() @ precision[gone]).float()


def _diagonal(matrices: Tensor, unit: int) -> Tensor:
    """Readers × channels × unit × unit."""
    width = matrices.shape[1] // unit
    return matrices.view(-1, width, unit, width, unit).diagonal(dim1=1, dim2=3).movedim(-1, 1)


def _block(matrices: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    return matrices.index_select(1, rows).index_select(2, columns)


def _inverse(covariance: Tensor) -> Tensor:
    ridge = 1e-3 * (covariance.diag() + covariance.diag().mean()) + 1e-20
    return torch.cholesky_inverse(torch.linalg.cholesky(covariance + ridge.diag()))
