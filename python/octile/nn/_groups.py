"""Where each expert's tokens lie. Everything here stays on the device."""

from __future__ import annotations

from typing import NamedTuple

import torch

from octile._core import _layout

_BLOCK = 128


class Groups(NamedTuple):
    """Expert e owns rows `begin[e]` up to `end[e]`, and columns from `to[e]` once transposed."""

    begin: torch.Tensor
    end: torch.Tensor
    to: torch.Tensor

    @staticmethod
    def from_counts(counts: torch.Tensor, rows: int) -> Groups:
        """A negative count stands for 0, and counts are cut short at the last row."""
        counts = counts.long().clamp(0, rows)
        totals = counts.cumsum(0)
        begin, end = (totals - counts).clamp(max=rows).int(), totals.clamp(max=rows).int()
        # One spare block for each expert keeps their blocks apart, with no second prefix sum.
        spare = torch.arange(
            0, _BLOCK * len(counts), _BLOCK, dtype=begin.dtype, device=begin.device
        )
        return Groups(begin, end, (begin & -_BLOCK) + spare)

    def tensors(self) -> dict[str, torch.Tensor]:
        """By the names that the kernels use."""
        return {"begin": self.begin, "end": self.end, "to": self.to, "owned": self.end[-1]}

    def padded(self, rows: int) -> int:
        """The columns that a transposed matrix needs, whatever the counts are."""
        return _layout.align(rows, _BLOCK) + _BLOCK * (self.begin.shape[0] - 1)

    def columns(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Where each expert's columns begin and end."""
        return self.to, self.to + (self.end - self.begin)
