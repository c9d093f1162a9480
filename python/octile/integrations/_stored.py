"""A weight as it is kept in FP8, and the arithmetic on its scales.

This is plain PyTorch. It runs once for each weight, often on the CPU, where a kernel would be
simulated.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from octile._core import _layout
from octile.ops._tensor import WHOLE, Block, Fp8Tensor, scale_shape, unchecked

BLOCK: Block = (128, 128)
SCALE_SUFFIX = "_scale_inv"
"""What follows a weight's name in its scale's."""

E8M0 = _layout.DTYPES["e8m0"]
_MANTISSA_BITS = {torch.float8_e4m3fn: 3, torch.float8_e5m2: 2}
# Rounding by chance adds more noise, so it waits until the nearest values keep less of a change.
_LEAST_KEPT = 0.9
FP8_DTYPES = tuple(_MANTISSA_BITS)


class Scaling(NamedTuple):
    """How a weight, and the input that it multiplies, are scaled.

    Attributes:
        block: The rows and columns that share a scale.
        parts: How many matrices lie one above the other, each with blocks from its own first row.
        power_of_two: Scales are rounded up to powers of two, the input's too.
        weights_only: The input stays in high precision.
    """

    block: Block = BLOCK
    parts: int = 1
    power_of_two: bool = False
    weights_only: bool = False

    def scale_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        *stack, rows, columns = shape
        down, across = scale_shape((rows // self.parts, columns), self.block)
        return (*stack, down * self.parts, across)


class Stored(NamedTuple):
    """A matrix or a stack in FP8."""

    data: torch.Tensor
    scale: torch.Tensor
    scaling: Scaling

    @staticmethod
    def quantize(weight: torch.Tensor, scaling: Scaling) -> Stored:
        data = weight.new_empty(weight.shape, dtype=torch.float8_e4m3fn)
        scale = weight.new_empty(scaling.scale_shape(weight.shape), dtype=torch.float32)
        stored = Stored(data, scale, scaling)
        stored.write(weight)
        return stored

    @staticmethod
    def recover(values: torch.Tensor, scale: torch.Tensor, scaling: Scaling) -> Stored | None:
        """The weight that `read` gave these values, if it had these scales."""
        if scale.shape != scaling.scale_shape(values.shape):
            return None
        data = values.new_empty(values.shape, dtype=torch.float8_e4m3fn)
        stored = Stored(data, scale.to(values.device), scaling)
        for (part, scales), matrix in zip(stored._matrices(), stored._split(values), strict=True):
            scaled = matrix.float() / stored._per_element(scales, part.shape)
            # BF16 rounds to eight bits, which is far less than the step between FP8 values.
            if not torch.allclose(scaled, part.copy_(scaled).float(), rtol=2**-7, atol=0):
                return None
        return stored

    @property
    def mT(self) -> Stored:
        whole = self.joined()
        rows, columns = whole.scaling.block
        return Stored(whole.data.mT, whole.scale.mT, whole.scaling._replace(block=(columns, rows)))

    def joined(self) -> Stored:
        """The same values, as one part."""
        return self if self.scaling.parts == 1 else self.refined(self.joint_block())

    def operands(self) -> list[Fp8Tensor]:
        """Its parts, as a matmul takes them."""
        count, block = self.scaling.parts, self.scaling.block
        if count == 1:
            return [unchecked(self.data, self.scale, block)]
        pairs = zip(self.data.chunk(count, -2), self.scale.chunk(count, -2), strict=True)
        return [unchecked(data, scale, block) for data, scale in pairs]

    def joint_block(self) -> Block:
        """The largest block that runs across the parts with no break."""
        rows, columns = self.scaling.block
        if self.scaling.parts > 1:
            rows = math.gcd(rows, self.data.shape[-2] // self.scaling.parts)
        return rows, columns

    def refined(self, block: Block) -> Stored:
        """The same values, with an FP32 scale for each of these smaller blocks."""
        *_, rows, columns = self.data.shape
        parts = self.scaling.parts
        scale = widen(self.scale).unflatten(-2, (parts, -1))
        scale = spread(scale, self.scaling.block, block, (rows // parts, columns))
        return Stored(self.data, scale.flatten(-3, -2), self.scaling._replace(block=block, parts=1))

    def read(self, dtype: torch.dtype) -> torch.Tensor:
        values = self.data.new_empty(self.data.shape, dtype=dtype)
        for (data, scale), matrix in zip(self._matrices(), self._split(values), strict=True):
            matrix.copy_(data.float() * self._per_element(widen(scale), data.shape))
        return values

    @torch.no_grad()
    def write(self, values: torch.Tensor, generator: torch.Generator | None = None) -> None:
        """Quantises in place, to the nearest value.

        With a generator, a change that this would lose is rounded up or down by chance instead.
        """
        largest = torch.finfo(self.data.dtype).max
        for (data, scale), matrix in zip(self._matrices(), self._split(values), strict=True):
            matrix = matrix.float()
            amax = _block_amax(matrix, self.scaling.block)
            # A GPU would multiply by a number's reciprocal, and so differ from the CPU.
            chosen = torch.where(amax <= 1e-30, 1, amax / torch.full_like(amax, largest))
            if self.scaling.power_of_two or scale.dtype == E8M0:
                chosen = chosen.log2().ceil().exp2()
            scaled = (matrix / self._per_element(chosen, data.shape)).clamp_(-largest, largest)
            if generator is not None:
                before = data.float() * self._per_element(widen(scale) / chosen, data.shape)
                change, kept = scaled - before, scaled.to(data.dtype).float() - before
                if (kept * change).sum() < _LEAST_KEPT * change.square().sum():
                    scaled = _round_by_chance(scaled, data.dtype, generator)
            scale.copy_(narrow(chosen, scale.dtype))
            data.copy_(scaled)

    def _matrices(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """One at a time, so that no FP32 copy of a whole stack is ever made."""
        return list(zip(self._split(self.data), self._split(self.scale), strict=True))

    def _split(self, tensor: torch.Tensor) -> list[torch.Tensor]:
        matrices = tensor if tensor.dim() == 3 else [tensor]
        return [part for matrix in matrices for part in matrix.chunk(self.scaling.parts)]

    def _per_element(self, scale: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
        return spread(scale, self.scaling.block, (1, 1), shape)


def widen(scale: torch.Tensor) -> torch.Tensor:
    """Scales in FP32. Those of one byte are E8M0, which holds the exponent alone."""
    if scale.dtype.itemsize > 1:
        return scale.float()
    return (scale.view(torch.uint8).float() - 127).exp2()


def narrow(scale: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Undoes `widen`."""
    if dtype.itemsize > 1:
        return scale.to(dtype)
    return (scale.log2().round() + 127).to(torch.uint8).view(dtype)


