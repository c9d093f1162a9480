"""One autograd node for every layer: a norm, a matmul, an activation and another matmul.

All but the first matmul are optional. They share a node so that each gradient can be computed
inside the cast that consumes it.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch

from octile._core import _layout
from octile._core._checks import expect
from octile.nn import _ddp, _sources
from octile.nn._casters import Caster
from octile.nn._groups import Groups
from octile.nn._main_grad import has_main_grad
from octile.nn._projection import Needs, Projection, Saved
from octile.nn._sources import Norm

_Optional = torch.Tensor | None


class Weights(NamedTuple):
    """One matmul's parameters. With experts, each has a leading axis for them."""

    weight: torch.Tensor
    bias: _Optional
    caster: Caster


class Parts(NamedTuple):
    """What a layer consists of. Each FP8 layer gives this from a method `parts`."""

    first: Weights
    second: Weights | None = None
    activation: str = ""
    norm: torch.nn.LayerNorm | torch.nn.RMSNorm | None = None


class _Plan(NamedTuple):
    norm: Norm | None
    first: Projection
    activation: str
    second: Projection | None
    input_dtype: torch.dtype
    dtype: torch.dtype
    norm_needs: tuple[str, ...]
    probs_needs: bool


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        plan: _Plan,
        counts: _Optional,
        x: torch.Tensor,
        gain: _Optional,
        shift: _Optional,
        weight: torch.Tensor,
        bias: _Optional,
        probs: _Optional,
        second_weight: _Optional,
        second_bias: _Optional,
    ) -> torch.Tensor:
        first, second = plan.first, plan.second
        rows, dtype = x.shape[0], plan.dtype
        groups = None if counts is None else Groups.from_counts(counts, rows)
        again: _sources.Source | None = None
        source = _sources.stored(x)
        if plan.norm is not None and gain is not None:
            source, again = plan.norm.source(x, gain, shift)
        elif first.needs.weight:
            source, again = first.caster.plan_input(source, groups is not None)
        y, kept = first.forward(
            source, again, weight, bias, groups, rows, dtype, clears=second is None
        )
        saved = [kept]

        if second is not None and second_weight is not None:
            source, again = _sources.activated(plan.activation, y, probs), None
            if second.needs.input or second.needs.weight:
                source, again = second.caster.plan_input(source, groups is not None)
            y, kept = second.forward(
                source, again, second_weight, second_bias, groups, rows, dtype, clears=True
            )
            saved.append(kept)

        ctx.plan = plan
        _save(ctx, saved, groups)
        return y

    @staticmethod
    def backward(ctx: Any, d: torch.Tensor) -> tuple[_Optional, ...]:
        if torch.is_grad_enabled() and not torch.compiler.is_dynamo_compiling():
            raise RuntimeError("create_graph is set; Octile's layers have no second derivative")
        plan: _Plan = ctx.plan
        saved, groups = _restore(ctx)
        rows, device = d.shape[0], d.device
        source = _sources.stored(d)
        dprobs = dsecond_weight = dsecond_bias = None
        if plan.second is not None:
            dinner, dsecond_weight, dsecond_bias = plan.second.backward(
                source, saved[1], groups, rows, device, plan.dtype, clears=False
            )
            if dinner is not None and plan.probs_needs and groups is not None:
                dprobs = _sources.probs_gradient(plan.activation, saved[1].again(), dinner, groups)
            if dinner is not None:
                source = _sources.activation_gradient(plan.activation, saved[1].again(), dinner)

        dtype = plan.input_dtype if plan.norm is None else plan.dtype
        dx, dweight, dbias = plan.first.backward(
            source, saved[0], groups, rows, device, dtype, clears=True
        )
        dgain = dshift = None
        if plan.norm is not None and dx is not None:
            gradients = plan.norm.backward(saved[0].again(), dx, plan.norm_needs)
            dx, dgain, dshift = (gradients.get(name) for name in ("dinput", "dgain", "dshift"))
        return None, None, dx, dgain, dshift, dweight, dbias, dprobs, dsecond_weight, dsecond_bias


def _save(ctx: Any, saved: list[Saved], groups: Groups | None) -> None:
    """Tensors go through autograd, so that recomputation and offloading see them."""
    tables = [table for each in saved for table in (each.input, each.weight, each.operands)]
    ctx.chains = [each.chain for each in saved]
    ctx.names = [list(table) for table in tables]
    tensors = [tensor for table in tables for tensor in table.values()]
    tensors.extend(() if groups is None else groups)
    if torch.compiler.is_dynamo_compiling():
        # Dynamo names a value after its first variable. In PyTorch 2.6, it mixes up saved tensors
        # whose names also occur in the backward pass, so each gets a name that does not.
        for index, tensor in enumerate(list(tensors)):
            saved_for_backward = tensor.detach()
            tensors[index] = saved_for_backward
    ctx.save_for_backward(*tensors)


