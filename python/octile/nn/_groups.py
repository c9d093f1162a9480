"""Where each expert's tokens lie. Everything here stays on the device."""

from __future__ import annotations

from typing import NamedTuple

import torch

from octile._core import _layout
from octile.ops import _fusion
from octile.ops._fusion import Tensors, link

_BLOCK = 128


class Groups(NamedTuple):
    """Expert e owns rows `begin[e]` up to `end[e]`, or columns `to[e]` up to `stop[e]`."""

    begin: torch.Tensor
    end: torch.Tensor
    to: torch.Tensor
    stop: torch.Tensor

    @staticmethod
    def from_counts(counts: torch.Tensor, rows: int) -> Groups:
        """A negative count stands for 0, and counts are cut short at the last row."""
        inputs = {"counts": counts, "rows": counts.new_empty(rows, 0, dtype=torch.float32)}
        chain = link("cuts_from_counts") + link("place_experts")
        return Groups(*_fusion.fill(chain, inputs, _new_places(counts, counts.shape[0])).values())

    def tensors(self) -> dict[str, torch.Tensor]:
        """By the names that the kernels use."""
        return {"begin": self.begin, "end": self.end, "to": self.to, "owned": self.end[-1]}

    def padded(self, rows: int) -> int:
        """The columns that a transposed matrix needs, whatever the counts are."""
        return _layout.align(rows, _BLOCK) + _BLOCK * (self.begin.shape[0] - 1)

    def columns(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Where each expert's columns begin and end."""
        return self.to, self.stop


def route(ids: torch.Tensor, p: torch.Tensor, experts: int) -> tuple[Groups, Tensors]:
    """Sorts a router's choices by expert, into a row each.

    Also gives each choice's "slot", which is its row or -1, and each row's "token" and "probs".
    """
    rows = ids.shape[0] * ids.shape[1]
    outputs = {
        "slot": ids.new_empty([*ids.shape], dtype=torch.int32),
        "token": ids.new_empty(rows, dtype=torch.int32),
        **_new_places(ids, experts),
    }
    slot, token, *places = _fusion.fill(
        link("route") + link("place_experts"), {"ids": ids}, outputs
    ).values()
    probs = {"probs": ids.new_empty(rows, dtype=torch.float32)}
    probs = _fusion.fill(link("spread_weights"), {"slot": slot, "p": p}, probs)
    return Groups(*places), {"slot": slot, "token": token, **probs}


def _new_places(like: torch.Tensor, experts: int) -> Tensors:
    return {
        name: like.new_empty(experts, dtype=torch.int32) for name in ("begin", "end", "to", "stop")
    }
