"""Shows a tracer a whole layer as two custom ops, one for each pass.

An op costs the host more than a launch does. These also keep a weight's cast out of the graph, so
that it can come from the cache: Inductor takes whatever an op returns for memory of its own.
"""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from octile._core import _layout
from octile.nn import _plan, _repeats
from octile.nn._cache import SharedCache
from octile.nn._casters import BlockCaster, Caster
from octile.nn._expert_plan import ExpertPlan
from octile.nn._gating import Gating
from octile.nn._plan import Layout, Plan
from octile.nn._projection import Needs, Projection
from octile.nn._recipe import BlockScaling, Recipe
from octile.nn._repeats import AnyPlan
from octile.nn._sources import Norm

_FIELDS = tuple(field.name for field in dataclasses.fields(BlockScaling))


class _StandIn(BlockCaster):
    """Serves all the layers that have its recipe."""

    def __init__(self, recipe: BlockScaling, is_sharded: bool) -> None:
        super().__init__(recipe)
        self.cache, self._is_sharded = SharedCache(), is_sharded
        self.eval()

    @property
    def is_sharded(self) -> bool:
        return self._is_sharded


def settings_of(recipe: Recipe) -> tuple[Any, ...]:
    return tuple([getattr(recipe, name) for name in _FIELDS])


def describe(caster: Caster) -> tuple[Any, ...]:
    """A `BlockCaster`, as constants."""
    return settings_of(caster.recipe), caster.is_sharded


@functools.cache
def stand_in(description: tuple[Any, ...]) -> Caster:
    settings, is_sharded = description
    return _StandIn(BlockScaling(**dict(zip(_FIELDS, settings, strict=True))), is_sharded)


def encode(plan: AnyPlan, tensors: list[Any]) -> str:
    """A trace holds the plan itself, so that it also runs in another process.

    The text also tells which tensors there are, since a norm's shift changes what is saved.
    """

    def plain(value: Any) -> Any:
        return describe(value) if isinstance(value, Caster) else _layout.FORMATS[value]

    given = [int(tensor is not None) for tensor in tensors]
    return json.dumps([type(plan).__name__, plan, given], default=plain, separators=(",", ":"))


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _decode_projection(fields: Sequence[Any], keeps_cast: bool) -> Projection:
    own = Projection(*fields)
    return own._replace(
        caster=stand_in(fields[0]),
        needs=Needs(*own.needs),
        gradient_dtype=_layout.DTYPES[str(own.gradient_dtype)],
        bias_dtype=_layout.DTYPES.get(str(own.bias_dtype)),
        keeps_cast=keeps_cast,
    )


def _decode(text: str, keeps_casts: bool) -> AnyPlan:
    kind, fields, _ = _frozen(json.loads(text))
    own: Any = (ExpertPlan if kind == ExpertPlan.__name__ else Plan)(*fields)
    if isinstance(own, ExpertPlan):
        own = own._replace(gating=Gating(*own.gating))
    else:
        own = own._replace(norm=own.norm and Norm(*own.norm))
    return own._replace(  # type: ignore[no-any-return]
        first=_decode_projection(own.first, keeps_casts),
        second=own.second and _decode_projection(own.second, keeps_casts),
        input_dtype=_layout.DTYPES[str(own.input_dtype)],
        dtype=_layout.DTYPES[str(own.dtype)],
    )


class _Passes:
    """The bodies of the ops, for one plan. An op returns only tensors that are new.

    Attributes:
        layout: What the forward pass saves. The plan decides it, and any run finds it.
        places: For each of those tensors, its place among the op's inputs, if it is one.
        given: Which of the gradients the backward pass gives.
    """

    layout: Layout
    places: list[int | None]
    given: list[bool]

    def __init__(self, text: str) -> None:
        self._plans = _decode(text, False), _decode(text, True)
        # A string is quicker to look up than all the settings that it holds.
        is_replayed = _repeats.key_of(self._plans[0]) is not None
        self._keys = [(text, keeps) if is_replayed else None for keeps in (False, True)]
        casters = self._plans[0].casters()
        self._cache = None if any(each.is_sharded for each in casters) else casters[0].cache

    def forward(self, tensors: list[Any]) -> list[torch.Tensor]:
        outputs, self.layout, kept = _repeats.forward(*self._choose(tensors[4::2]), tensors)
        places = {id(tensor): place for place, tensor in enumerate(tensors)}
        self.places = [places.get(id(tensor)) for tensor in kept]
        return outputs + [tensor for tensor in kept if id(tensor) not in places]

    def backward(self, tensors: list[Any]) -> list[torch.Tensor]:
        count = len(tensors) - len(self.places)
        gradients, kept = tensors[:count], tensors[count:]
        weights = [weight for own in _plan.weights(self.layout, kept) for weight in own]
        results = _repeats.backward(*self._choose(weights), gradients, self.layout, kept)
        self.given = [result is not None for result in results]
        return [result for result in results if result is not None]

    def _choose(self, weights: list[torch.Tensor]) -> tuple[AnyPlan, Hashable | None]:
        keeps = bool(self._cache and weights and self._cache.admits(*weights))
        return self._plans[keeps], self._keys[keeps]


_passes = functools.cache(_Passes)


def _define(name: str, body: Callable[[_Passes, list[Any]], list[torch.Tensor]]) -> Any:
    def run(tensors: list[Any], plan: str) -> list[torch.Tensor]:
        return body(_passes(plan), tensors)

    torch.library.define(f"octile::{name}", "(Tensor?[] tensors, str plan) -> Tensor[]")
    torch.library.impl(f"octile::{name}", ("cpu", "cuda"), run)
    # On fake tensors the same code launches nothing.
    torch.library.register_fake(f"octile::{name}", run)
    return getattr(torch.ops.octile, name).default


_FORWARD = _define("layer", _Passes.forward)
_BACKWARD = _define("layer_backward", _Passes.backward)


def forward(plan: str, tensors: list[Any]) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    """The outputs, and the tensors to save."""
    results, places = list(_FORWARD(tensors, plan)), _passes(plan).places
    count = len(results) - places.count(None)
    return results[:count], [results.pop(count) if i is None else tensors[i] for i in places]


def backward(
    plan: str, gradients: Sequence[torch.Tensor], kept: list[torch.Tensor]
) -> list[torch.Tensor | None]:
    results = iter(_BACKWARD([*gradients, *kept], plan))
    return [next(results) if is_given else None for is_given in _passes(plan).given]
