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
from octile._core._custom_ops import FunctionalOp, mutating_op
from octile._core._launch import Launch, Launcher, Launchers, launch_nothing
from octile._core._tracing import is_dynamo_tracing, needs_dispatcher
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


def pipeline(chain: Chain) -> str:
    """A chain as the compiler takes it."""
    # Dynamo warns of a cache, so it gets the plain function.
    return _pipeline(chain) if is_dynamo_tracing() else _cached_pipeline(chain)


def _pipeline(chain: Chain) -> str:
    links = []
    for name, settings in chain:
        listed = ", ".join([f"{key} = {value}" for key, value in settings])
        links.append(f"{name}<{listed}>" if settings else name)
    return " | ".join(links)


_cached_pipeline = functools.cache(_pipeline)
_launchers = Launchers()
tables.append(_launchers)


def run(chain: Chain, inputs: Tensors, outputs: Tensors) -> None:
    """Runs a chain as one kernel, into the caller's tensors. Unread inputs are ignored."""
    if needs_dispatcher([*inputs.values(), *outputs.values()]):
        detached = [tensor.detach() for tensor in inputs.values()]
        _MUTATING_OP(detached, [*outputs.values()], pipeline(chain), " ".join([*inputs, *outputs]))
    else:
        launch(_cached_pipeline(chain), inputs, outputs)


def fill(chain: Chain, inputs: Tensors, outputs: Tensors) -> Tensors:
    """Like `run`, for fresh outputs. Use those that it returns, since a tracer gets other ones."""
    if not needs_dispatcher([*inputs.values(), *outputs.values()]):
        launch(_cached_pipeline(chain), inputs, outputs)
        return outputs
    names = " ".join([*inputs, *outputs])
    filled = _FUNCTIONAL_OP([*inputs.values()], [*outputs.values()], pipeline(chain), names)
    return dict(zip(outputs, filled, strict=True))


def launch(pipeline: str, inputs: Tensors, outputs: Tensors) -> None:
    """Runs a pipeline now, whatever is tracing."""
    _launch(pipeline, (*inputs, *outputs), [*inputs.values(), *outputs.values()], len(inputs))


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


def named(
    names: str, inputs: list[torch.Tensor], outputs: list[torch.Tensor]
) -> tuple[Tensors, Tensors]:
    """A custom op's inputs and outputs, given all their names with spaces between."""
    pairs = list(zip(names.split(), inputs + outputs, strict=True))
    return dict(pairs[: len(inputs)]), dict(pairs[len(inputs) :])


def _run_op(
    inputs: list[torch.Tensor], outputs: list[torch.Tensor], pipeline: str, names: str
) -> None:
    launch(pipeline, *named(names, inputs, outputs))


_OPTIONS = "str pipeline, str names"
_MUTATING_OP = mutating_op("fused", _OPTIONS, _run_op)
_FUNCTIONAL_OP = FunctionalOp("fused_functional", _OPTIONS, _run_op)
