"""The training form of `octile.moe`."""

from __future__ import annotations

import torch

from octile._core._devices import Device
from octile.nn._experts import ExpertParts, apply_experts
from octile.nn._gating import Gating
from octile.nn._hooks import can_fuse
from octile.nn._layers import GroupedLinear, expert_matmuls
from octile.nn._recipe import Recipe


class MoE(torch.nn.Module):
    """An MLP for each expert, with the routing of tokens to them and back.

    It has the parameters of a `GroupedMLP`. `activation`, `limit` and `interleaved` mean what they
    do to `octile.moe`.
    """

    def __init__(
        self,
        num_experts: int,
        features: int,
        inner_features: int,
        bias: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        activation: str = "swiglu",
        limit: float | None = None,
        interleaved: bool = False,
        recipe: Recipe | None = None,
    ) -> None:
        super().__init__()
        self.activation, self.limit, self.interleaved = activation, limit, interleaved
        gating = Gating(activation, limit, interleaved)
        gating.check()
        sizes = num_experts, features, inner_features
        self.fc1, self.fc2 = expert_matmuls(*sizes, gating, bias, device, dtype, recipe)

    def extra_repr(self) -> str:
        return f"activation={self.activation!r}, limit={self.limit}, interleaved={self.interleaved}"

    def parts(self) -> ExpertParts:
        for name, child in (("fc1", self.fc1), ("fc2", self.fc2)):
            if not can_fuse(child, GroupedLinear):
                raise ValueError(
                    f"{name} has hooks or was replaced, but MoE never calls it; expected hooks and "
                    "sharding on the layer as a whole, or a GroupedMLP"
                )
        gating = Gating(self.activation, self.limit, self.interleaved)
        return ExpertParts(self.fc1.parts().first, self.fc2.parts().first, gating, is_routed=True)

    def forward(
        self, input: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        """Gives each token's weighted sum of its experts' results.

        Args:
            input: [tokens, features].
            ids: The experts that each token chose, [tokens, top_k]. One that names no expert adds
                nothing.
            weights: The router's weight of each choice, which gets a gradient.
        """
        return apply_experts(self.parts(), input, ids, weights)
