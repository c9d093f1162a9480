"""Reads the arguments that DeepGEMM's matmuls have in common."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import torch

from octile import _overlap
from octile._checks import expect
from octile._spec import Block
from octile._tensor import Fp8Tensor, check_block
from octile._tracing import needs_dispatcher

Pair: TypeAlias = Iterable[torch.Tensor]
"""FP8 data and its scales: a tuple, a list or an Fp8Tensor."""
Recipe: TypeAlias = Sequence[int] | None

DEFAULT_BLOCKS = ((1, 128), (128, 128))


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


def blocks(recipe: Recipe, recipe_a: Recipe, recipe_b: Recipe) -> tuple[Block, Block]:
    """The scale blocks of both operands."""
    if recipe_a is None and recipe_b is None:
        if recipe is None:
            return DEFAULT_BLOCKS
        if not isinstance(recipe, tuple | list) or len(recipe) != 3:
            raise ValueError(f"recipe is {recipe}; expected a block's extents along M, N and K")
        m, n, k = recipe
        left = check_block("recipe's block of a", (m, k))
        return left, check_block("recipe's block of b", (n, k))
    if recipe is not None or recipe_a is None or recipe_b is None:
        raise ValueError(
            f"recipe, recipe_a and recipe_b are {recipe}, {recipe_a} and {recipe_b}; expected "
            "either the first or both of the others"
        )
    return check_block("recipe_a", recipe_a), check_block("recipe_b", recipe_b)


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
