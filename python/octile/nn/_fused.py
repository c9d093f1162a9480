"""Fuses across the modules of someone else's model: a norm, and projections that share an input."""

from __future__ import annotations

import itertools
import math
from typing import Any

import torch

from octile._core._modes import needs_gradient, refuse_second_derivative
from octile._core._replay import replay_named
from octile._core._tracing import is_dynamo_tracing
from octile.nn import _notes
from octile.nn._autograd import Weights, flatten, gradient_dtype, run, unflatten
from octile.nn._casters import Caster
from octile.nn._job import INPUT, Job
from octile.nn._notes import Normed, Shared
from octile.nn._sources import Norm
from octile.nn._stand_ins import describe_caster, stand_in
from octile.ops import _fusion
from octile.ops._fusion import Tensors

_BLOCK = 128
_NORM_TENSORS = ("input", "gain", "shift")


def can_stack(matmuls: list[Weights]) -> bool:
    """Whether the weights of stateless matmuls, one below another, can be cast and trained as one.

    Each then has the very FP8 values and scales that it has alone.
    """
    first, *others = [_traits(each) for each in matmuls]
    leftovers = sum([each.weight.shape[0] % _BLOCK for each in matmuls[:-1]])
    return not leftovers and others == [first] * len(others)


def _traits(weights: Weights) -> tuple[Any, ...]:
    weight, bias, caster = weights
    return (
        describe_caster(caster),
        (weight.shape[1], weight.device, weight.dtype, weight.requires_grad),
        gradient_dtype(weight),
        None if bias is None else (bias.dtype, bias.requires_grad),
    )


def share(matmuls: list[Weights], input: torch.Tensor, *, reads_norm: bool) -> torch.Tensor:
    """An alias of the input, on which these matmuls run as one node, when the first is called."""
    if is_dynamo_tracing():
        alias: torch.Tensor = _share_in_graph(flatten(matmuls), input, reads_norm)
        return alias
    normed, alias = _notes.take_normed(input) if reads_norm else None, input.view_as(input)

    def project(x: torch.Tensor) -> list[torch.Tensor]:
        # With no graph before them, projections may each have a backward pass of their own.
        are_roots = needs_gradient(matmuls[0].weight) and not x.requires_grad
        # Weights that do not stack still share the norm's cast.
        is_stacked = can_stack(matmuls) and not are_roots
        stacks = [matmuls] if is_stacked else [[each] for each in matmuls]
        return [y for stack in stacks for y in run(stack, "", None, normed, x)]

    _notes.leave(alias, Shared([(weight, bias) for weight, bias, _ in matmuls], project))
    return alias


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _share_in_graph(matmuls: list[Any], input: torch.Tensor, reads_norm: bool) -> torch.Tensor:
    return share(unflatten(matmuls), input, reads_norm=reads_norm)


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, norm: Norm, caster: Caster | None, cast: Tensors, *operands: Any
    ) -> torch.Tensor:
        """Also puts the result's cast into `cast`, if there is a caster."""

        def launch() -> Tensors:
            input, source = operands[0], norm.source(*operands)
            source.outputs["x"] = torch.empty_like(input)
            if caster is None:
                return _fusion.fill(source.parts[0], source.inputs, source.outputs)
            return caster.cast(Job(INPUT, source, input.shape, input.device, "q"))

        cast.update(replay_named((norm, caster), [x for x in operands if x is not None], launch))
        saved = norm.operands(*operands, cast)  # type: ignore[call-arg]
        ctx.norm, ctx.names = norm, tuple(saved)
        ctx.save_for_backward(*saved.values())
        return cast.pop("x")

    @staticmethod
    def backward(ctx: Any, d: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        refuse_second_derivative()
        needs, saved = ctx.needs_input_grad[3:], ctx.saved_tensors

        def launch() -> Tensors:
            norm: Norm = ctx.norm
            wanted = tuple(itertools.compress(_NORM_TENSORS, needs))
            return norm.backward(dict(zip(ctx.names, saved, strict=True)), d, wanted)

        found = replay_named((ctx.norm, needs), [d, *saved], launch)
        return None, None, None, found.get("dinput"), found.get("dgain"), found.get("dshift")


def apply_norm(
    norm: Norm,
    input: torch.Tensor,
    gain: torch.Tensor,
    shift: torch.Tensor | None,
    settings: str,
    readers: int,
) -> torch.Tensor:
    """One kernel gives the result and, given a caster's settings, its cast for the next matmul."""
    operands = _rows(input), gain, shift
    caster = stand_in(settings, False) if settings else None
    cast: Tensors = {}
    y: torch.Tensor = _Norm.apply(norm, caster, cast, *operands).view(input.shape)
    if settings and readers:
        _notes.leave(y, Normed(norm, operands, settings, cast, readers))
    return y


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def note_norm(
    y: torch.Tensor,
    norm: tuple[Any, ...],
    input: torch.Tensor,
    gain: torch.Tensor,
    shift: torch.Tensor | None,
    settings: str,
    readers: int,
) -> torch.Tensor:
    """For a tracer: says that y is this norm's result, so that the next cast starts from its input.

    The compiler then drops y if nothing else reads it, and joins its gradient to the residual's.
    """
    _notes.leave(y, Normed(Norm(*norm), (_rows(input), gain, shift), settings, None, readers))
    return y


def _rows(input: torch.Tensor) -> torch.Tensor:
    return input.view(math.prod(input.shape[:-1]), input.shape[-1])