def spread(scale: torch.Tensor, block: Block, finer: Block, shape: Sequence[int]) -> torch.Tensor:
    """Repeats each scale for the finer blocks within its own."""
    for axis in (-2, -1):
        if finer[axis] != block[axis]:
            starts = torch.arange(0, shape[axis], finer[axis], device=scale.device)
            step = shape[axis] if block[axis] == WHOLE else block[axis]
            scale = scale.index_select(axis, starts // step)
    return scale


def coarsen(
    scale: torch.Tensor, block: Block, wanted: Block, shape: Sequence[int]
) -> tuple[torch.Tensor, Block]:
    """Undoes `spread` as far towards the wanted block as no scale is lost.

    The scales may have been transposed since, along with their weight.
    """
    if scale.dim() < len(shape):
        # Some releases of transformers drop every axis of one element as they unstack experts.
        scale = scale.reshape(scale_shape(shape, block))
    if scale.shape != scale_shape(shape, block):
        block, wanted = (block[1], block[0]), (wanted[1], wanted[0])
    if scale.shape != (expected := scale_shape(shape, block)):
        raise ValueError(f"scale has shape {list(scale.shape)}; expected {list(expected)}")
    found = list(block)
    for axis in (-2, -1):
        most = 1 if WHOLE in (block[axis], wanted[axis]) else max(wanted[axis] // block[axis], 1)
        places = torch.arange(scale.shape[axis], device=scale.device)
        for step in (step for step in range(most, 1, -1) if most % step == 0):
            if torch.equal(scale.index_select(axis, places // step * step), scale):
                scale, found[axis] = scale.index_select(axis, places[::step]), block[axis] * step
                break
    return scale, (found[0], found[1])


def by_rows(block: Block) -> Block:
    """The block whose scales can be stacked, cut and permuted exactly as a weight's rows are."""
    return WHOLE if block[0] == WHOLE else 1, block[1]


def _block_amax(matrix: torch.Tensor, block: Block) -> torch.Tensor:
    rows, columns = (n if x == WHOLE else x for x, n in zip(block, matrix.shape, strict=True))
    padding = (0, -matrix.shape[1] % columns, 0, -matrix.shape[0] % rows)
    padded = torch.nn.functional.pad(matrix.abs(), padding)
    return padded.reshape(-1, rows, padded.shape[1] // columns, columns).amax((1, 3))


def _round_by_chance(
    values: torch.Tensor, dtype: torch.dtype, generator: torch.Generator
) -> torch.Tensor:
    magnitudes = values.abs().clamp_(min=torch.finfo(dtype).smallest_normal)
    step = (magnitudes.log2_().floor_() - _MANTISSA_BITS[dtype]).exp2_()
    # The margin keeps a value that FP32's own rounding has moved off its FP8 one.
    chance = torch.empty_like(values).uniform_(2**-12, 1 - 2**-12, generator=generator)
    return (values / step + chance).floor_() * step
