"""Keeps a weight's FP8 copies, while the caller says that the weight stays as it is."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from octile._core import _native
from octile._core._tracing import needs_dispatcher
from octile.ops._fusion import Tensors

_filled: weakref.WeakSet[WeightCache] = weakref.WeakSet()
# Recomputation runs on autograd's threads, so a block holds for the whole process.
_open_blocks = 0
_lock = threading.Lock()


@contextlib.contextmanager
def reuse_casts() -> Iterator[None]:
    """Casts each weight once for all the microbatches in a block, and frees the casts at its end.

    The block is a promise that no weight is written through `.data`, by a collective or by a CUDA
    graph, unless `invalidate_weights()` follows.
    """
    global _open_blocks
    with _lock:
        _open_blocks += 1
    try:
        yield
    finally:
        with _lock:
            _open_blocks -= 1
        if not _open_blocks:
            invalidate_weights()


def invalidate_weights() -> None:
    """Drops every cast that is kept. Only code under `reuse_casts` or Megatron needs it."""
    for cache in list(_filled):
        cache.clear()


@functools.cache
def _drop_casts_after_steps() -> None:
    """Fused optimisers, and Megatron's, change weights without raising their versions."""
    register_optimizer_step_post_hook(torch.compiler.disable(lambda *_: invalidate_weights()))


class _Entry(NamedTuple):
    cast: Tensors
    identity: Hashable
    # Held so that no other tensor can get the same address.
    memory: list[torch.Tensor]


class WeightCache:
    """The casts of one weight. Each stream has its own, so none reads what another is writing."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}
        self._whole_version = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def admits(self, weight: torch.Tensor, *others: torch.Tensor) -> bool:
        """Whether a call may read and fill the cache. `others` are on the same device."""
        weights = weight, *others
        # A trace has to hold the cast, since it will run on later weights.
        if needs_dispatcher(weights) or not self._is_steady(weight) or not _can_keep(weights):
            return False
        # So does a CUDA graph.
        return not (weight.is_cuda and torch.cuda.is_current_stream_capturing())

    def _is_steady(self, weight: torch.Tensor) -> bool:
        return _open_blocks > 0

    def clear(self) -> None:
        self._entries.clear()

    def follow(self, whole: torch.Tensor) -> None:
        """For the shard of a DTensor, whose own version does not tell of a write to the whole."""
        if not whole.is_inference() and whole._version != self._whole_version:
            self._whole_version = whole._version
            self.clear()

    def get(self, weight: torch.Tensor, below: Sequence[torch.Tensor] = ()) -> Tensors | None:
        """The cast of a weight, or of several that lie one below another."""
        entry = self._entries.get(self._place(weight))
        return entry.cast if entry and entry.identity == _identity(weight, *below) else None

    def put(self, weight: torch.Tensor, cast: Tensors, below: Sequence[torch.Tensor] = ()) -> None:
        memory = [each.detach() for each in (weight, *below)]
        self._entries[self._place(weight)] = _Entry(cast, _identity(weight, *below), memory)
        _filled.add(self)
        _drop_casts_after_steps()

    def _place(self, weight: torch.Tensor) -> Hashable:
        return _stream_of(weight)


class SharedCache(WeightCache):
    """The casts of all the weights that compiled layers multiply by.

    Layers of one shape share their compiled code, which so knows them only by their weights.
    """

    def admits(self, weight: torch.Tensor, *others: torch.Tensor) -> bool:
        weights = weight, *others
        # Any other tensor is a tracer's, or may be new at each call, and its casts would pile up.
        if not _open_blocks or {*map(type, weights)} != {torch.nn.Parameter}:
            return False
        # Inductor warms a CUDA graph up on a stream of its own, whose memory must not be kept.
        # No graph is captured on the default stream.
        return _can_keep(weights) and not _stream_of(weight)

    def find(self, stacks: list[list[torch.Tensor]]) -> list[Tensors] | None:
        """The cast of each stack of weights, if all have one that this call may read."""
        if not _open_blocks:
            return None
        casts: list[Tensors] = []
        for stack in stacks:
            if not stack:
                casts.append({})
                continue
            first = stack[0]
            if type(first) is not torch.nn.Parameter or _stream_of(first):
                return None
            if (cast := self.get(first, stack[1:])) is None:
                return None
            casts.append(cast)
        return casts

    def _place(self, weight: torch.Tensor) -> Hashable:
        return id(weight)  # Where storage is freed between calls, weights share an address.


def _can_keep(weights: Sequence[torch.Tensor]) -> bool:
    return not (weights[0].is_meta or any(map(torch.Tensor.is_inference, weights)))


def _stream_of(weight: torch.Tensor) -> int:
    """0 is the default stream."""
    return _native.current_stream(weight.get_device()) if weight.is_cuda else 0


def _identity(*weights: torch.Tensor) -> Hashable:
    # What is made in inference mode cannot be saved for a backward pass.
    mode = torch.is_inference_mode_enabled()
    return mode, _native.fingerprint(weights), *[weight._version for weight in weights]
