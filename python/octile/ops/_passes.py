"""Fills fresh tensors by several launches, which a tracer sees as one functional op."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

from octile._core._custom_ops import FunctionalOp
from octile._core._tracing import needs_dispatcher
from octile.ops import _fusion
from octile.ops._fusion import Chain, Tensors

STACKED = 0
"""In place of an axis to cut: the tensor's first axis has an entry for each part."""


class Pass(NamedTuple):
    """One launch, which writes one part of some of the outputs."""

    chain: Chain
    outputs: Sequence[str]
    part: int


def fill(
    passes: Sequence[Pass], inputs: Tensors, outputs: Tensors, axes: Mapping[str, int]
) -> Tensors:
    """Like `_fusion.fill`, for outputs that are cut into equal parts.

    `axes` has the axis along which each is cut, counted from the end. The default is the last.
    """
    options = (
        [_fusion.pipeline(each.chain) for each in passes],
        [" ".join(each.outputs) for each in passes],
        [each.part for each in passes],
        [axes.get(name, -1) for name in outputs],
    )
    if not needs_dispatcher([*inputs.values(), *outputs.values()]):
        _launch(inputs, outputs, *options)
        return outputs
    filled = _OP([*inputs.values()], [*outputs.values()], " ".join([*inputs, *outputs]), *options)
    return dict(zip(outputs, filled, strict=True))


def _launch(
    inputs: Tensors,
    outputs: Tensors,
    pipelines: list[str],
    written: list[str],
    parts: list[int],
    axes: list[int],
) -> None:
    count, axis_of = max(parts) + 1, dict(zip(outputs, axes, strict=True))
    for pipeline, names, part in zip(pipelines, written, parts, strict=True):
        views = {name: _part(outputs[name], axis_of[name], part, count) for name in names.split()}
        _fusion.launch(pipeline, inputs, views)


def _part(whole: torch.Tensor, axis: int, index: int, count: int) -> torch.Tensor:
    if axis == STACKED:
        return whole[index]
    if count == 1:
        return whole
    width = whole.shape[axis] // count
    return whole.narrow(axis, index * width, width)


def _run_op(
    inputs: list[torch.Tensor],
    outputs: list[torch.Tensor],
    names: str,
    pipelines: list[str],
    written: list[str],
    parts: list[int],
    axes: list[int],
) -> None:
    _launch(*_fusion.named(names, inputs, outputs), pipelines, written, parts, axes)


_OP = FunctionalOp(
    "passes", "str names, str[] pipelines, str[] written, int[] parts, int[] axes", _run_op
)
