"""The layouts that DeepGEMM's callers give to scales and to groups."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from octile._core import _layout
from octile._core._checks import expect
from octile.deep_gemm.utils._recipes import blocks
from octile.ops._tensor import check_block, check_matrix, scale_shape

__all__ = [
    "get_k_alignment_for_contiguous_layout",
    "get_m_alignment_for_contiguous_layout",
    "get_mk_alignment_for_contiguous_layout",
    "get_mn_major_tma_aligned_tensor",
    "get_theoretical_mk_alignment_for_contiguous_layout",
    "get_tma_aligned_size",
    "set_mk_alignment_for_contiguous_layout",
    "transform_sf_into_required_layout",
]

_GROUP_ROWS = 128
_group_alignment = _GROUP_ROWS


def get_mk_alignment_for_contiguous_layout() -> int:
    """Each group of the contiguous layout begins at a multiple of this many rows."""
    return _group_alignment


def set_mk_alignment_for_contiguous_layout(new_value: int) -> None:
    global _group_alignment
    expect("new_value", new_value, (int,))
    if new_value <= 0 or new_value % _GROUP_ROWS:
        raise ValueError(f"new_value is {new_value}; expected a multiple of {_GROUP_ROWS}")
    _group_alignment = new_value


def get_theoretical_mk_alignment_for_contiguous_layout(
    expected_m: int | None = None, num_groups: int | None = None
) -> int:
    return _GROUP_ROWS


get_m_alignment_for_contiguous_layout = get_mk_alignment_for_contiguous_layout
get_k_alignment_for_contiguous_layout = get_mk_alignment_for_contiguous_layout


def get_tma_aligned_size(x: int, element_size: int) -> int:
    """Rounds a number of elements up to a multiple of 16 bytes."""
    if element_size not in (1, 2, 4, 8, 16):
        raise ValueError(f"element_size is {element_size}; expected a divisor of 16")
    return _layout.align(x, _layout.ALIGNMENT // element_size)


def get_mn_major_tma_aligned_tensor(sf: torch.Tensor) -> torch.Tensor:
    """The same scales, column-major with an aligned pitch. Copies them if need be."""
    check_matrix("sf", sf)
    pitch = get_tma_aligned_size(sf.shape[-2], sf.element_size())
    strides = (pitch * sf.shape[-1], 1, pitch)[-sf.dim() :]
    return sf if sf.stride() == strides else sf.new_empty_strided(sf.shape, strides).copy_(sf)


def transform_sf_into_required_layout(
    sf: torch.Tensor,
    mn: int,
    k: int,
    recipe: Sequence[int],
    num_groups: int | None = None,
    is_sfa: bool | None = None,
    disable_ue8m0_cast: bool = False,
    psum_layout: torch.Tensor | None = None,
) -> torch.Tensor:
    """Checks an operand's scales, and gives them the layout that a matmul reads with no copy.

    `recipe` is the operand's block, or with `is_sfa`, the extents along M, N and K of both.
    """
    check_matrix("sf", sf)
    if is_sfa is None:
        block = check_block("recipe", recipe)
    else:
        block = blocks(recipe, None, None)[0 if is_sfa else 1]
    shape = scale_shape((mn, k) if num_groups is None else (num_groups, mn, k), block)
    if sf.shape != shape:
        raise ValueError(f"sf has shape {list(sf.shape)}; expected {list(shape)}")
    return get_mn_major_tma_aligned_tensor(sf) if block[0] == 1 else sf
