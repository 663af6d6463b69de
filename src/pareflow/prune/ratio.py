"""Which channels a ratio removes: how many from each layer, and the weakest by L1 norm."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import Bounds, LinearConstraint, milp

from pareflow.errors import PareflowError
from pareflow.models.checkpoint import named_tensors
from pareflow.models.classifier import Classifier
from pareflow.prune.coupling import Channels, Coupling, Mask, by_place
from pareflow.prune.surgery import removable


def choose_by_ratio(
    model: Classifier, coupling: Coupling, ratio: float, min_channels: int
) -> tuple[Mask, list[str]]:
    """The channels to remove, and the layers that should lose some but cannot."""
    norms = _l1_norms(model, coupling)
    removed = removable(model, coupling, _weakest(coupling, norms, ratio, min_channels))
    all_but_classifier = {name: coupling.tensors[name][0] for name in coupling.filters[:-1]}
    stuck = [
        name.removesuffix(".weight")
        for name, channels in all_but_classifier.items()
        if _target_width(len(channels), ratio, min_channels) < len(channels)
        and not removed[channels].any()
    ]
    if stuck and not removed.any():
        raise PareflowError(
            f"No layer of {model.card.source} can lose channels: its code fixes their widths, or "
            "computes their weights."
        )
    return removed, stuck


def _target_width(width: int, ratio: float, min_channels: int) -> int:
    return max(math.floor(width * (1 - ratio) + 0.5), min(width, min_channels))


def _l1_norms(model: Classifier, coupling: Coupling) -> NDArray[np.float64]:
    """For each channel, the summed L1 norm of all the filters that write to it."""
    norms, tensors = np.zeros(coupling.count), named_tensors(model.module)
    for name in coupling.filters:
        filters = tensors[name].detach().double().abs().flatten(1).sum(dim=1)
        np.add.at(norms, coupling.tensors[name][0], filters.cpu().numpy())
    return norms


def _weakest(
    coupling: Coupling, importance: NDArray[np.float64], ratio: float, min_channels: int
) -> Mask:
    layers = [coupling.tensors[n][0] for n in coupling.filters if n not in coupling.depthwise]
    even = coupling.even_groups + coupling.convolved_groups()
    groups = [row for rows in even for row in rows]
    # A cell's channels are interchangeable: they lie in the same layers and the same groups.
    cells = [cell for place, cell in by_place(layers + groups).items() if place[0] < len(layers)]
    counts = (
        _counts_to_keep(cells, layers, even, coupling.count, ratio, min_channels) if cells else []
    )
    strongest_first = (cell[np.argsort(-importance[cell], kind="stable")] for cell in cells)
    return coupling.mask(cell[count:] for cell, count in zip(strongest_first, counts, strict=True))


def _counts_to_keep(
    cells: list[Channels],
    layers: list[Channels],
    even: list[Channels],
    count: int,
    ratio: float,
    least: int,
) -> list[int]:
    """Bring each layer as near to its target as equal groups allow.

    Rounding each cell by itself fails where a concatenation feeds a grouped convolution, so this
    is a small integer program. Its unknowns are the number removed from each cell, then how far
    each layer ends above and below its target.
    """
    cell_of = np.full(count, len(cells))
    for index, cell in enumerate(cells):
        cell_of[cell] = index
    sizes = np.array([len(cell) for cell in cells])

    def loss(channels: Channels) -> NDArray[np.float64]:
        """How many of these positions go with one channel of each cell."""
        return np.asarray(np.bincount(cell_of[channels], minlength=len(cells) + 1)[:-1] / sizes)

    widths = np.array([len(layer) for layer in layers])
    targets = np.array([_target_width(width, ratio, least) for width in widths])
    slack = np.eye(len(layers))
    distance = np.hstack([np.array([loss(layer) for layer in layers]), slack, -slack])
    constraints = [LinearConstraint(distance, widths - targets, widths - targets)]
    uneven = [loss(row) - loss(rows[0]) for rows in even for row in rows[1:]]
    if uneven:
        constraints.append(LinearConstraint(np.pad(uneven, [(0, 0), (0, 2 * len(layers))]), 0, 0))
    solution = milp(
        # Halfway between two widths, the wider one wins.
        np.repeat([0, 1, 1.01], [len(cells), len(layers), len(layers)]),
        constraints=constraints,
        integrality=1,
        bounds=Bounds(0, np.concatenate([sizes - 1, widths, targets - np.minimum(widths, least)])),
        options={"mip_rel_gap": 0},
    )
    return [int(kept) for kept in sizes - solution.x[: len(cells)].round()]
