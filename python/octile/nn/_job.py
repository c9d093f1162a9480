"""One tensor's cast, as the kernels that carry it out.

A cast's result is a dictionary, with the names that the kernels use. It has some of these:

    q, sq    the FP8 matrix, and the scales of its blocks
    t, st    the same for its transpose
    scale, multiplier, amax
             with one scale for the tensor: that scale, its inverse, and the largest finite
             magnitude
    sums     the sums of its columns, which are a bias's gradient
"""

from __future__ import annotations

from typing import NamedTuple

import torch

from octile._core._layout import ceil_div
from octile.nn._groups import Groups
from octile.nn._sources import Source
from octile.ops import _fusion, _passes
from octile.ops._fusion import Chain, Tensors, link
from octile.ops._passes import STACKED, Pass

# A tensor's role.
INPUT, WEIGHT, GRADIENT = range(3)

# For each output, the axis along which the source's parts lie side by side.
_COLUMN_AXES = {"q": -1, "sq": -1, "t": -2, "st": -2, "sums": -1, "amax": STACKED}
# The same for weights, which lie one below another.
_ROW_AXES = {"q": -2, "sq": -2, "t": -1, "st": -1}
_BLOCK = 128
# These cross the tiles that an expert's cast has, so each takes a pass of its own.
_EXPERT_REDUCTIONS = {"sums": "expert_column_sums", "amax": "expert_amax"}


class Job(NamedTuple):
    """A tensor to cast.

    Attributes:
        shape: A weight is always a stack.
        ways: "q" for the matrix, "t" for its transpose, or both.
        sums: Also gives the sums of its columns, in this type.
        multiplier: If the tensor was cast before with a single scale, what it was multiplied by.
    """

    role: int
    source: Source
    shape: tuple[int, ...]
    device: torch.device
    ways: str
    groups: Groups | None = None
    sums: torch.dtype | None = None
    multiplier: torch.Tensor | None = None

    def shape_of(self, way: str) -> tuple[int, ...]:
        *stack, rows, columns = self.shape
        if way == "q":
            return self.shape
        return (*stack, columns, rows if self.groups is None else self.groups.padded(rows))

    def choose(self, matrix: str, experts: str, stack: str) -> str:
        """The one of three kernels that suits this kind of tensor."""
        return stack if self.role == WEIGHT else matrix if self.groups is None else experts

    def fill(self, cast: Chain, inputs: Tensors, outputs: Tensors) -> Tensors:
        """Runs a cast on each part of the source, as `_fusion.fill` does.

        "amax" has an element for each part.
        """
        inputs = {**self.source.inputs, **inputs}
        if self.groups is None:
            cast = cast + link("column_sums") if "sums" in outputs else cast
            if self.source.pieces:
                return self._fill_pieces(cast, inputs, outputs)
            if len(self.source.parts) == 1 and "amax" not in outputs:
                return _fusion.fill(self.source.parts[0] + cast, inputs, outputs)
            endings = [(cast, [*outputs])]
        else:
            inputs.update(self.groups.tensors())
            endings = [(cast, [name for name in outputs if name not in _EXPERT_REDUCTIONS])]
            for name in outputs:
                if name in _EXPERT_REDUCTIONS:
                    endings.append((link(_EXPERT_REDUCTIONS[name]), [name]))
        passes = [
            Pass(chain + last, names, index)
            for index, chain in enumerate(self.source.parts)
            for last, names in endings
            if names
        ]
        return _passes.fill(passes, inputs, outputs, _COLUMN_AXES)

    def _fill_pieces(self, cast: Chain, inputs: Tensors, outputs: Tensors) -> Tensors:
        axes = _ROW_AXES if self.role == WEIGHT else _COLUMN_AXES
        widths = [piece.shape[axes["q"]] for piece in self.source.pieces]
        blocks = [ceil_div(width, _BLOCK) for width in widths]
        views = [
            whole.split_with_sizes(
                widths if whole.shape[axes[name]] == sum(widths) else blocks, axes[name]
            )
            for name, whole in outputs.items()
        ]
        for piece, *own in zip(self.source.pieces, *views, strict=True):
            _fusion.run(cast, {**inputs, "x": piece}, dict(zip(outputs, own, strict=True)))
        return outputs

    def by_products(self) -> Tensors:
        """The outputs other than the FP8 data and its scales."""
        if self.sums is None:
            return dict(self.source.outputs)
        experts = () if self.groups is None else self.groups.begin.shape
        sums = torch.empty((*experts, self.shape[-1]), dtype=self.sums, device=self.device)
        return {**self.source.outputs, "sums": sums}
