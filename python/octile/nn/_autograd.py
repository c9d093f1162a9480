"""Turns a layer's call into a plan, and runs that as one autograd node."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from octile._core._checks import expect
from octile._core._layout import WIDE_FORMATS, check_dtype
from octile._core._modes import needs_gradient, output_dtype
from octile._core._tracing import is_dtensor, is_dynamo_tracing
from octile.nn import _ddp, _notes
from octile.nn._casters import Caster
from octile.nn._main_grad import has_main_grad
from octile.nn._node import Layer
from octile.nn._notes import Normed, Shared
from octile.nn._plan import Plan
from octile.nn._projection import Needs, Projection
from octile.nn._sources import Norm
from octile.nn._stand_ins import describe_caster, stand_in

_Optional = torch.Tensor | None


class Weights(NamedTuple):
    """One matmul's parameters. With experts, each has a leading axis for them."""

    weight: torch.Tensor
    bias: _Optional
    caster: Caster


class Parts(NamedTuple):
    """What a layer consists of. Each FP8 layer gives this from a method `parts`.

    Attributes:
        beside: More matmuls of the same input, for which `can_stack` holds. An activation takes all
            their results side by side.
    """

    first: Weights
    second: Weights | None = None
    activation: str = ""
    norm: torch.nn.LayerNorm | torch.nn.RMSNorm | None = None
    beside: tuple[Weights, ...] = ()

    def matmuls(self) -> list[Weights]:
        return [self.first, *self.beside, *([] if self.second is None else [self.second])]


def apply_layer(
    parts: Parts,
    input: torch.Tensor,
    counts: _Optional = None,
    *,
    reads_norm: bool = False,
) -> torch.Tensor:
    """Checks a call's arguments, and runs the layer on the input's rows.

    With `reads_norm`, a norm that has left its note on the input is fused into the input's cast.
    """
    check_call(input, parts.first.weight, counts)
    norm = None if parts.norm is None else _describe_norm(parts.norm)
    matmuls = parts.matmuls()
    if not is_dynamo_tracing():
        return _apply(matmuls, parts.activation, norm, input, counts, reads_norm)
    if counts is not None or not all(map(is_stateless, matmuls)):
        return run(matmuls, parts.activation, norm, None, input, counts)[0]
    own = None if norm is None else (tuple(norm.norm), norm.gain, norm.shift)
    y: torch.Tensor = _apply_in_graph(flatten(matmuls), parts.activation, own, input, reads_norm)
    return y


def is_stateless(weights: Weights) -> bool:
    """Whether a matmul's tensors and the settings of its recipe tell all that it does."""
    weight, _, caster = weights
    return caster.settings != "" and not (has_main_grad(weight) or is_dtensor(weight))


def flatten(matmuls: list[Weights]) -> list[Any]:
    """Stateless matmuls, as the tensors and constants that a graph can hold."""
    return [(weight, bias, describe_caster(caster)) for weight, bias, caster in matmuls]


def unflatten(matmuls: list[Any]) -> list[Weights]:
    return [Weights(weight, bias, stand_in(*caster)) for weight, bias, caster in matmuls]


# Dynamo can follow neither a tensor's version nor a note on it. The tracer after it can do both.
@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _apply_in_graph(
    matmuls: list[Any], activation: str, norm: Any, input: torch.Tensor, reads_norm: bool
) -> torch.Tensor:
    own = None if norm is None else _OwnNorm(Norm(*norm[0]), *norm[1:])
    return _apply(unflatten(matmuls), activation, own, input, None, reads_norm)


class _OwnNorm(NamedTuple):
    norm: Norm
    gain: torch.Tensor
    shift: _Optional


def _apply(
    matmuls: list[Weights],
    activation: str,
    norm: _OwnNorm | None,
    input: torch.Tensor,
    counts: _Optional,
    reads_norm: bool,
) -> torch.Tensor:
    """Does less if a note on the input says that part of the work is done."""
    shared = None if activation or norm else _notes.read(input, Shared)
    if shared is not None and (y := shared.take(input, *matmuls[0][:2])) is not None:
        return y
    normed = _notes.take_normed(input) if reads_norm else None
    return run(matmuls, activation, norm, normed, input, counts)[0]


