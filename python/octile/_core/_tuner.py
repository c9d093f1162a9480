"""Checks and times a kernel's candidate schedules on one call's tensors."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

from octile._core import _program, _reference, _settings, _timing
from octile._core._compilation import Request
from octile._core._compiler import CompileError
from octile._core._devices import CPU
from octile._core._launch import Launch, Launcher
from octile._core._program import Program


class _Checker:
    """Runs a program on a copy of the tensors, and raises an AssertionError if it is wrong."""

    def __init__(
        self,
        program: Program,
        tensors: Sequence[torch.Tensor],
        sizes: Mapping[str, int],
        device: torch.device,
    ) -> None:
        self._sizes, self._device = sizes, device
        self._before = _reference.empty_arguments(program, sizes, CPU)
        for declared, copy, tensor in zip(program.tensors, self._before, tensors, strict=True):
            _reference.poison(copy)
            if declared.access != "output":
                copy.copy_(tensor.detach())
        self._right: list[torch.Tensor] = []

    def __call__(self, program: Program) -> None:
        tensors = _reference.copies(program, self._before, self._device)
        Launch(program, tensors, _settings.current, self._sizes)(tensors)
        after = _reference.copies(program, tensors, CPU)
        bits = [_reference.bytes_of(tensor) for tensor in after]
        # The reference is slow, and most schedules give the same bits as the last right one.
        if not self._right or not all(map(torch.equal, bits, self._right)):
            _reference.Reference(program, self._sizes).check(self._before, after, self._device)
            self._right = bits


def fastest(
    requests: Sequence[Request],
    signature: Program,
    tensors: Sequence[torch.Tensor],
    sizes: Mapping[str, int],
    device: torch.device,
) -> tuple[Request, float]:
    """The fastest request of those that give a right result, and its microseconds."""
    check = _Checker(signature, tensors, sizes, device)
    launchers: dict[Request, Launcher] = {}
    # Each compiler runs in a child process, so threads are enough.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        futures = [pool.submit(_program.load, request, device) for request in requests]
        for request, future in zip(requests, futures, strict=True):
            try:
                check(program := future.result())
            except (CompileError, AssertionError) as error:
                message = f"a candidate is left out:\n{request.schedule}{error}"
                warnings.warn(message, RuntimeWarning, stacklevel=3)
            else:
                launchers[request] = Launch(program, tensors, _settings.current, sizes)
    if not launchers:
        raise RuntimeError(f"no schedule of kernel {signature.name} gave a right result")
    times = _timing.microseconds(list(launchers.values()), tensors, device)
    return min(zip(launchers, times, strict=True), key=lambda pair: pair[1])
