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
from octile._core._custom_ops import FunctionalOp, mutating_op
from octile._core._launch import Launch, Source, tables
from octile._core._signature import signature
from octile._core._tracing import is_dynamo_tracing, needs_dispatcher

Tensors: TypeAlias = dict[str, torch.Tensor]

_VARYING = ("M", "P", "T")
"""The sizes that count tokens, and so stay run-time values."""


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


def run(chain: Chain, inputs: Tensors, outputs: Tensors) -> None:
    """Runs a chain as one kernel, into the caller's tensors. Unread inputs are ignored."""
    if needs_dispatcher([*inputs.values(), *outputs.values()]):
        detached = [tensor.detach() for tensor in inputs.values()]
        _MUTATING_OP(detached, [*outputs.values()], pipeline(chain), " ".join([*inputs, *outputs]))
    else:
        launch(_cached_pipeline(chain), inputs, outputs)


def fill(chain: Chain, inputs: Tensors, outputs: Tensors, share: int = 0) -> Tensors:
    """Like `run`, for fresh outputs. Use those that it returns, since a tracer gets other ones.

    For a chain with an experts' matmul, `share` is an expert's typical rows, which then choose the
    variant.
    """
    if not needs_dispatcher([*inputs.values(), *outputs.values()]):
        launch(_cached_pipeline(chain), inputs, outputs, share)
        return outputs
    names = " ".join([*inputs, *outputs])
    filled = _FUNCTIONAL_OP([*inputs.values()], [*outputs.values()], pipeline(chain), names, share)
    return dict(zip(outputs, filled, strict=True))


def launch(pipeline: str, inputs: Tensors, outputs: Tensors, share: int = 0) -> None:
    """Runs a pipeline now, whatever is tracing."""
    tensors = (*inputs.values(), *outputs.values())
    key = (pipeline, _settings.current, len(inputs), *inputs, *outputs)
    table = tables[key]
    swept = (share,) if share else ()
    if table.launch(tensors, swept, None) or not any(tensor.numel() for tensor in outputs.values()):
        return
    by_name = {**inputs, **outputs}
    request = _library.request(pipeline, _parameters(pipeline, by_name, [*outputs]))
    declared = signature(request)
    used = {tensor.name: by_name[tensor.name] for tensor in declared.tensors}
    device = _devices.common([*used], [*used.values()])
    sizes = declared.infer_sizes([*used.values()], {})
    request = request._replace(
        sizes=tuple(sorted(item for item in sizes.items() if item[1] and item[0] not in _VARYING)),
        sweep="m" if share else next((name for name in ("M", "T") if name in sizes), None),
        batch_invariant=_settings.current.batch_invariant,
    )
    if device.type == "meta":
        _program.record(request, {**sizes, "m": share} if share else sizes)
        return
    sources = [Source([*inputs, *outputs].index(name)) for name in used]
    first = Launch(_program.load(request, device), device, _settings.current, sources)
    free_axes = [tensor.axes_that_depend_on(_VARYING) for tensor in declared.tensors]
    table.add(tensors, free_axes, first.native)
    first(tensors, swept)


def _parameters(
    pipeline: str, tensors: Tensors, outputs: Sequence[str]
) -> tuple[tuple[str, str], ...]:
    """Gives each tensor the caller's type, which also makes one between two links an output."""
    for name, tensor in tensors.items():
        if tensor.dtype not in _layout.FORMATS:  # It is a parameter, such as a norm's.
            _layout.check_dtype(name, tensor.dtype, _layout.WIDE_FORMATS)
    settings = {name: _layout.FORMATS[tensors[name].dtype] for name in outputs}
    for declared in signature(_library.request(pipeline)).tensors:
        if declared.is_output:
            settings.setdefault(declared.name, "none")
        elif declared.name in tensors:
            settings[declared.name] = _layout.FORMATS[tensors[declared.name].dtype]
    return tuple(sorted(settings.items()))


def named(
    names: str, inputs: list[torch.Tensor], outputs: list[torch.Tensor]
) -> tuple[Tensors, Tensors]:
    """A custom op's inputs and outputs, given all their names with spaces between."""
    pairs = list(zip(names.split(), inputs + outputs, strict=True))
    return dict(pairs[: len(inputs)]), dict(pairs[len(inputs) :])


def _run_op(
    inputs: list[torch.Tensor],
    outputs: list[torch.Tensor],
    pipeline: str,
    names: str,
    share: int = 0,
) -> None:
    launch(pipeline, *named(names, inputs, outputs), share)


_OPTIONS = "str pipeline, str names"
_MUTATING_OP = mutating_op("fused", _OPTIONS, _run_op)
_FUNCTIONAL_OP = FunctionalOp("fused_functional", f"{_OPTIONS}, SymInt share=0", _run_op)
