"""Checks a kernel against its spec, evaluated in FP64 on the CPU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch

from octile._core import _devices, _layout
from octile._core._checks import check_integer, expect
from octile._core._compilation import Compilation
from octile._core._devices import CPU, Device
from octile._core._kernel import Kernel, check_sizes

_POISON = 0xFF


def empty_arguments(
    kernel: Kernel, sizes: Mapping[str, int] | None = None, *, device: Device = None
) -> list[torch.Tensor]:
    """Uninitialised inputs and then outputs, in layouts that the kernel takes with no copy."""
    expect("kernel", kernel, (Kernel,))
    program, sizes = kernel._signature, dict(check_sizes("sizes", sizes))
    if unknown := sizes.keys() - set(program.size_names):
        raise ValueError(f"sizes has {sorted(unknown)}; expected some of {program.size_names}")
    views = program.describe([None] * len(program.tensors), sizes)
    where = _devices.resolve(device)
    return [
        _layout.empty(entry.storage_shape(view), _layout.DTYPES[entry.format], where, entry.major)
        for entry, view in zip(program.tensors, views, strict=True)
    ]


def check(
    kernel: Kernel, sizes: Mapping[str, int] | None = None, *, device: Device = None, seed: int = 0
) -> str:
    """Runs a kernel on seeded random inputs, and compares each element with the reference.

    Returns a line on each output's error, or raises an AssertionError. `sizes` gives those that the
    kernel does not fix. The default device is the current GPU, or the simulator if there is none.
    """
    check_integer("seed", seed, 0, 2**64 - 1)
    before = empty_arguments(kernel, sizes, device=CPU)
    program, sizes = kernel._signature, dict(sizes or {})
    for tensor in before:
        tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).fill_(_POISON)

    reference = Compilation(program.request)
    api, handle, count = reference.api, reference.handle, len(before)
    if not api.octile_compilation_fill(handle, program.describe(before, sizes), count, seed):
        raise ValueError(reference.diagnostics().rstrip())
    where = _devices.resolve(device)
    tensors = _copies(before, where)
    kernel(*tensors[: len(kernel.inputs)], out=tensors[len(kernel.inputs) :], **sizes)
    after = _copies(tensors, CPU)
    is_real = where.type == "cuda"
    compare = api.octile_compilation_check if is_real else api.octile_compilation_check_simulated
    report: bytes | None = compare(
        handle, program.describe(before, sizes), program.describe(after, sizes), count
    )
    if report is None:
        raise AssertionError(reference.diagnostics().rstrip())
    return report.decode()


def _copies(tensors: Sequence[torch.Tensor], device: torch.device) -> list[torch.Tensor]:
    """Their memory includes the last row's padding, which a kernel may read."""
    copies = []
    for tensor in tensors:
        size = _layout.align(tensor.untyped_storage().nbytes(), _layout.ALIGNMENT)
        memory = tensor.new_empty(size // tensor.element_size(), device=device)
        copies.append(memory.as_strided(tensor.shape, tensor.stride()).copy_(tensor))
    return copies
