"""A vision transformer that merges its most alike tokens as it goes (ToMe, Bolya et al. 2023).

As many go for every photograph, so all shapes are static.
"""

import inspect
from collections import OrderedDict

import torch
from torch import Tensor, nn

from pareflow.models.resizing import class_name
from pareflow.models.timm_blocks import first_tokens, is_plain_block

_TIMM_VIT = "timm.models.vision_transformer.VisionTransformer"
_MERGES = 3


class TokenMerging(nn.Sequential):
    """Takes the place of `transformer.blocks`, and keeps the share `kept` at each merge.

    If it `is_whole`, and not part of a network that may read any token, its head says which count.
    """

    def __init__(self, transformer: nn.Module, kept: float, is_whole: bool) -> None:
        blocks = transformer.get_submodule("blocks")
        super().__init__(OrderedDict(blocks.named_children()))
        self.kept = kept
        self._prefix: int = vars(transformer)["num_prefix_tokens"]
        self._pools_patches = vars(transformer)["global_pool"] != "token"
        self._ends_in_prefix = is_whole and not self._pools_patches
        self._merges_before = {len(self) * n // (_MERGES + 1) for n in range(1, _MERGES + 1)} - {0}

    def forward(self, tokens: Tensor) -> Tensor:
        sizes = ones = torch.ones_like(tokens[..., :1])
        merges, options = [], {}
        for depth, block in enumerate(self):
            patches = tokens.shape[1] - self._prefix
            count = min(round(patches * (1 - self.kept)), patches // 2)
            if count and depth in self._merges_before:
                merges.append(merge := _Merge(tokens, self._prefix, count))
                tokens = merge(tokens * sizes) / (sizes := merge(sizes))
                # A token draws as much attention as those that it stands for would have.
                options = {"attn_mask": sizes.log().mT[:, None]}
            if depth == len(self) - 1 and self._ends_in_prefix and is_plain_block(block):
                return first_tokens(block, tokens, self._prefix, **options)
            tokens = block(tokens, **options)
        if self._pools_patches:  # then each token must count as often as it was merged
            origins = ones * torch.eye(ones.shape[1], dtype=ones.dtype, device=ones.device)
            for merge in merges:
                origins = merge(origins)
            return origins.mT @ tokens
        return tokens


class _Merge:
    """Every other token finds its likest among the rest, and the closest pairs are summed."""

    def __init__(self, tokens: Tensor, prefix: int, count: int) -> None:
        self._prefix, self._count = prefix, count
        directions = nn.functional.layer_norm(tokens.detach(), tokens.shape[-1:])
        _, givers, takers = self._split(directions)
        best = (likeness := givers @ takers.mT).amax(-1, keepdim=True)
        # Runtimes are slow at argmax and at gathering single values, and fast at whole rows.
        firsts = givers.shape[1] * torch.arange(tokens.shape[0], device=tokens.device)
        self._order = best[..., 0].topk(givers.shape[1]).indices + firsts[:, None]
        partners = (self._sorted(likeness) == self._sorted(best))[:, :count]
        # A product with this is a scatter that every runtime has. A tie shares the token out.
        self._moves = partners.mT.to(tokens.dtype)
        self._ties = self._moves.sum(1)[..., None]

    def __call__(self, values: Tensor) -> Tensor:
        prefix, givers, takers = self._split(values)
        givers = self._sorted(givers)
        takers = takers + self._moves @ (givers[:, : self._count] / self._ties)
        return torch.cat([prefix, givers[:, self._count :], takers], 1)

    def _sorted(self, rows: Tensor) -> Tensor:
        return nn.functional.embedding(self._order, rows.flatten(0, 1))

    def _split(self, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        start = self._prefix
        return values[:, :start], values[:, start::2], values[:, start + 1 :: 2]


def transformers_in(module: nn.Module) -> list[nn.Module]:
    """Those whose tokens can be merged: timm's, if each block takes an attention mask."""
    return [
        each
        for each in module.modules()
        if any(class_name(kind) == _TIMM_VIT for kind in type(each).__mro__)
        and type(blocks := each.get_submodule("blocks")) in (nn.Sequential, TokenMerging)
        and all("attn_mask" in inspect.signature(b.forward).parameters for b in blocks.children())
    ]


def kept_tokens(module: nn.Module) -> float:
    return next((each.kept for each in module.modules() if isinstance(each, TokenMerging)), 1)


def merge_tokens(module: nn.Module, kept: float) -> None:
    """In place of any merging that it has. With 1, none are merged."""
    for transformer in transformers_in(module):
        plain = nn.Sequential(OrderedDict(transformer.get_submodule("blocks").named_children()))
        is_whole = transformer is module and class_name(type(module)).startswith("timm.")
        blocks = TokenMerging(transformer, kept, is_whole) if kept < 1 else plain
        transformer.blocks = blocks.eval()
