"""Scalars that a kernel takes by value. The runtime reads each from host memory at the launch."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import torch

from octile._core import _layout
from octile._core._checks import INT32_MAX
from octile._core._devices import CPU
from octile._core._layout import Declaration

_LARGEST_F32 = torch.finfo(torch.float32).max
_INTEGERS = (int, torch.SymInt, numbers.Integral)
_REALS = (float, *_INTEGERS, torch.SymFloat, numbers.Real)


def check(declared: Declaration, value: Any) -> None:
    """Takes a Python number, or a CPU tensor of no dimensions as PyTorch's own functions do."""
    name, is_integer = declared.name, declared.format == "i32"
    if isinstance(value, torch.Tensor):
        if value.dim() or value.device.type != "cpu":
            raise TypeError(
                f"{name} is a tensor of shape {list(value.shape)} on {value.device}; expected a "
                "number, since the kernel takes it by value"
            )
        _layout.check_dtype(name, value.dtype, (declared.format,))
    elif not isinstance(value, _INTEGERS if is_integer else _REALS):
        expected = "int" if is_integer else "float or int"
        raise TypeError(f"{name} is of type {type(value).__name__}; expected {expected}")


def on_host(declared: Declaration, value: torch.Tensor | float) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value
    if declared.format == "i32":
        fits = -INT32_MAX - 1 <= value <= INT32_MAX
    else:
        fits = not _LARGEST_F32 < abs(value) < math.inf
    if not fits:
        raise ValueError(
            f"{declared.name} is {value}; expected a number that fits {declared.format}"
        )
    return torch.scalar_tensor(value, dtype=_layout.DTYPES[declared.format], device=CPU)


def split(
    declarations: Sequence[Declaration], arguments: Sequence[Any]
) -> tuple[list[torch.Tensor | None], list[float], list[int]]:
    """Sorts inputs by kind for a custom op. Each number leaves a None among the tensors."""
    # Only a tracer comes here, and the import is slow.
    from torch.fx.experimental.symbolic_shapes import has_static_value

    tensors: list[torch.Tensor | None] = []
    floats, integers = [], []
    for declared, value in zip(declarations, arguments, strict=True):
        if isinstance(value, torch.Tensor):
            tensors.append(value.detach())
        elif declared.format == "i32":
            tensors.append(None)
            integers.append(value)
        elif has_static_value(value):
            tensors.append(None)
            floats.append(float(value))
        else:
            # Dynamo compiles again for each value of a float, unless it only multiplies tensors.
            tensors.append(torch.ones((), dtype=torch.float32, device=CPU) * value)
    return tensors, floats, integers


def join(
    declarations: Sequence[Declaration],
    tensors: Sequence[torch.Tensor | None],
    floats: Sequence[float],
    integers: Sequence[int],
) -> list[torch.Tensor | float]:
    """The inverse of `split`."""
    waiting = {"f32": iter(floats), "i32": iter(integers)}
    return [
        next(waiting[declared.format]) if tensor is None else tensor
        for declared, tensor in zip(declarations, tensors, strict=True)
    ]
