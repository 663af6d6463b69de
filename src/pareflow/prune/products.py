"""Large matrix products, which are most of a refit's time.

They go through PyTorch's convolution kernels, as its matrix kernels run at under half the speed
on AMD processors. Arguments are groups × rows × columns. One may be in bfloat16, which the other
is then rounded to. Results are in float32.
"""

import torch
from torch import Tensor
from torch.nn.grad import conv2d_weight

_TILE = 768
_TILE_ROWS = 4096


def times_transposed(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.mT`."""
    left, right = _alike(left, right)
    if len(left) > 1:
        return (left @ right.mT).float()
    return torch.conv2d(_as_image(left), right[0, :, :, None, None])[..., 0].mT.float()


def transposed_times(left: Tensor, right: Tensor) -> Tensor:
    """`left.mT @ right`."""
    left, right = _alike(left, right)
    if len(left) > 1:
        return (left.mT @ right).float()
    shape = (left.shape[-1], right.shape[-1], 1, 1)
    product: Tensor = conv2d_weight(_as_image(right), shape, _as_image(left))
    return product[None, :, :, 0, 0].float()


def add_gram(total: Tensor, rows: Tensor, weight: float) -> None:
    """Add `weight * rows.mT @ rows`. It is symmetric, so only half is multiplied.

    This stays in float32, as it will be inverted.
    """
    spans = [slice(start, start + _TILE) for start in range(0, rows.shape[-1], _TILE)]
    for chunk in rows.split(_TILE_ROWS, dim=1):
        tiles = [chunk[..., span].float().contiguous() for span in spans]
        for i, span in enumerate(spans):
            for j in range(i, len(spans)):
                total[:, span, spans[j]].add_(transposed_times(tiles[i], tiles[j]), alpha=weight)
    for i, span in enumerate(spans):
        for other in spans[i + 1 :]:
            total[:, other, span] = total[:, span, other].mT


def _alike(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    narrower = min(left, right, key=Tensor.element_size)
    return left.to(narrower), right.to(narrower)


def _as_image(matrix: Tensor) -> Tensor:
    """A channels-last image, one pixel wide, with a channel per column."""
    return matrix.contiguous().unsqueeze(2).permute(0, 3, 1, 2)
