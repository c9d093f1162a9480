"""Builds kernels ahead of their first call, in parallel."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

import torch

from octile._core import _devices, _program, _progress
from octile._core._checks import check_integer
from octile._core._compilation import Request
from octile._core._devices import META, Device
from octile.ops._functions import matmul
from octile.ops._operation import BUCKETS
from octile.ops._tensor import Fp8Tensor


def precompile(
    target: torch.nn.Module | Iterable[tuple[int, int] | Callable[[], object]],
    *,
    device: Device = None,
    jobs: int | None = None,
    progress: bool = True,
) -> int:
    """Compiles and loads all the kernels that `target` needs, and returns how many there are.

    Args:
        target: A model from `load_fp8`, which gets its kernels for every number of tokens. Or a
            list, in which (N, K) stands for DeepSeek-V3's dense matmul at every M, and a function
            for whatever ready functions it calls on meta tensors. For training layers, there is
            `octile.nn.precompile`.
        device: Where they will run: by default the model's device, or else the current GPU.
        jobs: How many compile at once: by default, as many as there are cores.
        progress: Draws a bar on standard error.
    """
    if isinstance(target, torch.nn.Module):
        calls = _model_calls(target)
    elif isinstance(target, Iterable) and not isinstance(target, str):
        calls = ((None, call) for item in target for call in _item_calls(item))
    else:
        raise TypeError(f"target is of type {type(target).__name__}; expected a model or a list")
    if jobs is not None:
        check_integer("jobs", jobs, 1)

    needed: dict[tuple[Request, torch.device], None] = {}
    for home, call in calls:
        with _program.recording() as requests:
            call()
        where = _devices.resolve(home if device is None else device)
        needed.update(dict.fromkeys((request, where) for request in requests))

    # Each compiler runs in a child process, so threads are enough.
    with ThreadPoolExecutor(jobs or len(os.sched_getaffinity(0))) as pool:
        futures = [pool.submit(_program.prepare, *kernel) for kernel in needed]
        try:
            for done, future in enumerate(as_completed(futures), start=1):
                future.result()
                if progress:
                    _progress.draw(done, len(futures), "kernels")
        finally:
            pool.shutdown(cancel_futures=True)
    return len(needed)


def _item_calls(item: Any) -> list[Callable[[], object]]:
    if callable(item):
        return [item]
    is_pair = isinstance(item, tuple | list) and len(item) == 2
    if not is_pair or not all(isinstance(size, int) and size > 0 for size in item):
        raise ValueError(f"target holds {item!r}; expected (N, K) or a function")
    operand = functools.partial(Fp8Tensor.empty, dtype=torch.float8_e4m3fn, device=META)
    weight = operand(item, (128, 128))
    return [functools.partial(matmul, operand((m, item[1]), (1, 128)), weight) for m in BUCKETS]


def _model_calls(model: torch.nn.Module) -> Iterator[tuple[Any, Callable[[], object]]]:
    """A layer takes part by having `example_inputs()`: argument tuples of meta tensors."""
    seen = set()
    for layer in model.modules():
        if not hasattr(layer, "example_inputs"):
            continue
        state = [*layer.parameters(), *layer.buffers()]
        layouts = [(t.shape, t.stride(), t.dtype, t.device) for t in state]
        # Most of a model's layers repeat.
        if (kind := (repr(layer), *layouts)) in seen:
            continue
        seen.add(kind)
        home = next((t.device for t in state if not t.is_meta), None)
        hollow = _hollow(layer)
        for inputs in hollow.example_inputs():
            # The class's own method, since hooks would move the inputs or wait for other ranks.
            yield home, functools.partial(type(layer).forward, hollow, *inputs)


def _hollow(layer: torch.nn.Module) -> Any:
    """A copy with this rank's share of each tensor, on the meta device."""

    def empty(tensor: Any) -> Any:
        local = tensor.to_local() if hasattr(tensor, "to_local") else tensor
        return None if local is None else torch.empty_like(local, device=META)

    hollow = copy.copy(layer)
    hollow._parameters = {name: empty(tensor) for name, tensor in layer._parameters.items()}
    hollow._buffers = {name: empty(tensor) for name, tensor in layer._buffers.items()}
    hollow._modules = {name: _hollow(child) for name, child in layer.named_children()}
    return hollow
