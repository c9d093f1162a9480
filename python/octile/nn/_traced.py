"""Shows a tracer a whole layer as two custom ops, one for each pass.

An op costs the host more than a launch does. These also keep a weight's cast out of the graph, so
that it can come from the cache: Inductor takes whatever an op returns for memory of its own.
Routed experts have one more op for each weight's gradient.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar, cast

import torch

from octile._core import _layout
from octile._core._replay import replay, replay_known
from octile.nn import _main_grad, _plan, _repeats
from octile.nn._cache import SharedCache
from octile.nn._casters import Caster
from octile.nn._expert_plan import ExpertPlan
from octile.nn._gating import Gating
from octile.nn._plan import Layout, Plan
from octile.nn._projection import Needs, Projection
from octile.nn._repeats import AnyPlan
from octile.nn._sources import Norm
from octile.nn._stand_ins import describe_caster, stand_in
from octile.ops._fusion import Tensors

_T = TypeVar("_T")


def encode(plan: AnyPlan, tensors: list[Any]) -> str:
    """A trace holds the plan itself, so that it also runs in another process.

    The text also tells which tensors there are, since a norm's shift changes what is saved.
    """

    def plain(value: Any) -> Any:
        return describe_caster(value) if isinstance(value, Caster) else _layout.FORMATS[value]

    given = [int(tensor is not None) for tensor in tensors]
    return json.dumps([type(plan).__name__, plan, given], default=plain, separators=(",", ":"))


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _decode_projection(fields: Sequence[Any], keeps_cast: bool) -> Projection:
    own = Projection(*fields)
    return own._replace(
        caster=stand_in(*fields[0]),
        needs=Needs(*own.needs),
        gradient_dtype=_layout.DTYPES[str(own.gradient_dtype)],
        bias_dtype=_layout.DTYPES.get(str(own.bias_dtype)),
        keeps_cast=keeps_cast,
    )


def _decode(text: str, keeps_casts: bool) -> AnyPlan:
    kind, fields, _ = _frozen(json.loads(text))
    own: Any = (ExpertPlan if kind == ExpertPlan.__name__ else Plan)(*fields)
    if isinstance(own, ExpertPlan):
        own = own._replace(gating=Gating(*own.gating), defers=own.is_routed)
    else:
        own = own._replace(norm=own.norm and Norm(*own.norm))
    return own._replace(  # type: ignore[no-any-return]
        first=_decode_projection(own.first, keeps_casts),
        second=own.second and _decode_projection(own.second, keeps_casts),
        input_dtype=_layout.DTYPES[str(own.input_dtype)],
        dtype=_layout.DTYPES[str(own.dtype)],
    )


class _Passes:
    """The bodies of the ops, for one plan. An op takes no None, and returns only new tensors.

    Attributes:
        layout: What the forward pass saves. The plan decides it, and any run finds it.
        places: For each of those tensors, its place among the op's inputs, if it is one.
        given: Which of its results the backward pass gives.
    """

    layout: Layout
    places: list[int | None]
    given: list[bool]
    # Among the backward op's inputs, the weights of each matmul.
    _stacks: list[slice]

    def __init__(self, text: str) -> None:
        self.plan, self._keeping = _decode(text, False), _decode(text, True)
        self._is_replayed = _repeats.key_of(self.plan) is not None
        casters, matmuls = self.plan.casters(), (self.plan.first, self.plan.second)
        is_sharded = any(each.is_sharded for each in casters)
        self._cache = None if is_sharded else cast(SharedCache, casters[0].cache)
        # Under FSDP a gradient goes to `grad` in any case.
        self._may_miss = not is_sharded and any(own and own.needs.weight for own in matmuls)
        self._present: list[int] = json.loads(text)[2]
        self._weights = [sum(self._present[:place]) for place in range(4, len(self._present), 2)]
        # The weights of traces that have yet to run, and their versions as the layer read them.
        self._traced: dict[int, tuple[torch.Tensor, int]] = {}

    def forward(self, tensors: list[torch.Tensor], is_real: bool) -> list[Any]:
        weights = [tensors[place] for place in self._weights]
        if not is_real:
            self._watch(weights)
        elif self._traced:
            self._check_traces()
        if self._may_miss:
            _main_grad.check_none_is_missed(weights)
        count = len(self.plan.first.widths)
        if is_real and (
            found := self._again("forward", tensors, [weights[:count], weights[count:]])
        ):
            return found
        plan = self._keeping if is_real and self._keeps(weights) else self.plan
        casts = _repeats.casts_to_keep(plan, weights)
        return self._repeat("forward", tensors, casts, is_real, self._run_forward, plan)

    def backward(self, tensors: list[torch.Tensor], is_real: bool) -> list[Any]:
        stacks = [tensors[place] for place in self._stacks]
        if is_real and (found := self._again("backward", tensors, stacks)):
            return found
        weights = [weight for stack in stacks for weight in stack]
        plan = self._keeping if is_real and self._keeps(weights) else self.plan
        casts = _repeats.kept_casts(plan, stacks)
        return self._repeat("backward", tensors, casts, is_real, self._run_backward, plan)

    def weight_gradient(self, tensors: list[torch.Tensor], is_real: bool, place: int) -> list[Any]:
        return self._repeat(place, tensors, [], is_real, self._run_deferred, place)

    def _watch(self, weights: list[torch.Tensor]) -> None:
        for weight in weights:
            if not weight.is_inference():
                self._traced.setdefault(id(weight), (weight, weight._version))

    def _check_traces(self) -> None:
        """A graph that goes on to write a weight raises its version before it runs.

        A cast of the old values would then pass for one of the new, so none may be kept.
        """
        traced, self._traced = self._traced, {}
        if any(weight._version != version for weight, version in traced.values()):
            self._cache = None

    def _keeps(self, weights: list[torch.Tensor]) -> bool:
        return bool(self._cache and weights and self._cache.admits(*weights))

    def _again(
        self, name: str, tensors: list[torch.Tensor], stacks: list[list[torch.Tensor]]
    ) -> list[Any] | None:
        """The short way for most calls of a step, which have a tape and whose casts are kept."""
        casts = self._cache and self._cache.find(stacks)
        return replay_known(*_repeats.joined((self, name), tensors, casts)) if casts else None

    def _repeat(
        self,
        name: Hashable,
        tensors: list[torch.Tensor],
        casts: list[Tensors],
        is_real: bool,
        run: Callable[[_T, list[Any]], list[Any]],
        argument: _T,
    ) -> list[Any]:
        """Gives `run(argument, tensors)`, from a tape if it can."""
        if not (is_real and self._is_replayed):
            return run(argument, tensors)
        key, inputs = _repeats.joined((self, name), tensors, casts)
        found = replay_known(key, inputs)
        return found or replay(key, inputs, lambda: (run(argument, tensors), None))[0]

    def _run_forward(self, plan: AnyPlan, tensors: list[Any]) -> list[Any]:
        if len({*map(id, tensors)}) < len(tensors):
            # The places also serve layers whose weights are not tied, so each must be told apart.
            # The cache knows a weight by its identity, and would keep a cast for every alias.
            plan, tensors = self.plan, [tensor.detach() for tensor in tensors]
        rest = iter(tensors)
        spread = [next(rest) if is_present else None for is_present in self._present]
        outputs, self.layout, kept = _repeats.forward(plan, None, spread)
        places = {id(tensor): place for place, tensor in enumerate(tensors)}
        self.places = [places.get(id(tensor)) for tensor in kept]
        self._stacks = _plan.weight_places(self.layout)[:2]
        return outputs + [tensor for tensor in kept if id(tensor) not in places]

    def _run_backward(self, plan: AnyPlan, tensors: list[Any]) -> list[Any]:
        kept, gradients = tensors[: len(self.places)], tensors[len(self.places) :]
        results = _repeats.backward(plan, None, gradients, self.layout, kept)
        self.given = [result is not None for result in results]
        return [result for result in results if result is not None]

    def _run_deferred(self, place: int, tensors: list[Any]) -> list[Any]:
        assert isinstance(self.plan, ExpertPlan)
        return [self.plan.finish(place, tensors)]


_passes = functools.cache(_Passes)


def _define(name: str, body: Callable[..., list[Any]], options: str = "") -> Any:
    def run(is_real: bool, tensors: list[torch.Tensor], plan: str, *others: Any) -> list[Any]:
        return body(_passes(plan), tensors, is_real, *others)

    qualified = f"octile::{name}"
    torch.library.define(qualified, f"(Tensor[] tensors, str plan{options}) -> Tensor[]")
    torch.library.impl(qualified, ("cpu", "cuda"), functools.partial(run, True))
    # On fake tensors the same code launches nothing.
    torch.library.register_fake(qualified, functools.partial(run, False))
    return getattr(torch.ops.octile, name).default


_FORWARD = _define("layer", _Passes.forward)
_BACKWARD = _define("layer_backward", _Passes.backward)
_WEIGHT_GRADIENT = _define("layer_weight_gradient", _Passes.weight_gradient, ", int place")


def forward(plan: str, tensors: list[Any]) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    """The outputs, and the tensors to save."""
    tensors = [tensor for tensor in tensors if tensor is not None]
    results, places = list(_FORWARD(tensors, plan)), _passes(plan).places
    count = len(results) - places.count(None)
    return results[:count], [results.pop(count) if i is None else tensors[i] for i in places]


def backward(
    plan: str, gradients: Sequence[torch.Tensor], kept: list[torch.Tensor]
) -> list[torch.Tensor | None]:
    found, passes = iter(_BACKWARD([*kept, *gradients], plan)), _passes(plan)
    results = [next(found) if is_given else None for is_given in passes.given]
    if isinstance(passes.plan, ExpertPlan) and passes.plan.defers:
        saved = _plan.unpack(passes.layout, list(kept))
        for place, tensors in passes.plan.deferred(results, saved):
            (results[place],) = _WEIGHT_GRADIENT(tensors, plan, place)
    return results
