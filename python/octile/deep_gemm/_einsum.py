"""DeepGEMM's three FP8 einsums, each of which is a matmul for every head."""

from __future__ import annotations

import torch

from octile._core._checks import expect
from octile.deep_gemm._arguments import Pair, apart, separate_addend, unpack
from octile.deep_gemm.utils._recipes import Recipe, blocks
from octile.ops._binding import ACCUMULATE
from octile.ops._operation import Operation

_BATCHED = Operation("batched")

# The orders that turn a, b and d into stacks of a matmul, and its size that counts tokens.
_FORMS = {
    "bhr,hdr->bhd": ((1, 0, 2), (0, 1, 2), (1, 0, 2), "M"),
    "bhd,hdr->bhr": ((1, 0, 2), (0, 2, 1), (1, 0, 2), "M"),
    "bhd,bhr->hdr": ((1, 2, 0), (1, 2, 0), (0, 1, 2), "K"),
}


def fp8_einsum(
    expr: str,
    a: Pair,
    b: Pair,
    d: torch.Tensor,
    c: torch.Tensor | None = None,
    recipe: Recipe = (1, 128, 128),
) -> None:
    """Computes `d = c + einsum(expr, a, b)`. Scales have their axes in the order of their data's.

    `recipe` gives the scale blocks along a's own axis, b's own axis and the one that is summed
    over. An operand that is not contiguous along that last one is copied.
    """
    if not isinstance(expr, str) or expr not in _FORMS:
        raise ValueError(f"expr is {expr!r}; expected one of {', '.join(map(repr, _FORMS))}")
    of_a, of_b, of_d, varying = _FORMS[expr]
    inputs = [_permuted("a", part, of_a) for part in unpack("a", a)]
    inputs += [_permuted("b", part, of_b) for part in unpack("b", b)]
    out = _permuted("d", d, of_d)
    addend = None if c is None else separate_addend(c, d)
    if addend is not None:
        inputs, addend = [apart(tensor, d) for tensor in inputs], addend.permute(of_d)
    flags = 0 if c is None else ACCUMULATE
    _BATCHED.run((*inputs, out), blocks(recipe, None, None), flags, varying, initial=addend)


def _permuted(name: str, tensor: torch.Tensor, order: tuple[int, ...]) -> torch.Tensor:
    expect(name, tensor, (torch.Tensor,))
    if tensor.dim() != len(order):
        raise ValueError(f"{name} has shape {list(tensor.shape)}; expected three axes")
    return tensor.permute(order)
