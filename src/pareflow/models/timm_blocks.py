"""What is known of the inside of timm's transformer blocks."""

from typing import Any

from torch import Tensor, nn

from pareflow.models.resizing import class_name

_ATTENTION = "timm.layers.attention.Attention"
_BLOCK = "timm.models.vision_transformer.Block"


def is_plain_attention(layer: object) -> bool:
    """Whether its heads lie in `qkv` and `proj` alone, in an order that is known."""
    return (
        class_name(type(layer)) == _ATTENTION
        and getattr(layer, "gate", None) is None
        and isinstance(getattr(layer, "norm", None), nn.Identity)
    )


def is_plain_block(block: nn.Module) -> bool:
    return class_name(type(block)) == _BLOCK and is_plain_attention(block.attn)


def first_tokens(block: Any, tokens: Tensor, count: int, attn_mask: Tensor | None = None) -> Tensor:
    """The first of a plain block's outputs. The other tokens give only their keys and values."""
    attention = block.attn
    heads = attention.qkv(block.norm1(tokens)).unflatten(-1, (3, attention.num_heads, -1))
    queries, keys, values = heads.permute(2, 0, 3, 1, 4).unbind()
    queries, keys = attention.q_norm(queries[:, :, :count]), attention.k_norm(keys)
    drawn = nn.functional.scaled_dot_product_attention(queries, keys, values, attn_mask)
    tokens = tokens[:, :count] + block.ls1(attention.proj(drawn.transpose(1, 2).flatten(2)))
    result: Tensor = tokens + block.ls2(block.mlp(block.norm2(tokens)))
    return result
