"""FP8 data together with its scales."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import torch
from torch.utils import _pytree

from octile._core import _layout
from octile._core._checks import expect

Block: TypeAlias = tuple[int, int]
"""The rows and columns that share a scale."""

WHOLE = -1
"""In a block, stands for the whole axis."""

PER_TENSOR: Block = (WHOLE, WHOLE)
PER_ROW: Block = (1, WHOLE)

Layout = tuple[int, int]
"""A tensor's contiguous axis, counted from the end, and the bytes that its rows are padded to."""
CONTIGUOUS: Layout = (-1, 1)


def check_block(name: str, block: Sequence[int]) -> Block:
    expect(name, block, (tuple, list))
    if len(block) != 2 or not all(isinstance(x, int) and (x > 0 or x == WHOLE) for x in block):
        raise ValueError(
            f"{name} is {block}; expected two positive extents, or -1 for a whole axis"
        )
    return block[0], block[1]


def scale_shape(shape: Sequence[int], block: Block) -> tuple[int, ...]:
    *stack, rows, columns = shape
    height, width = block
    return (
        *stack,
        1 if height == WHOLE else (rows + height - 1) // height,
        1 if width == WHOLE else (columns + width - 1) // width,
    )


def fp8_layouts(block: Block) -> tuple[Layout, Layout]:
    """Of the data and of the scales, as a matmul reads them fastest."""
    return (-1, _layout.ALIGNMENT), (-2, _layout.ALIGNMENT) if block[0] == 1 else CONTIGUOUS


def check_matrix(name: str, tensor: torch.Tensor) -> None:
    expect(name, tensor, (torch.Tensor,))
    if tensor.dim() not in (2, 3):
        raise ValueError(f"{name} has shape {list(tensor.shape)}; expected a matrix or a stack")


class Fp8Tensor:
    """A matrix, or a stack of them, whose value is `data` times the `scale` of each block.

    It unpacks as `data, scale`, so it also serves where DeepGEMM takes a pair.

    Attributes:
        data: E4M3 or E5M2, of shape [..., rows, columns].
        scale: FP32, BF16 or E8M0, with an element for each block: [..., row blocks, column blocks].
        block: The rows and columns that share a scale, or -1 for all of them. The last block along
            an axis may be short.
    """

    __slots__ = ("block", "data", "scale")

    def __init__(self, data: torch.Tensor, scale: torch.Tensor, block: Sequence[int]) -> None:
        check_matrix("data", data)
        expect("scale", scale, (torch.Tensor,))
        _layout.check_dtype("data", data.dtype, _layout.FP8_FORMATS)
        _layout.check_dtype("scale", scale.dtype, _layout.SCALE_FORMATS)
        self.data = data
        self.block = check_block("block", block)
        shape = scale_shape(data.shape, self.block)
        # Axes that one block spans may be left out, as in a scalar for the whole tensor.
        spanned = self.block.count(WHOLE)
        short = (
            *shape[:-2],
            *(n for n, x in zip(shape[-2:], self.block, strict=True) if x != WHOLE),
        )
        self.scale = scale.reshape(shape) if spanned and scale.shape == short else scale
        if self.scale.shape != shape:
            raise ValueError(
                f"scale has shape {list(scale.shape)}; expected {list(shape)} for data of shape "
                f"{list(data.shape)} in blocks of {self.block}"
            )

    @classmethod
    def empty(
        cls,
        shape: Sequence[int],
        block: Block,
        dtype: torch.dtype,
        device: torch.device,
        scale_dtype: torch.dtype = torch.float32,
    ) -> Fp8Tensor:
        """Uninitialised, in the layout that a matmul reads fastest."""
        of_data, of_scale = fp8_layouts(block)
        scale = _layout.empty(scale_shape(shape, block), scale_dtype, device, *of_scale)
        return unchecked(_layout.empty(shape, dtype, device, *of_data), scale, block)

    @property
    def shape(self) -> torch.Size:
        return self.data.shape

    @property
    def dtype(self) -> torch.dtype:
        return self.data.dtype

    @property
    def device(self) -> torch.device:
        return self.data.device

    @property
    def mT(self) -> Fp8Tensor:
        """A view with the last two axes swapped."""
        return unchecked(self.data.mT, self.scale.mT, (self.block[1], self.block[0]))

    def to(self, device: torch.device | str | int) -> Fp8Tensor:
        """A copy on a device, in the layout that a matmul reads fastest."""
        copy = self.empty(
            self.shape, self.block, self.dtype, torch.device(device), self.scale.dtype
        )
        copy.data.copy_(self.data)
        copy.scale.copy_(self.scale)
        return copy

    def __iter__(self) -> Iterator[torch.Tensor]:
        return iter((self.data, self.scale))

    def __repr__(self) -> str:
        return f"Fp8Tensor({list(self.shape)}, {self.dtype}, block={self.block}, {self.device})"


def unchecked(data: torch.Tensor, scale: torch.Tensor, block: Block) -> Fp8Tensor:
    """Skips the constructor's checks, for parts that are known to fit."""
    tensor = object.__new__(Fp8Tensor)
    tensor.data, tensor.scale, tensor.block = data, scale, block
    return tensor


def _flatten(tensor: Fp8Tensor) -> tuple[list[Any], Block]:
    return [tensor.data, tensor.scale], tensor.block


def _flatten_with_keys(tensor: Fp8Tensor) -> tuple[list[Any], Block]:
    names = ("data", "scale")
    return [(_pytree.GetAttrKey(name), getattr(tensor, name)) for name in names], tensor.block


def _unflatten(parts: Any, block: Sequence[int]) -> Fp8Tensor:
    data, scale = parts
    return unchecked(data, scale, (block[0], block[1]))  # A saved program has a list.


_pytree.register_pytree_node(
    Fp8Tensor,
    _flatten,
    _unflatten,
    serialized_type_name="octile.Fp8Tensor",
    flatten_with_keys_fn=_flatten_with_keys,
)
