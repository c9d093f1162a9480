"""Stacked experts in PyTorch operations around two matmuls, with routing on the device.

This serves where the compiler's layers cannot: for an activation that only PyTorch has, or for a
gradient through frozen weights.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from octile.integrations._kinds import Kind, weight_names


class Routing(NamedTuple):
    """The router's choices, sorted by expert. Those that name no expert come last.

    Attributes:
        order: For each sorted row, its place among the choices.
        experts: For each sorted row, its expert, or the number of experts if it has none.
        offsets: Where each expert's rows begin, and then where the last one's end.
        shape: The tokens, and the choices of each.
    """

    order: torch.Tensor
    experts: torch.Tensor
    offsets: torch.Tensor
    shape: torch.Size

    @staticmethod
    def of(choices: torch.Tensor, count: int) -> Routing:
        flat = choices.flatten()
        experts, order = flat.where((flat >= 0) & (flat < count), count).sort(stable=True)
        numbers = torch.arange(count + 1, dtype=experts.dtype, device=experts.device)
        offsets = torch.searchsorted(experts, numbers, out_int32=True)
        return Routing(order, experts, offsets, choices.shape)

    @staticmethod
    def of_slabs(rows: torch.Tensor, count: int) -> Routing:
        return Routing.of(slab_ids(rows, count), count)

    def is_owned(self) -> torch.Tensor:
        return (self.experts < self.offsets.shape[0] - 1)[:, None]

    def clamped(self) -> torch.Tensor:
        """An expert for every row, to index with."""
        return self.experts.clamp(max=self.offsets.shape[0] - 2)

    def gather(self, tokens: torch.Tensor) -> torch.Tensor:
        return tokens[self.order // self.shape[1]]

    def shares(self, weights: torch.Tensor) -> torch.Tensor:
        """The router's weight for each sorted row, in FP32."""
        return weights.flatten()[self.order].float().where(self.is_owned()[:, 0], 0)

    def combine(self, results: torch.Tensor) -> torch.Tensor:
        """Adds up each token's rows."""
        unsorted = torch.empty_like(results).index_copy(0, self.order, results)
        return torch.unflatten(unsorted, 0, self.shape).sum(dim=1)


def slab_ids(rows: torch.Tensor, count: int) -> torch.Tensor:
    """Each row's one choice, where the experts get equal slabs."""
    places = torch.arange(rows.shape[0], device=rows.device)
    return places[:, None] // max(rows.shape[0] // count, 1)


Multiply = Callable[[str, torch.Tensor], torch.Tensor]
"""Multiplies sorted rows by the stack of this name. Rows that no expert owns give zeros."""


def feed_forward(
    module: Any, rows: torch.Tensor, routing: Routing, multiply: Multiply
) -> torch.Tensor:
    """Each sorted row's result, with the module's own activation, biases and norm."""

    def project(name: str, x: torch.Tensor) -> torch.Tensor:
        y = multiply(name, x)
        if getattr(module, "has_bias", False):
            y = y + getattr(module, f"{name}_bias")[routing.clamped()].to(y.dtype)
        return y

    first, second = weight_names(module, Kind.EXPERTS)
    results = project(second, _activate(module, project(first, rows)))
    if getattr(module, "has_post_expert_norm", False):
        results = module._apply_post_expert_norm(results, routing.clamped())
    return results


def _activate(module: Any, x: torch.Tensor) -> Any:
    if not getattr(module, "has_gate", True):
        return module.act_fn(x)
    if hasattr(module, "_apply_gate"):
        return module._apply_gate(x)
    gate, up = x.chunk(2, dim=-1)
    return module.act_fn(gate) * up
