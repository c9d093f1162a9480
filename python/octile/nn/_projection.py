"""The three matmuls of a weight: the output, the input's gradient and the weight's.

Several weights that multiply one input are cast into one stack, and then count as one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from octile._core._layout import ceil_div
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
from octile.ops._tensor import Fp8Tensor, unchecked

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
        originals: The weights themselves. Casting them again keeps a step below BF16's memory.
        chain, operands: The source that gives the input again, if the transpose was not saved.
    """

    input: Tensors
    weight: Tensors
    originals: Tensors
    operands: Tensors
    chain: Chain

    def again(self) -> Source:
        return Source((self.chain,), self.operands, {})


class Projection(NamedTuple):
    """All that one call knows of a weight, apart from tensors that autograd tracks.

    Attributes:
        shape: Of the weight, or of the stack.
        widths: The outputs of each weight in the stack.
        owner: The weight, if its gradient goes into its `main_grad`.
        keeps_cast: Whether the weight's cast may come from the cache, and go into it.
        is_transposed: The weight, and so its gradient, has the last two axes of `shape` swapped.
    """

    caster: Caster
    shape: tuple[int, ...]
    widths: tuple[int, ...]
    needs: Needs
    gradient_dtype: torch.dtype
    bias_dtype: torch.dtype | None
    owner: Any
    keeps_cast: bool
    is_transposed: bool = False

    def cast_input(
        self, source: Source, groups: Groups | None, rows: int, device: torch.device, *, both: bool
    ) -> Tensors:
        """With `both`, also gives the transpose, if the backward pass will need it."""
        ways = "qt" if both and self.needs.weight else "q"
        return self.caster.cast(Job(INPUT, source, (rows, self.shape[-1]), device, ways, groups))

    def cast_weights(self, weights: Sequence[torch.Tensor]) -> Tensors:
        """For the forward pass. A cast that is kept also serves the backward pass."""
        way = "t" if self.is_transposed else "q"
        ways = "qt" if self.needs.input and self.keeps_cast else way
        return self.caster.cast_weight(weights[0], ways, is_kept=self.keeps_cast, below=weights[1:])

    def operands(
        self, x: Tensors, again: Source | None, weights: Sequence[torch.Tensor]
    ) -> tuple[Fp8Tensor, Fp8Tensor, Saved]:
        """Those of the output's matmul, and what the backward pass needs of them."""
        caster, w = self.caster, self.cast_weights(weights)
        way = "t" if self.is_transposed else "q"
        originals = {str(i): each for i, each in enumerate(weights) if self.needs.input}
        operands, chain = ({}, ()) if again is None else (again.inputs, again.parts[0])
        kept = _select(x, ("t", "st", *_SCALARS))
        saved = Saved(kept, _select(w, _SCALARS), originals, operands, chain)
        return caster.operand(x, INPUT, "q"), caster.operand(w, WEIGHT, way), saved

    def forward(
        self,
        x: Tensors,
        again: Source | None,
        weights: Sequence[torch.Tensor],
        biases: Sequence[torch.Tensor | None],
        groups: Groups | None,
        dtype: torch.dtype,
        *,
        clears: bool,
        apart: bool = False,
    ) -> tuple[list[torch.Tensor], Saved]:
        """The output in `dtype`, from the input's cast.

        Args:
            again: Gives the input in the backward pass, unless `x` has its transpose.
            clears: Makes the rows that no expert owns zero.
            apart: Gives each weight an output of its own.
        """
        a, b, saved = self.operands(x, again, weights)
        if apart and len(weights) > 1:
            pairs = list(zip(self._unstack(b), biases, strict=True))
        else:
            pairs = [(b, _joined(biases))]
        return [multiply(a, part, bias, groups, dtype, clears) for part, bias in pairs], saved

    def _unstack(self, stack: Fp8Tensor) -> list[Fp8Tensor]:
        blocks = [ceil_div(width, stack.block[0]) for width in self.widths]
        data, scales = (
            stack.data.split_with_sizes(self.widths),
            stack.scale.split_with_sizes(blocks),
        )
        return [unchecked(*pair, stack.block) for pair in zip(data, scales, strict=True)]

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
        own = self.for_this_pass()
        if not any(own.needs):
            return None, None, None
        d = own.cast_gradient(source, groups, rows, device)
        dinput = dweight = None
        if own.needs.input:
            dinput = multiply(*own.gradient_operands(d, saved), None, groups, dtype, clears)
        if own.needs.weight:
            x = own.transposed(INPUT, saved.input, saved.again(), groups, rows, device)
            dweight = own.weight_gradient(d, x, groups, rows)
        own.caster.record(saved.input, saved.weight, d)
        return dinput, dweight, d.get("sums")

    def for_this_pass(self) -> Projection:
        """A `main_grad` changes only in a backward pass that would change `grad`."""
        if not self.needs.weight or self.owner is None or is_dynamo_tracing():
            return self
        demand = _main_grad.demand_for(self.owner)
        needs = self.needs._replace(weight=demand is not Demand.NONE)
        adds = demand is Demand.ACCUMULATE and _main_grad.has_main_grad(self.owner)
        return self._replace(needs=needs, owner=self.owner if adds else None)

    def cast_gradient(
        self, source: Source, groups: Groups | None, rows: int, device: torch.device
    ) -> Tensors:
        """The output's gradient in each way that is needed, and the bias's as "sums"."""
        ways = ("q" if self.needs.input else "") + ("t" if self.needs.weight else "")
        sums = self.bias_dtype if self.needs.bias else None
        shape = (rows, self.shape[-2])
        return self.caster.cast(Job(GRADIENT, source, shape, device, ways, groups, sums))

    def gradient_operands(self, d: Tensors, saved: Saved) -> tuple[Fp8Tensor, Fp8Tensor]:
        """Those of the matmul that gives the input's gradient."""
        caster, (weight, *below) = self.caster, saved.originals.values()
        way = "q" if self.is_transposed else "t"
        w = caster.cache.get(weight, below) if self.keeps_cast else None
        if w is None or way not in w:
            w = caster.cast_weight(weight, way, saved.weight.get("multiplier"), below=below)
        return caster.operand(d, GRADIENT, "q"), caster.operand(w, WEIGHT, way)

    def transposed(
        self,
        role: int,
        cast: Tensors,
        source: Source,
        groups: Groups | None,
        rows: int,
        device: torch.device,
    ) -> Tensors:
        """The cast of the input, or of the output's gradient, with the transpose if it lacks it."""
        if "t" in cast:
            return cast
        shape, multiplier = (rows, self.shape[-1 if role == INPUT else -2]), cast.get("multiplier")
        job = Job(role, source, shape, device, "t", groups, multiplier=multiplier)
        return {**cast, **self.caster.cast(job)}

    def weight_gradient(
        self, d: Tensors, x: Tensors, groups: Groups | None, rows: int
    ) -> torch.Tensor | None:
        a, b = self.caster.operand(d, GRADIENT, "t"), self.caster.operand(x, INPUT, "t")
        if self.is_transposed:
            a, b = b, a
        columns, share = None, 0
        if groups is not None:
            columns = groups.columns()
            share = _functions.typical_share("tokens", None, rows, self.shape[0])
        if self.owner is not None:
            return _main_grad.accumulate(self.owner, a, b, columns, share, self.gradient_dtype)
        gradient: torch.Tensor = _main_grad.multiply(
            a, b, columns, share, out_dtype=self.gradient_dtype
        )
        return gradient


def _select(cast: Tensors, names: tuple[str, ...]) -> Tensors:
    return {name: cast[name] for name in names if name in cast}


def _joined(biases: Sequence[Any]) -> torch.Tensor | None:
    return torch.cat([*biases]) if len(biases) > 1 and biases[0] is not None else biases[0]


def multiply(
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
