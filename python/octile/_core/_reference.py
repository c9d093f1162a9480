"""The compiler's FP64 evaluation of a spec, as the judge of a kernel's results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch

from octile._core import _layout
from octile._core._compilation import Compilation
from octile._core._devices import CPU
from octile._core._program import Program

_POISON = 0xFF


class Reference:
    """For one kernel at one set of sizes. Its tensors are on the CPU, in the spec's order."""

    def __init__(self, program: Program, sizes: Mapping[str, int]) -> None:
        self._program, self._sizes = program, sizes
        self._compilation = Compilation(program.request)

    def fill(self, tensors: Sequence[torch.Tensor], seed: int) -> None:
        """Draws the inputs, and the outputs that are added into."""
        compilation, views = self._compilation, self._program.describe(tensors, self._sizes)
        if not compilation.api.octile_compilation_fill(compilation.handle, views, len(views), seed):
            raise ValueError(compilation.diagnostics().rstrip())

    def check(
        self, before: Sequence[torch.Tensor], after: Sequence[torch.Tensor], device: torch.device
    ) -> str:
        """Gives a line on each output's error after a run on `device`, or an AssertionError."""
        api, handle = self._compilation.api, self._compilation.handle
        on_gpu = device.type == "cuda"
        compare = api.octile_compilation_check if on_gpu else api.octile_compilation_check_simulated
        views = [self._program.describe(tensors, self._sizes) for tensors in (before, after)]
        report: bytes | None = compare(handle, *views, len(before))
        if report is None:
            raise AssertionError(self._compilation.diagnostics().rstrip())
        return report.decode()


def empty_arguments(
    program: Program, sizes: Mapping[str, int], device: torch.device
) -> list[torch.Tensor]:
    views = program.describe([None] * len(program.tensors), sizes)
    return [
        _layout.empty(
            declared.storage_shape(view.shape[: view.rank]),
            _layout.DTYPES[declared.format],
            CPU if declared.by_value else device,
            declared.major,
        )
        for declared, view in zip(program.tensors, views, strict=True)
    ]


def poison(tensor: torch.Tensor) -> None:
    """Fills a tensor's whole storage with NaNs, so that an element that is not written shows."""
    bytes_of(tensor).fill_(_POISON)


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())


def copies(
    program: Program, tensors: Sequence[torch.Tensor], device: torch.device
) -> list[torch.Tensor]:
    """With the same strides. Scalars that go by value stay on the host."""
    return [
        _layout.clone(tensor, CPU if declared.by_value else device)
        for declared, tensor in zip(program.tensors, tensors, strict=True)
    ]
