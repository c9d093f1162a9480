"""Matmuls by a frozen FP8 weight, which give their input's gradient and save no activation."""

from __future__ import annotations

import math
from typing import Any

import torch

from octile._core._checks import expect
from octile._core._modes import needs_gradient, output_dtype, refuse_second_derivative
from octile.integrations._stored import BLOCK, Scaling, Stored
from octile.ops import _linear
from octile.ops._functions import dequantize, grouped_matmul, matmul, quantize
from octile.ops._moe import moe
from octile.ops._tensor import Fp8Tensor

DEPTH = 32
"""A block spans a multiple of this along the sum, or all of it."""


def linear(input: torch.Tensor, weight: Stored, bias: torch.Tensor | None) -> torch.Tensor:
    """`input @ weight.T + bias`."""
    expect("input", input, (torch.Tensor,))
    outputs, inputs = weight.data.shape
    if input.shape[-1:] != (inputs,):
        raise ValueError(f"input has shape {list(input.shape)}; expected [..., {inputs}]")
    x = input.reshape(math.prod(input.shape[:-1]), inputs)
    if needs_gradient(x) or needs_gradient(bias):
        y = _Linear.apply(x, bias, *weight, output_dtype(x))
    else:
        y = _dense(x, weight, bias, output_dtype(x))
    return y.view(*input.shape[:-1], outputs)  # type: ignore[no-any-return]


def grouped(rows: torch.Tensor, weight: Stored, offsets: torch.Tensor) -> torch.Tensor:
    """Each expert's rows times its matrix. Rows that no expert owns give zeros."""
    if needs_gradient(rows):
        return _Grouped.apply(rows, offsets, *weight, output_dtype(rows))  # type: ignore[no-any-return]
    return _ragged(cast(rows, weight.scaling), weight.operands(), offsets, output_dtype(rows))


def can_fuse(gate_up: Stored, down: Stored) -> bool:
    """`octile.moe` quantises the inputs of both matmuls, and by one rule."""
    first, second = gate_up.scaling, down.scaling
    is_wide = first.weights_only or second.weights_only
    return not is_wide and first.power_of_two == second.power_of_two


def expert_layer(
    x: torch.Tensor,
    ids: torch.Tensor,
    weights: torch.Tensor,
    gate_up: Stored,
    down: Stored,
    **options: Any,
) -> torch.Tensor:
    """`octile.moe`, with the inputs scaled as the checkpoint asks. It has no gradient."""
    (first,), (second,) = gate_up.joined().operands(), down.operands()
    powers = gate_up.scaling.power_of_two
    return moe(x, ids, weights, first, second, per_token=True, power_of_two=powers, **options)


def cast(x: torch.Tensor, scaling: Scaling) -> Fp8Tensor:
    return quantize(x, (1, scaling.block[1]), power_of_two=scaling.power_of_two)


def _dense(x: torch.Tensor, weight: Stored, bias: torch.Tensor | None, dtype: torch.dtype) -> Any:
    (b,) = weight.operands()
    scaling = weight.scaling
    if scaling.weights_only:
        bias = None if bias is None else bias.to(dtype)
        return torch.nn.functional.linear(x.to(dtype), dequantize(b, dtype), bias)
    if scaling.block[1] == BLOCK[1] and dtype == x.dtype:
        return _linear.linear(x, b, bias, power_of_two=scaling.power_of_two)
    return matmul(cast(x, scaling), b, bias, out_dtype=dtype)


def _ragged(
    a: Fp8Tensor, parts: list[Fp8Tensor], offsets: torch.Tensor, dtype: torch.dtype
) -> torch.Tensor:
    results = [grouped_matmul(a, b, offsets, out_dtype=dtype) for b in parts]
    return results[0] if len(results) == 1 else torch.cat(results, dim=1)


class _Linear(torch.autograd.Function):
    """The gradient's matmul runs in high precision, which suits scales of every shape."""

    @staticmethod
    def forward(
        ctx: Any,
        x: torch.Tensor,
        bias: torch.Tensor | None,
        data: torch.Tensor,
        scale: torch.Tensor,
        scaling: Scaling,
        dtype: torch.dtype,
    ) -> Any:
        ctx.save_for_backward(data, scale)
        ctx.scaling = scaling
        return _dense(x, Stored(data, scale, scaling), bias, dtype)

    @staticmethod
    def backward(ctx: Any, d: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        data, scale = ctx.saved_tensors
        (weight,) = Stored(data, scale, ctx.scaling).operands()
        dx = d @ dequantize(weight, d.dtype) if ctx.needs_input_grad[0] else None
        dbias = d.sum(0, dtype=torch.float32) if ctx.needs_input_grad[1] else None
        return dx, dbias, None, None, None, None


class _Grouped(torch.autograd.Function):
    """The gradient's matmul runs in FP8, on a transposed copy that lasts as long as the call."""

    @staticmethod
    def forward(
        ctx: Any,
        rows: torch.Tensor,
        offsets: torch.Tensor,
        data: torch.Tensor,
        scale: torch.Tensor,
        scaling: Scaling,
        dtype: torch.dtype,
    ) -> torch.Tensor:
        ctx.save_for_backward(offsets, data, scale)
        ctx.scaling = scaling
        return _ragged(cast(rows, scaling), Stored(data, scale, scaling).operands(), offsets, dtype)

    @staticmethod
    def backward(ctx: Any, d: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        refuse_second_derivative()
        offsets, data, scale = ctx.saved_tensors
        parts = Stored(data, scale, ctx.scaling).operands()
        terms = []
        for columns, part in zip(d.chunk(len(parts), dim=1), parts, strict=True):
            # This sum runs down the weight's rows, where a scale may change too often.
            is_usable = part.block[0] % DEPTH == 0
            b = part.mT if is_usable else quantize(dequantize(part).mT, BLOCK)
            terms.append(_ragged(quantize(columns, (1, b.block[1])), [b], offsets, d.dtype))
        return sum(terms[1:], terms[0]), None, None, None, None, None
