"""What is left of a residual block that has been dropped."""

from torch import Tensor, nn


class Dropped(nn.Module):
    """Its shortcut. Unlike `nn.Identity`, it takes whatever else the block was called with."""

    # `attn_mask` is named because token merging looks for it in each block's signature.
    def forward(self, x: Tensor, *_: object, attn_mask: object = None, **__: object) -> Tensor:
        return x
