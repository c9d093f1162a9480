"""DeepGEMM's mixture-of-experts matmuls.

The number of tokens is always a run-time value and the other sizes are fixed, so `compiled_dims`
has no effect here.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import torch

from octile._core import _layout
from octile._core._checks import expect
from octile._core._streams import overlap
from octile.deep_gemm._arguments import (
    Pair,
    apart,
    separate_addend,
    transposed,
    unpack,
)
from octile.deep_gemm.utils._recipes import Recipe, blocks
from octile.deep_gemm.utils.layout import (
    get_mk_alignment_for_contiguous_layout,
    get_mn_major_tma_aligned_tensor,
)
from octile.ops import _fusion
from octile.ops._binding import ACCUMULATE, OVERLAPPED
from octile.ops._clearing import clear_unowned
from octile.ops._functions import DENSE, MASKED, PADDED, RAGGED, as_int32, typical_share
from octile.ops._fusion import link
from octile.ops._tensor import WHOLE, Block

_T = TypeVar("_T")

_NAMES = {
    "rows": "masked_m",
    "expert": "grouped_layout",
    "begin": "grouped_layout",
    "end": "grouped_layout",
}


def _either(name: str, value: _T | None, old_name: str, old_value: _T | None) -> _T:
    """An argument that DeepGEMM has renamed."""
    if value is not None and old_value is None:
        return value
    if value is None and old_value is not None:
        return old_value
    raise TypeError(f"expected exactly one of {name} and its old name {old_name}")


def m_grouped_fp8_gemm_nt_contiguous(
    a: Pair,
    b: Pair,
    d: torch.Tensor,
    grouped_layout: torch.Tensor | None = None,
    recipe: Recipe = None,
    recipe_a: Recipe = None,
    recipe_b: Recipe = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
    use_psum_layout: bool = False,
    ensure_zero_padding: bool = True,
    expected_m_for_psum_layout: int | None = None,
    *,
    m_indices: torch.Tensor | None = None,
) -> None:
    """Multiplies each group's rows of a [M, K] by its weight in b [G, N, K].

    Each group begins at a multiple of 128 rows. `grouped_layout` holds the group of each row, or -1
    for padding; with `use_psum_layout`, it holds the row at which each group ends. Padding rows of
    `d` become zero. With `use_psum_layout`, turning `ensure_zero_padding` off leaves them alone.
    """
    layout = as_int32(_either("grouped_layout", grouped_layout, "m_indices", m_indices))
    operands = (*unpack("a", a), *unpack("b", b))
    scale_blocks = blocks(recipe, recipe_a, recipe_b)
    rows, groups = (data.shape[0] if data.dim() else 0 for data in operands[::2])
    expected = typical_share("expected_m_for_psum_layout", expected_m_for_psum_layout, rows, groups)
    if not use_psum_layout:
        PADDED((*operands, layout, d), scale_blocks, names=_NAMES)
        _fusion.run(link("clear_padding"), {"expert": layout}, {"d": d})
        return
    expect("grouped_layout", layout, (torch.Tensor,))
    if layout.dim() != 1:
        raise ValueError(f"grouped_layout has shape {list(layout.shape)}; expected [{groups}]")
    previous_end: Any = torch.nn.functional.pad(layout, (1, 0))[:-1]
    begin: Any = _layout.align(previous_end, get_mk_alignment_for_contiguous_layout())
    RAGGED((*operands, begin, layout, d), scale_blocks, 0, "M", expected, _NAMES)
    if ensure_zero_padding:
        clear_unowned(begin, layout, {"d": d})


def m_grouped_fp8_gemm_nn_contiguous(a: Pair, b: Pair, *args: Any, **kwargs: Any) -> None:
    """Like `m_grouped_fp8_gemm_nt_contiguous`, for b of shape [G, K, N]."""
    m_grouped_fp8_gemm_nt_contiguous(a, transposed("b", b), *args, **kwargs)


def m_grouped_fp8_gemm_nt_masked(
    a: Pair,
    b: Pair,
    d: torch.Tensor,
    masked_m: torch.Tensor,
    expected_m: int,
    recipe: Recipe = None,
    recipe_a: Recipe = None,
    recipe_b: Recipe = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
) -> None:
    """Multiplies the first `masked_m[g]` rows of each slab of a [G, M, K] by b [G, N, K].

    The other rows of `d` stay as they are. `expected_m` steers only the schedule.
    """
    tensors = (*unpack("a", a), *unpack("b", b), as_int32(masked_m), d)
    expected = typical_share("expected_m", expected_m, 1, 1)
    MASKED(tensors, blocks(recipe, recipe_a, recipe_b), 0, "M", expected, _NAMES)


def k_grouped_fp8_gemm_nt_contiguous(
    a: Pair,
    b: Pair,
    d: torch.Tensor,
    ks_cpu: Sequence[int] | None = None,
    grouped_layout: torch.Tensor | None = None,
    c: torch.Tensor | None = None,
    recipe: Recipe = (1, 1, 128),
    compiled_dims: str = "mn",
    use_psum_layout: bool = False,
    *,
    ks: Sequence[int] | None = None,
    ks_tensor: torch.Tensor | None = None,
) -> None:
    """Computes `d[g] = c[g] + a_g @ b_g.T`, for d of shape [G, M, N].

    `a` holds one row-major [M, ks_cpu[g]] matrix after another, and `b` likewise with N rows. Their
    scales have a column for each block of each group. Each group is a launch of its own, so the
    device's copy of the lengths, `grouped_layout`, is not read.
    """
    lengths = _either("ks_cpu", ks_cpu, "ks", ks)
    expect("ks_cpu", lengths, (list, tuple))
    expect("d", d, (torch.Tensor,))
    if use_psum_layout:
        raise ValueError("use_psum_layout is True; expected False, as DeepGEMM does on Hopper")
    if not all(isinstance(length, int) and length >= 0 for length in lengths):
        raise ValueError(f"ks_cpu is {lengths}; expected lengths of 0 or more")
    if d.dim() != 3 or d.shape[0] != len(lengths):
        raise ValueError(f"d has shape {list(d.shape)}; expected [{len(lengths)}, M, N]")
    scale_blocks = blocks(recipe, None, None)
    if WHOLE in scale_blocks[0] + scale_blocks[1]:
        raise ValueError(f"recipe is {recipe}; expected positive extents")
    # Launches follow one another, and each would read what an earlier one wrote.
    a, b = ([apart(tensor, d) for tensor in unpack(*named)] for named in (("a", a), ("b", b)))
    lefts = _split("a", a, d.shape[1], lengths, scale_blocks[0])
    rights = _split("b", b, d.shape[2], lengths, scale_blocks[1])
    addend = None if c is None else separate_addend(c, d)
    flags = OVERLAPPED | (0 if c is None else ACCUMULATE)

    def launch(group: int) -> None:
        initial = None if addend is None else addend[group]
        tensors = (*lefts[group], *rights[group], d[group])
        DENSE.run(tensors, scale_blocks, flags, "K", initial=initial)

    overlap(launch, len(lengths), d.device)


def _split(
    name: str, pair: Pair, rows: int, lengths: Sequence[int], block: Block
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Views of each group's data and scales in a packed operand."""
    data, scale = unpack(name, pair)
    widths = [_layout.ceil_div(length, block[1]) for length in lengths]
    if data.numel() != rows * sum(lengths):
        raise ValueError(
            f"{name} has {data.numel()} elements; expected {rows} rows of {sum(lengths)}, the sum "
            "of ks_cpu"
        )
    if list(scale.shape) != (shape := [_layout.ceil_div(rows, block[0]), sum(widths)]):
        raise ValueError(f"{name}'s scale has shape {list(scale.shape)}; expected {shape}")
    if block[0] == 1:
        scale = get_mn_major_tma_aligned_tensor(scale)  # Once, and not for each group.
    parts = data.reshape(-1).split([rows * length for length in lengths])
    matrices = [part.view(rows, length) for part, length in zip(parts, lengths, strict=True)]
    return list(zip(matrices, scale.split(widths, dim=1), strict=True))
