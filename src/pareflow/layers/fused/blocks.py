"""How much of a product each program takes on. By rule, as autotuning compiles every choice."""

import math
from functools import cache
from typing import NamedTuple

import torch

_DEPTH_BYTES = 128  # a row of shared memory's widest swizzle
_FEWEST_STEPS = 8  # in a part of a sum, to be worth storing


class Blocks(NamedTuple):
    positions: int
    outputs: int
    depth: int
    warps: int
    stages: int
    resident: int  # the programs that a multiprocessor holds at once

    def covering(self, positions: int, outputs: int) -> int:
        """How many programs such a result takes."""
        return math.ceil(positions / self.positions) * math.ceil(outputs / self.outputs)


def choose(outputs: int, itemsize: int) -> Blocks:
    """Each choice fits in 99 KB of shared memory, the least that these GPUs give a program."""
    depth = _DEPTH_BYTES // itemsize
    if outputs > 64:
        return Blocks(128, 128, depth, warps=8, stages=3, resident=2)
    return Blocks(128, fitting(outputs, 64), depth, warps=4, stages=3, resident=3)


def parts(blocks: Blocks, positions: int, outputs: int, depth: int, device: torch.device) -> int:
    """Into how many parts to split the sums of a small result, so that they fill the GPU once."""
    filling = blocks.resident * _processors(device) // blocks.covering(positions, outputs)
    return max(min(filling, depth // (_FEWEST_STEPS * blocks.depth)), 1)


def fitting(size: int, largest: int) -> int:
    """The power of two that holds `size`, from 32 to `largest`."""
    return min(max(1 << (size - 1).bit_length(), 32), largest)


@cache
def _processors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count
