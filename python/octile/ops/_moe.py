"""A whole expert layer, as one of the two kernels of library/moe.oct."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from octile._core import _layout, _native, _overlap, _program, _settings
from octile._core._checks import INT32_MAX, check_integer, expect
from octile._core._custom_ops import FunctionalOp, mutating_op
from octile._core._launch import Launch, Source, tables
from octile._core._signature import signature
from octile._core._tracing import PLAIN_TENSORS, is_traced, mark_written, needs_dispatcher
from octile.ops._binding import WGMMA_DEPTH
from octile.ops._moe_binding import LAYER_SCHEMA, Layer, Tensors, check, check_options, request_for
from octile.ops._tensor import Fp8Tensor

MOST_CHOICES = 2**18
"""The choices of one launch. More go in chunks, so that the workspace stops growing."""

# Without a sort, two choices of one expert each read its weights. A sort takes about as long as
# reading this many bytes.
_BYTES_OF_A_SORT = 8e6
MOST_UNSORTED_TOKENS = 8


def moe(
    x: torch.Tensor,
    ids: torch.Tensor,
    weights: torch.Tensor,
    gate_up: Fp8Tensor,
    down: Fp8Tensor,
    *,
    total_experts: int | None = None,
    activation: str = "swiglu",
    limit: float | None = None,
    interleaved: bool = False,
    gate_up_bias: torch.Tensor | None = None,
    down_bias: torch.Tensor | None = None,
    per_token: bool = False,
    power_of_two: bool = False,
    max_choices: int | None = None,
    out: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> torch.Tensor:
    """Sends each token through its experts, and gives the weighted sum of their results, [T, H].

    Args:
        x: The tokens, [T, H], in BF16, FP16 or FP32.
        ids: The experts that each token chose, [T, top_k], in int32 or int64. An id outside 0 to
            E - 1 adds nothing, whatever its weight.
        weights: The router's weight of each choice, [T, top_k].
        gate_up: [E, 2 * I, H] with the gate's rows first, or [E, I, H] for ungated experts.
        down: [E, H, I].
        total_experts: How many experts the router chooses among, if some are on other GPUs. It
            steers only the schedule.
        activation: "swiglu", "geglu", "geglu_tanh" or "clamped_swiglu"; for ungated experts,
            "silu", "gelu", "gelu_tanh", "relu" or "relu2"; or the text of a spec that defines
            `fn activation(gate, up)`.
        limit: Before the activation, the gate is clamped to at most this, and up to within this of
            zero. The default is 7 for "clamped_swiglu", and otherwise no limit.
        interleaved: The rows of `gate_up` and its bias alternate between gate and up.
        gate_up_bias: An element for each row of each expert, [E, 2 * I] or [E, I].
        down_bias: [E, H].
        per_token: Where a weight's scales span its rows, so do its input's, in place of 1 x 128.
        power_of_two: Rounds the inputs' scales up to powers of two.
        max_choices: A promise that at most this many ids name an expert, which then sizes the
            workspace. A token with a choice that finds no room gives NaN.
        out: Where the result goes.
        out_dtype: Of the result, and of each expert's before the sum. The default is that of x.
    """
    if not (isinstance(gate_up, Fp8Tensor) and isinstance(down, Fp8Tensor)):
        expect("gate_up", gate_up, (Fp8Tensor,))
        expect("down", down, (Fp8Tensor,))
    expect("x", x, (torch.Tensor,))
    inputs = (x, ids, weights, *_parts(gate_up), gate_up_bias, *_parts(down), down_bias)
    if torch.is_grad_enabled() and any(getattr(t, "requires_grad", False) for t in inputs):
        raise RuntimeError(
            "an input of octile.moe requires a gradient, which it does not record; expected a "
            "call under torch.no_grad(), or octile.nn.MoE for training"
        )
    expect("activation", activation, (str,))
    for name, count in (("total_experts", total_experts), ("max_choices", max_choices)):
        if count is not None and not isinstance(count, torch.SymInt):
            check_integer(name, count, 0, INT32_MAX)
    blocks = gate_up.block + down.block
    layer = Layer(*blocks, total_experts, activation, limit, interleaved, per_token, power_of_two)
    check_options(layer)
    y = _output(x, out, out_dtype)

    if not is_traced() and _launch_again((*inputs, y), layer, max_choices):
        if out is not None:
            mark_written(y)
        return y
    check((*inputs, y), layer)
    if not needs_dispatcher([t for t in (*inputs, y) if t is not None]):
        _launch(inputs, [y], *layer, max_choices)
    elif out is None:
        (y,) = _FUNCTIONAL_OP(inputs, [y], *layer, max_choices)
    else:
        _MUTATING_OP([None if t is None else t.detach() for t in inputs], [y], *layer, max_choices)
    return y


@functools.cache
def most_unsorted_tokens(top_k: int, down: Sequence[int], layer: Layer) -> int:
    """Up to this many tokens, choosing an expert twice is expected to cost less than a sort."""
    experts, hidden, inner = down
    # ptxas serialises the WGMMAs of a single row whose scales change at every step.
    if WGMMA_DEPTH in (layer.w1_cols, layer.w2_cols):
        return 0
    bytes_for_a_pair = top_k**2 / max(experts, 1) * 3 * hidden * inner
    pairs = _BYTES_OF_A_SORT / max(bytes_for_a_pair, 1)
    # T tokens make T * (T - 1) / 2 pairs.
    return min(int(0.5 + math.sqrt(0.25 + 2 * pairs)), MOST_UNSORTED_TOKENS)


def _parts(weight: Fp8Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return weight.data, weight.scale  # Dynamo cannot unpack it.


def _output(x: torch.Tensor, out: torch.Tensor | None, dtype: torch.dtype | None) -> torch.Tensor:
    if out is not None:
        expect("out", out, (torch.Tensor,))
        if dtype not in (None, out.dtype):
            raise TypeError(f"out has dtype {out.dtype}; expected out_dtype, which is {dtype}")
        return out
    if dtype is not None:
        _layout.check_dtype("out_dtype", dtype, _layout.WIDE_FORMATS)
    return x.new_empty([*x.shape], dtype=dtype or x.dtype)


def _sorts(tensors: Tensors, layer: Layer) -> bool:
    _, ids, *_, down, _, _, _ = tensors
    tokens, top_k = ids.shape
    # The two kernels' weighted sums differ in the last bit.
    if _settings.current.batch_invariant:
        return True
    return bool(tokens > most_unsorted_tokens(top_k, down.shape, layer))


def _room(max_choices: int | None) -> int | None:
    """The workspace's rows. Each value has kernels of its own, so it is a power of two."""
    if max_choices is None or max_choices > MOST_CHOICES // 2:
        return None
    return 1 << max(max_choices - 1, 0).bit_length()


