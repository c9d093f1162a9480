"""What one call of a layer computes: a norm, a matmul, an activation and another matmul.

All but the first matmul are optional. They are one unit so that each result, and each gradient, can
be computed inside the cast that consumes it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

from octile.nn import _sources
from octile.nn._casters import Caster
from octile.nn._groups import Groups
from octile.nn._projection import Projection, Saved
from octile.nn._sources import Norm, Source
from octile.ops._fusion import Chain, Tensors

_Optional: TypeAlias = torch.Tensor | None

Layout: TypeAlias = list[tuple[list[list[str]], Chain]]
"""For each matmul, the names of the tensors that it saves, and its chain."""


class Plan(NamedTuple):
    """It has no tensors, apart from a recipe's state and a weight with a `main_grad`.

    Attributes:
        norm_needs: The norm's tensors that get gradients. With none, that of the norm's result is
            given in the input's place.
        apart: Whether each of the first weights has an output of its own.
        input_dtype: That of the first matmul's input gradient.
    """

    norm: Norm | None
    norm_needs: tuple[str, ...]
    first: Projection
    apart: bool
    activation: str
    second: Projection | None
    input_dtype: torch.dtype
    dtype: torch.dtype

    def forward(
        self, tensors: Sequence[Any], groups: Groups | None, cast: Tensors | None = None
    ) -> tuple[list[torch.Tensor], list[Saved]]:
        """The outputs, and what each matmul saves.

        Args:
            tensors: The input, the norm's gain and shift, None, and each weight with its bias.
            groups: The experts' rows.
            cast: That of the norm's result, with the moments, if it has been made already.
        """
        x, gain, shift, _, *parameters = tensors
        first, second, count = self.first, self.second, 2 * len(self.first.widths)
        again: Source | None = None
        if self.norm is None:
            cast, again = cast_input(first, _sources.stored(x), first.needs.weight, groups, x)
        else:
            if cast is None:
                source = self.norm.source(x, gain, shift)
                cast = first.cast_input(source, groups, x.shape[0], x.device, both=False)
            if first.needs.weight or self.norm_needs:
                again = self.norm.again(x, gain, shift, cast)
        weights, biases, is_last = parameters[:count:2], parameters[1:count:2], second is None
        outputs, saved = first.forward(
            cast, again, weights, biases, groups, self.dtype, clears=is_last, apart=self.apart
        )
        if second is None:
            return outputs, [saved]

        source = _sources.activated(self.activation, outputs.pop())
        cast, again = cast_input(
            second, source, second.needs.input or second.needs.weight, groups, x
        )
        del source  # Unless it was saved, the activation's input can go before the matmul.
        weight, bias = parameters[count:]
        outputs, last = second.forward(
            cast, again, [weight], [bias], groups, self.dtype, clears=True
        )
        return outputs, [saved, last]

    def backward(
        self, gradients: Sequence[torch.Tensor], saved: list[Saved], groups: Groups | None
    ) -> list[_Optional]:
        """Those of the input, the gain, the shift, None, and each matmul's weight and bias."""
        rows, device = gradients[0].shape[0], gradients[0].device
        source = _sources.stored(*gradients)
        last: Sequence[_Optional] = ()
        if self.second is not None:
            dinner, *last = self.second.backward(
                source, saved[1], groups, rows, device, self.dtype, clears=False
            )
            if dinner is not None:
                source = _sources.activation_gradient(self.activation, saved[1].again(), dinner)

        dx, dweight, dbias = self.first.backward(
            source, saved[0], groups, rows, device, self.input_dtype, clears=True
        )
        dgain = dshift = None
        if self.norm is not None and self.norm_needs and dx is not None:
            own = self.norm.backward(saved[0].operands, dx, self.norm_needs)
            dx, dgain, dshift = own.get("dinput"), own.get("dgain"), own.get("dshift")
        return [dx, dgain, dshift, None, dweight, dbias, *last]

    def casters(self) -> list[Caster]:
        return (
            [self.first.caster] if self.second is None else [self.first.caster, self.second.caster]
        )


def cast_input(
    projection: Projection, source: Source, is_saved: bool, groups: Groups | None, x: torch.Tensor
) -> tuple[Tensors, Source | None]:
    """A matmul's input, and what gives it again if the recipe does not save its transpose."""
    again = None
    if is_saved:
        source, again = projection.caster.plan_input(source, groups is not None)
    cast = projection.cast_input(source, groups, x.shape[0], x.device, both=again is None)
    return cast, None if again is None else written(again, source, cast)


def written(again: Source, source: Source, cast: Tensors) -> Source:
    """`again`, reading what the cast of `source` wrote. A tracer's are not the tensors it gave."""
    return Source(
        again.parts, {**again.inputs, **{name: cast[name] for name in source.outputs}}, {}
    )


def pack(saved: list[Saved]) -> tuple[Layout, list[torch.Tensor]]:
    """Tensors go through autograd, so that recomputation and offloading see them."""
    layout = [([list(table) for table in each[:-1]], each.chain) for each in saved]
    return layout, [tensor for each in saved for table in each[:-1] for tensor in table.values()]


def unpack(layout: Layout, tensors: list[torch.Tensor]) -> list[Saved]:
    """Takes its tensors from the front of the list."""
    saved = []
    for names, chain in layout:
        input, weight, originals, operands = [
            {key: tensors.pop(0) for key in each} for each in names
        ]
        saved.append(Saved(input, weight, originals, operands, chain))
    return saved


def weight_places(layout: Layout) -> list[slice]:
    """Where the weights that each matmul has saved are."""
    found, end = [], 0
    for (input, weight, originals, operands), _ in layout:
        start = end + len(input) + len(weight)
        found.append(slice(start, start + len(originals)))
        end = start + len(originals) + len(operands)
    return found
