"""Turns the call of a layer of experts into a plan, and runs that as one autograd node."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch

from octile._core import _layout
from octile._core._checks import expect
from octile._core._modes import needs_gradient, output_dtype
from octile._core._tracing import is_dynamo_tracing
from octile.nn import _autograd
from octile.nn._autograd import Weights
from octile.nn._expert_plan import ExpertPlan
from octile.nn._gating import Gating
from octile.nn._node import Layer
from octile.nn._projection import Projection

_Optional = torch.Tensor | None


class ExpertParts(NamedTuple):
    """What a layer of experts consists of. It gives this from a method `parts`.

    Attributes:
        is_routed: It takes tokens with a router's ids, and not sorted rows with their counts.
        is_transposed: Its weights are [experts, in, out].
    """

    first: Weights
    second: Weights
    gating: Gating
    is_routed: bool = False
    is_transposed: bool = False

    def features(self) -> int:
        return self.first.weight.shape[1 if self.is_transposed else 2]


def apply_experts(
    parts: ExpertParts, input: torch.Tensor, choices: torch.Tensor, weights: _Optional = None
) -> torch.Tensor:
    """Checks a call's arguments, and runs the layer. `choices` are the ids, or else the counts."""
    first, second, (activation, limit, interleaved), *layout = parts
    stack = first.weight.mT if parts.is_transposed else first.weight
    if parts.is_routed:
        _check_routed(input, stack, choices, weights)
    else:
        _autograd.check_call(input, stack, choices, weights)
    # It goes into a kernel's text. Every release of Dynamo makes this call's result a constant.
    gating = (activation, None if limit is None else math.fsum([limit]), interleaved)
    if is_dynamo_tracing() and _autograd.is_stateless(first) and _autograd.is_stateless(second):
        matmuls = _autograd.flatten([first, second])
        y: torch.Tensor = _run_in_graph(matmuls, gating, layout, input, choices, weights)
        return y
    return _run(ExpertParts(first, second, Gating(*gating), *layout), input, choices, weights)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _run_in_graph(matmuls: list[Any], gating: Any, layout: Any, *tensors: Any) -> torch.Tensor:
    first, second = _autograd.unflatten(matmuls)
    return _run(ExpertParts(first, second, Gating(*gating), *layout), *tensors)


def _run(
    parts: ExpertParts, x: torch.Tensor, choices: torch.Tensor, weights: _Optional
) -> torch.Tensor:
    weights_need = needs_gradient(weights)
    first = _describe(parts.first, needs_gradient(x), parts.is_transposed)
    second = _describe(parts.second, any(first.needs) or weights_need, parts.is_transposed)
    dtypes = x.dtype, output_dtype(x)
    plan = ExpertPlan(first, second, parts.gating, parts.is_routed, weights_need, *dtypes)
    parameters = (*parts.first[:2], *parts.second[:2])
    y: torch.Tensor = Layer.apply(plan, None, None, x, choices, None, weights, *parameters)[0]
    return y


def _describe(weights: Weights, input_needs: bool, is_transposed: bool) -> Projection:
    projection = _autograd.describe(weights, input_needs)
    if not is_transposed:
        return projection
    experts, inputs, outputs = projection.shape
    return projection._replace(
        shape=(experts, outputs, inputs), widths=(outputs,), is_transposed=True
    )


def _check_routed(input: torch.Tensor, stack: torch.Tensor, ids: Any, weights: Any) -> None:
    wide = _layout.WIDE_FORMATS
    named = (("input", input, wide), ("ids", ids, ("i32", "i64")), ("weights", weights, wide))
    for name, tensor, formats in named:
        expect(name, tensor, (torch.Tensor,))
        _layout.check_dtype(name, tensor.dtype, formats)
        _autograd.check_device(name, tensor, stack)
    if input.dim() != 2 or input.shape[1] != stack.shape[2]:
        raise ValueError(
            f"input has shape {list(input.shape)}; expected [tokens, {stack.shape[2]}]"
        )
    if ids.dim() != 2 or ids.shape[0] != input.shape[0] or ids.shape[1] == 0:
        raise ValueError(
            f"ids has shape {list(ids.shape)}; expected [{input.shape[0]}, top_k], with at least "
            "one choice for each token"
        )
    if weights.shape != ids.shape:
        raise ValueError(f"weights has shape {list(weights.shape)}; expected {list(ids.shape)}")
