"""Launches a program on tensors of one set of shapes and strides, with little work per call."""

import ctypes
import itertools
import struct
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch

from octile._core import _layout, _native, _overlap
from octile._core._program import Program
from octile._core._settings import Settings

Launcher = Callable[[Sequence[torch.Tensor]], None]

_ADDRESS_BYTES = ctypes.sizeof(ctypes.c_void_p)
# Layouts are checked at made-up addresses, which are aligned and too far apart to overlap.
_SPACING = 2**48
# The public call builds a Stream object, which takes longer than all the rest of a launch.
_current_stream: Callable[[int], int] = getattr(
    torch._C,
    "_cuda_getCurrentRawStream",
    lambda index: torch.cuda.current_stream(index).cuda_stream,
)


def launch_nothing(tensors: Sequence[torch.Tensor]) -> None:
    """The launcher of a call that has no elements to write."""


class Launchers(dict[Hashable, Launcher]):
    """Launchers by whatever decides them. A server meets many row counts, so it is bounded."""

    LIMIT = 8192

    def add(self, key: Hashable, launcher: Launcher) -> Launcher:
        if len(self) >= self.LIMIT:
            self.clear()
        self[key] = launcher
        return launcher


def guard_for(tensors: Sequence[torch.Tensor]) -> Callable[..., bool]:
    """Tells whether some tensors have these types, devices, shapes and strides.

    Dynamo's check is one call where Python would need twenty. It is private to PyTorch, so where it
    is missing the answer is always no.
    """
    shapes: list[Any] = [list(tensor.shape) for tensor in tensors]
    strides: list[Any] = [list(tensor.stride()) for tensor in tensors]
    try:
        guards = torch._C._dynamo.guards.TensorGuards(
            *tensors, dynamic_dims_sizes=shapes, dynamic_dims_strides=strides
        )
    except (AttributeError, TypeError):
        return lambda *tensors: False
    return guards.check


class _Direct:
    """Runs on layouts that the kernel accepts. All but addresses and the stream is encoded once."""

    def __init__(
        self,
        program: Program,
        layouts: Sequence[torch.Tensor],
        device: torch.device,
        settings: Settings,
        sizes: Mapping[str, int],
    ) -> None:
        self._program = program
        self._device = device
        self._gpu = device.index if device.type == "cuda" else None
        # Converting arguments is slow, so these two are converted once. Indexing gives the function
        # with no prototype, which would convert them again.
        self._handle = ctypes.c_void_p.from_param(program.handle.value)
        self._count = ctypes.c_size_t.from_param(len(layouts))
        self._launch: Callable[..., int] = _native.runtime()["octile_kernel_launch"]
        self._options = program.options(sizes)
        self._options.flags = 0 if settings.dependent_launch else _native.NO_DEPENDENT_LAUNCH
        self._options.device = self._gpu or 0
        self._options.max_sms = settings.max_sms
        self._options_by_stream: dict[int, bytes] = {}

        views = program.describe(layouts, sizes)
        scalar = ctypes.c_int32()  # The runtime may read a scalar that goes by value.
        for number, (declared, view) in enumerate(zip(program.tensors, views, strict=True), 1):
            view.data = ctypes.addressof(scalar) if declared.by_value else number * _SPACING
        self._workspace_bytes = program.workspace_bytes(views, self._options)
        # An octile_tensor is an address, and then bytes that are the same in every call.
        self._fields = [field for view in views for field in (0, bytes(view)[_ADDRESS_BYTES:])]
        rest = ctypes.sizeof(_native.Tensor) - _ADDRESS_BYTES
        self._pack = struct.Struct(f"P{rest}s" * len(layouts)).pack

    def run(self, tensors: Sequence[torch.Tensor]) -> int:
        """Returns the runtime's status."""
        fields = self._fields.copy()  # Another thread may be here too.
        fields[::2] = [tensor.data_ptr() for tensor in tensors]
        views = self._pack(*fields)
        if self._gpu is None:
            self._program.simulate(views, self._options.max_sms)
            return 0
        stream = _current_stream(self._gpu)
        encoded = self._options_by_stream.get(stream)
        if encoded is None:
            options = _native.LaunchOptions.from_buffer_copy(self._options)
            options.stream = stream
            if size := self._workspace_bytes:
                # Once freed, this memory goes only to later work on the same stream.
                workspace = torch.empty(size, dtype=torch.uint8, device=self._device)
                options.workspace, options.workspace_bytes = workspace.data_ptr(), size
                encoded = bytes(options)
            else:
                encoded = self._options_by_stream[stream] = bytes(options)
        return self._launch(self._handle, views, self._count, encoded)


