"""Ready functions over the library's kernels. None of them records gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import torch

from octile._core import _layout, _settings
from octile._core._checks import expect
from octile._core._launch import tables
from octile._core._tracing import is_traced, mark_written
from octile.ops import _fusion
from octile.ops._binding import ACCUMULATE, FRESH, NEVER_PROMOTE, POWER_OF_TWO
from octile.ops._clearing import Cleared, clear_unowned
from octile.ops._fusion import link
from octile.ops._operation import Operation
from octile.ops._tensor import (
    CONTIGUOUS,
    WHOLE,
    Block,
    Fp8Tensor,
    check_block,
    check_matrix,
    fp8_layouts,
    unchecked,
)

QUANTIZE = Operation("quantize", outputs=2)
QUANTIZE_STACK = Operation("quantize_stack", outputs=2)
QUANTIZE_BOTH = Operation("quantize_both", outputs=4)
DEQUANTIZE = Operation("dequantize")
DEQUANTIZE_STACK = Operation("dequantize_stack")
DENSE = Operation("dense")
DENSE_BIAS = Operation("dense_bias")
DENSE_FP8 = Operation("dense_fp8", outputs=2)
DENSE_BIAS_FP8 = Operation("dense_bias_fp8", outputs=2)
MASKED = Operation("masked")
RAGGED = Operation("ragged")
PADDED = Operation("padded")
GROUPED_WGRAD = Operation("grouped_wgrad")
SWIGLU = Operation("swiglu", outputs=2)
RAGGED_SWIGLU = Operation("ragged_swiglu", outputs=2)


def _clear_slabs(*tensors: torch.Tensor) -> None:
    *_, rows, d = tensors
    _fusion.run(link("clear_slabs"), {"rows": rows}, {"d": d})


def _clear_rows(*tensors: torch.Tensor) -> None:
    *_, begin, end, d = tensors
    clear_unowned(begin, end, {"d": d})


def _clear_fp8_rows(*tensors: torch.Tensor) -> None:
    *_, begin, end, d, sd = tensors
    clear_unowned(begin, end, {"d": d, "sd": sd})


_MASKED_CLEARED = Cleared("masked_cleared", MASKED, _clear_slabs)
_RAGGED_CLEARED = Cleared("ragged_cleared", RAGGED, _clear_rows)
_RAGGED_SWIGLU_CLEARED = Cleared("ragged_swiglu_cleared", RAGGED_SWIGLU, _clear_fp8_rows)

Offsets: TypeAlias = torch.Tensor | tuple[torch.Tensor, torch.Tensor]
"""Where each expert's share begins and ends: E + 1 boundaries, or E begins and E ends."""

_E4M3 = torch.float8_e4m3fn
_FP8 = (_E4M3, torch.float8_e5m2)
# Past the end of a tensor, with room to add a tile's rows.
_FARTHEST = 2**31 - 128
_NAMES = {"d": "out", "begin": "offsets' begins", "end": "offsets' ends"}


def quantize(
    x: torch.Tensor,
    block: Sequence[int] = (1, 128),
    *,
    dtype: torch.dtype = _E4M3,
    power_of_two: bool = False,
) -> Fp8Tensor:
    """Casts a matrix or a stack to FP8, scaling each block so that its amax is the largest value.

    Args:
        x: BF16, FP16 or FP32.
        block: The rows and columns that share a scale, or -1 for all of them.
        dtype: torch.float8_e4m3fn or torch.float8_e5m2.
        power_of_two: Rounds each scale up to a power of two.
    """
    given = tuple(block) if isinstance(block, list) else block
    arguments = (x, given, dtype, power_of_two, _settings.current)
    if not is_traced() and (repeated := tables["quantize"].repeat(arguments)):
        return unchecked(repeated[0], repeated[1], (block[0], block[1]))
    checked = check_block("block", block)
    flags = FRESH | (POWER_OF_TWO if power_of_two else 0)
    check_matrix("x", x)
    q = _new_fp8(x.shape, checked, dtype, x.device)
    operation = QUANTIZE if x.dim() == 2 else QUANTIZE_STACK
    _, q.data, q.scale = operation.run_and_remember(
        "quantize", arguments, fp8_layouts(checked), (x, q.data, q.scale), (checked,), flags
    )
    return q


