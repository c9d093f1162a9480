"""Makes peft's `unmerge` give back an FP8 weight exactly.

peft subtracts what it added, which would leave both roundings in the weight on every round trip.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import torch

from octile.integrations._stored import Stored


class _Base(NamedTuple):
    """A weight before a merge, on the host, and a checksum of what the merge made of it."""

    data: torch.Tensor
    scale: torch.Tensor
    merged: tuple[int, int]


def keep_base_across_merges(adapter: Any) -> None:
    """The copy belongs to the adapter's layer, so `merge_and_unload` frees it with that layer."""
    adapter._fp8_base = None
    adapter.merge = functools.partial(_merge, adapter)
    adapter.unmerge = functools.partial(_unmerge, adapter)


def _merge(adapter: Any, *arguments: Any, **options: Any) -> None:
    weight = _weight(adapter)
    if weight is None:
        type(adapter).merge(adapter, *arguments, **options)
        return
    if adapter.merged and (base := _unchanged_base(adapter, weight)):
        data, scale = base.data, base.scale
    else:
        data, scale = (x.detach().to("cpu", copy=True) for x in (weight.data, weight.scale))
    try:
        type(adapter).merge(adapter, *arguments, **options)
    finally:
        weight = _weight(adapter) if adapter.merged else None
        adapter._fp8_base = weight and _Base(data, scale, _checksum(weight))


def _unmerge(adapter: Any, *arguments: Any, **options: Any) -> None:
    weight = _weight(adapter)
    base = _unchanged_base(adapter, weight) if weight and adapter.merged else None
    type(adapter).unmerge(adapter, *arguments, **options)
    adapter._fp8_base = None
    if base and (weight := _weight(adapter)):
        with torch.inference_mode(weight.data.is_inference()), torch.no_grad():
            weight.data.copy_(base.data)
            weight.scale.copy_(base.scale)


def _weight(adapter: Any) -> Stored | None:
    layer = adapter.get_base_layer()
    name = getattr(adapter, "parameter_name", "weight")
    weight: Stored | None = layer.stored(name) if hasattr(layer, "stored") else None
    return None if weight is None or weight.data.is_meta else weight


def _unchanged_base(adapter: Any, weight: Stored) -> _Base | None:
    base: _Base | None = adapter._fp8_base
    if base and base.merged != _checksum(weight):
        raise RuntimeError(
            "an FP8 weight was written while an adapter was merged into it, so its base is lost; "
            "call unmerge_adapter() before writing, or load the model again"
        )
    return base


def _checksum(weight: Stored) -> tuple[int, int]:
    """A matrix at a time, since a sum widens its operand first."""
    matrices = weight.data.view(torch.uint8).unsqueeze(0).flatten(0, -3)
    total = sum(int(matrix.sum(-1, dtype=torch.int32).sum()) for matrix in matrices)
    return total, int(weight.scale.cpu().contiguous().view(torch.uint8).sum())
