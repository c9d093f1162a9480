"""Launches a program through the extension, and copies the tensors whose layouts it cannot use."""

import collections
import itertools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import torch

from octile._core import _devices, _layout, _native, _overlap, _program
from octile._core._program import Program
from octile._core._settings import Settings

tables: collections.defaultdict[Hashable, _native.Table] = collections.defaultdict(_native.Table)
"""The launchers of the library's kernels, by all that decides one apart from its tensors."""

tapes: collections.defaultdict[Hashable, _native.Tapes] = collections.defaultdict(_native.Tapes)
"""The same for whole series of launches."""


def forget_kernels() -> None:
    """Makes each next call go to the disk cache, as a new process's would."""
    _program.forget_programs()
    tables.clear()
    tapes.clear()


class Source(NamedTuple):
    """Where one of a kernel's tensors is among a call's."""

    place: int
    # A bit for each axis of extent 1 that the kernel does not have.
    dropped_axes: int = 0


class Launch:
    """Runs a program on one device, at any sizes and on any layout."""

    def __init__(
        self,
        program: Program,
        device: torch.device,
        settings: Settings,
        sources: Sequence[Source] | None = None,
    ) -> None:
        self._declarations = program.outline.tensors
        self._sources = sources or [Source(place) for place in range(len(self._declarations))]
        # The layouts and the distances at which two outputs are known not to overlap.
        self._apart: set[Hashable] = set()
        self.native = _native.Launcher(
            program.outline.native,
            program.variant,
            self._sources,
            _devices.number(device),
            settings.dependent_launch,
            settings.max_sms,
            self._run_on_copies,
        )

    def __call__(self, tensors: Sequence[torch.Tensor], sizes: Sequence[int] = ()) -> None:
        self.native.run(tensors, sizes, True)

    def _run_on_copies(
        self, tensors: Sequence[torch.Tensor], sizes: Sequence[int], misfits: list[int]
    ) -> None:
        self._check_copied_outputs([tensors[source.place] for source in self._sources], misfits)
        staged, written = list(tensors), []
        for index in misfits:
            declared, (place, dropped) = self._declarations[index], self._sources[index]
            original = tensors[place].detach()
            if not original.untyped_storage().nbytes():
                raise ValueError(f"{declared.name} has no memory, as its storage was freed")
            axes = [axis for axis in range(original.dim()) if not dropped >> axis & 1]
            major = axes[declared.major] if axes else -1
            copy = _layout.empty(original.shape, original.dtype, original.device, major)
            # An output is copied in as well, since a kernel may add to it or leave parts alone.
            staged[place] = copy.copy_(original)
            if declared.is_output:
                written.append((original, copy))
        self.native.run(staged, sizes, False)
        for original, copy in written:
            original.copy_(copy)

    def _check_copied_outputs(self, tensors: Sequence[torch.Tensor], copied: list[int]) -> None:
        """A copy keeps an output apart from the inputs, but it would be copied back over others."""
        outputs = [i for i, declared in enumerate(self._declarations) if declared.is_output]
        for i in outputs:
            if i in copied and _layout.repeats_elements(tensors[i]):
                raise ValueError(
                    f"{self._declarations[i].name} has strides {tensors[i].stride()}; expected an "
                    "output whose elements do not overlap"
                )
        for i, j in itertools.combinations(outputs, 2):
            a, b = tensors[i], tensors[j]
            if (i in copied or j in copied) and _overlap.may_overlap(a, b):
                key = (i, j, a.shape, a.stride(), b.shape, b.stride(), b.data_ptr() - a.data_ptr())
                if key not in self._apart and _overlap.overlap(a, b):
                    first, second = self._declarations[i].name, self._declarations[j].name
                    raise ValueError(f"{second} overlaps {first}; expected outputs that lie apart")
                self._apart.add(key)
