"""Runs a function's launches again without the function, whose Python takes longer than they do."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from octile._core import _native, _settings
from octile._core._launch import tapes
from octile._core._tracing import needs_dispatcher

_Notes = TypeVar("_Notes")
_Results = list[torch.Tensor | None]


def replay(
    key: Hashable, inputs: list[torch.Tensor], function: Callable[[], tuple[_Results, _Notes]]
) -> tuple[_Results, _Notes]:
    """Gives what `function` would: some tensors, and notes on them that hold none.

    The function may allocate, take views and launch. One that also computes with PyTorch is found
    out, and then always runs itself. It must have no other effect, and `key` and the layouts of
    the tensors that it reads, `inputs`, must decide all that it does.
    """
    if needs_dispatcher(inputs) or inputs[0].is_meta:
        return function()
    known = tapes[key, _settings.current]
    if (found := known.replay(inputs)) is not None:
        results, slots = found
        if results is None:
            return function()
        return [None if slot is None else slots[slot] for slot in results[0]], results[1]
    if (spans := _spans(inputs)) is None:
        return function()

    recorder = _Recorder(inputs, spans)
    observer = recorder.see  # The extension does not keep it alive.
    outer = _native.observe_launches(observer)
    try:
        tensors, notes = function()
    finally:
        _native.observe_launches(outer)
    places = [None if tensor is None else recorder.result(tensor) for tensor in tensors]
    if recorder.is_whole:
        known.add(inputs, recorder.steps(), (places, notes))
    else:
        known.add(inputs, [], None)
    return tensors, notes


def replay_named(
    key: Hashable, inputs: list[torch.Tensor], function: Callable[[], dict[str, torch.Tensor]]
) -> dict[str, torch.Tensor]:
    """The same for a function that gives tensors by name."""

    def run() -> tuple[list[Any], list[str]]:
        named = function()
        return [*named.values()], [*named]

    tensors: list[Any]
    tensors, names = replay(key, inputs, run)
    return dict(zip(names, tensors, strict=True))


def _spans(tensors: Sequence[torch.Tensor]) -> list[range] | None:
    """The addresses of each, if those tell the tensors apart."""
    if not all(tensor.numel() and tensor.data_ptr() for tensor in tensors):
        return None
    spans = [range(x.data_ptr(), x.data_ptr() + _extent(x)) for x in tensors]
    ordered = sorted(spans, key=lambda span: span.start)
    return None if any(a.stop > b.start for a, b in itertools.pairwise(ordered)) else spans


def _extent(tensor: torch.Tensor) -> int:
    """The bytes from its first element to the end of its last."""
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.itemsize


class _Launch(NamedTuple):
    bound: _native.BoundLaunch
    places: list[tuple[int, int]]
    new_slots: list[int]


class _Recorder:
    """Sees only launches, and knows each allocation by the first of them that writes to it.

    Attributes:
        is_whole: Whether they account for every tensor.
    """

    def __init__(self, inputs: list[torch.Tensor], spans: list[range]) -> None:
        self.is_whole = True
        self._inputs, self._spans = inputs, spans
        self._launches: list[_Launch] = []
        # Weak, so that memory is freed as early as it is without a recorder.
        self._slots: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._allocations: dict[int, Callable[[], torch.Tensor]] = {}
        self._results: set[int] = set()

    def see(
        self, bound: _native.BoundLaunch | None, tensors: Sequence[tuple[torch.Tensor, bool]]
    ) -> None:
        """Each tensor comes with whether the kernel only writes it. None is a launch on copies."""
        if bound is None:
            self.is_whole = False
            return
        launch = _Launch(bound, [], [])
        self._launches.append(launch)
        for tensor, is_written in tensors:
            address, storage = tensor.data_ptr(), tensor.untyped_storage()
            slot = next((i for i, span in enumerate(self._spans) if address in span), None)
            if slot is not None:
                launch.places.append((slot, address - self._spans[slot].start))
                continue
            if storage not in self._slots:
                self.is_whole &= is_written
                slot = self._slots[storage] = len(self._spans) + len(self._allocations)
                self._allocations[slot] = _maker(tensor, torch.uint8, [storage.nbytes()], [1])
                launch.new_slots.append(slot)
            launch.places.append((self._slots[storage], address - storage.data_ptr()))

    def result(self, tensor: torch.Tensor) -> int | None:
        """Its slot, which from now on is allocated as such a tensor."""
        slot = next((i for i, each in enumerate(self._inputs) if each is tensor), None)
        if slot is not None:
            return slot
        storage = tensor.untyped_storage()
        slot = self._slots.get(storage)
        if slot is None or slot in self._results or _extent(tensor) != storage.nbytes():
            self.is_whole = False
            return None
        self._allocations[slot] = _maker(tensor, tensor.dtype, tensor.shape, tensor.stride())
        self._results.add(slot)
        return slot

    def steps(self) -> list[Any]:
        last = {slot: launch for launch in self._launches for slot, _ in launch.places}
        temporaries = [slot for slot in self._allocations if slot not in self._results]
        return [
            (
                [self._allocations[slot] for slot in launch.new_slots],
                launch.bound,
                launch.places,
                [slot for slot in temporaries if last[slot] is launch],
            )
            for launch in self._launches
        ]


def _maker(
    like: torch.Tensor, dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]
) -> Callable[[], torch.Tensor]:
    return functools.partial(_prototype(dtype, like.device).new_empty_strided, shape, strides)


@functools.cache
def _prototype(dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """PyTorch takes a type and a device from a tensor faster than it parses them."""
    with torch.inference_mode(False):
        return torch.empty(0, dtype=dtype, device=device)
