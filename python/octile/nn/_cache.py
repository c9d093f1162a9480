"""Keeps a weight's FP8 copies for as long as the weight is known not to have changed."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from octile._fusion import Tensors

_caches: weakref.WeakSet[WeightCache] = weakref.WeakSet()
_steps_are_replayed = False


def invalidate_weights() -> None:
    """Makes every layer cast its weight again. Call it after writing to one through `.data`."""
    for cache in list(_caches):
        cache.clear()


def _is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _after_step(*_: object) -> None:
    """Fused optimisers, and Megatron's, change weights without raising their versions."""
    global _steps_are_replayed
    _steps_are_replayed |= _is_capturing()
    invalidate_weights()


register_optimizer_step_post_hook(_after_step)


class WeightCache:
    """The cast of one weight.

    A CUDA graph's replay changes weights out of the host's sight. So a cast is part of any graph
    that captures the layer, and nothing is cached once that or an optimiser's step was captured.
    """

    def __init__(self) -> None:
        self._cast: Tensors | None = None
        self._weight: weakref.ref[torch.Tensor] | None = None
        self._state: Hashable = None
        # Held so that no new `data` can get the same address.
        self._memory: torch.Tensor | None = None
        self._was_captured = False
        self._had_gradient = False
        _caches.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return WeightCache, ()

    def clear(self) -> None:
        self._cast = self._memory = None

    def get(self, weight: torch.Tensor) -> Tensors | None:
        self._was_captured |= _is_capturing()
        is_same = self._weight is not None and self._weight() is weight
        if not (is_same and self._may_keep(weight) and self._state == _state_of(weight)):
            self.clear()
        elif self._had_gradient and _gradient_is_spent(weight):
            # An update written by hand may have gone through `.data`, which leaves no other trace.
            self.clear()
        return self._cast

    def put(self, weight: torch.Tensor, cast: Tensors) -> None:
        if self._may_keep(weight):
            self._cast, self._weight, self._state = cast, weakref.ref(weight), _state_of(weight)
            self._memory, self._had_gradient = weight.detach(), False

    def note_gradient(self) -> None:
        self._had_gradient = True

    def _may_keep(self, weight: torch.Tensor) -> bool:
        has_version = not (weight.is_meta or weight.is_inference())
        return has_version and not (self._was_captured or _steps_are_replayed)


def _state_of(weight: torch.Tensor) -> Hashable:
    # What is made in inference mode cannot be saved for a backward pass.
    mode = torch.is_inference_mode_enabled()
    return weight._version, weight.data_ptr(), weight.shape, weight.stride(), weight.dtype, mode


def _gradient_is_spent(weight: torch.Tensor) -> bool:
    return weight.is_leaf and weight.grad is None and not hasattr(weight, "main_grad")
