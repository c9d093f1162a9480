"""The FP8 training forms of transformers' own layers."""

from __future__ import annotations

from typing import Any, ClassVar

import torch

from octile.integrations._experts import Routing, feed_forward
from octile.integrations._gates import is_swiglu
from octile.integrations._kinds import Kind, graft, is_transposed, weight_names
from octile.nn._autograd import Parts, Weights, apply_layer
from octile.nn._casters import Caster, make_caster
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

    def parts(self) -> Parts | list[Parts]:
        """SwiGLU fuses into one layer. Any other activation runs between two."""
        first, second = map(self._weights, weight_names(self, self.kind))
        return Parts(first, second, "swiglu") if is_swiglu(self) else [Parts(first), Parts(second)]

    def forward(
        self, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
    ) -> torch.Tensor:
        routing = Routing.of(top_k_index, self.down_proj.shape[0])
        rows, shares = routing.gather(hidden_states), routing.shares(top_k_weights)
        return routing.combine(self._results(rows, routing, shares)).to(hidden_states.dtype)

    def _results(
        self, rows: torch.Tensor, routing: Routing, shares: torch.Tensor | None
    ) -> torch.Tensor:
        counts, parts = routing.offsets.diff(), self.parts()
        if isinstance(parts, Parts):
            return apply_layer(parts, rows, counts, shares)
        layers = dict(zip(weight_names(self, self.kind), parts, strict=True))
        y = feed_forward(self, rows, routing, lambda name, x: apply_layer(layers[name], x, counts))
        return y if shares is None else y * shares[:, None]


class SlabExperts(Experts):
    kind = Kind.SLAB_EXPERTS

    def forward(self, hidden_states: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        rows = hidden_states.flatten(0, -2)
        return self._results(rows, Routing.of_slabs(rows, self.down_proj.shape[0]), None)


_CLASSES = {Kind.LINEAR: Linear, **{cls.kind: cls for cls in (Conv1D, Experts, SlabExperts)}}


def make_trainable(module: Any, kind: Kind, recipe: Recipe | None, device: torch.device) -> None:
    graft(module, _CLASSES[kind])
    for name in weight_names(module, kind):
        setattr(module, _CASTERS[name], make_caster(recipe, device).train(module.training))


def casters(module: torch.nn.Module) -> dict[str, Caster]:
    """By the name of its weight, each caster of an FP8 training layer."""
    if isinstance(module, Linear | GroupedLinear):
        return {"weight": module.fp8}
    if isinstance(module, Converted):
        return {name: getattr(module, _CASTERS[name]) for name in weight_names(module, module.kind)}
    return {}
