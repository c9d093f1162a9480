"""The compiler's FP64 evaluation of a spec, as the judge of a kernel's results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch

from octile._core import _compiler, _layout
from octile._core._compiler import Request
from octile._core._devices import CPU
from octile._core._signature import Signature, signature

_POISON = 0xFF


class Reference:
    """For one kernel at one set of sizes. Its tensors are on the CPU, in the spec's order."""

    def __init__(self, request: Request, sizes: Mapping[str, int]) -> None:
        self._signature, self._sizes = signature(request), sizes
        self._compilation = _compiler.start(request)
        self._compilation.set_sizes(self._signature.in_order(sizes))

    def fill(self, tensors: Sequence[torch.Tensor], seed: int) -> None:
        """Draws the inputs, and the outputs that are added into."""
        if not self._compilation.fill(self._signature.describe(tensors, self._sizes), seed):
            raise ValueError(self._compilation.diagnostics().rstrip())

    def check(
        self, before: Sequence[torch.Tensor], after: Sequence[torch.Tensor], device: torch.device
    ) -> str:
        """Gives a line on each output's error after a run on `device`, or an AssertionError."""
        old, new = (self._signature.describe(tensors, self._sizes) for tensors in (before, after))
        report = self._compilation.check(old, new, device.type != "cuda")
        if report is None:
            raise AssertionError(self._compilation.diagnostics().rstrip())
        return report


def empty_arguments(
    signature: Signature, sizes: Mapping[str, int], device: torch.device
) -> list[torch.Tensor]:
    views = signature.describe([None] * len(signature.tensors), sizes)
    return [
        _layout.empty(
            declared.storage_shape(shape),
            _layout.DTYPES[declared.format],
            CPU if declared.by_value else device,
            declared.major,
        )
        for declared, (_, _, shape, _) in zip(signature.tensors, views, strict=True)
    ]


def poison(tensor: torch.Tensor) -> None:
    """Fills a tensor's whole storage with NaNs, so that an element that is not written shows."""
    bytes_of(tensor).fill_(_POISON)


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())


def copies(
    signature: Signature, tensors: Sequence[torch.Tensor], device: torch.device
) -> list[torch.Tensor]:
    """With the same strides. Scalars that go by value stay on the host."""
    return [
        _layout.clone(tensor, CPU if declared.by_value else device)
        for declared, tensor in zip(signature.tensors, tensors, strict=True)
    ]
