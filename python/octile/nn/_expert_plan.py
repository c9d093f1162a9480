"""What one call of a layer of experts computes: routing, two matmuls and the activation between.

The router's weights multiply the activation. Their gradient then comes from that activation and
its own gradient, so the experts' outputs are never saved.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from octile._core import _layout
from octile.nn import _sources
from octile.nn._casters import BlockCaster, Caster, scale_rule
from octile.nn._gating import Gating
from octile.nn._groups import Groups
from octile.nn._job import GRADIENT, INPUT, Job
from octile.nn._plan import cast_input, written
from octile.nn._projection import Projection, Saved
from octile.nn._rows import Rows
from octile.nn._sources import Source
from octile.ops import _fusion
from octile.ops._fusion import Chain, Tensors, link
from octile.ops._tensor import Fp8Tensor

_Optional = torch.Tensor | None
_BLOCK = 128
# The tensors of a call, and the places of the two weights among them.
_TENSORS, _FIRST, _SECOND = 8, 4, 6


class ExpertPlan(NamedTuple):
    """The autograd node and its custom ops take it in the place of a `Plan`.

    Attributes:
        is_routed: Whether the call has a router's ids, and not the counts of sorted rows.
        weights_need: Whether the router's weights get a gradient.
        defers: The backward pass stops short of the experts' gradients, and `finish` gives them.
    """

    first: Projection
    second: Projection
    gating: Gating
    is_routed: bool
    weights_need: bool
    input_dtype: torch.dtype
    dtype: torch.dtype
    apart: bool = False
    defers: bool = False

    def casters(self) -> list[Caster]:
        return [self.first.caster, self.second.caster]

    def forward(self, tensors: Sequence[Any], *_: None) -> tuple[list[torch.Tensor], list[Saved]]:
        """Takes the input, its ids or counts, None, the router's weights and the parameters."""
        x, choices, _, weights, w1, b1, w2, b2 = tensors
        first, second = self.first, self.second
        if self.is_routed:
            rows = Rows.routed(choices, weights, w1.shape[0])
            cast = first.cast_input(_sources.stored(x), None, x.shape[0], x.device, both=False)
            again = _sources.stored(x) if first.needs.weight else None
        else:
            rows = Rows.sorted(x.shape[0], choices, weights)
            cast, again = cast_input(first, _sources.stored(x), first.needs.weight, rows.groups, x)
        a, b, of_first = first.operands(cast, again, [w1])
        cast, again = self._activate(a, b, b1, rows)
        del a, b
        a, b, of_second = second.operands(cast, again, [w2])
        y = rows.to_tokens(a, b, b2, self.dtype)
        bias = {"bias": b2} if b2 is not None and self.is_routed and self.weights_need else {}
        return [y], [of_first, of_second, Saved(rows.tensors(), bias, {}, {}, ())]

    def _activate(
        self, a: Fp8Tensor, b: Fp8Tensor, bias: _Optional, rows: Rows
    ) -> tuple[Tensors, Source | None]:
        """The first matmul, and the cast of its activation. Also gives that activation again."""
        caster, needs, names = self.second.caster, self.second.needs, self.gating.halves()
        shape, format = (rows.length, self.second.shape[-1]), _layout.FORMATS[self.dtype]
        project, operands = rows.projection(
            a, b, bias, {"parts": len(names), "gate": format, "up": format, **self.gating.layout()}
        )
        # Only blocks have scales that one tile can find, and so a cast that fits an epilogue.
        if isinstance(caster, BlockCaster):
            # These never reach memory. They only give the saved copies their shape.
            halves = {name: a.data.new_empty(1, 1).expand(*shape) for name in names}
        else:
            halves = {name: a.data.new_empty(*shape, dtype=self.dtype) for name in names}
            halves = _fusion.fill(project, operands, halves, rows.share())

        probs, again = rows.probs(), None
        source = Source((self.gating.apply(len(probs) > 0),), {**halves, **probs}, {})
        if needs.input or needs.weight:
            source, again = caster.plan_input(source, True)
        if isinstance(caster, BlockCaster):
            q = Fp8Tensor.empty(shape, caster.block(INPUT, "q"), torch.float8_e4m3fn, a.device)
            quantize = link("quantize_ragged", scale=scale_rule(caster.recipe))
            outputs = {**source.outputs, "q": q.data, "sq": q.scale}
            chain = project + source.parts[0] + quantize
            cast = _fusion.fill(chain, {**operands, **probs}, outputs, rows.share())
        else:
            cast = self.second.cast_input(source, *rows.place(), both=False)
        if again is None:
            return cast, None
        # The rows are saved with their probs.
        inputs = written(again, source, cast).inputs
        return cast, Source(again.parts, {key: inputs[key] for key in inputs if key != "probs"}, {})

    def backward(
        self, gradients: Sequence[torch.Tensor], saved: list[Saved], _: None
    ) -> list[_Optional]:
        """A gradient for each of the forward pass's tensors.

        The weights' gradients are the largest tensors, so each comes once all else is freed. One
        that is deferred is None, and the operands of its matmul follow the gradients.
        """
        (dy,), (of_first, of_second, of_rows) = gradients, saved
        rows = Rows.from_tensors(of_rows.input, dy.shape[0])
        first, second = self.first.for_this_pass(), self.second.for_this_pass()
        activation = Source((of_second.chain,), {**of_second.operands, **rows.probs()}, {})
        dx = dweights = dw1 = db1 = dw2 = db2 = None

        d: Tensors = {}
        deferred: list[torch.Tensor] = []
        if second.needs.input:
            groups = None if self.is_routed else rows.groups
            ways = "qt" if second.needs.weight and not self.is_routed else "q"
            job = Job(GRADIENT, _sources.stored(dy), (*dy.shape,), dy.device, ways, groups)
            d = second.caster.cast(job)
            dh = rows.to_rows(*second.gradient_operands(d, of_second), self.dtype)
            loads, inputs = of_second.chain[:-1], {**activation.inputs, "d": dh}
            if self.weights_need:
                chain = loads + self.gating.apply(False)
                dweights = rows.weights_gradient(chain, inputs, dy, of_rows.weight.get("bias"))
            if any(first.needs):
                source = self._hidden_gradient(loads, inputs, rows)
                dz = first.cast_gradient(source, *rows.place())
                del dh, inputs, source
                dx, dw1, db1 = self._first_backward(first, dz, of_first, rows, deferred)
                del dz

        if second.needs.weight:
            d = second.transposed(GRADIENT, d, rows.source(dy), *rows.place())
            h = second.transposed(INPUT, of_second.input, activation, *rows.place())
            dw2 = self._weight_gradient(second, d, h, rows, deferred)
        if second.needs.bias and second.bias_dtype is not None:
            db2 = rows.bias_gradient(dy, second.bias_dtype)
        if len(d) > 0:
            second.caster.record(of_second.input, of_second.weight, d)
        return [dx, None, None, dweights, dw1, db1, dw2, db2, *deferred]

    def deferred(
        self, results: list[Any], saved: list[Saved]
    ) -> Iterator[tuple[int, list[torch.Tensor]]]:
        """Takes the operands off a backward pass's results, and gives the arguments of `finish`.

        A graph holds its gradients to its end. As ops of their own, these matmuls can move there,
        behind the backward passes of the layers before this one.
        """
        rows = Rows.from_tensors(saved[2].input, 0)
        for place, own in ((_FIRST, self.first), (_SECOND, self.second)):
            if own.needs.weight:
                operands = [results.pop(_TENSORS) for _ in range(4)]
                yield place, [*operands, rows.routing["token"], *rows.groups]

    def finish(self, place: int, tensors: list[torch.Tensor]) -> _Optional:
        """The gradient at this place, which the backward pass has deferred."""
        d, sd, x, sx, token, *groups = tensors
        own, rows = self.first if place == _FIRST else self.second, token.shape[0]
        return own.weight_gradient({"t": d, "st": sd}, {"t": x, "st": sx}, Groups(*groups), rows)

    def _weight_gradient(
        self, own: Projection, d: Tensors, x: Tensors, rows: Rows, deferred: list[torch.Tensor]
    ) -> _Optional:
        if not self.defers:
            return own.weight_gradient(d, x, rows.groups, rows.length)
        deferred += d["t"], d["st"], x["t"], x["st"]
        return None

    def _hidden_gradient(self, loads: Chain, inputs: Tensors, rows: Rows) -> Source:
        """The gradient of the first matmul's result."""
        first, chain = self.first, loads + self.gating.backward("probs" in inputs)
        # The gate's gradient and up's share their loads only in one pass over whole blocks of each.
        is_one_pass = isinstance(first.caster, BlockCaster) and not first.needs.bias
        is_aligned = not self.gating.interleaved and self.second.shape[-1] % _BLOCK == 0
        if len(self.gating.halves()) == 1 or (is_one_pass and is_aligned):
            return Source((chain,), inputs, {})
        x = inputs["d"].new_empty(rows.length, first.shape[-2], dtype=torch.float32)
        return _sources.stored(_fusion.fill(chain, inputs, {"x": x})["x"])

    def _first_backward(
        self, first: Projection, d: Tensors, saved: Saved, rows: Rows, deferred: list[torch.Tensor]
    ) -> tuple[_Optional, ...]:
        dx = dweight = None
        if first.needs.input:
            dx = rows.to_tokens(*first.gradient_operands(d, saved), None, self.input_dtype)
        if first.needs.weight:
            source = rows.source(saved.operands["x"]) if self.is_routed else saved.again()
            x = first.transposed(INPUT, saved.input, source, *rows.place())
            dweight = self._weight_gradient(first, d, x, rows, deferred)
        first.caster.record(saved.input, saved.weight, d)
        return dx, dweight, d.get("sums")
