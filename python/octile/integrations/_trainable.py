"""The FP8 training forms of transformers' own layers."""

from __future__ import annotations

from typing import Any, ClassVar

import torch

from octile.integrations._experts import Routing, feed_forward
from octile.integrations._gates import moe_options
from octile.integrations._kinds import Kind, graft, is_transposed, weight_names
from octile.nn._autograd import Parts, Weights, apply_layer
from octile.nn._casters import Caster, make_caster
from octile.nn._experts import ExpertParts, apply_experts
from octile.nn._gating import Gating
from octile.nn._layers import GroupedLinear, Linear
from octile.nn._recipe import Recipe

_CASTERS = {
    "weight": "fp8",
    "gate_up_proj": "gate_up_fp8",
    "up_proj": "up_fp8",
    "down_proj": "down_fp8",
}


class Converted(torch.nn.Module):
    """Has a caster for each weight, which stays as and where its own class put it."""

    kind: ClassVar[Kind]

    def _weights(self, name: str, bias: torch.Tensor | None = None) -> Weights:
        weight = getattr(self, name)
        weight = weight.mT if is_transposed(self, self.kind) else weight
        return Weights(weight, bias, getattr(self, _CASTERS[name]))


class Conv1D(Converted):
    kind = Kind.CONV1D
    bias: torch.Tensor

    def parts(self) -> Parts:
        return Parts(self._weights("weight", self.bias))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return apply_layer(self.parts(), x)


class Experts(Converted):
    kind = Kind.EXPERTS
    down_proj: torch.Tensor

    def parts(self) -> ExpertParts | list[Parts]:
        """An activation that only PyTorch has, or a norm, needs the matmuls one by one."""
        names, options = weight_names(self, self.kind), moe_options(self)
        if options is None:
            return [Parts(self._weights(name)) for name in names]
        has_bias = getattr(self, "has_bias", False)
        biases = [getattr(self, f"{name}_bias") if has_bias else None for name in names]
        first, second = (
            Weights(getattr(self, name), bias, getattr(self, _CASTERS[name]))
            for name, bias in zip(names, biases, strict=True)
        )
        is_routed = self.kind is Kind.EXPERTS
        return ExpertParts(
            first, second, Gating(**options), is_routed, is_transposed(self, self.kind)
        )

    def forward(
        self, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
    ) -> torch.Tensor:
        parts = self.parts()
        if isinstance(parts, ExpertParts):
            y = apply_experts(parts, hidden_states, top_k_index, top_k_weights)
        else:
            routing = Routing.of(top_k_index, self.down_proj.shape[0])
            results = self._one_by_one(parts, routing.gather(hidden_states), routing)
            y = routing.combine(results * routing.shares(top_k_weights)[:, None])
        return y.to(hidden_states.dtype)

    def _one_by_one(self, parts: list[Parts], rows: torch.Tensor, routing: Routing) -> torch.Tensor:
        counts = routing.offsets.diff()
        layers = dict(zip(weight_names(self, self.kind), parts, strict=True))
        return feed_forward(
            self, rows, routing, lambda name, x: apply_layer(layers[name], x, counts)
        )


class SlabExperts(Experts):
    kind = Kind.SLAB_EXPERTS

    def forward(self, hidden_states: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        rows, experts, parts = hidden_states.flatten(0, -2), self.down_proj.shape[0], self.parts()
        if isinstance(parts, ExpertParts):
            counts = rows.new_full([experts], rows.shape[0] // experts, dtype=torch.int32)
            return apply_experts(parts, rows, counts)
        return self._one_by_one(parts, rows, Routing.of_slabs(rows, experts))


_CLASSES = {Kind.LINEAR: Linear, **{cls.kind: cls for cls in (Conv1D, Experts, SlabExperts)}}


def make_trainable(module: Any, kind: Kind, recipe: Recipe | None, device: torch.device) -> None:
    graft(module, _CLASSES[kind])
    for name in weight_names(module, kind):
        setattr(module, _CASTERS[name], make_caster(recipe, device).join(module))


def casters(module: torch.nn.Module) -> dict[str, Caster]:
    """By the name of its weight, each caster of an FP8 training layer."""
    if isinstance(module, Linear | GroupedLinear):
        return {"weight": module.fp8}
    if isinstance(module, Converted):
        return {name: getattr(module, _CASTERS[name]) for name in weight_names(module, module.kind)}
    return {}