def _table(tensors: Tensors, layer: Layer, max_choices: int | None) -> _native.Table:
    given = tuple([tensor is not None for tensor in tensors])
    return tables[layer, _settings.current, _sorts(tensors, layer), _room(max_choices), given]


def _launch_again(tensors: Tensors, layer: Layer, max_choices: int | None) -> bool:
    """Runs a call that is like an earlier one. It does nothing for any other, right or wrong."""
    _, ids, *_, down, _, _, _ = tensors
    if type(ids) not in PLAIN_TENSORS or type(down) not in PLAIN_TENSORS:
        return False
    if (ids.dim(), down.dim()) != (2, 3) or ids.numel() > MOST_CHOICES:
        return False
    given = [tensor for tensor in tensors if tensor is not None]
    return _table(tensors, layer, max_choices).launch(given, (), None)


def _launch(inputs: Tensors, outputs: list[torch.Tensor], *options: Any) -> None:
    """Runs the layer now, whatever is tracing."""
    layer, max_choices = Layer._make(options[:-1]), options[-1]
    x, ids, weights, *stacks = inputs
    step = max(MOST_CHOICES // ids.shape[1], 1)
    chunks = [(x, ids, weights, outputs[0])]
    if len(x) > step:
        _check_apart(inputs, outputs[0])
        chunks = list(zip(*(tensor.detach().split(step) for tensor in chunks[0]), strict=True))
    for *routed, y in chunks:
        tensors = (*routed, *stacks, y)
        if y.numel() and not _launch_again(tensors, layer, max_choices):
            _launch_first(tensors, layer, max_choices)
    mark_written(outputs)


def _check_apart(inputs: Tensors, y: torch.Tensor) -> None:
    """The runtime sees one chunk at a time, so it misses a write into a later one's inputs."""
    x = inputs[0]
    in_place = x.dtype == y.dtype and _overlap.coincide(x, y)
    for tensor in inputs[1:] if in_place else inputs:
        if tensor is not None and _overlap.overlap(tensor, y):
            raise ValueError("out overlaps an input; expected memory of its own, or x itself")


def _launch_first(tensors: Tensors, layer: Layer, max_choices: int | None) -> None:
    """Leaves a launcher for the calls that are like this one."""
    request, dropped_axes = request_for(tensors, layer, _sorts(tensors, layer), _room(max_choices))
    given = [tensor for tensor in tensors if tensor is not None]
    device = given[0].device
    if device.type == "meta":
        _program.record(request, {**dict(request.sizes), "T": len(given[0])})
        return
    sources = [Source(*pair) for pair in enumerate(dropped_axes)]
    launch = Launch(_program.load(request, device), device, _settings.current, sources)
    free_axes = [
        declared.axes_that_depend_on(request.sweep or ()) for declared in signature(request).tensors
    ]
    _table(tensors, layer, max_choices).add(given, free_axes, launch.native)
    launch(given)


_OPTIONS = f"{LAYER_SCHEMA}, SymInt? max_choices"
_MUTATING_OP = mutating_op("moe", _OPTIONS, _launch, "Tensor?[]")
_FUNCTIONAL_OP = FunctionalOp("moe_functional", _OPTIONS, _launch, "Tensor?[]")
