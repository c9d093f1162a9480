"""A manifest's shapes, solved and evaluated in Python, where a size may be a tracer's symbol.

This checks no extent: the runtime does that at the launch.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from octile._core import _layout
from octile._core._layout import Declaration


def sizes(
    declarations: Sequence[Declaration],
    tensors: Sequence[Any],
    known: Mapping[str, int],
) -> dict[str, int]:
    """The sizes that are known, and those that the tensors' shapes tell."""
    found = dict(known)
    for declared, tensor in zip(declarations, tensors, strict=True):
        # The bytes of an e5m6 row do not tell its length.
        if not isinstance(tensor, torch.Tensor) or declared.format == "e5m6":
            continue
        if tensor.dim() != len(declared.shape):
            raise ValueError(
                f"argument '{declared.name}' has rank {tensor.dim()}; "
                f"expected {len(declared.shape)}"
            )
        for expression, extent in zip(declared.shape, tensor.shape, strict=True):
            _solve(expression, extent, found)
    return found


def shape(declared: Declaration, sizes: Mapping[str, int]) -> list[int]:
    return [_evaluate(axis, sizes) for axis in declared.shape]


def _solve(expression: Any, extent: int, sizes: dict[str, int]) -> None:
    """Where there is one answer: for N, 2 * N or E + 1, but not for K/128."""
    if isinstance(expression, str):
        if expression not in sizes:
            sizes[expression] = extent
    elif not isinstance(expression, int) and expression[0] in ("+", "*"):
        kind, left, right = expression
        inner, constant = (right, left) if isinstance(left, int) else (left, right)
        if isinstance(constant, int):
            _solve(inner, extent - constant if kind == "+" else extent // constant, sizes)


def _evaluate(expression: Any, sizes: Mapping[str, int]) -> int:
    if isinstance(expression, int):
        return expression
    if isinstance(expression, str):
        if expression not in sizes:
            raise ValueError(f"no argument's shape tells size {expression}; give its value")
        return sizes[expression]
    left, right = _evaluate(expression[1], sizes), _evaluate(expression[2], sizes)
    return _OPERATORS[expression[0]](left, right)


_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "floordiv": operator.floordiv,
    "ceildiv": _layout.ceil_div,
    "min": torch.sym_min,
    "max": torch.sym_max,
}
