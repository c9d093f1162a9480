"""Runs a chain of the library's kernels as one kernel.

The compiler takes the chain as a pipeline, such as `moments | normalize | quantize`, and joins
tensors of one name. Outputs that the caller does not pass are dropped, with whatever only they
needed.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import torch

from octile._core import _devices, _layout, _library, _program, _settings
from octile._core._compilation import Request
from octile._core._launch import Launch, Launcher, Launchers, launch_nothing
from octile._core._tracing import needs_dispatcher
from octile.ops._operation import bucket, tables

Tensors: TypeAlias = dict[str, torch.Tensor]

_VARYING = ("M", "P")
"""The sizes that count tokens, and so stay run-time values."""
_BUCKETS = (256, 4096, 2**20)
"""M gets the kernel planned for the first of these to hold it, or for the last."""


class Link(NamedTuple):
    """One kernel of a chain, with its settings."""

    name: str
    settings: tuple[tuple[str, str | float], ...]


Chain: TypeAlias = tuple[Link, ...]


def link(name: str, /, **settings: str | float) -> Chain:
    """A chain of one kernel. Chains join with `+`."""
    return (Link(name, tuple(settings.items())),)


def _pipeline(chain: Chain) -> str:
    links = []
    for name, settings in chain:
        listed = ", ".join([f"{key} = {value}" for key, value in settings])
        links.append(f"{name}<{listed}>" if settings else name)
    return " | ".join(links)


# Dynamo warns of a cache, so tracers get the plain function.
_cached_pipeline = functools.cache(_pipeline)
_launchers = Launchers()
tables.append(_launchers)


def run(chain: Chain, inputs: Tensors, outputs: Tensors) -> None:
    """Runs a chain as one kernel. Inputs that it does not read are ignored."""
    tensors = [*inputs.values(), *outputs.values()]
    if needs_dispatcher(tensors):
        names = " ".join([*inputs, *outputs])
        detached = [tensor.detach() for tensor in inputs.values()]
        torch.ops.octile.fused(_pipeline(chain), names, detached, [*outputs.values()])
    else:
        _launch(_cached_pipeline(chain), (*inputs, *outputs), tensors, len(inputs))


def _launch(pipeline: str, names: tuple[str, ...], tensors: list[torch.Tensor], count: int) -> None:
    layouts = [(t.shape, t.stride(), t.dtype, t.device) for t in tensors]
    key = (_settings.current, pipeline, names, count, *layouts)
    launcher = _launchers.get(key)
    if launcher is None:
        launcher = _plan(pipeline, dict(zip(names, tensors, strict=True)), count)
        if not tensors[-1].is_meta:
            _launchers.add(key, launcher)
    launcher(tensors)


def _plan(pipeline: str, tensors: Tensors, input_count: int) -> Launcher:
    names = list(tensors)
    if not any(tensors[name].numel() for name in names[input_count:]):
        return launch_nothing
    parameters = _parameters(pipeline, tensors, names[input_count:])
    signature = _library.signature(pipeline, parameters)
    used = {parameter.name: tensors[parameter.name] for parameter in signature}
    device = _devices.common(list(used), list(used.values()))
    request = _with_sizes(_library.request(pipeline, parameters), signature, used)
    if device.type == "meta":
        _program.record(request)
        return launch_nothing

    launch = Launch(_program.load(request, device), list(used.values()), _settings.current, {})
    places = [names.index(name) for name in used]

    def launcher(arguments: Sequence[torch.Tensor]) -> None:
        launch([arguments[place] for place in places])

    return launcher


def _parameters(
    pipeline: str, tensors: Tensors, outputs: Sequence[str]
) -> tuple[tuple[str, str], ...]:
    """Gives each tensor the caller's type, which also makes one between two links an output."""
    for name, tensor in tensors.items():
        if tensor.dtype not in _layout.FORMATS:  # It is a parameter, such as a norm's.
            _layout.check_dtype(name, tensor.dtype, _layout.WIDE_FORMATS)
    settings = {name: _layout.FORMATS[tensors[name].dtype] for name in outputs}
    for name, _, _, is_output in _library.signature(pipeline):
        if is_output:
            settings.setdefault(name, "none")
        elif name in tensors:
            settings[name] = _layout.FORMATS[tensors[name].dtype]
    return tuple(sorted(settings.items()))


def _with_sizes(
    request: Request, signature: Sequence[_library.Parameter], tensors: Tensors
) -> Request:
    sizes = {
        axis: extent
        for parameter in signature
        if parameter.format != "e5m6"  # Its tensor's shape counts bytes.
        for axis, extent in zip(parameter.axes, tensors[parameter.name].shape, strict=True)
        if isinstance(axis, str)
    }
    fixed = sorted((name, size) for name, size in sizes.items() if size and name not in _VARYING)
    hints = [("M", bucket(sizes["M"], _BUCKETS))] if "M" in sizes else []
    return request._replace(
        sizes=tuple(fixed), hints=tuple(hints), batch_invariant=_settings.current.batch_invariant
    )


def _run_op(
    pipeline: str, names: str, inputs: list[torch.Tensor], outputs: list[torch.Tensor]
) -> None:
    _launch(pipeline, tuple(names.split()), [*inputs, *outputs], len(inputs))


torch.library.define(
    "octile::fused", "(str pipeline, str names, Tensor[] inputs, Tensor(a!)[] outputs) -> ()"
)
torch.library.impl("octile::fused", ("cpu", "cuda"), _run_op)
torch.library.register_fake("octile::fused", lambda *arguments: None)
