"""A compiled kernel, loaded for a GPU or for the simulator."""

import base64
import contextlib
import contextvars
import ctypes
import functools
import json
import threading
from collections.abc import Iterator, Mapping, Sequence

import torch

from octile._core import _compiler, _devices, _native
from octile._core._compilation import Compilation, Request
from octile._core._layout import Declaration

Views = ctypes.Array[_native.Tensor]

# How much of its peak bandwidth a GPU's memory delivers.
_SUSTAINED_SHARE = 0.925

_recorded: contextvars.ContextVar[list[Request] | None] = contextvars.ContextVar(
    "recorded", default=None
)


@contextlib.contextmanager
def recording() -> Iterator[list[Request]]:
    """Lists the kernels that calls on meta tensors stand for."""
    requests: list[Request] = []
    token = _recorded.set(requests)
    try:
        yield requests
    finally:
        _recorded.reset(token)


def record(request: Request) -> None:
    if (requests := _recorded.get()) is not None:
        requests.append(request)


def for_device(request: Request, device: torch.device) -> Request:
    """The request, planned for a device. The simulator runs an H100's schedules."""
    if device.type != "cuda":
        return request
    info = _devices.query(device.index)
    bandwidth = int(round(info.bandwidth * _SUSTAINED_SHARE, -2))
    return request._replace(sm_count=info.sm_count, bandwidth=bandwidth)


class Program:
    """Programs live as long as the process, since a CUDA graph may hold their code."""

    def __init__(self, request: Request, on_gpu: bool) -> None:
        parts = _compiler.build(request, "code" if on_gpu else "manifest")
        manifest = json.loads(parts["manifest"])
        self.request = request
        self.name: str = manifest["kernel"]
        self.size_names: list[str] = [size["name"] for size in manifest["sizes"]]
        self.fixed_sizes: dict[str, int] = {
            size["name"]: size["fixed"] for size in manifest["sizes"] if "fixed" in size
        }
        self.tensors = [Declaration.read(entry) for entry in manifest["tensors"]]
        self._lock = threading.Lock()
        self.handle = ctypes.c_void_p()
        cubin = base64.b64decode(parts.get("cubin", ""))
        _native.check(
            _native.runtime().octile_kernel_create(
                parts["manifest"].encode(),
                # The runtime only checks a simulated kernel's arguments, and never loads its code.
                parts.get("ptx", "// simulated").encode(),
                cubin or None,
                len(cubin),
                ctypes.byref(self.handle),
            )
        )

    @functools.cached_property
    def _compilation(self) -> Compilation:
        """For the simulator. Hold the lock while using it."""
        return Compilation(self.request)

    def options(self, sizes: Mapping[str, int]) -> _native.LaunchOptions:
        options = _native.LaunchOptions(ctypes.sizeof(_native.LaunchOptions), device=-1)
        if sizes:
            values = [sizes.get(name, -1) for name in self.size_names]
            options.sizes = (ctypes.c_int64 * len(values))(*values)
        return options

    def describe(self, tensors: Sequence[torch.Tensor | None], sizes: Mapping[str, int]) -> Views:
        """Checks the tensors' shapes, and gives a view of each. None gets its natural layout."""
        views = (_native.Tensor * len(self.tensors))()
        for index, (declared, tensor) in enumerate(zip(self.tensors, tensors, strict=True)):
            # The bytes of an e5m6 row do not tell its length, so the runtime works that out too.
            unknown = tensor is None or declared.format == "e5m6"
            views[index] = _native.Tensor(rank=-1) if unknown else declared.describe(tensor)  # type: ignore[arg-type]
        options = ctypes.byref(self.options(sizes))
        _native.check(
            _native.runtime().octile_kernel_describe(self.handle, views, len(views), options)
        )
        for index, (declared, tensor) in enumerate(zip(self.tensors, tensors, strict=True)):
            if tensor is not None and declared.format == "e5m6":
                shape = declared.storage_shape(views[index].shape[: views[index].rank])
                if list(tensor.shape) != shape:
                    raise ValueError(
                        f"{declared.name} has shape {list(tensor.shape)}; expected {shape} bytes"
                    )
                views[index] = declared.describe(tensor, views[index].shape[declared.major])
        return views

    def workspace_bytes(self, views: Views, options: _native.LaunchOptions) -> int:
        """Checks the layouts too."""
        size = ctypes.c_size_t()
        _native.check(
            _native.runtime().octile_kernel_workspace(
                self.handle, views, len(views), ctypes.byref(options), ctypes.byref(size)
            )
        )
        return size.value

    def simulate(self, views: bytes, sm_count: int) -> None:
        with self._lock:
            compilation = self._compilation
            run = compilation.api.octile_compilation_simulate
            if not run(compilation.handle, views, len(self.tensors), 0, sm_count):
                del self._compilation  # Its diagnostics would repeat in the next failure's.
                raise RuntimeError(compilation.diagnostics().rstrip())


@functools.cache
def _load(request: Request, on_gpu: bool) -> Program:
    return Program(request, on_gpu)


forget_programs = _load.cache_clear


def load(request: Request, device: torch.device) -> Program:
    """The program for a device, compiled if no cache has it."""
    return _load(for_device(request, device), device.type == "cuda")


def prepare(request: Request, device: torch.device) -> None:
    """Does all that a first launch on the device would have to."""
    program = load(request, device)
    if device.type == "cuda":
        _native.check(_native.runtime().octile_kernel_prepare(program.handle, device.index))
