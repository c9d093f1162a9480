"""Notes on a tensor, by which one module spares the next some work.

A model's own code runs between the two, and may do anything. So the tensor is always the real one,
gradients flow as they would without the note, and a note counts only until something is written.
It does not reach into a checkpoint, whose second run would lack it and so save other tensors.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from octile.nn._sources import Norm
from octile.ops._fusion import Tensors

_ATTRIBUTE = "_octile_note"
_top_hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)


class Note:
    version: int
    region: object

    def __reduce__(self) -> tuple[Any, ...]:
        """A tensor that is copied or saved gets a harmless value in its place."""
        return set, ()


_NoteT = TypeVar("_NoteT", bound=Note)


class Normed(Note):
    """The tensor is a norm's result.

    Attributes:
        cast: Its cast under the recipe with these `settings`, with the norm's moments; or None, if
            the reader is to make that from the norm's input.
        readers: How many blocks have yet to read it.
    """

    def __init__(
        self,
        norm: Norm,
        operands: Sequence[Any],
        settings: str,
        cast: Tensors | None,
        readers: int,
    ) -> None:
        self.norm, self.settings, self.cast, self.readers = norm, settings, cast, readers
        self.input, self.gain, self.shift = operands
        self._versions = _versions(operands)

    def is_current(self) -> bool:
        return self._versions == _versions((self.input, self.gain, self.shift))


class Shared(Note):
    """Several projections are about to be applied to the tensor. The first does the work of all."""

    def __init__(
        self,
        parameters: list[tuple[torch.Tensor, torch.Tensor | None]],
        project: Callable[[torch.Tensor], list[torch.Tensor]],
    ) -> None:
        self._parameters, self._project = parameters, project
        self._results: dict[int, torch.Tensor] = {}
        self._state: Any = None

    def take(
        self, input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor | None:
        """Gives each projection's result once."""
        places = (i for i, (w, b) in enumerate(self._parameters) if w is weight and b is bias)
        if (place := next(places, None)) is None:
            return None
        kind = "cpu" if input.is_meta else input.device.type
        state = (
            torch.is_grad_enabled(),
            torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind),
            _versions([tensor for pair in self._parameters for tensor in pair]),
        )
        if self._state is None:
            self._results, self._state = dict(enumerate(self._project(input))), state
        return self._results.pop(place, None) if state == self._state else None


def leave(tensor: torch.Tensor, note: Note) -> None:
    if not tensor.is_inference():  # Nothing would tell of a write to such a tensor.
        note.version, note.region = tensor._version, _region()
        setattr(tensor, _ATTRIBUTE, note)


def read(tensor: torch.Tensor, kind: type[_NoteT]) -> _NoteT | None:
    note = getattr(tensor, _ATTRIBUTE, None)
    is_current = isinstance(note, kind) and note.version == tensor._version
    return note if is_current and note.region == _region() else None  # type: ignore[union-attr]


def take_normed(tensor: torch.Tensor) -> Normed | None:
    """Its last reader removes it, so that what it holds does not live as long as the tensor."""
    note, left = read(tensor, Normed), getattr(tensor, _ATTRIBUTE, None)
    if isinstance(left, Normed):
        left.readers -= 1
        if not left.readers:
            delattr(tensor, _ATTRIBUTE)
    return note


def _region() -> object:
    """Each run of a checkpoint has its own hooks on saved tensors. No public function has them."""
    if _top_hooks is not None:
        return _top_hooks(False)
    try:  # Before 2.8, PyTorch tells only whether there are any.
        with torch.autograd.graph.disable_saved_tensors_hooks(""):
            return None
    except RuntimeError:
        return object()


def _versions(tensors: Sequence[torch.Tensor | None]) -> list[int]:
    return [x._version for x in tensors if x is not None and not x.is_inference()]
