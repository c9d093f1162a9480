"""Reads the arguments that DeepGEMM's matmuls have in common."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

import torch

from octile._core import _overlap
from octile._core._checks import expect
from octile._core._tracing import needs_dispatcher
from octile.ops._tensor import Fp8Tensor

Pair: TypeAlias = Iterable[torch.Tensor]
"""FP8 data and its scales: a tuple, a list or an Fp8Tensor."""


def unpack(name: str, pair: Pair) -> tuple[torch.Tensor, torch.Tensor]:
    if isinstance(pair, Fp8Tensor):
        return pair.data, pair.scale
    parts = () if isinstance(pair, torch.Tensor) or not hasattr(pair, "__iter__") else tuple(pair)
    if len(parts) != 2:
        raise TypeError(f"{name} is of type {type(pair).__name__}; expected a (data, scale) pair")
    expect(name, parts[0], (torch.Tensor,))
    expect(f"{name}'s scale", parts[1], (torch.Tensor,))
    return parts[0], parts[1]


def transposed(name: str, pair: Pair) -> Pair:
    data, scale = unpack(name, pair)
    if min(data.dim(), scale.dim()) < 2:
        shapes = f"{list(data.shape)} and {list(scale.shape)}"
        raise ValueError(f"{name} has shapes {shapes}; expected matrices")
    return data.mT, scale.mT


def varying(compiled_dims: str) -> str:
    """The sizes that `compiled_dims` leaves to run time."""
    if not isinstance(compiled_dims, str) or compiled_dims.strip("mnk"):
        raise ValueError(f"compiled_dims is {compiled_dims!r}; expected some of m, n and k")
    return "".join([size for size in "MNK" if size.lower() not in compiled_dims])


def separate_addend(c: torch.Tensor, d: torch.Tensor) -> torch.Tensor | None:
    """`c` if it has to be copied into `d` first, and None if it is `d`."""
    if c is d:
        return None
    expect("c", c, (torch.Tensor,))
    expect("d", d, (torch.Tensor,))
    if c.dtype != d.dtype:
        raise TypeError(f"c has dtype {c.dtype}; expected {d.dtype}, like d")
    if c.shape != d.shape or c.device != d.device:
        raise ValueError(
            f"c has shape {list(c.shape)} on {c.device}; expected {list(d.shape)} on {d.device}, "
            "like d"
        )
    if not needs_dispatcher((c, d)) and _overlap.coincide(c, d):
        return None
    return apart(c, d)


def apart(tensor: torch.Tensor, d: torch.Tensor) -> torch.Tensor:
    """An input that is read after `d` is first written, copied if the two may share memory."""
    is_shared = not needs_dispatcher((tensor, d)) and _overlap.may_overlap(tensor, d)
    return tensor.clone() if is_shared else tensor
