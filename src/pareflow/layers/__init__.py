"""Convolutions as explicit matrix products, in float and in int8."""

from pareflow.layers.convolution import Im2ColConv
from pareflow.layers.quantized import QuantizedIm2ColConv

__all__ = ["Im2ColConv", "QuantizedIm2ColConv"]
