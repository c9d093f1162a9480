"""Runs independent launches on two streams, so that one fills the SMs that another leaves idle."""

import functools
from collections.abc import Callable

import torch

from octile._core import _settings


@functools.cache
def _companion(stream: torch.cuda.Stream) -> torch.cuda.Stream:
    """Each stream has its own, which joins that stream's graph captures and no other's."""
    return torch.cuda.Stream(stream.device, priority=stream.priority)


def overlap(launch: Callable[[int], None], count: int, device: torch.device) -> None:
    """To the current stream, the effect is that of `launch(0)` up to `launch(count - 1)`."""
    # A tracer knows of one stream, and two kernels at once would take twice a cap's SMs.
    is_alone = torch.compiler.is_compiling() or device.type != "cuda" or count < 2
    if is_alone or _settings.current.max_sms:
        for index in range(count):
            launch(index)
        return
    current = torch.cuda.current_stream(device)
    other = _companion(current)
    other.wait_stream(current)
    try:
        for index in range(count):
            with torch.cuda.stream(other if index % 2 else None):
                launch(index)
    finally:
        current.wait_stream(other)
