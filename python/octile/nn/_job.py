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

from octile.nn._groups import Groups
from octile.nn._sources import Source
from octile.ops import _fusion
from octile.ops._fusion import Chain, Tensors, link

# A tensor's role.
INPUT, WEIGHT, GRADIENT = range(3)

# For each output, the axis along which the source's parts lie side by side.
_COLUMN_AXES = {"q": -1, "sq": -1, "t": 0, "st": 0, "sums": -1}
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

    def run(self, cast: Chain, inputs: Tensors, outputs: Tensors) -> None:
        """Runs a cast on each part of the source. "amax" has an element for each."""
        inputs = {**self.source.inputs, **inputs}
        if self.groups is None:
            passes = [(cast + link("column_sums") if "sums" in outputs else cast, outputs)]
        else:
            inputs.update(self.groups.tensors())
            passes = [(cast, {n: x for n, x in outputs.items() if n not in _EXPERT_REDUCTIONS})]
            for name, tensor in outputs.items():
                if name in _EXPERT_REDUCTIONS:
                    passes.append((link(_EXPERT_REDUCTIONS[name]), {name: tensor}))
        count = len(self.source.parts)
        for index, chain in enumerate(self.source.parts):
            for last, wanted in passes:
                part = {name: _part_of(name, whole, index, count) for name, whole in wanted.items()}
                if part:
                    _fusion.run(chain + last, inputs, part)

    def by_products(self) -> Tensors:
        """The outputs other than the FP8 data and its scales."""
        if self.sums is None:
            return dict(self.source.outputs)
        experts = () if self.groups is None else self.groups.begin.shape
        sums = torch.empty((*experts, self.shape[-1]), dtype=self.sums, device=self.device)
        return {**self.source.outputs, "sums": sums}


def _part_of(name: str, whole: torch.Tensor, index: int, count: int) -> torch.Tensor:
    """What one of a source's `count` parts writes of an output."""
    if name == "amax":
        return whole[index]
    if count == 1:
        return whole
    width = whole.shape[_COLUMN_AXES[name]] // count
    return whole.narrow(_COLUMN_AXES[name], index * width, width)
