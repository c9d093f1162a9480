"""Compiles a user's spec into a callable on torch tensors."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import torch

from octile._core import (
    _compiler,
    _devices,
    _layout,
    _program,
    _scalars,
    _settings,
    _source,
    _symbolic,
    _timing,
    _tuner,
)
from octile._core._checks import INT32_MAX, check_integer, expect
from octile._core._compiler import Request
from octile._core._custom_ops import FunctionalOp, mutating_op
from octile._core._devices import CPU, Device
from octile._core._launch import Launch
from octile._core._signature import planned_signature
from octile._core._tracing import mark_written, needs_dispatcher

Input: TypeAlias = torch.Tensor | float
Outputs: TypeAlias = torch.Tensor | Sequence[torch.Tensor | None] | None


def compile(
    source: str | os.PathLike[str],
    kernel: str | None = None,
    *,
    parameters: Mapping[str, _source.Setting] | None = None,
    sizes: Mapping[str, int] | None = None,
    hints: Mapping[str, int] | None = None,
    schedule: str | None = None,
    sweep: str | None = None,
) -> Kernel:
    """Compiles a spec, or raises a CompileError that says what is wrong with it.

    Args:
        source: The spec's text, or the path of its file. The files that it imports are read now.
        kernel: Which kernel to compile, if there are several; or a pipeline of them.
        parameters: The kernel's settings, such as `{"block": 64, "x": torch.float16}`. A value is a
            number, a dtype, or a name such as "whole" or that of a fn.
        sizes: Sizes to fix at compile time. The others are read from each call's tensors.
        hints: Typical values of the other sizes. They steer only the default schedule.
        schedule: Replaces those of the spec: `schedule` blocks, or directives such as
            "tile m 64, n 128; stages 4".
        sweep: The run-time size that gets a ladder of variants. Without `schedule`, the default is
            the one size that is neither fixed nor hinted, if there is just one.
    """
    expect("sweep", sweep, (str, type(None)))
    expect("kernel", kernel, (str, type(None)))
    expect("schedule", schedule, (str, type(None)))
    request = _source.read(source)._replace(
        kernel=kernel,
        parameters=_source.check_parameters(parameters),
        sizes=_source.check_sizes("sizes", sizes),
        hints=_source.check_sizes("hints", hints),
        schedule=schedule,
        sweep=sweep,
    )
    return Kernel(_source.with_imports(request))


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
        self._written = request._replace(sweep=None)
        self._signature = planned_signature(self._written)
        self._launches: dict[tuple[_settings.Settings, torch.device], Launch] = {}
        tensors = self._signature.tensors
        self.name = self._signature.name
        self.sizes = tuple(self._signature.size_names)
        self._open_sizes = [name for name in self.sizes if name not in self._signature.fixed_sizes]
        if request.sweep not in (None, *self._open_sizes):
            raise ValueError(f"sweep is {request.sweep!r}; expected one of {self._open_sizes}")
        self.inputs = tuple(tensor.name for tensor in tensors if not tensor.is_output)
        self.outputs = tuple(tensor.name for tensor in tensors if tensor.is_output)
        self._declarations = tuple(tensors)
        self._scalars = tuple(index for index, tensor in enumerate(tensors) if tensor.by_value)
        # A trace holds the spec itself, so that it also runs in another process.
        self._encoded = json.dumps(request)

    def __getstate__(self) -> tuple[Request, Request]:
        """A copy shares the loaded code, and another process loads its own."""
        return self._written, self._request

    def __setstate__(self, state: tuple[Request, Request]) -> None:
        Kernel.__init__(self, state[0])
        self._request, self._encoded = state[1], json.dumps(state[1])

    def __repr__(self) -> str:
        return f"<octile.Kernel {self.name}({', '.join(self.inputs)}) -> {', '.join(self.outputs)}>"

    def __call__(self, *inputs: Input, out: Outputs = None, **named: Input) -> Any:
        """Runs on the tensors' device and its current stream; CPU tensors run in the simulator.

        Inputs go by position or by name, and a scalar that the spec takes by value is a number. A
        size that no shape tells goes by name too. Returns the output, or a tuple of several. Those
        that `out` does not give are allocated, with zeros wherever the kernel does not write.
        """
        arguments, sizes = self._arguments(inputs, out, named)
        if needs_dispatcher([x for x in arguments if isinstance(x, torch.Tensor)]):
            outputs = self._dispatch(arguments, sizes)
        else:
            tensors = self._tensors(arguments, sizes)
            self._launch(tensors, sizes)
            outputs = tensors[len(self.inputs) :]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def bench(self, *inputs: Input, out: Outputs = None, **named: Input) -> float:
        """The median microseconds of this call on the GPU. It runs on copies of the tensors."""
        tensors, sizes, device = self._experiment(inputs, out, named)
        launcher = _tuner.launcher(self._current_request(), sizes, device)
        return _timing.microseconds([launcher], tensors, device)[0]

    def tune(
        self,
        *inputs: Input,
        out: Outputs = None,
        candidates: int = 8,
        save: str | os.PathLike[str] | None = None,
        **named: Input,
    ) -> Kernel:
        """This kernel under its fastest schedule for this call. It runs on copies of the tensors.

        Args:
            inputs, out, named: As for a call.
            candidates: The most schedules to try. One whose result differs from the FP64 reference
                is left out, with a warning.
            save: A tuning file to add the winner to. It is created if need be.
        """
        check_integer("candidates", candidates, 1, INT32_MAX)
        if save is not None:
            expect("save", save, (str, os.PathLike))
            _tuner.check_destination(self._written, save)
        tensors, sizes, device = self._experiment(inputs, out, named)
        settings, fixed = _settings.current, self._signature.fixed_sizes
        hints = {name: size for name, size in sizes.items() if size and name not in fixed}
        request = self._request._replace(
            hints=tuple(sorted((hints | dict(self._request.hints)).items())),
            batch_invariant=settings.batch_invariant,
            sweep=None,
        )
        planned = _program.for_device(request, device)
        schedules = _compiler.build(planned, "candidates", candidates)
        requests = [request._replace(schedule=schedule) for schedule in schedules]
        winner, microseconds = _tuner.fastest(requests, self._signature, tensors, sizes, device)
        if save is not None:
            timed = _program.for_device(winner, device)
            if timed.gpu and settings.max_sms:
                timed = timed._replace(gpu=(timed.gpu[0], settings.max_sms, timed.gpu[2]))
            _tuner.save(timed, save, list(sizes.values()), microseconds)
        return self._with_request(winner)

    def prepare(self, device: Device = None) -> None:
        """Generates and loads every variant for a device now. The default is the current GPU."""
        device = _devices.resolve(device)
        program = _program.load(self._current_request(), device)
        _program.prepare([(program, i, device) for i in range(program.outline.variant_count)])

    def explain(self, device: Device = None) -> str:
        """The schedule of each variant in source syntax, with its costs as comments."""
        return str(_compiler.build(self._request_for(device), "explain"))

    def plan(self, device: Device = None) -> dict[str, Any]:
        """What each launch computes and should cost, as `octile explain --json` gives it."""
        plan: dict[str, Any] = json.loads(_compiler.build(self._request_for(device), "plan"))
        return plan

    def candidates(self, limit: int = 8, device: Device = None) -> list[str]:
        """Schedules that are worth timing, the likeliest first. Each suits `octile.compile`."""
        check_integer("limit", limit, 0, INT32_MAX)
        return list(_compiler.build(self._request_for(device), "candidates", limit))

    def with_schedule(self, schedule: str | None) -> Kernel:
        """The same kernel under another schedule, which is not checked until its first use."""
        expect("schedule", schedule, (str, type(None)))
        return self._with_request(self._request._replace(schedule=schedule))

    def _with_request(self, request: Request) -> Kernel:
        other = object.__new__(Kernel)
        other.__setstate__((self._written, request))
        return other

    def _request_for(self, device: Device) -> Request:
        return _program.for_device(self._current_request(), _devices.resolve(device))

    def _current_request(self) -> Request:
        settings, request = _settings.current, self._request
        unhinted = [name for name in self._open_sizes if name not in dict(request.hints)]
        if request.sweep is None and request.schedule is None and len(unhinted) == 1:
            request = request._replace(sweep=unhinted[0])
        return request._replace(batch_invariant=settings.batch_invariant, tuning=settings.tuning)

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

    def _arguments(
        self, inputs: Sequence[Any], out: Any, named: dict[str, Any]
    ) -> tuple[list[Any], dict[str, int]]:
        """The inputs and outputs, with their types checked; and the sizes that the call names."""
        sizes = {name: named.pop(name) for name in self.sizes if name in named}
        arguments = [*self._inputs(inputs, named), *self._outputs(out)]
        for name, size in sizes.items():
            if not isinstance(size, torch.SymInt):
                check_integer(name, size, 0, INT32_MAX)
        for declared, argument in zip(self._declarations, arguments, strict=True):
            if declared.by_value:
                _scalars.check(declared, argument)
            elif argument is not None or not declared.is_output:
                expect(declared.name, argument, (torch.Tensor,))
                _layout.check_dtype(declared.name, argument.dtype, (declared.format,))
        return arguments, sizes

    def _tensors(self, arguments: list[Any], sizes: Mapping[str, int]) -> list[torch.Tensor]:
        """Puts each number in host memory, and allocates the missing outputs."""
        for index in self._scalars:
            arguments[index] = _scalars.on_host(self._declarations[index], arguments[index])
        if any(argument is None for argument in arguments):
            views = self._signature.describe(arguments, sizes)
            self._allocate(arguments, [shape for _, _, shape, _ in views], clears=True)
        return arguments

    def _allocate(
        self, arguments: list[Any], shapes: Sequence[Sequence[int]], *, clears: bool
    ) -> None:
        pairs = zip(self._declarations, arguments, strict=True)
        given = [x for declared, x in pairs if x is not None and not declared.by_value]
        device = given[0].device if given else CPU
        for index, declared in enumerate(self._declarations):
            if arguments[index] is not None:
                continue
            shape, dtype = declared.storage_shape(shapes[index]), _layout.DTYPES[declared.format]
            # Scales get the pitch that a matmul will want of them.
            last = declared.major == len(shape) - 1
            alignment = declared.alignment if last else _layout.ALIGNMENT
            arguments[index] = _layout.empty(shape, dtype, device, declared.major, alignment)
            if clears and declared.has_gaps:
                arguments[index].zero_()

    def _device(self, tensors: Sequence[torch.Tensor]) -> torch.device:
        places = [index for index in range(len(tensors)) if index not in self._scalars]
        names = [self._declarations[index].name for index in places]
        return _devices.common(names, [tensors[index] for index in places])

    def _launch(self, tensors: list[torch.Tensor], given: Mapping[str, int]) -> None:
        key = settings, device = _settings.current, self._device(tensors)
        if device.type == "meta":
            _program.record(self._current_request(), self._signature.infer_sizes(tensors, given))
        else:
            if key not in self._launches:
                program = _program.load(self._current_request(), device)
                self._launches[key] = Launch(program, device, settings)
            self._launches[key](tensors, self._signature.in_order(given))
        mark_written(tensors[len(self.inputs) :])

    def _experiment(
        self, inputs: Sequence[Any], out: Any, named: dict[str, Any]
    ) -> tuple[list[torch.Tensor], dict[str, int], torch.device]:
        """The tensors of a call that is to be timed, the value of every size, and the GPU."""
        arguments, given = self._arguments(inputs, out, named)
        tensors = self._tensors(arguments, given)
        device = self._device(tensors)
        _timing.require_gpu(device)
        return tensors, self._signature.infer_sizes(tensors, given), device

    def _dispatch(self, arguments: list[Any], given: Mapping[str, int]) -> list[torch.Tensor]:
        """Shows a tracer the launch as a custom op, which is functional unless `out` is given."""
        count = len(self.inputs)
        is_fresh = all(output is None for output in arguments[count:])
        if any(argument is None for argument in arguments):
            known = {**self._signature.fixed_sizes, **given}
            sizes = _symbolic.sizes(self._declarations, arguments, known)
            shapes = [_symbolic.shape(declared, sizes) for declared in self._declarations]
            self._allocate(arguments, shapes, clears=not is_fresh)
        inputs, floats, integers = _scalars.split(self._declarations[:count], arguments[:count])
        options = (self._encoded, floats, integers, [given.get(name, -1) for name in self.sizes])
        if is_fresh:
            return _FUNCTIONAL_OP(inputs, arguments[count:], *options)
        _MUTATING_OP(inputs, arguments[count:], *options)
        return arguments[count:]


@functools.cache
def _decode(request: str) -> Kernel:
    return Kernel(Request.from_json(json.loads(request)))


def _run_op(
    inputs: list[torch.Tensor | None],
    outputs: list[torch.Tensor],
    request: str,
    floats: list[float],
    integers: list[int],
    sizes: list[int],
) -> None:
    kernel = _decode(request)
    arguments = _scalars.join(kernel._declarations[: len(inputs)], inputs, floats, integers)
    given = {name: size for name, size in zip(kernel.sizes, sizes, strict=True) if size >= 0}
    kernel._launch(kernel._tensors([*arguments, *outputs], given), given)


def _clear_and_run_op(
    inputs: list[torch.Tensor | None], outputs: list[torch.Tensor], request: str, *options: Any
) -> None:
    declarations = _decode(request)._declarations[len(inputs) :]
    for declared, output in zip(declarations, outputs, strict=True):
        if declared.has_gaps:
            output.zero_()
    _run_op(inputs, outputs, request, *options)


_OPTIONS = "str request, float[] floats, SymInt[] integers, SymInt[] sizes_by_name"
_MUTATING_OP = mutating_op("kernel", _OPTIONS, _run_op, "Tensor?[]")
_FUNCTIONAL_OP = FunctionalOp("kernel_functional", _OPTIONS, _clear_and_run_op, "Tensor?[]")
