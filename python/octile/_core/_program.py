"""A kernel for a GPU or for the simulator, whose variants compile as calls come to need them."""

import contextlib
import contextvars
import functools
import os
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import NamedTuple

import torch

from octile._core import _compiler, _devices, _native, _progress, _settings
from octile._core._compiler import Request
from octile._core._layout import View
from octile._core._signature import Signature


class Call(NamedTuple):
    """What a call on meta tensors stands for."""

    request: Request
    sizes: Mapping[str, int]


_recorded: contextvars.ContextVar[list[Call] | None] = contextvars.ContextVar(
    "recorded", default=None
)


@contextlib.contextmanager
def recording() -> Iterator[list[Call]]:
    calls: list[Call] = []
    token = _recorded.set(calls)
    try:
        yield calls
    finally:
        _recorded.reset(token)


def record(request: Request, sizes: Mapping[str, int]) -> None:
    if (calls := _recorded.get()) is not None:
        calls.append(Call(request, sizes))


def for_device(request: Request, device: torch.device) -> Request:
    forced = _settings.current.target
    if device.type != "cuda":
        return request._replace(target=forced)
    name, sms, bandwidth, target = _devices.query(device.index)
    return request._replace(gpu=(name, sms, bandwidth), target=forced or target)


class Program:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.outline = Signature(_compiler.build(request, "outline"))
        self._kernels: dict[int, _native.Kernel] = {}
        self._simulators: dict[int, _native.Compilation] = {}
        self._locks = [threading.Lock() for _ in range(self.outline.variant_count)]

    def variant(
        self, index: int
    ) -> tuple[_native.Kernel, Callable[[Sequence[View], Sequence[int], int], None]]:
        """Its kernel, which has code only for a GPU, and a function that simulates it."""
        with self._locks[index]:
            if index not in self._kernels:
                self._kernels[index] = (
                    _compiler.build(self.request, "kernel", variant=index)
                    if self.request.gpu
                    else _native.Kernel(_compiler.build(self.request, "manifest", variant=index))
                )
        return self._kernels[index], functools.partial(self._simulate, index)

    def prepare(self, index: int, device: torch.device) -> None:
        """Does all that a variant's first launch on the device would have to."""
        kernel, _ = self.variant(index)
        if device.type == "cuda":
            kernel.prepare(device.index)

    def _simulate(
        self, index: int, views: Sequence[View], sizes: Sequence[int], sm_count: int
    ) -> None:
        with self._locks[index]:
            # One that fails is not put back, as its diagnostics would repeat in the next failure's.
            compilation = self._simulators.pop(index, None) or _compiler.start(self.request, index)
            compilation.set_sizes(sizes)
            if not compilation.simulate(views, 0, sm_count):
                raise RuntimeError(compilation.diagnostics().rstrip())
            self._simulators[index] = compilation


_load = functools.cache(Program)
forget_programs = _load.cache_clear


def load(request: Request, device: torch.device) -> Program:
    return _load(for_device(request, device))


def pool(jobs: int | None = None) -> ThreadPoolExecutor:
    """The compiler lets go of Python's lock, so threads are enough."""
    return ThreadPoolExecutor(jobs or len(os.sched_getaffinity(0)))


def prepare(
    variants: Collection[tuple[Program, int, torch.device]],
    jobs: int | None = None,
    progress: bool = False,
) -> None:
    """Compiles and loads them in parallel."""
    with pool(jobs) as threads:
        futures = [threads.submit(Program.prepare, *variant) for variant in variants]
        try:
            for done, future in enumerate(as_completed(futures), start=1):
                future.result()
                if progress:
                    _progress.draw(done, len(futures), "kernels")
        finally:
            threads.shutdown(cancel_futures=True)
