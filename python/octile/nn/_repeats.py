"""Carries out a plan's passes. A dense layer with no state replays those of an earlier call."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import torch

from octile._core._replay import replay
from octile._core._tracing import is_dynamo_tracing
from octile.nn import _plan
from octile.nn._casters import BlockCaster
from octile.nn._expert_plan import ExpertPlan
from octile.nn._groups import Groups
from octile.nn._plan import Layout, Plan
from octile.nn._projection import Projection
from octile.ops._fusion import Tensors

AnyPlan: TypeAlias = Plan | ExpertPlan


def is_stateless(plan: AnyPlan) -> bool:
    """Whether its settings and the tensors of a call tell all that it does."""
    # The counts of a single grouped matmul are not among those tensors.
    if isinstance(plan, Plan) and len(plan.first.shape) > 2:
        return False
    return _is_plain(plan.first) and (plan.second is None or _is_plain(plan.second))


def _is_plain(projection: Projection) -> bool:
    return isinstance(projection.caster, BlockCaster) and projection.owner is None


def key_of(plan: AnyPlan) -> Hashable | None:
    """What all the layers that can replay each other's passes have in common."""
    if is_dynamo_tracing() or not (isinstance(plan, Plan) and is_stateless(plan)):
        return None
    norm, norm_needs, first, apart, activation, second, *dtypes = plan
    last = None if second is None else (second.caster.recipe, second[1:])
    return norm, norm_needs, first.caster.recipe, first[1:], apart, activation, last, *dtypes


def forward(
    plan: AnyPlan,
    key: Hashable | None,
    tensors: list[Any],
    groups: Groups | None = None,
    cast: Tensors | None = None,
) -> tuple[list[torch.Tensor], Layout, list[torch.Tensor]]:
    """The outputs, and the tensors to save with their layout."""
    if key is None:
        outputs, saved = plan.forward(tensors, groups, cast)  # type: ignore[arg-type]
        return outputs, *_plan.pack(saved)

    def run() -> tuple[list[Any], tuple[int, Layout]]:
        outputs, layout, kept = forward(plan, None, tensors, None, cast)
        return outputs + kept, (len(outputs), layout)

    # A cast that is kept outlives the call, so it is made first, and is then an input.
    weights, count = tensors[4::2], len(plan.first.widths)
    casts = [cast or {}, plan.first.cast_weights(weights[:count]) if plan.first.keeps_cast else {}]
    if plan.second is not None and plan.second.keeps_cast:
        casts.append(plan.second.cast_weights(weights[count:]))
    inputs = [tensor for tensor in tensors if tensor is not None]
    results: list[Any]
    results, (count, layout) = _replay((key, "forward"), inputs, casts, run)
    return results[:count], layout, results[count:]


def backward(
    plan: AnyPlan,
    key: Hashable | None,
    gradients: Sequence[torch.Tensor],
    layout: Layout,
    kept: list[torch.Tensor],
) -> list[torch.Tensor | None]:
    """A gradient for each of the forward pass's tensors, but one for a whole stack of weights."""
    if key is None:
        rest = list(kept)
        saved = _plan.unpack(layout, rest)
        return plan.backward(gradients, saved, Groups(*rest) if rest else None)  # type: ignore[arg-type]

    casts = []
    projections: Any = plan.first, plan.second
    for own, weights in zip(projections, _plan.weights(layout, kept), strict=False):
        cast = own.caster.cache.get(weights[0], weights[1:]) if own.keeps_cast and weights else None
        casts.append(cast or {})
    results: list[torch.Tensor | None] = _replay(
        (key, "backward"),
        [*gradients, *kept],
        casts,
        lambda: (backward(plan, None, gradients, layout, kept), None),
    )[0]
    return results


def _replay(key: Hashable, inputs: list[torch.Tensor], casts: list[Tensors], run: Any) -> Any:
    for cast in casts:
        inputs.extend(cast.values())
    return replay((key, *map(len, casts)), inputs, run)
