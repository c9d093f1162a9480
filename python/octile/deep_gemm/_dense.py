"""DeepGEMM's dense matmuls."""

from __future__ import annotations

from collections.abc import Callable

import torch

from octile.deep_gemm._arguments import (
    Pair,
    apart,
    separate_addend,
    transposed,
    unpack,
    varying,
)
from octile.deep_gemm.utils._recipes import DEFAULT_BLOCKS, Recipe, blocks
from octile.ops._binding import ACCUMULATE
from octile.ops._functions import DENSE


def fp8_gemm_nt(
    a: Pair,
    b: Pair,
    d: torch.Tensor,
    c: torch.Tensor | None = None,
    recipe: Recipe = None,
    recipe_a: Recipe = None,
    recipe_b: Recipe = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
) -> None:
    """Computes `d = c + a @ b.T`, for a of shape [M, K] and b of shape [N, K].

    `recipe` gives the scale blocks along M, N and K, by default (1, 128, 128). Each new value of a
    size in `compiled_dims` compiles a kernel, but a weight gradient (`c`, and a scale for each row
    of b) takes "nk" as "mn". Scales are never cast, so `disable_ue8m0_cast` has no effect.
    """
    tensors: tuple[torch.Tensor, ...]
    if type(a) is tuple and type(b) is tuple and len(a) == 2 == len(b):
        tensors = (*a, *b, d)  # The operation checks these, and only when they are of a new kind.
    else:
        tensors = (*unpack("a", a), *unpack("b", b), d)
    is_default = recipe is None and recipe_a is None and recipe_b is None
    scale_blocks = DEFAULT_BLOCKS if is_default else blocks(recipe, recipe_a, recipe_b)
    sizes = "M" if compiled_dims == "nk" else varying(compiled_dims)
    if c is None:
        DENSE.run(tensors, scale_blocks, 0, sizes)
        return
    if scale_blocks[1][0] == 1 and sizes == "M":
        sizes = "K"  # A weight gradient, whose M is the weight's and whose K counts tokens.
    if (addend := separate_addend(c, d)) is not None:
        tensors = (*[apart(tensor, d) for tensor in (*unpack("a", a), *unpack("b", b))], d)
    DENSE.run(tensors, scale_blocks, ACCUMULATE, sizes, initial=addend)


def _with_transposes(left: bool, right: bool, default_dims: str, name: str) -> Callable[..., None]:
    def gemm(
        a: Pair,
        b: Pair,
        d: torch.Tensor,
        c: torch.Tensor | None = None,
        recipe: Recipe = None,
        recipe_a: Recipe = None,
        recipe_b: Recipe = None,
        compiled_dims: str = default_dims,
        disable_ue8m0_cast: bool = False,
    ) -> None:
        """Like `fp8_gemm_nt`, on transposed views. Data not contiguous along K is copied."""
        a = transposed("a", a) if left else a
        b = transposed("b", b) if right else b
        fp8_gemm_nt(a, b, d, c, recipe, recipe_a, recipe_b, compiled_dims)

    gemm.__name__ = gemm.__qualname__ = name
    return gemm


fp8_gemm_nn = _with_transposes(False, True, "nk", "fp8_gemm_nn")
fp8_gemm_tn = _with_transposes(True, True, "mn", "fp8_gemm_tn")
fp8_gemm_tt = _with_transposes(True, False, "mn", "fp8_gemm_tt")
