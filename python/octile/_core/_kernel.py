"""Compiles a user's spec into a callable on torch tensors."""

from __future__ import annotations

import copy
import functools
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from octile._core import _compiler, _devices, _layout, _program, _settings, _tuning
from octile._core._checks import INT32_MAX, check_integer, expect
from octile._core._compilation import Request
from octile._core._devices import CPU, Device
from octile._core._launch import Launch, Launchers
from octile._core._tracing import is_dynamo_tracing, mark_written, needs_dispatcher


def compile(
    source: str | os.PathLike[str],
    kernel: str | None = None,
    *,
    sizes: Mapping[str, int] | None = None,
    hints: Mapping[str, int] | None = None,
    schedule: str | None = None,
) -> Kernel:
    """Compiles a spec, or raises a CompileError that says what is wrong with it.

    Args:
        source: The spec's text, or the path of its file.
        kernel: Which kernel to compile, if there are several.
        sizes: Sizes to fix at compile time. The others are read from each call's tensors.
        hints: Typical values of the other sizes. They steer only the default schedule.
        schedule: Replaces those of the spec: `schedule` blocks, or directives such as
            "tile m 64, n 128; stages 4".
    """
    expect("source", source, (str, os.PathLike))
    expect("kernel", kernel, (str, type(None)))
    expect("schedule", schedule, (str, type(None)))
    looks_like_text = isinstance(source, str) and any(mark in source for mark in "\n{(")
    is_path = not looks_like_text or os.path.isfile(source)
    text = Path(source).read_bytes().decode(errors="surrogateescape") if is_path else str(source)
    file_name = os.fspath(source) if is_path else "<spec>"
    request = Request(
        text, file_name, kernel, check_sizes("sizes", sizes), check_sizes("hints", hints)
    )
    return Kernel(request._replace(schedule=schedule))


def check_sizes(name: str, values: Mapping[str, int] | None) -> tuple[tuple[str, int], ...]:
    """Gives their items, sorted by name."""
    expect(name, values, (Mapping, type(None)))
    for key, value in (values or {}).items():
        expect(f"a key of {name}", key, (str,))
        check_integer(f"{name}[{key!r}]", value, 0, INT32_MAX)
    return tuple(sorted((values or {}).items()))


