"""Matmuls by frozen weights that share one cast of their input. None of them gives a gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from octile._core import _layout
from octile._core._modes import needs_gradient, output_dtype
from octile._core._tracing import is_dynamo_tracing
from octile.integrations import _products
from octile.integrations._stored import BLOCK, Scaling, Stored
from octile.nn import _notes
from octile.nn._sources import Norm
from octile.ops import _fusion
from octile.ops._functions import matmul
from octile.ops._fusion import Tensors, link
from octile.ops._tensor import Fp8Tensor, unchecked

GATES = {"swiglu": "silu", "geglu": "gelu", "geglu_tanh": "gelu_tanh"}
"""For each gated activation, the library's fn of the gate."""

_ROWS = (1, 128)


class Frozen(NamedTuple):
    """A Linear's parameters."""

    weight: Stored
    bias: torch.Tensor | None

    def cast_rule(self) -> tuple[int, bool]:
        """The width of its input's blocks, and whether their scales are powers of two."""
        return self.weight.scaling.block[1], self.weight.scaling.power_of_two

    def pairs_with(self, other: Frozen) -> bool:
        is_alike = self.weight.data.shape == other.weight.data.shape
        return is_alike and self.weight.scaling.block == other.weight.scaling.block == BLOCK


class _Cast(_notes.Note):
    """The tensor is a norm's result, and this is its cast until the last reader has taken it."""

    def __init__(self, cast: Fp8Tensor, power_of_two: bool, readers: int) -> None:
        self._casts, self._rule = [cast] * readers, (_ROWS[1], power_of_two)
        self._is_captured = _is_capturing(cast.data)

    def take(self, rule: tuple[int, bool]) -> Fp8Tensor | None:
        cast = self._casts.pop() if self._casts else None
        # A CUDA graph must not replay a cast that was made before it.
        fits = cast and rule == self._rule and self._is_captured == _is_capturing(cast.data)
        return cast if fits else None


def normalize(
    norm: Norm,
    input: torch.Tensor,
    gain: torch.Tensor,
    shift: torch.Tensor | None,
    power_of_two: bool,
    readers: int,
) -> torch.Tensor:
    """One kernel gives a norm's result, and leaves its cast for so many blocks."""
    rows = _as_rows(input)
    source, cast = norm.source(rows, gain, shift), _new_cast(rows, rows.shape[1])
    # A write voids the note, but nothing would tell of one to a tensor of inference mode's.
    with torch.inference_mode(False):
        y = torch.empty(input.shape, dtype=input.dtype, device=input.device)
    chain = source.parts[0] + link("quantize", scale=_scale_rule(power_of_two))
    _fusion.run(chain, source.inputs, {"x": _as_rows(y), "q": cast.data, "sq": cast.scale})
    if readers:
        _notes.leave(y, _Cast(cast, power_of_two, readers))
    return y


def share(linears: Sequence[Frozen], input: torch.Tensor, reads_norm: bool) -> torch.Tensor:
    """An alias of the input, on which the first of these Linears to be called computes all."""
    if is_dynamo_tracing():
        flat = [(*weight[:2], tuple(weight.scaling), bias) for weight, bias in linears]
        return _share_in_graph(flat, input)  # type: ignore[no-any-return]
    known, alias = _norms_cast(input, linears[0], reads_norm), input.view_as(input)
    parameters = [(weight.data, bias) for weight, bias in linears]
    _notes.leave(alias, _notes.Shared(parameters, lambda x: project(linears, x, known)))
    return alias


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _share_in_graph(flat: list[Any], input: torch.Tensor) -> torch.Tensor:
    linears = [Frozen(Stored(data, scale, Scaling(*how)), bias) for data, scale, how, bias in flat]
    return share(linears, input, reads_norm=False)