def quantize_both(
    x: torch.Tensor,
    block: Sequence[int] = (1, 128),
    *,
    dtype: torch.dtype = _E4M3,
    power_of_two: bool = False,
) -> tuple[Fp8Tensor, Fp8Tensor]:
    """Gives `quantize(x)` and `quantize(x.T)` from one read of the matrix x."""
    check_matrix("x", x)
    q = _new_fp8(x.shape, block, dtype, x.device)
    t = _new_fp8((x.shape[-1], x.shape[-2]), block, dtype, x.device)
    tensors = (x, q.data, q.scale, t.data, t.scale)
    flags = FRESH | (POWER_OF_TWO if power_of_two else 0)
    _, q.data, q.scale, t.data, t.scale = QUANTIZE_BOTH.run(tensors, (q.block, t.block), flags)
    return q, t


def dequantize(q: Fp8Tensor, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    """Multiplies the data by its scales, giving BF16, FP16 or FP32."""
    expect("q", q, (Fp8Tensor,))
    _layout.check_dtype("dtype", dtype, _layout.WIDE_FORMATS)
    x = torch.empty(*q.shape, dtype=dtype, device=q.device)
    operation = DEQUANTIZE if x.dim() == 2 else DEQUANTIZE_STACK
    return operation.run((q.data, q.scale, x), (q.block,), FRESH)[-1]


def matmul(
    a: Fp8Tensor,
    b: Fp8Tensor,
    bias: torch.Tensor | None = None,
    *,
    out: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    accumulate: bool = False,
    fast_accumulation: bool = False,
    varying: str = "M",
) -> torch.Tensor | Fp8Tensor:
    """Gives `a @ b.T + bias`, for a of shape [M, K] and b of shape [N, K].

    Args:
        a: The left operand. Its blocks, like b's, span a multiple of 32 along K, or all of it.
        b: The right operand, laid out as a Linear layer's weight.
        bias: Of shape [N].
        out: Where the result goes.
        out_dtype: BF16 (the default), FP16 or FP32; or an FP8 type, for an Fp8Tensor in blocks of
            (1, 128).
        accumulate: Adds the result into `out`.
        fast_accumulation: Keeps the whole sum in the tensor cores' 14 bits or so. No scale may
            change along K.
        varying: The sizes that change from call to call, such as "K" for a weight gradient. Each
            new value of another size compiles a kernel.
    """
    if not (isinstance(a, Fp8Tensor) and isinstance(b, Fp8Tensor)):
        expect("a", a, (Fp8Tensor,))
        expect("b", b, (Fp8Tensor,))
    arguments = (
        a.data, a.scale, b.data, b.scale, bias, out,
        a.block, b.block, out_dtype, accumulate, fast_accumulation, varying, _settings.current,
    )  # fmt: skip
    if not is_traced() and (repeated := tables["matmul"].repeat(arguments)) is not None:
        if out is None:
            return repeated[0]
        mark_written(out)
        return out

    inputs = _operands(a, b)
    if bias is not None:
        inputs = (*inputs, bias)
    flags = FRESH if out is None else ACCUMULATE if accumulate else 0
    if fast_accumulation:
        flags |= _fast_flag(a, b)
    if varying != "M" and not (isinstance(varying, str) and set(varying) <= set("MNK")):
        raise ValueError(f"varying is {varying!r}; expected some of the letters M, N and K")
    shape = (a.data.shape[0], b.data.shape[0])
    if out_dtype in _FP8 and out is None and not accumulate:
        q = Fp8Tensor.empty(shape, (1, 128), out_dtype, a.data.device)
        operation = DENSE_FP8 if bias is None else DENSE_BIAS_FP8
        tensors, blocks = (*inputs, q.data, q.scale), (a.block, b.block, q.block)
        q.data, q.scale = operation.run(tensors, blocks, flags, varying)[-2:]
        return q
    d = _output(out, shape, out_dtype, torch.bfloat16, accumulate, a)
    operation = DENSE if bias is None else DENSE_BIAS
    tensors, pair = (*inputs, d), (a.block, b.block)
    if varying != "M":
        return operation.run(tensors, pair, flags, varying, 0, _NAMES)[-1]
    new = [CONTIGUOUS] if out is None else []
    return operation.run_and_remember("matmul", arguments, new, tensors, pair, flags, _NAMES)[-1]


def grouped_matmul(
    a: Fp8Tensor,
    b: Fp8Tensor,
    offsets: Offsets,
    *,
    out: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    accumulate: bool = False,
    expected_rows: int | None = None,
) -> torch.Tensor:
    """Multiplies each expert's rows of a [M, K] by its weight in b [E, N, K], giving [M, N].

    Expert e owns rows `offsets[e]` up to `offsets[e + 1]`, with no padding between experts. Rows
    that no expert owns are zero, or in `out` stay as they are. `expected_rows`, an expert's typical
    number of rows, steers only the schedule; the default is M / E.
    """
    operands, ranges = _operands(a, b), _ranges(offsets)
    rows = a.data.shape[0]
    d = _output(out, (rows, b.data.shape[-2]), out_dtype, torch.bfloat16, accumulate, a)
    expected = typical_share("expected_rows", expected_rows, rows, b.data.shape[0])
    operation = _RAGGED_CLEARED if out is None else RAGGED
    tensors, flags = (*operands, *ranges, d), ACCUMULATE * accumulate
    return operation.run(tensors, (a.block, b.block), flags, "M", expected, _NAMES)[-1]


def masked_matmul(
    a: Fp8Tensor,
    b: Fp8Tensor,
    rows: torch.Tensor,
    *,
    out: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    accumulate: bool = False,
    expected_rows: int | None = None,
) -> torch.Tensor:
    """Multiplies the first `rows[e]` rows of each slab of a [E, M, K] by b [E, N, K].

    Gives [E, M, N], whose other rows are zero, or in `out` stay as they are. `expected_rows` steers
    only the schedule; the default is M.
    """
    rows = as_int32(rows)
    inputs = (*_operands(a, b), rows)
    shape = (*a.data.shape[:-1], b.data.shape[-2])
    d = _output(out, shape, out_dtype, torch.bfloat16, accumulate, a)
    expected = typical_share("expected_rows", expected_rows, a.data.shape[-2], 1)
    operation = _MASKED_CLEARED if out is None else MASKED
    flags = ACCUMULATE * accumulate
    return operation.run((*inputs, d), (a.block, b.block), flags, "M", expected, _NAMES)[-1]


def grouped_wgrad(
    a: Fp8Tensor,
    b: Fp8Tensor,
    offsets: Offsets,
    *,
    out: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    accumulate: bool = False,
    expected_tokens: int | None = None,
) -> torch.Tensor:
    """Gives [E, M, N]: for each expert, `a @ b.T` over its own columns of a [M, K] and b [N, K].

    An expert should begin on a scale block, or it shares that block's scale with the one before.
    The default type is FP32.
    """
    begin, end = _ranges(offsets)
    inputs = (*_operands(a, b), begin, end)
    shape = (begin.numel(), a.data.shape[0], b.data.shape[0])
    d = _output(out, shape, out_dtype, torch.float32, accumulate, a)
    expected = typical_share("expected_tokens", expected_tokens, a.data.shape[-1], shape[0])
    flags = FRESH if out is None else ACCUMULATE * accumulate
    return GROUPED_WGRAD.run((*inputs, d), (a.block, b.block), flags, "K", expected, _NAMES)[-1]


def swiglu(
    a: Fp8Tensor,
    gate: Fp8Tensor,
    up: Fp8Tensor,
    offsets: Offsets | None = None,
    *,
    dtype: torch.dtype = _E4M3,
    power_of_two: bool = False,
    expected_rows: int | None = None,
) -> Fp8Tensor:
    """Gives `quantize(silu(a @ gate.T) * (a @ up.T))` in blocks of (1, 128), from one kernel.

    With `offsets`, the weights are stacks [E, N, K], and rows are owned as in `grouped_matmul`.
    """
    for name, operand in (("a", a), ("gate", gate), ("up", up)):
        expect(name, operand, (Fp8Tensor,))
    rows = a.data.shape[0]
    q = _new_fp8((rows, gate.data.shape[-2]), (1, 128), dtype, a.data.device)
    inputs = (a.data, a.scale, gate.data, gate.scale, up.data, up.scale)
    blocks = (a.block, gate.block, up.block, q.block)
    flags = POWER_OF_TWO if power_of_two else 0
    if offsets is None:
        tensors = SWIGLU.run((*inputs, q.data, q.scale), blocks, flags | FRESH)
    else:
        expected = typical_share("expected_rows", expected_rows, rows, gate.data.shape[0])
        tensors = (*inputs, *_ranges(offsets), q.data, q.scale)
        tensors = _RAGGED_SWIGLU_CLEARED.run(tensors, blocks, flags, "M", expected, _NAMES)
    q.data, q.scale = tensors[-2:]
    return q


def as_int32(positions: torch.Tensor) -> torch.Tensor:
    """Narrows the int64 that `cumsum` and `bincount` give. A value out of range stays so."""
    if getattr(positions, "dtype", None) is torch.int64:
        return positions.clamp(-_FARTHEST, _FARTHEST).int()
    return positions


def typical_share(name: str, given: int | None, total: int, experts: int) -> int:
    """The caller's estimate of one expert's share of `total`, or else the mean."""
    if given is None:
        return max(total // max(experts, 1), 1)
    if not isinstance(given, int):
        expect(name, given, (int, torch.SymInt))
    if given < 1:
        raise ValueError(f"{name} is {given}; expected at least 1")
    return given


def _operands(a: Fp8Tensor, b: Fp8Tensor) -> tuple[torch.Tensor, ...]:
    if not (isinstance(a, Fp8Tensor) and isinstance(b, Fp8Tensor)):
        expect("a", a, (Fp8Tensor,))
        expect("b", b, (Fp8Tensor,))
    return a.data, a.scale, b.data, b.scale


def _fast_flag(a: Fp8Tensor, b: Fp8Tensor) -> int:
    if a.block[1] == b.block[1] == WHOLE:
        return NEVER_PROMOTE
    if any(x.block[1] != WHOLE and x.block[1] < x.shape[1] for x in (a, b)):
        raise ValueError(
            f"fast_accumulation is set with blocks of {a.block} and {b.block}; expected scales "
            "that do not change along K"
        )
    return 0  # K happens to fit in one block. The compiler goes by the block, and must promote.


def _ranges(offsets: Offsets) -> tuple[torch.Tensor, torch.Tensor]:
    if isinstance(offsets, tuple) and len(offsets) == 2:
        expect("offsets[0]", offsets[0], (torch.Tensor,))
        return as_int32(offsets[0]), as_int32(offsets[1])
    expect("offsets", offsets, (torch.Tensor,))
    if offsets.dim() != 1 or offsets.shape[0] == 0:
        raise ValueError(f"offsets has shape {list(offsets.shape)}; expected [E + 1]")
    offsets = as_int32(offsets)
    return offsets[:-1], offsets[1:]


def _new_fp8(
    shape: Sequence[int], block: Sequence[int], dtype: torch.dtype, device: torch.device
) -> Fp8Tensor:
    checked: Block = check_block("block", block)
    _layout.check_dtype("dtype", dtype, _layout.FP8_FORMATS)
    return Fp8Tensor.empty(shape, checked, dtype, device)


def _output(
    out: torch.Tensor | None,
    shape: Sequence[int],
    dtype: torch.dtype | None,
    default: torch.dtype,
    accumulate: bool,
    like: Fp8Tensor,
) -> torch.Tensor:
    if out is not None:
        if dtype is not None and isinstance(out, torch.Tensor) and out.dtype != dtype:
            raise TypeError(f"out has dtype {out.dtype}; expected out_dtype, which is {dtype}")
        return out
    if accumulate:
        raise ValueError("accumulate is set, and out is None; expected a tensor to add into")
    if dtype is not None:
        _layout.check_dtype("out_dtype", dtype, _layout.WIDE_FORMATS)
    # PyTorch parses separate sizes faster than a tuple of them.
    return like.data.new_empty(*shape, dtype=dtype or default)
