"""Shows a tracer the launches of a function `launch(inputs, outputs, *options)` as one custom op.

`options` is the part of the op's schema that follows the tensors.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch


def mutating_op(
    name: str, options: str, launch: Callable[..., None], inputs: str = "Tensor[]"
) -> Callable[..., None]:
    """Defines `octile::NAME`, which writes into the caller's tensors."""
    schema = f"({inputs} inputs, Tensor(a!)[] outputs, {options}) -> ()"
    return _define(name, schema, launch, lambda *arguments: None)


class FunctionalOp:
    """The op `octile::NAME`, which allocates its outputs.

    Inductor copies a tensor that an op mutates unless it can prove that nothing else needs it, so
    fresh outputs never go through a mutating op.
    """

    def __init__(
        self, name: str, options: str, launch: Callable[..., None], inputs: str = "Tensor[]"
    ) -> None:
        def run(inputs: list[Any], *arguments: Any, device: torch.device) -> list[torch.Tensor]:
            outputs = _allocate(device, *arguments[:4])
            launch(inputs, outputs, *arguments[4:])
            return outputs

        def fake(inputs: list[Any], *arguments: Any, device: torch.device) -> list[torch.Tensor]:
            return _allocate(device, *arguments[:4])

        layouts = "str[] dtypes, int[] ranks, SymInt[] sizes, SymInt[] strides"
        schema = f"({inputs} inputs, {layouts}, {options}, *, Device device) -> Tensor[]"
        self._op = _define(name, schema, run, fake)

    def __call__(
        self, inputs: Sequence[torch.Tensor | None], like: Sequence[torch.Tensor], *options: Any
    ) -> list[torch.Tensor]:
        """Gives tensors laid out as `like` are. The op never sees those, so they are dead code."""
        outputs: list[torch.Tensor] = self._op(
            [None if tensor is None else tensor.detach() for tensor in inputs],
            [str(tensor.dtype).removeprefix("torch.") for tensor in like],
            [tensor.dim() for tensor in like],
            [size for tensor in like for size in tensor.shape],
            [stride for tensor in like for stride in tensor.stride()],
            *options,
            device=like[0].device,
        )
        return outputs


def _allocate(
    device: torch.device, dtypes: list[str], ranks: list[int], sizes: list[int], strides: list[int]
) -> list[torch.Tensor]:
    tensors, end = [], 0
    for dtype, rank in zip(dtypes, ranks, strict=True):
        start, end = end, end + rank
        layout = sizes[start:end], strides[start:end]
        tensors.append(torch.empty_strided(*layout, dtype=getattr(torch, dtype), device=device))
    return tensors


def _define(
    name: str, schema: str, run: Callable[..., Any], fake: Callable[..., Any]
) -> Callable[..., Any]:
    qualified = f"octile::{name}"
    torch.library.define(qualified, schema)
    # A kernel may have no input tensor, and then no device to dispatch on.
    torch.library.impl(qualified, "default", run)
    torch.library.register_fake(qualified, fake)
    op: Callable[..., Any] = getattr(torch.ops.octile, name).default
    return op