class Kernel:
    """A compiled kernel. Code for a GPU is generated at the first call there, or by `prepare`.

    Attributes:
        name: The kernel's name in its spec.
        inputs: The names of its inputs, in order.
        outputs: The names of its outputs.
        sizes: The names of its sizes.
    """

    def __init__(self, request: Request) -> None:
        self._request = request
        self._signature = _program.load(request, CPU)
        self._launchers = Launchers()
        tensors = self._signature.tensors
        self.name = self._signature.name
        _tuning.user_kernels.add(self.name)
        self.sizes = tuple(self._signature.size_names)
        self.inputs = tuple(tensor.name for tensor in tensors if tensor.access == "input")
        self.outputs = tuple(tensor.name for tensor in tensors if tensor.access != "input")

    def __getstate__(self) -> tuple[Request, Request]:
        """A copy shares the loaded code, and another process loads its own."""
        return self._signature.request, self._request

    def __setstate__(self, state: tuple[Request, Request]) -> None:
        Kernel.__init__(self, state[0])
        self._request = state[1]

    def __repr__(self) -> str:
        return f"<octile.Kernel {self.name}({', '.join(self.inputs)}) -> {', '.join(self.outputs)}>"

    def __call__(
        self,
        *inputs: torch.Tensor,
        out: torch.Tensor | Sequence[torch.Tensor | None] | None = None,
        **named: torch.Tensor | int,
    ) -> Any:
        """Runs on the tensors' device and its current stream; CPU tensors run in the simulator.

        Inputs go by position or by name. A size that no shape tells goes by name too. Returns the
        output, or a tuple of several. Those that `out` does not give are allocated as zeros.
        """
        if is_dynamo_tracing():
            return torch.compiler.disable(self.__call__)(*inputs, out=out, **named)
        sizes = {name: named.pop(name) for name in self.sizes if name in named}
        given = dict(check_sizes("sizes", sizes))  # type: ignore[arg-type]
        tensors = self._allocate([*self._inputs(inputs, named), *self._outputs(out)], given)
        outputs = tensors[len(self.inputs) :]
        if needs_dispatcher(tensors):
            detached = [tensor.detach() for tensor in tensors[: len(self.inputs)]]
            torch.ops.octile.kernel(json.dumps(self._request), json.dumps(given), detached, outputs)
        else:
            self._launch(tensors, given)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _launch(self, tensors: list[torch.Tensor], given: Mapping[str, int]) -> None:
        settings = _settings.current
        key = (settings, *given.items(), *[(t.shape, t.stride(), t.device) for t in tensors])
        launcher = self._launchers.get(key)
        if launcher is None:
            device = _devices.common(self.inputs + self.outputs, tensors)
            if device.type == "meta":
                _program.record(self._current_request(device))
            else:
                program = _program.load(self._current_request(device), device)
                launcher = self._launchers.add(key, Launch(program, tensors, settings, given))
        if launcher is not None:
            launcher(tensors)
        mark_written(tensors[len(self.inputs) :])

    def prepare(self, device: Device = None) -> None:
        """Generates and loads the code for a device now. The default is the current GPU."""
        device = _devices.resolve(device)
        _program.prepare(self._current_request(device), device)

    def explain(self, device: Device = None) -> str:
        """The schedule in source syntax, with its costs as comments."""
        return str(_compiler.build(self._request_for(device), "manifest")["explain"])

    def candidates(self, limit: int = 8, device: Device = None) -> list[str]:
        """Schedules that are worth timing, the likeliest first. Each suits `octile.compile`."""
        check_integer("limit", limit, 0, INT32_MAX)
        return list(_compiler.build(self._request_for(device), "candidates", limit)["candidates"])

    def with_schedule(self, schedule: str | None) -> Kernel:
        """The same kernel under another schedule, which is not checked until its first use."""
        expect("schedule", schedule, (str, type(None)))
        other = copy.copy(self)
        other._request = self._request._replace(schedule=schedule)
        return other

    def _request_for(self, device: Device) -> Request:
        device = _devices.resolve(device)
        return _program.for_device(self._current_request(device), device)

    def _current_request(self, device: torch.device) -> Request:
        settings = _settings.current
        request = self._request._replace(batch_invariant=settings.batch_invariant)
        if settings.tuning is None or request.schedule is not None:
            return request
        known = [item for item in request.sizes + request.hints if item[0] in self.sizes]
        return settings.tuning.apply(
            request,
            self.name,
            [tensor.format for tensor in self._signature.tensors],
            self.sizes,
            lambda tuned: all(item in tuned.items() for item in known),
            _devices.gpu_name(device),
        )

    def _inputs(self, positional: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        remaining = self.inputs[len(positional) :]
        if len(positional) > len(self.inputs) or set(named) != set(remaining):
            got = ", ".join([f"{len(positional)} by position", *named])
            raise TypeError(
                f"kernel {self.name} got inputs {got}; expected {', '.join(self.inputs)}"
            )
        return [*positional, *(named[name] for name in remaining)]

    def _outputs(self, out: Any) -> list[Any]:
        if out is None:
            return [None] * len(self.outputs)
        outputs = list(out) if isinstance(out, tuple | list) else [out]
        if len(outputs) != len(self.outputs):
            raise TypeError(f"out has {len(outputs)} tensors; expected {', '.join(self.outputs)}")
        return outputs

    def _allocate(self, tensors: list[Any], sizes: Mapping[str, int]) -> list[torch.Tensor]:
        """Checks each tensor's type, and replaces each missing output with a new one."""
        declarations = self._signature.tensors
        missing = []
        for index, (declared, tensor) in enumerate(zip(declarations, tensors, strict=True)):
            if tensor is None and declared.access != "input":
                missing.append(index)
            else:
                expect(declared.name, tensor, (torch.Tensor,))
                _layout.check_dtype(declared.name, tensor.dtype, (declared.format,))
        if missing:
            views = self._signature.describe(tensors, sizes)
            device = next((t.device for t in tensors if t is not None), CPU)
            for index in missing:
                declared = declarations[index]
                shape, dtype = declared.storage_shape(views[index]), _layout.DTYPES[declared.format]
                # Scales get the pitch that a matmul will want of them.
                last = declared.major == len(shape) - 1
                alignment = declared.alignment if last else _layout.ALIGNMENT
                tensors[index] = _layout.empty(shape, dtype, device, declared.major, alignment)
                # No kernel writes the padding at the end of a packed row.
                if not declared.whole or declared.format == "e5m6":
                    tensors[index].zero_()
        return tensors


@functools.cache
def _decode(text: str) -> Kernel:
    request = Request(*json.loads(text))
    sizes, hints = (tuple(dict(pairs).items()) for pairs in (request.sizes, request.hints))
    return Kernel(request._replace(sizes=sizes, hints=hints))


def _run_op(
    request: str, sizes: str, inputs: list[torch.Tensor], outputs: list[torch.Tensor]
) -> None:
    _decode(request)._launch([*inputs, *outputs], json.loads(sizes))


# A trace holds the spec itself, so that it also runs in another process.
torch.library.define(
    "octile::kernel", "(str request, str sizes, Tensor[] inputs, Tensor(a!)[] outputs) -> ()"
)
torch.library.impl("octile::kernel", ("cpu", "cuda"), _run_op)
torch.library.register_fake("octile::kernel", lambda *arguments: None)