def _restore(ctx: Any) -> tuple[list[Saved], Groups | None]:
    tensors = list(ctx.saved_tensors)
    tables = [{name: tensors.pop(0) for name in names} for names in ctx.names]
    saved = [
        Saved(tables[3 * index], tables[3 * index + 1], tables[3 * index + 2], chain)
        for index, chain in enumerate(ctx.chains)
    ]
    return saved, Groups(*tensors) if tensors else None


def apply_layer(
    parts: Parts, input: torch.Tensor, counts: _Optional = None, probs: _Optional = None
) -> torch.Tensor:
    """Checks a call's arguments, and runs the layer on the input's rows."""
    first, second, activation, norm = parts
    _check(input, first.weight, counts, probs)
    x = input.reshape(math.prod(input.shape[:-1]), input.shape[-1])
    gain, shift = (None, None) if norm is None else (norm.weight, getattr(norm, "bias", None))
    named = (("input", x), ("gain", gain), ("shift", shift))
    norm_needs = tuple([name for name, tensor in named if _needs_gradient(tensor)])
    projection = _describe(first, len(norm_needs) > 0)
    inner_needs = any(projection.needs) or _needs_gradient(probs)
    plan = _Plan(
        None if norm is None else _describe_norm(norm),
        projection,
        activation,
        None if second is None else _describe(second, inner_needs),
        x.dtype,
        _output_dtype(x),
        norm_needs,
        _needs_gradient(probs),
    )
    last = (None, None) if second is None else (second.weight, second.bias)
    y: torch.Tensor = _Layer.apply(
        plan, counts, x, gain, shift, first.weight, first.bias, probs, *last
    )
    return y.view(*input.shape[:-1], y.shape[-1])


def _needs_gradient(tensor: _Optional) -> bool:
    return tensor is not None and tensor.requires_grad and torch.is_grad_enabled()


def _output_dtype(x: torch.Tensor) -> torch.dtype:
    is_cast = not x.is_meta and torch.is_autocast_enabled(x.device.type)
    return torch.get_autocast_dtype(x.device.type) if is_cast else x.dtype


def _describe_norm(norm: torch.nn.LayerNorm | torch.nn.RMSNorm) -> Norm:
    expect("the norm's weight", norm.weight, (torch.Tensor,))
    eps = torch.finfo(torch.float32).eps if norm.eps is None else norm.eps
    # It goes into a kernel's text. Every release of Dynamo makes this call's result a constant.
    eps = math.fsum([eps])
    return Norm(isinstance(norm, torch.nn.LayerNorm), eps)


def _describe(weights: Weights, input_needs: bool) -> Projection:
    weight, bias, caster = weights
    _layout.check_dtype("weight", weight.dtype, _layout.WIDE_FORMATS)
    if hasattr(weight, "to_local"):
        raise ValueError("weight is a DTensor; expected it gathered, so shard the layer as a whole")
    dtype = weight.dtype
    if not torch.compiler.is_dynamo_compiling() and weight.is_leaf:
        dtype = getattr(weight, "grad_dtype", None) or dtype
    # FSDP reduces `grad`, and gives the layer a gathered weight whose `main_grad` nobody reads.
    has_buffer = weight.requires_grad and has_main_grad(weight) and not caster.is_sharded
    # Recomputation first runs the layer with no gradients, and then outside DDP's forward pass.
    if has_buffer and (caster.training or torch.is_grad_enabled()):
        _ddp.check_main_grad_is_reduced()
    return Projection(
        caster,
        tuple(weight.shape),
        Needs(input_needs, _needs_gradient(weight), _needs_gradient(bias)),
        dtype,
        None if bias is None else bias.dtype,
        weight if has_buffer else None,
        not caster.is_sharded and caster.cache.admits(weight),
    )


def _check(input: torch.Tensor, weight: torch.Tensor, counts: _Optional, probs: _Optional) -> None:
    expect("input", input, (torch.Tensor,))
    _layout.check_dtype("input", input.dtype, _layout.WIDE_FORMATS)
    has_experts = weight.dim() == 3
    if input.shape[-1:] != weight.shape[-1:] or (has_experts and input.dim() != 2):
        expected = f"[{'tokens' if has_experts else '...'}, {weight.shape[-1]}]"
        raise ValueError(f"input has shape {list(input.shape)}; expected {expected}")
    _check_device("input", input, weight)
    if has_experts:
        _check_vector("counts", counts, weight.shape[0], weight)
        if counts is not None and counts.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"counts has dtype {counts.dtype}; expected torch.int32 or torch.int64")
    if probs is not None:
        _check_vector("probs", probs, input.shape[0], weight)
        _layout.check_dtype("probs", probs.dtype, _layout.WIDE_FORMATS)


def _check_vector(name: str, vector: Any, length: int, weight: torch.Tensor) -> None:
    expect(name, vector, (torch.Tensor,))
    if vector.shape != (length,):
        raise ValueError(f"{name} has shape {list(vector.shape)}; expected [{length}]")
    _check_device(name, vector, weight)


def _check_device(name: str, tensor: torch.Tensor, weight: torch.Tensor) -> None:
    if tensor.device != weight.device:
        raise ValueError(f"{name} is on {tensor.device}; expected {weight.device}, like the weight")
