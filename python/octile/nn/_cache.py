"""Keeps a weight's FP8 copies, while the caller says that the weight stays as it is."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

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
    memory: torch.Tensor


class WeightCache:
    """The casts of one weight. Each stream has its own, so none reads what another is writing."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def admits(self, weight: torch.Tensor) -> bool:
        """Whether a call of the layer may read and fill the cache."""
        # A trace or a CUDA graph has to hold the cast, since it will run on later weights.
        if needs_dispatcher((weight,)) or weight.is_meta or weight.is_inference():
            return False
        if weight.is_cuda and torch.cuda.is_current_stream_capturing():
            return False
        return self._is_steady(weight)

    def _is_steady(self, weight: torch.Tensor) -> bool:
        return _open_blocks > 0

    def clear(self) -> None:
        self._entries.clear()

    def get(self, weight: torch.Tensor) -> Tensors | None:
        entry = self._entries.get(_stream_of(weight))
        return entry.cast if entry is not None and entry.identity == _identity(weight) else None

    def put(self, weight: torch.Tensor, cast: Tensors) -> None:
        self._entries[_stream_of(weight)] = _Entry(cast, _identity(weight), weight.detach())
        _filled.add(self)
        _drop_casts_after_steps()


def _stream_of(weight: torch.Tensor) -> Hashable:
    return torch.cuda.current_stream(weight.device) if weight.is_cuda else None


def _identity(weight: torch.Tensor) -> Hashable:
    # What is made in inference mode cannot be saved for a backward pass.
    mode = torch.is_inference_mode_enabled()
    return weight._version, weight.data_ptr(), weight.shape, weight.stride(), weight.dtype, mode
