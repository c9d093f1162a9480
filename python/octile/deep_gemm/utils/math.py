"""DeepGEMM's casts, in plain PyTorch and with the same bits.

They keep its floor of 1e-4 under each block's amax, which flushes small gradients.
`octile.quantize` has no floor, and is one kernel.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch

from octile._core._checks import check_integer, expect
from octile._core._layout import align, ceil_div

__all__ = [
    "align",
    "ceil_div",
    "ceil_to_ue8m0",
    "per_block_cast_to_fp8",
    "per_channel_cast_to_fp8",
    "per_custom_dims_cast_to_fp8",
    "per_token_cast_to_fp8",
]

_MANTISSA_BITS = 23

Cast = tuple[torch.Tensor, torch.Tensor]


def ceil_to_ue8m0(x: torch.Tensor) -> torch.Tensor:
    """Rounds magnitudes up to powers of two, within the range of normal floats."""
    bits = x.float().abs().view(torch.int32).long()
    exponent = (bits + (1 << _MANTISSA_BITS) - 1) >> _MANTISSA_BITS
    return (exponent.clamp(1, 254) << _MANTISSA_BITS).int().view(torch.float32)


def _cast(x: torch.Tensor, reduced: Sequence[int], use_ue8m0: bool) -> Cast:
    """One scale for the elements that differ only along the `reduced` axes, which it keeps."""
    scale = x.float().abs().amax(tuple(reduced), keepdim=True).clamp(min=1e-4) / 448.0
    if use_ue8m0:
        scale = ceil_to_ue8m0(scale)
    return (x * (1.0 / scale)).to(torch.float8_e4m3fn), scale


def _cast_blocks(x: torch.Tensor, height: int, width: int, use_ue8m0: bool) -> Cast:
    expect("x", x, (torch.Tensor,))
    if x.dim() != 2:
        raise ValueError(f"x has shape {list(x.shape)}; expected a matrix")
    for extent in (height, width):
        check_integer("gran_k", extent, 1)
    rows, columns = x.shape
    padded = torch.nn.functional.pad(x, (0, -columns % width, 0, -rows % height))
    tiles = padded.reshape(ceil_div(rows, height), height, ceil_div(columns, width), width)
    data, scale = _cast(tiles, (1, 3), use_ue8m0)
    return data.reshape(padded.shape)[:rows, :columns].contiguous(), scale[:, 0, :, 0].contiguous()


def per_token_cast_to_fp8(
    x: torch.Tensor, use_ue8m0: bool, gran_k: int = 128, use_packed_ue8m0: bool = False
) -> Cast:
    """Blocks of 1 x gran_k."""
    if use_packed_ue8m0:
        raise ValueError("use_packed_ue8m0 is True; expected False, as Hopper reads plain scales")
    return _cast_blocks(x, 1, gran_k, use_ue8m0)


def per_channel_cast_to_fp8(x: torch.Tensor, use_ue8m0: bool, gran_k: int = 128) -> Cast:
    """Blocks of gran_k x 1."""
    return _cast_blocks(x, gran_k, 1, use_ue8m0)


def per_block_cast_to_fp8(x: torch.Tensor, use_ue8m0: bool, gran_k: int = 128) -> Cast:
    """Blocks of gran_k x gran_k."""
    return _cast_blocks(x, gran_k, gran_k, use_ue8m0)


def per_custom_dims_cast_to_fp8(x: torch.Tensor, dims: Sequence[int], use_ue8m0: bool) -> Cast:
    """A scale for each index along `dims`."""
    expect("x", x, (torch.Tensor,))
    data, scale = _cast(x, [axis for axis in range(x.dim()) if axis not in dims], use_ue8m0)
    return data, scale.squeeze()
