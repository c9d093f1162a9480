"""Runs a function's launches again without the function, whose Python takes longer than they do."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from octile._core import _layout, _native, _settings
from octile._core._launch import tapes
from octile._core._tracing import needs_dispatcher

_Notes = TypeVar("_Notes")
_Results = list[torch.Tensor | None]
# As PyTorch aligns its own allocations on a GPU.
_SPACING = 512
# In place of the notes of a function that has to run itself.
_UNFIT = object()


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
        return function() if found[1] is _UNFIT else found
    if (spans := _spans(inputs)) is None:
        return function()

    recorder = _Recorder(inputs, spans)
    observer = recorder.see  # The extension does not keep it alive.
    outer = _native.observe_launches(observer)
    try:
        tensors, notes = function()
    finally:
        _native.observe_launches(outer)
    steps, places = recorder.finish(tensors)
    if recorder.is_whole:
        known.add(inputs, steps, places, notes)
    else:
        known.add(inputs, [], [], _UNFIT)
    return tensors, notes


def replay_known(key: Hashable, inputs: list[torch.Tensor]) -> _Results | None:
    """The tensors that `replay` would give, if it has their tape. Nothing may be tracing."""
    found = tapes[key, _settings.current].replay(inputs)
    return None if found is None or found[1] is _UNFIT else found[0]


def replay_named(
    key: Hashable, inputs: list[torch.Tensor], function: Callable[[], dict[str, torch.Tensor]]
) -> dict[str, torch.Tensor]:
    """The same for a function that gives tensors by name."""

    def run() -> tuple[list[Any], list[str]]:
        named = function()
        return [*named.values()], [*named]

    found: Any = replay(key, inputs, run)
    return dict(zip(found[1], found[0], strict=True))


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


@dataclasses.dataclass(eq=False)
class _Memory:
    """An input's or an allocation's.

    Attributes:
        place: Its slot, and its offset there.
        last: The last launch that uses it.
        make: Allocates it as the result that it is, if it is one.
    """

    size: int
    place: tuple[int, int] = (0, 0)
    last: int = 0
    make: _native.Maker | None = None


class _Launch(NamedTuple):
    bound: _native.BoundLaunch
    tensors: list[tuple[_Memory, int]]
    new: list[_Memory]


class _Recorder:
    """Sees only launches, and knows each allocation by the first of them that writes to it.

    Attributes:
        is_whole: Whether they account for every tensor.
    """

    def __init__(self, inputs: list[torch.Tensor], spans: list[range]) -> None:
        self.is_whole = True
        self._inputs = inputs
        self._spans = {span: _Memory(len(span), (slot, 0)) for slot, span in enumerate(spans)}
        self._launches: list[_Launch] = []
        # Weak, so that memory is freed as early as it is without a recorder.
        self._allocated: weakref.WeakKeyDictionary[Any, _Memory] = weakref.WeakKeyDictionary()

    def see(
        self, bound: _native.BoundLaunch | None, tensors: Sequence[tuple[torch.Tensor, bool]]
    ) -> None:
        """Each tensor comes with whether the kernel only writes it. None is a launch on copies."""
        if bound is None:
            self.is_whole = False
            return
        launch = _Launch(bound, [], [])
        for tensor, is_written in tensors:
            address, storage = tensor.data_ptr(), tensor.untyped_storage()
            span = next((span for span in self._spans if address in span), None)
            if span is not None:
                launch.tensors.append((self._spans[span], address - span.start))
                continue
            if storage not in self._allocated:
                self.is_whole &= is_written
                launch.new.append(self._allocated.setdefault(storage, _Memory(storage.nbytes())))
            self._allocated[storage].last = len(self._launches)
            launch.tensors.append((self._allocated[storage], address - storage.data_ptr()))
        self._launches.append(launch)

    def finish(self, results: _Results) -> tuple[list[Any], list[int | None]]:
        """The steps of a tape, and the slot of each result."""
        memories = [None if tensor is None else self._result(tensor) for tensor in results]
        steps, slots = [], itertools.count(len(self._inputs))
        freed: list[list[int]] = [[] for _ in self._launches]
        for (bound, tensors, new), own in zip(self._launches, freed, strict=True):
            makers = []
            # Temporaries that come and go together, as a cast and its scales do, share one slot.
            together = collections.defaultdict(list)
            for memory in new:
                together[memory if memory.make else memory.last].append(memory)
            for group in together.values():
                slot, size = next(slots), 0
                for memory in group:
                    memory.place, size = (slot, size), size + _layout.align(memory.size, _SPACING)
                makers.append(group[0].make or _maker(self._inputs[0], torch.uint8, [size], [1]))
                freed[group[0].last].extend(() if group[0].make else (slot,))
            places = [(memory.place[0], memory.place[1] + offset) for memory, offset in tensors]
            steps.append((makers, bound, places, own))
        return steps, [None if memory is None else memory.place[0] for memory in memories]

    def _result(self, tensor: torch.Tensor) -> _Memory | None:
        for input, span in zip(self._inputs, self._spans, strict=True):
            if input is tensor:
                return self._spans[span]
        memory = self._allocated.get(tensor.untyped_storage())
        if memory is None or memory.make or _extent(tensor) != memory.size:
            self.is_whole = False
            return None
        memory.make = _maker(tensor, tensor.dtype, tensor.shape, tensor.stride())
        return memory


def _maker(
    like: torch.Tensor, dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]
) -> _native.Maker:
    return _native.Maker(_prototype(dtype, like.device), shape, strides)


@functools.cache
def _prototype(dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    with torch.inference_mode(False):
        return torch.empty(0, dtype=dtype, device=device)
