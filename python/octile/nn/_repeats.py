"""Carries out a plan's passes. A layer with no state replays those of an earlier call."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import torch

from octile._core._replay import replay
from octile._core._tracing import is_dynamo_tracing
from octile.nn import _plan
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
    return projection.caster.settings != "" and projection.owner is None


def key_of(plan: AnyPlan) -> Hashable | None:
    """What all the layers that can replay each other's passes have in common."""
    if is_dynamo_tracing() or not is_stateless(plan):
        return None
    # Sorted rows come from an all-to-all, and so are seldom as many as they were before.
    if isinstance(plan, ExpertPlan) and not plan.is_routed:
        return None
    return tuple([(x.caster.settings, x[1:]) if type(x) is Projection else x for x in plan])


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

    given = [tensor for tensor in tensors if tensor is not None]
    casts = [cast or {}, *casts_to_keep(plan, tensors[4::2])]
    found: Any = replay(*joined((key, "forward"), given, casts), run)
    results, (count, layout) = found
    return results[:count], layout, results[count:]


def backward(
    plan: AnyPlan,
    key: Hashable | None,
    gradients: Sequence[torch.Tensor],
    layout: Layout,
    kept: list[torch.Tensor],
) -> list[torch.Tensor | None]:
    """A gradient for each of the forward pass's tensors, but one for a whole stack of weights."""
    # A recipe that has changed since the forward pass must not leave a tape under the old key.
    if key is None or key != key_of(plan):
        rest = list(kept)
        saved = _plan.unpack(layout, rest)
        return plan.backward(gradients, saved, Groups(*rest) if rest else None)  # type: ignore[arg-type]

    casts = kept_casts(plan, [kept[place] for place in _plan.weight_places(layout)])
    return replay(
        *joined((key, "backward"), [*gradients, *kept], casts),
        lambda: (backward(plan, None, gradients, layout, kept), None),
    )[0]


def casts_to_keep(plan: AnyPlan, weights: Sequence[torch.Tensor]) -> list[Tensors]:
    """A cast that is kept outlives the call, so it is made first, and is then a tape's input."""
    first, second, count = plan.first, plan.second, len(plan.first.widths)
    return [
        first.cast_weights(weights[:count]) if first.keeps_cast else {},
        second.cast_weights(weights[count:]) if second is not None and second.keeps_cast else {},
    ]


def kept_casts(plan: AnyPlan, stacks: list[list[torch.Tensor]]) -> list[Tensors]:
    """Those that the backward pass will find, given the weights that each matmul has saved."""
    projections: Any = plan.first, plan.second
    return [
        (stack and own.keeps_cast and own.caster.cache.get(stack[0], stack[1:])) or {}
        for stack, own in zip(stacks, projections, strict=False)
    ]


def joined(
    key: Hashable, tensors: list[torch.Tensor], casts: list[Tensors]
) -> tuple[Hashable, list[torch.Tensor]]:
    """A tape's key and inputs."""
    return (key, *map(tuple, casts)), tensors + [x for cast in casts for x in cast.values()]
