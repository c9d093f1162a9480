"""Joins several of the library's kernels into one spec, and runs it.

A chain is written as steps: `"moments mean=0 eps=1e-05; normalize mean=0; quantize"`. Each step
names a kernel, and may rename its tensors and functions or put a number in a tensor's place.
Tensors of one name are one tensor. An output that the caller does not ask for becomes a temporary,
and whatever no output needs is left out.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import torch

from octile._core import _devices, _layout, _program, _settings
from octile._core._compilation import Request
from octile._core._launch import Launch, Launcher, Launchers, launch_nothing
from octile._core._spec import Spec, library
from octile._core._tracing import needs_dispatcher
from octile.ops._operation import bucket, tables

Tensors: TypeAlias = dict[str, torch.Tensor]

_VARYING = ("M", "P")
"""The sizes that count tokens, and so stay run-time values."""
_BUCKETS = (256, 4096, 2**20)
"""M gets the kernel planned for the first of these to hold it, or for the last."""

_DECLARATION = re.compile(r"(\w+): \w+(\[[^]]*\](?: major \w+| multiple \d+)?)")
_STATEMENT = re.compile(r"(?m)^  \S.*(?:\n   .*)*")
_ACCESS = re.compile(r"(\w+)\[")


def _renamed(step: str) -> Spec:
    """A step's kernel. What a number replaces is left as `NUMBER[subscripts]`."""
    name, *pairs = step.split()
    spec = library()[name]
    names = dict(pair.split("=") for pair in pairs)
    text = re.sub(r"\b\w+(?=[:[(])", lambda word: names.get(word[0], word[0]), spec.kernel)
    return Spec(name, spec.functions, text)


def _statements(spec: Spec) -> Iterable[str]:
    """Without those that define a number, and with `NUMBER[subscripts]` reduced to the number."""
    for statement in _STATEMENT.findall(spec.kernel.partition("{")[2]):
        if not statement.lstrip()[0].isdigit():
            yield re.sub(r"\b(\d[\d.e+-]*)\[[^]]*\]", r"\1", statement)


def fuse(steps: str, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> Spec:
    """The spec of a chain, given the format of each tensor that is at hand or is wanted."""
    specs = [_renamed(step) for step in steps.split(";")]
    statements = list(dict.fromkeys(line for spec in specs for line in _statements(spec)))
    body: list[str] = []
    needed = set(outputs)
    for statement in reversed(statements):
        names = _ACCESS.findall(statement)
        if statement.startswith("  where "):
            body.append(statement)
        elif names[0] in needed:
            body.insert(0, statement)
        else:
            continue
        needed.update(names)
    body.sort(key=lambda statement: not statement.startswith("  where "))

    shapes = {
        name: shape
        for spec in specs
        for name, shape in _DECLARATION.findall(spec.kernel.partition("{")[0])
    }

    def declare(formats: Mapping[str, str]) -> str:
        return ", ".join(
            f"{n}: {format}{shapes[n]}" for n, format in formats.items() if n in needed
        )

    name = "_".join(dict.fromkeys(spec.name for spec in specs))
    lines = [f"kernel {name}({declare(inputs)})", f"    -> ({declare(outputs)}) {{", *body, "}\n"]
    return Spec(name, specs[0].functions, "\n".join(lines))


_launchers = Launchers()
tables.append(_launchers)


def run(steps: str, inputs: Tensors, outputs: Tensors) -> None:
    """Runs a chain as one kernel. Inputs that it does not read are ignored."""
    tensors = [*inputs.values(), *outputs.values()]
    if needs_dispatcher(tensors):
        detached = [tensor.detach() for tensor in inputs.values()]
        torch.ops.octile.fused(steps, " ".join([*inputs, *outputs]), detached, [*outputs.values()])
    else:
        _launch(steps, (*inputs, *outputs), tensors, len(inputs))


def _launch(steps: str, names: tuple[str, ...], tensors: list[torch.Tensor], count: int) -> None:
    layouts = [(t.shape, t.stride(), t.dtype, t.device) for t in tensors]
    key = (_settings.current, steps, names, count, *layouts)
    launcher = _launchers.get(key)
    if launcher is None:
        launcher = _plan(steps, dict(zip(names, tensors, strict=True)), count)
        if not tensors[-1].is_meta:
            _launchers.add(key, launcher)
    launcher(tensors)


def _plan(steps: str, tensors: Tensors, input_count: int) -> Launcher:
    names = list(tensors)
    if not any(tensors[name].numel() for name in names[input_count:]):
        return launch_nothing
    for name, tensor in tensors.items():
        if tensor.dtype not in _layout.FORMATS:  # It is a parameter, such as a norm's.
            _layout.check_dtype(name, tensor.dtype, _layout.WIDE_FORMATS)
    formats = [(name, _layout.FORMATS[tensor.dtype]) for name, tensor in tensors.items()]
    spec = fuse(steps, dict(formats[:input_count]), dict(formats[input_count:]))
    used = {parameter.name: tensors[parameter.name] for parameter in spec.parameters}
    device = _devices.common(list(used), list(used.values()))
    request = _request(spec, used)
    if device.type == "meta":
        _program.record(request)
        return launch_nothing

    launch = Launch(_program.load(request, device), list(used.values()), _settings.current, {})
    places = [names.index(name) for name in used]

    def launcher(arguments: Sequence[torch.Tensor]) -> None:
        launch([arguments[place] for place in places])

    return launcher


def _request(spec: Spec, tensors: Tensors) -> Request:
    sizes = {
        axis: extent
        for parameter in spec.parameters
        if parameter.format != "e5m6"  # Its tensor's shape counts bytes.
        for axis, extent in zip(parameter.axes, tensors[parameter.name].shape, strict=True)
        if axis.isidentifier()
    }
    fixed = sorted((name, size) for name, size in sizes.items() if size and name not in _VARYING)
    hints = [("M", bucket(sizes["M"], _BUCKETS))] if "M" in sizes else []
    return Request(
        spec.source,
        f"<library kernel {spec.name}>",
        spec.name,
        tuple(fixed),
        tuple(hints),
        batch_invariant=_settings.current.batch_invariant,
    )


def _run_op(
    steps: str, names: str, inputs: list[torch.Tensor], outputs: list[torch.Tensor]
) -> None:
    _launch(steps, tuple(names.split()), [*inputs, *outputs], len(inputs))


torch.library.define(
    "octile::fused", "(str steps, str names, Tensor[] inputs, Tensor(a!)[] outputs) -> ()"
)
torch.library.impl("octile::fused", ("cpu", "cuda"), _run_op)
torch.library.register_fake("octile::fused", lambda *arguments: None)
