"""A PyTorch image classifier together with its card."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from pareflow.images.preprocessing import Preprocessing
from pareflow.images.synthetic import made_up
from pareflow.models.card import Card, Cost

Tensors = dict[str, torch.Tensor]  # by name, as in a state dict


@dataclass(frozen=True)
class Classifier:
    module: nn.Module  # in eval mode; on the CPU, but while it is being fitted on a GPU
    card: Card

    @property
    def device(self) -> torch.device:
        return next(self.module.parameters(), torch.empty(0, device="cpu")).device

    def copy(self) -> Self:
        return replace(self, module=deepcopy(self.module))

    def on(self, device: str) -> Self:
        """A copy, unless it is there already."""
        if self.device.type == device:
            return self
        return replace(self, module=self.copy().module.to(device))

    def example(self, batch: int = 2) -> torch.Tensor:
        return example_input(self.card.preprocessing, batch).to(self.device)

    def cost(self) -> Cost:
        # The counter does not see inside the CPU's fused attention.
        with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as flops:
            self.module(self.example(1))
        return Cost(
            macs=flops.get_total_flops() // 2,
            params=sum(parameter.numel() for parameter in self.module.parameters()),
        )


def example_input(preprocessing: Preprocessing, batch: int) -> torch.Tensor:
    shape = batch, *preprocessing.shape
    return torch.from_numpy(made_up(shape, seed=batch, preprocessing=preprocessing))
