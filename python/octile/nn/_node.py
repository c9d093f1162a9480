"""The autograd node that carries out a layer's plan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from octile._core._modes import refuse_second_derivative
from octile._core._tracing import is_dynamo_tracing, needs_dispatcher
from octile.nn import _repeats, _traced
from octile.nn._groups import Groups
from octile.nn._notes import Normed
from octile.nn._repeats import AnyPlan

_Optional = torch.Tensor | None


class Layer(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        plan: AnyPlan,
        counts: _Optional,
        normed: Normed | None,
        x: torch.Tensor,
        *others: Any,
    ) -> tuple[torch.Tensor, ...]:
        tensors = [x, *others]
        if normed is not None:
            tensors[:3] = normed.input, normed.gain, normed.shift
        ctx.plan, ctx.traced = plan, None
        if plan.apart:
            ctx.set_materialize_grads(False)
        if not is_dynamo_tracing() and _is_one_op(plan, [x, *others]):
            ctx.traced = _traced.encode(plan, tensors)
            outputs, kept = _traced.forward(ctx.traced, tensors)
        else:
            groups = None if counts is None else Groups.from_counts(counts, x.shape[0])
            cast, ctx.key = None if normed is None else normed.cast, _repeats.key_of(plan)
            outputs, ctx.layout, kept = _repeats.forward(plan, ctx.key, tensors, groups, cast)
            kept.extend(() if groups is None else groups)
        if is_dynamo_tracing():
            # Dynamo names a value after its first variable. In PyTorch 2.6, it mixes up saved
            # tensors whose names also occur in the backward pass, so each gets one that does not.
            for index, tensor in enumerate(list(kept)):
                saved_for_backward = tensor.detach()
                kept[index] = saved_for_backward
        ctx.save_for_backward(*kept)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *given: Any) -> tuple[_Optional, ...]:
        refuse_second_derivative()
        plan: AnyPlan = ctx.plan
        kept, widths = list(ctx.saved_tensors), plan.first.widths
        gradients = _with_zeros(given, widths) if plan.apart else given
        if not gradients:
            return (None,) * (7 + 2 * len(widths))
        if ctx.traced is not None:
            results = _traced.backward(ctx.traced, gradients, kept)
        else:
            results = _repeats.backward(plan, ctx.key, gradients, ctx.layout, kept)
        if len(widths) > 1:
            results[4:6] = _unstack(results[4:6], widths, given if plan.apart else widths)
        return None, None, None, *results


def _is_one_op(plan: AnyPlan, tensors: list[_Optional]) -> bool:
    is_seen = needs_dispatcher([tensor for tensor in tensors if tensor is not None])
    return is_seen and _repeats.is_stateless(plan)


def _with_zeros(given: Sequence[_Optional], widths: Sequence[int]) -> list[torch.Tensor]:
    """An output that nothing used has no gradient."""
    like = next((d for d in given if d is not None), None)
    if like is None:
        return []
    pairs = zip(given, widths, strict=True)
    return [like.new_zeros(like.shape[0], width) if d is None else d for d, width in pairs]


def _unstack(
    stacks: list[_Optional], widths: Sequence[int], uses: Sequence[Any]
) -> list[_Optional]:
    """Each weight's gradient and its bias's, unless its use is None."""
    parts = [[None] * len(widths) if d is None else d.split_with_sizes(widths) for d in stacks]
    rows = zip(uses, *parts, strict=True)
    return [None if use is None else d for use, *pair in rows for d in pair]
