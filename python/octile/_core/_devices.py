"""Which device a call runs on, and what that device is."""

import functools
from collections.abc import Sequence
from typing import TypeAlias

import torch

from octile._core import _native
from octile._core._checks import expect

Device: TypeAlias = torch.device | str | int | None
"""As a caller names it."""

CPU = torch.device("cpu")
META = torch.device("meta")
_KINDS = ("cuda", "cpu", "meta")


@functools.cache
def query(index: int) -> tuple[str, int, int, str]:
    """A GPU's name, SMs, bandwidth and target. Raises a RuntimeError if Octile cannot use it."""
    return _native.query_device(index)


def number(device: torch.device) -> int:
    """As the extension counts devices."""
    if device.type == "cuda":
        return device.index
    return _native.CPU if device.type == "cpu" else _native.ELSEWHERE


def resolve(device: Device) -> torch.device:
    """A device with its index. None stands for the current GPU, or the CPU if there is none."""
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    expect("device", device, (torch.device, str, int))
    try:
        device = torch.device(device)
    except RuntimeError as error:
        raise ValueError(f"device is {device!r}; expected a CUDA device or the CPU") from error
    if device.type not in _KINDS:
        raise ValueError(f"device is {device}; expected a CUDA device or the CPU")
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device() if torch.cuda.is_available() else 0)
    return device


def common(names: Sequence[str], tensors: Sequence[torch.Tensor]) -> torch.device:
    device = tensors[0].device
    if device.type not in _KINDS:
        raise ValueError(f"{names[0]} is on {device}; expected a CUDA device or the CPU")
    for name, tensor in zip(names, tensors, strict=True):
        if tensor.device != device:
            raise ValueError(f"{name} is on {tensor.device}; expected {device}, like {names[0]}")
    return device