def linear(input: torch.Tensor, weight: Stored, bias: torch.Tensor | None) -> torch.Tensor:
    """As `_products.linear`, unless a note on the input has the result."""
    if needs_gradient(bias) or not isinstance(input, torch.Tensor):
        return _products.linear(input, weight, bias)
    if is_dynamo_tracing() and not needs_gradient(input):
        return _linear_in_graph(input, *weight[:2], tuple(weight.scaling), bias)  # type: ignore[no-any-return]
    note = None if needs_gradient(input) else _notes.read(input, _notes.Shared)
    y = None if note is None else note.take(input, weight.data, bias)
    return _products.linear(input, weight, bias) if y is None else y


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _linear_in_graph(
    input: torch.Tensor, data: torch.Tensor, scale: torch.Tensor, how: Any, bias: Any
) -> torch.Tensor:
    return linear(input, Stored(data, scale, Scaling(*how)), bias)


def project(
    linears: Sequence[Frozen], input: torch.Tensor, known: Fp8Tensor | None = None
) -> list[torch.Tensor]:
    """Each one's result. Neighbours of one shape, such as keys and values, take one launch."""
    if known is None and len(linears) == 1:
        return [_products.linear(input, *linears[0])]  # Its cast may then be inside its matmul.
    rows, dtype = _as_rows(input), output_dtype(input)
    a = known or _products.cast(rows, linears[0].weight.scaling)
    results: list[Any] = []
    while rest := linears[len(results) :]:
        if len(rest) > 1 and rest[0].pairs_with(rest[1]):
            shape = rows.shape[0], rest[0].weight.data.shape[0]
            outputs = {name: rows.new_empty(*shape, dtype=dtype) for name in ("d0", "d1")}
            results += _fill_from_pair("dense_pair", {}, a, rest[:2], outputs).values()
        else:
            results.append(_multiply(a, rest[0], dtype))
    return [y.view(*input.shape[:-1], y.shape[1]) for y in results]


def gated_mlp(
    input: torch.Tensor, linears: Sequence[Frozen], activation: str, reads_norm: bool
) -> torch.Tensor:
    """`linears` are the gate, up and down. The activation never reaches memory in a wide type."""
    gate, _, down = linears
    rows, dtype = _as_rows(input), output_dtype(input)
    a = _norms_cast(input, gate, reads_norm) or _products.cast(rows, gate.weight.scaling)
    hidden, scale = _new_cast(rows, gate.weight.data.shape[0]), _scale_rule(down.cast_rule()[1])
    settings = {"activation": GATES[activation], "wide": _layout.FORMATS[dtype], "scale": scale}
    outputs = {"q": hidden.data, "sq": hidden.scale}
    q, sq = _fill_from_pair("gated_pair", settings, a, linears[:2], outputs).values()
    y = _multiply(unchecked(q, sq, _ROWS), down, dtype)
    return y.view(*input.shape[:-1], y.shape[1])


def _norms_cast(input: torch.Tensor, reader: Frozen, reads_norm: bool) -> Fp8Tensor | None:
    note = _notes.read(input, _Cast) if reads_norm and not is_dynamo_tracing() else None
    return None if note is None else note.take(reader.cast_rule())


def _multiply(a: Fp8Tensor, linear: Frozen, dtype: torch.dtype) -> torch.Tensor:
    (b,) = linear.weight.operands()
    return matmul(a, b, linear.bias, out_dtype=dtype)  # type: ignore[return-value]


def _fill_from_pair(
    kernel: str, settings: dict[str, str], a: Fp8Tensor, pair: Sequence[Frozen], outputs: Tensors
) -> Tensors:
    inputs, absent = {"a": a.data, "sa": a.scale}, {}
    for place, (weight, bias) in enumerate(pair):
        inputs[f"b{place}"], inputs[f"sb{place}"] = weight.data, weight.scale
        if bias is None:
            absent[f"bias{place}"] = 0
        else:
            inputs[f"bias{place}"] = bias
    return _fusion.fill(link(kernel, **settings, **absent), inputs, outputs)


def _as_rows(input: torch.Tensor) -> torch.Tensor:
    return input.flatten(0, -2) if input.dim() > 1 else input[None]


def _new_cast(rows: torch.Tensor, width: int) -> Fp8Tensor:
    return Fp8Tensor.empty((rows.shape[0], width), _ROWS, torch.float8_e4m3fn, rows.device)


def _scale_rule(power_of_two: bool) -> str:
    return "e4m3_power_of_two" if power_of_two else "e4m3_scale"


def _is_capturing(tensor: torch.Tensor) -> bool:
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()
