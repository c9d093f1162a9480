"""The three matmuls of one weight: the output, the input's gradient and the weight's."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from octile._core._tracing import is_dynamo_tracing
from octile.nn import _main_grad
from octile.nn._casters import Caster
from octile.nn._groups import Groups
from octile.nn._job import GRADIENT, INPUT, WEIGHT, Job
from octile.nn._main_grad import Demand
from octile.nn._sources import Source
from octile.ops import _functions, _fusion
from octile.ops._binding import FRESH
from octile.ops._clearing import Cleared
from octile.ops._fusion import Chain, Tensors, link
from octile.ops._operation import Operation
from octile.ops._tensor import Fp8Tensor

_SCALARS = ("scale", "multiplier", "amax")


class Needs(NamedTuple):
    """Which gradients the backward pass gives."""

    input: bool
    weight: bool
    bias: bool


class Saved(NamedTuple):
    """What a backward pass needs. Autograd holds the tensors in between.

    Attributes:
        input, weight: What is left of their casts.
        chain, operands: The source that gives the input again, if the transpose was not saved.
    """

    input: Tensors
    weight: Tensors
    operands: Tensors
    chain: Chain

    def again(self) -> Source:
        return Source((self.chain,), self.operands, {})


class Projection(NamedTuple):
    """All that one call knows of a weight, apart from tensors that autograd tracks.

    Attributes:
        owner: The weight, if its gradient goes into its `main_grad`.
        keeps_cast: Whether the weight's cast may come from the cache, and go into it.
    """

    caster: Caster
    shape: tuple[int, ...]
    needs: Needs
    gradient_dtype: torch.dtype
    bias_dtype: torch.dtype | None
    owner: Any
    keeps_cast: bool

    def forward(
        self,
        source: Source,
        again: Source | None,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        groups: Groups | None,
        rows: int,
        dtype: torch.dtype,
        *,
        clears: bool,
    ) -> tuple[torch.Tensor, Saved]:
        """The output, in `dtype`. With `clears`, its rows that no expert owns are zero."""
        caster = self.caster
        x_ways = "qt" if self.needs.weight and again is None else "q"
        w_ways = "qt" if self.needs.input and not caster.is_sharded else "q"
        x = caster.cast(Job(INPUT, source, (rows, self.shape[-1]), weight.device, x_ways, groups))
        w = caster.cast_weight(weight, w_ways, is_kept=self.keeps_cast)
        a, b = caster.operand(x, INPUT, "q"), caster.operand(w, WEIGHT, "q")
        y = _multiply(a, b, bias, groups, dtype, clears)

        # The cache may hold more than was asked for, but recomputation must save the same tensors.
        kept_x, kept_w = _for_backward(x, x_ways), _for_backward(w, w_ways)
        if caster.is_sharded:
            kept_w["weight"] = weight
        if again is None:
            return y, Saved(kept_x, kept_w, {}, ())
        operands = {**again.inputs, **{name: x[name] for name in source.outputs}}
        return y, Saved(kept_x, kept_w, operands, again.parts[0])

    def backward(
        self,
        source: Source,
        saved: Saved,
        groups: Groups | None,
        rows: int,
        device: torch.device,
        dtype: torch.dtype,
        *,
        clears: bool,
    ) -> tuple[torch.Tensor | None, ...]:
        """From the output's gradient: the input's, the weight's and the bias's.

        `dtype` and `clears` apply to the input's, as they do to the output in `forward`.
        """
        caster, needs, owner = self.caster, self.needs, self.owner
        if needs.weight and owner is not None and not is_dynamo_tracing():
            demand = _main_grad.demand_for(owner)
            needs = needs._replace(weight=demand is not Demand.NONE)
            owner = owner if demand is Demand.ACCUMULATE else None
        if not (needs.input or needs.weight or needs.bias):
            return None, None, None
        ways = ("q" if needs.input else "") + ("t" if needs.weight else "")
        sums = self.bias_dtype if needs.bias else None
        d = caster.cast(Job(GRADIENT, source, (rows, self.shape[-2]), device, ways, groups, sums))

        dinput = dweight = None
        shape = (rows, self.shape[-1])
        if needs.input:
            w = saved.weight
            if "t" not in w:
                w = caster.cast_weight(w["weight"], "t", w.get("multiplier"))
            a, b = caster.operand(d, GRADIENT, "q"), caster.operand(w, WEIGHT, "t")
            dinput = _multiply(a, b, None, groups, dtype, clears)
        if needs.weight:
            x = saved.input
            if "t" not in x:
                multiplier = x.get("multiplier")
                x = caster.cast(
                    Job(INPUT, saved.again(), shape, device, "t", groups, multiplier=multiplier)
                )
            a, b = caster.operand(d, GRADIENT, "t"), caster.operand(x, INPUT, "t")
            dweight = self._weight_gradient(a, b, groups, rows, owner)
        caster.record(saved.input, saved.weight, d)
        return dinput, dweight, d.get("sums")

    def _weight_gradient(
        self, d: Fp8Tensor, x: Fp8Tensor, groups: Groups | None, rows: int, owner: Any
    ) -> torch.Tensor | None:
        columns, share = None, 0
        if groups is not None:
            columns = groups.columns()
            share = _functions.typical_share("tokens", None, rows, self.shape[0])
        if owner is not None:
            return _main_grad.accumulate(owner, d, x, columns, share, self.gradient_dtype)
        gradient: torch.Tensor = _main_grad.multiply(
            d, x, columns, share, out_dtype=self.gradient_dtype
        )
        return gradient


def _for_backward(cast: Tensors, ways: str) -> Tensors:
    """What a backward pass reads of a cast: the transpose if it was asked for, and any scalars."""
    names = ("t", "st", *_SCALARS) if "t" in ways else _SCALARS
    return {name: cast[name] for name in names if name in cast}


def _multiply(
    a: Fp8Tensor,
    b: Fp8Tensor,
    bias: torch.Tensor | None,
    groups: Groups | None,
    dtype: torch.dtype,
    clears: bool,
) -> Any:
    if groups is None:
        return _functions.matmul(a, b, bias, out_dtype=dtype)
    rows, (experts, columns, _) = a.shape[0], b.shape
    share = _functions.typical_share("tokens", None, rows, experts)
    inputs = (a.data, a.scale, b.data, b.scale, groups.begin, groups.end)
    out = a.data.new_empty(rows, columns, dtype=dtype)
    tensors = (*inputs, out) if bias is None else (*inputs, bias, out)
    if clears:
        cleared = _RAGGED_CLEARED if bias is None else _RAGGED_BIAS_CLEARED
        return cleared.run(tensors, (a.block, b.block), 0, "M", share)[-1]
    operation = _functions.RAGGED if bias is None else _RAGGED_BIAS
    return operation.run(tensors, (a.block, b.block), FRESH, "M", share)[-1]


def _clear_spare_rows(*tensors: torch.Tensor) -> None:
    """A layer's experts lie end to end, so only the rows after the last have no owner."""
    end, out = tensors[5], tensors[-1]
    _fusion.run(link("clear_rows"), {"owned": end[-1]}, {"d": out})


_RAGGED_BIAS = Operation("ragged_bias")
_RAGGED_CLEARED = Cleared("ragged_tail_cleared", _functions.RAGGED, _clear_spare_rows)
_RAGGED_BIAS_CLEARED = Cleared("ragged_bias_tail_cleared", _RAGGED_BIAS, _clear_spare_rows)