def run(
    matmuls: list[Weights],
    activation: str,
    own: _OwnNorm | None,
    normed: Normed | None,
    input: torch.Tensor,
    counts: _Optional = None,
) -> list[torch.Tensor]:
    """With an activation, the last matmul comes after it. Without one, each has an output."""
    *lead, features = input.shape
    x = input.reshape(math.prod(lead), features)
    norm, gain, shift = (None, None, None) if own is None else own
    named = () if own is None else (("input", x), ("gain", gain), ("shift", shift))
    norm_needs = tuple([name for name, tensor in named if needs_gradient(tensor)])
    stack = matmuls[:-1] if activation else matmuls
    first = describe(stack[0], len(norm_needs) > 0 or needs_gradient(x), stack[1:])
    if normed and (normed.settings != first.caster.settings or not normed.is_current()):
        normed = None
    dtype = output_dtype(x)
    plan = Plan(
        norm if normed is None else normed.norm,
        norm_needs,
        first,
        len(stack) > 1 and not activation,
        activation,
        describe(matmuls[-1], any(first.needs)) if activation else None,
        x.dtype if own is None else dtype,
        dtype,
    )
    parameters = [tensor for weight, bias, _ in matmuls for tensor in (weight, bias)]
    outputs = Layer.apply(plan, counts, normed, x, gain, shift, None, *parameters)
    return [y.view(*lead, y.shape[-1]) for y in outputs]


def _describe_norm(norm: torch.nn.LayerNorm | torch.nn.RMSNorm) -> _OwnNorm:
    expect("the norm's weight", norm.weight, (torch.Tensor,))
    eps = torch.finfo(torch.float32).eps if norm.eps is None else norm.eps
    # It goes into a kernel's text. Every release of Dynamo makes this call's result a constant.
    eps = math.fsum([eps])
    own = Norm(isinstance(norm, torch.nn.LayerNorm), eps)
    return _OwnNorm(own, norm.weight, getattr(norm, "bias", None))


def describe(weights: Weights, input_needs: bool, below: Sequence[Weights] = ()) -> Projection:
    weight, bias, caster = weights
    check_dtype("weight", weight.dtype, WIDE_FORMATS)
    if is_dtensor(weight):
        raise ValueError("weight is a DTensor; expected it gathered, so shard the layer as a whole")
    # FSDP reduces `grad`, and gives the layer a gathered weight whose `main_grad` nobody reads.
    has_buffer = weight.requires_grad and has_main_grad(weight) and not caster.is_sharded
    # Recomputation first runs the layer with no gradients, and then outside DDP's forward pass.
    if has_buffer and (caster.training or torch.is_grad_enabled()):
        _ddp.check_main_grad_is_reduced()
    widths = tuple([each.weight.shape[-2] for each in (weights, *below)])
    return Projection(
        caster,
        (*weight.shape[:-2], sum(widths), weight.shape[-1]),
        widths,
        Needs(input_needs, needs_gradient(weight), needs_gradient(bias)),
        gradient_dtype(weight),
        None if bias is None else bias.dtype,
        weight if has_buffer else None,
        not caster.is_sharded and caster.cache.admits(weight, *[each.weight for each in below]),
    )


def gradient_dtype(weight: torch.Tensor) -> torch.dtype:
    if is_dynamo_tracing() or not weight.is_leaf:
        return weight.dtype
    return getattr(weight, "grad_dtype", None) or weight.dtype


def check_call(
    input: torch.Tensor, weight: torch.Tensor, counts: _Optional, probs: _Optional = None
) -> None:
    expect("input", input, (torch.Tensor,))
    check_dtype("input", input.dtype, WIDE_FORMATS)
    has_experts = weight.dim() == 3
    if input.shape[-1:] != weight.shape[-1:] or (has_experts and input.dim() != 2):
        expected = f"[{'tokens' if has_experts else '...'}, {weight.shape[-1]}]"
        raise ValueError(f"input has shape {list(input.shape)}; expected {expected}")
    check_device("input", input, weight)
    if has_experts:
        _check_vector("counts", counts, weight.shape[0], weight)
        if counts is not None and counts.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"counts has dtype {counts.dtype}; expected torch.int32 or torch.int64")
    if probs is not None:
        _check_vector("probs", probs, input.shape[0], weight)
        check_dtype("probs", probs.dtype, WIDE_FORMATS)


def _check_vector(name: str, vector: Any, length: int, weight: torch.Tensor) -> None:
    expect(name, vector, (torch.Tensor,))
    if vector.shape != (length,):
        raise ValueError(f"{name} has shape {list(vector.shape)}; expected [{length}]")
    check_device(name, vector, weight)


def check_device(name: str, tensor: torch.Tensor, weight: torch.Tensor) -> None:
    if tensor.device != weight.device:
        raise ValueError(f"{name} is on {tensor.device}; expected {weight.device}, like the weight")
