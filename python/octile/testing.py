"""Checks a kernel against its spec, evaluated in FP64 on the CPU."""

from __future__ import annotations

from collections.abc import Mapping

import torch

from octile._core import _devices, _reference
from octile._core._checks import check_integer, expect
from octile._core._devices import CPU, Device
from octile._core._kernel import Kernel
from octile._core._source import check_sizes


def empty_arguments(
    kernel: Kernel, sizes: Mapping[str, int] | None = None, *, device: Device = None
) -> list[torch.Tensor]:
    """Uninitialised inputs and then outputs, in layouts that the kernel takes with no copy.

    A scalar that goes by value is a CPU tensor of no dimensions, whatever the device.
    """
    expect("kernel", kernel, (Kernel,))
    signature, sizes = kernel._signature, dict(check_sizes("sizes", sizes))
    if unknown := sizes.keys() - set(signature.size_names):
        raise ValueError(f"sizes has {sorted(unknown)}; expected some of {signature.size_names}")
    return _reference.empty_arguments(signature, sizes, _devices.resolve(device))


def check(
    kernel: Kernel, sizes: Mapping[str, int] | None = None, *, device: Device = None, seed: int = 0
) -> str:
    """Runs a kernel on seeded random inputs, and compares each element with the reference.

    Returns a line on each output's error, or raises an AssertionError. `sizes` gives those that the
    kernel does not fix. The default device is the current GPU, or the simulator if there is none.
    """
    check_integer("seed", seed, 0, 2**64 - 1)
    before = empty_arguments(kernel, sizes, device=CPU)
    signature, sizes = kernel._signature, dict(sizes or {})
    for tensor in before:
        _reference.poison(tensor)
    reference = _reference.Reference(kernel._written, sizes)
    reference.fill(before, seed)
    where = _devices.resolve(device)
    tensors = _reference.copies(signature, before, where)
    kernel(*tensors[: len(kernel.inputs)], out=tensors[len(kernel.inputs) :], **sizes)
    return reference.check(before, _reference.copies(signature, tensors, CPU), where)
