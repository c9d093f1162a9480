"""Clears the rows that an expert matmul leaves unwritten."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from octile._core._custom_ops import FunctionalOp
from octile._core._tracing import needs_dispatcher
from octile.ops import _fusion
from octile.ops._fusion import Tensors, link
from octile.ops._operation import OPTIONS, Operation, to_steps
from octile.ops._tensor import Block


class Cleared:
    """An operation on fresh outputs, and then `clear(*tensors)`. A tracer sees `octile::NAME`."""

    def __init__(self, name: str, operation: Operation, clear: Callable[..., None]) -> None:
        self._operation = operation
        self._clear = clear
        self._op = FunctionalOp(name, OPTIONS, self._run_op)

    def run(
        self,
        tensors: Sequence[torch.Tensor],
        blocks: tuple[Block, ...],
        flags: int,
        varying: str,
        expected: int,
        names: Mapping[str, str] | None = None,
    ) -> Sequence[torch.Tensor]:
        """Like `Operation.run` with the flag FRESH."""
        if needs_dispatcher(tensors) and all(isinstance(t, torch.Tensor) for t in tensors):
            inputs, like = self._operation.split(tensors)
            return (*inputs, *self._op(inputs, like, to_steps(blocks), flags, varying, expected))
        self._operation.run(tensors, blocks, flags, varying, expected, names)
        self._clear(*tensors)
        return tensors

    def _run_op(
        self, inputs: list[torch.Tensor], outputs: list[torch.Tensor], *options: Any
    ) -> None:
        self._operation.launch(inputs, outputs, *options)
        self._clear(*inputs, *outputs)


def clear_unowned(begin: torch.Tensor, end: torch.Tensor, outputs: Tensors) -> None:
    """In the rows that lie in no range, writes zeros into "d", and ones into any scales "sd"."""
    owners = {"owners": begin.new_empty(outputs["d"].shape[0], dtype=torch.float32)}
    owners = _fusion.fill(link("count_owners"), {"begin": begin, "end": end}, owners)
    _fusion.run(link("clear_unowned"), owners, outputs)