class Launch:
    """Runs on any layout, by copying the tensors that the kernel cannot use as they are.

    `tensors` are what the kernel sees of the first call's arguments: each is the argument itself,
    or a view of it that starts at the same address.
    """

    def __init__(
        self,
        program: Program,
        tensors: Sequence[torch.Tensor],
        settings: Settings,
        sizes: Mapping[str, int],
    ) -> None:
        self._declarations = program.tensors
        self._device = tensors[-1].device  # An input may be a scalar on the host.
        self._arguments = (program, settings, sizes)
        self._layouts = [
            torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device="meta") for t in tensors
        ]
        for declared, layout in zip(self._declarations, self._layouts, strict=True):
            if declared.access != "input" and _layout.repeats_elements(layout):
                raise ValueError(
                    f"{declared.name} has strides {layout.stride()}; expected an output whose "
                    "elements do not overlap"
                )
        self._unfit = [not d.accepts(t) for d, t in zip(self._declarations, tensors, strict=True)]
        # The distances between two outputs at which they are known not to overlap.
        self._apart: set[tuple[int, int, int]] = set()
        self._by_copies: dict[tuple[int, ...], tuple[_Direct, list[torch.Tensor]]] = {}
        direct, _ = self._with_copies(tuple(i for i, unfit in enumerate(self._unfit) if unfit))
        # The simulator reports every refusal as a fault, so it gets no first try.
        self._first_try = None if any(self._unfit) or self._device.type != "cuda" else direct.run

    def run(self, tensors: Sequence[torch.Tensor]) -> None:
        # The runtime refuses a misaligned address before it launches anything.
        status = _native.INVALID_ARGUMENT if self._first_try is None else self._first_try(tensors)
        if status == _native.INVALID_ARGUMENT:
            self._run_on_copies(tensors)
        elif status:
            _native.check(status)

    __call__ = run  # A bound method is quicker to call than an object.

    def _with_copies(self, copied: tuple[int, ...]) -> tuple[_Direct, list[torch.Tensor]]:
        if copied not in self._by_copies:
            layouts = list(self._layouts)
            for index in copied:
                old, declared = layouts[index], self._declarations[index]
                layouts[index] = _layout.empty(
                    old.shape, old.dtype, old.device, declared.major, declared.alignment
                )
            program, settings, sizes = self._arguments
            direct = _Direct(program, layouts, self._device, settings, sizes)
            self._by_copies[copied] = direct, layouts
        return self._by_copies[copied]

    def _run_on_copies(self, tensors: Sequence[torch.Tensor]) -> None:
        copied = tuple(
            index
            for index, declared in enumerate(self._declarations)
            if self._unfit[index] or tensors[index].data_ptr() % declared.alignment
        )
        self._check_copied_outputs(tensors, copied)
        direct, layouts = self._with_copies(copied)
        staged, written = list(tensors), []
        for index in copied:
            old, new = self._layouts[index], layouts[index]
            original = tensors[index].detach().as_strided(old.shape, old.stride())
            # An output is copied in as well, since a kernel may add to it or leave parts alone.
            staged[index] = original.new_empty_strided(new.shape, new.stride()).copy_(original)
            if self._declarations[index].access != "input":
                written.append((original, staged[index]))
        _native.check(direct.run(staged))
        for original, copy in written:
            original.copy_(copy)

    def _check_copied_outputs(
        self, tensors: Sequence[torch.Tensor], copied: tuple[int, ...]
    ) -> None:
        """A copy keeps an output apart from the inputs, but it would be copied back over others."""
        outputs = [i for i, declared in enumerate(self._declarations) if declared.access != "input"]
        for i, j in itertools.combinations(outputs, 2):
            if (i in copied or j in copied) and _overlap.may_overlap(tensors[i], tensors[j]):
                key = (i, j, tensors[j].data_ptr() - tensors[i].data_ptr())
                if key not in self._apart and _overlap.overlap(tensors[i], tensors[j]):
                    first, second = self._declarations[i].name, self._declarations[j].name
                    raise ValueError(f"{second} overlaps {first}; expected outputs that lie apart")
                self._apart.add(key)
