"""Checks and times a kernel's candidate schedules on one call's tensors."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Mapping, Sequence

import torch

from octile._core import _compiler, _program, _reference, _settings, _timing
from octile._core._compiler import CompileError, Request
from octile._core._devices import CPU
from octile._core._launch import Launch
from octile._core._signature import Signature
from octile._core._timing import Launcher


class _Checker:
    """Runs a kernel on a copy of the tensors, and raises an AssertionError if it is wrong."""

    def __init__(
        self,
        signature: Signature,
        tensors: Sequence[torch.Tensor],
        sizes: Mapping[str, int],
        device: torch.device,
    ) -> None:
        self._signature, self._sizes, self._device = signature, sizes, device
        self._before = _reference.empty_arguments(signature, sizes, CPU)
        for declared, copy, tensor in zip(signature.tensors, self._before, tensors, strict=True):
            _reference.poison(copy)
            if declared.access != "output":
                copy.copy_(tensor.detach())
        self._right: list[torch.Tensor] = []

    def __call__(self, request: Request, launch: Launcher) -> None:
        tensors = _reference.copies(self._signature, self._before, self._device)
        launch(tensors)
        after = _reference.copies(self._signature, tensors, CPU)
        bits = [_reference.bytes_of(tensor) for tensor in after]
        # The reference is slow, and most schedules give the same bits as the last right one.
        if not self._right or not all(map(torch.equal, bits, self._right)):
            _reference.Reference(request, self._sizes).check(self._before, after, self._device)
            self._right = bits


def launcher(request: Request, sizes: Mapping[str, int], device: torch.device) -> Launcher:
    """Compiles what a call at these sizes needs."""
    program = _program.load(request, device)
    program.prepare(program.outline.choose(sizes), device)
    launch = Launch(program, device, _settings.current)
    return functools.partial(launch, sizes=program.outline.in_order(sizes))


def fastest(
    requests: Sequence[Request],
    signature: Signature,
    tensors: Sequence[torch.Tensor],
    sizes: Mapping[str, int],
    device: torch.device,
) -> tuple[Request, float]:
    """The fastest request of those that give a right result, and its microseconds."""
    check = _Checker(signature, tensors, sizes, device)
    launchers: dict[Request, Launcher] = {}
    with _program.pool() as pool:
        futures = [pool.submit(launcher, request, sizes, device) for request in requests]
        for request, future in zip(requests, futures, strict=True):
            try:
                check(request, future.result())
            except (CompileError, AssertionError) as error:
                message = f"a candidate is left out:\n{request.schedule}{error}"
                warnings.warn(message, RuntimeWarning, stacklevel=3)
            else:
                launchers[request] = future.result()
    if not launchers:
        raise RuntimeError(f"no schedule of kernel {signature.name} gave a right result")
    times = _timing.microseconds(list(launchers.values()), tensors, device)
    return min(zip(launchers, times, strict=True), key=lambda pair: pair[1])


def check_destination(request: Request, path: str | os.PathLike[str]) -> None:
    """Refuses now what `save` would refuse once the tuning is done."""
    compilation = _compiler.start(request)
    if not compilation.can_save_tuning(os.fspath(path)):
        raise ValueError(compilation.diagnostics().rstrip())


def save(
    request: Request, path: str | os.PathLike[str], sizes: Sequence[int], microseconds: float
) -> None:
    """Adds the request's schedule to a tuning file."""
    compilation = _compiler.start(request)
    if not compilation.save_tuning(os.fspath(path), sizes, str(request.schedule), microseconds):
        raise ValueError(compilation.diagnostics().rstrip())
