"""A serving Linear in one call: the activation's cast, the matmul and the bias."""

from __future__ import annotations

import torch

from octile._core import _settings
from octile._core._checks import expect
from octile._core._launch import tables
from octile._core._tracing import is_traced
from octile.ops._binding import FRESH, POWER_OF_TWO
from octile.ops._operation import Operation
from octile.ops._tensor import CONTIGUOUS, Fp8Tensor

LINEAR = Operation("linear")
LINEAR_BIAS = Operation("linear_bias")

_NAMES = {"b": "weight"}


def linear(
    x: torch.Tensor,
    weight: Fp8Tensor,
    bias: torch.Tensor | None = None,
    *,
    power_of_two: bool = False,
) -> torch.Tensor:
    """Gives `matmul(quantize(x), weight, bias)` from one kernel, up to the order of the sum.

    Args:
        x: BF16, FP16 or FP32, of shape [..., K]. The result has its type, and the shape [..., N].
        weight: Of shape [N, K]. Its blocks span a multiple of 32 along K, or all of it.
        bias: Of shape [N].
        power_of_two: Rounds each scale of x up to a power of two.
    """
    if not (isinstance(x, torch.Tensor) and isinstance(weight, Fp8Tensor)):
        expect("x", x, (torch.Tensor,))
        expect("weight", weight, (Fp8Tensor,))
    if x.dim() != 2:
        y = linear(_as_matrix(x), weight, bias, power_of_two=power_of_two)
        return y.view(*x.shape[:-1], y.shape[1])
    arguments = (x, weight.data, weight.scale, bias, weight.block, power_of_two, _settings.current)
    if not is_traced() and (repeated := tables["linear"].repeat(arguments)):
        return repeated[0]
    inputs: tuple[torch.Tensor, ...] = (x, weight.data, weight.scale)
    if bias is not None:
        inputs = (*inputs, bias)
    tensors = (*inputs, x.new_empty(x.shape[0], weight.data.shape[0]))
    operation = LINEAR if bias is None else LINEAR_BIAS
    flags = FRESH | (POWER_OF_TWO if power_of_two else 0)
    return operation.run_and_remember(
        "linear", arguments, [CONTIGUOUS], tensors, (weight.block,), flags, _NAMES
    )[-1]


def _as_matrix(x: torch.Tensor) -> torch.Tensor:
    if x.dim() == 0:
        raise ValueError("x has shape []; expected [..., K]")
    return x.flatten(0, -2) if x.dim() > 1 else x[None]
