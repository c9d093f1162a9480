"""Recognises norms, MLPs and projections that share an input, by what their modules do.

No name or class is trusted. A module's `forward` is run on stand-ins, and what it gives is compared
with a formula. Nothing here changes a module, or depends on how its projections multiply.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from octile.integrations import _probe
from octile.integrations._probe import Call, Run, Settings
from octile.nn._hooks import is_intercepted

# A magnitude for each token. The small ones show a norm's eps, and the large ones any clamp.
_MAGNITUDES = ((1e-6, 1e-4, 1e-3, 1e-2, 0.3), (1.0, 4.0, 30.0, 1e3, 1e5))
# Of a row's largest value. GELU and its tanh approximation differ by ten times as much.
_TOLERANCE = 1e-5
# The same in 16 bits, with room for a rounding at every step.
_NARROW_TOLERANCE = 2**-4
# For each of those types, the tokens whose squares and products it can hold.
_NARROW_ROWS = {torch.bfloat16: slice(None), torch.float16: slice(3, 6)}
# Each one's name in `octile.moe`, with a gate and without.
_ACTIVATIONS: dict[tuple[str, str], Callable[[torch.Tensor], torch.Tensor]] = {
    ("swiglu", "silu"): functional.silu,
    ("geglu", "gelu"): functional.gelu,
    ("geglu_tanh", "gelu_tanh"): functools.partial(functional.gelu, approximate="tanh"),
    ("", "relu"): functional.relu,
    ("", "relu2"): lambda x: functional.relu(x).square(),
}
# For a module whose code is to be replaced.
_run = functools.partial(_probe.run, by_token=True)


class NormForm(NamedTuple):
    """A norm over the last axis, times `offset + weight`, plus `bias` if the module has one.

    Its result has the input's type, if the parameters do too and autocast is off.

    Attributes:
        centred: Whether it is LayerNorm, and not RMSNorm.
        settings: This holds while the module still has these.
    """

    centred: bool
    eps: float
    offset: int
    settings: Settings

    def holds(self, module: torch.nn.Module) -> bool:
        return _has_settings(module, self.settings)


class MlpForm(NamedTuple):
    """`last(activation(first(x)))`, in training and in evaluation.

    Attributes:
        first: The projections of the input: the gate and up; or one, which with a gated activation
            has the gate in its first half.
        activation: As `octile.moe` names it.
        settings: This holds while the module still has these.
        others: And while its other children still have these classes and settings, and no hooks.
    """

    first: tuple[str, ...]
    activation: str
    last: str
    settings: Settings
    others: tuple[tuple[str, type[torch.nn.Module], Settings], ...]

    def holds(self, module: torch.nn.Module) -> bool:
        """The projections are the caller's to check."""
        for name, cls, settings in self.others:
            child: Any = getattr(module, name, None)
            if (
                type(child) is not cls
                or is_intercepted(child)
                or not _has_settings(child, settings)
            ):
                return False
        return _has_settings(module, self.settings)


def _has_settings(module: torch.nn.Module, settings: Settings) -> bool:
    return [getattr(module, name, None) for name, _ in settings] == [x for _, x in settings]


@_probe.plain_modes()
def norm_form(module: torch.nn.Module) -> NormForm | None:
    """What a module computes from one argument, if that is a norm."""
    own = dict(module.named_parameters())
    is_lazy = any(map(torch.nn.parameter.is_lazy, own.values()))
    if module._modules or is_lazy or set(own) - {"bias"} != {"weight"} or own["weight"].dim() != 1:
        return None
    if not _probe.arguments_of(module) or getattr(module, "bias", None) is not own.get("bias"):
        return None
    width = own["weight"].shape[0]
    x = _sample(width)
    values = {name: _sample(width, seed)[1, 0] for seed, name in enumerate(own, start=1)}
    runs = [_run(module, x, {}, parameters=values, training=mode) for mode in (True, False)]

    @torch.no_grad()
    def is_alike_in(dtype: torch.dtype) -> bool:
        narrow = {name: value.to(dtype) for name, value in values.items()}
        result = _run(module, _varied(x, dtype), {}, parameters=narrow).result
        return _follows(result, _varied(runs[0].result, dtype))

    settings = tuple(dict(runs[0].settings + runs[1].settings).items())
    numbers = [value for _, value in settings if isinstance(value, float) and value > 0]
    usual = (torch.finfo(torch.float32).eps, 1e-5, 1e-6)
    for eps, centred, offset in itertools.product((*numbers, *usual), (False, True), (0, 1)):
        deviation = x - x.mean(-1, keepdim=True) if centred else x
        unit = deviation * (deviation.square().mean(-1, keepdim=True) + eps).rsqrt()
        expected = unit * (offset + values["weight"]) + values.get("bias", 0)
        if all(_agrees(run.result, expected, [x, *values.values()]) for run in runs):
            # Its eps may depend on its input's type.
            is_alike = all(map(is_alike_in, _NARROW_ROWS))
            return NormForm(centred, eps, offset, settings) if is_alike else None
    return None


@_probe.plain_modes()
def mlp_form(module: torch.nn.Module) -> MlpForm | None:
    """What a module computes from one argument, if that is an MLP."""
    projections = _projections(module)
    others = {name: child for name, child in module.named_children() if name not in projections}
    if len(projections) not in (2, 3) or not _is_block(module):
        return None
    if any(child._modules or child._parameters or child._buffers for child in others.values()):
        return None
    outputs = {name: _sample(n, seed) for seed, (name, (_, n)) in enumerate(projections.items(), 1)}
    x = _sample(next(iter(projections.values()))[0])
    runs, forms = [], set()
    for training in (True, False):
        # An activation may work in place.
        results = {name: output.clone() for name, output in outputs.items()}
        answers = {name: _always(result) for name, result in results.items()}
        runs.append(_run(module, x, answers, training=training))
        forms.add(_explain(runs[-1], x, outputs))
    form = forms.pop()

    @torch.no_grad()
    def is_alike_in(dtype: torch.dtype) -> bool:
        # Under autocast the projections' type is not the input's, and the result must keep it.
        narrow = {name: _always(_varied(output, dtype)) for name, output in outputs.items()}
        run, usual = _run(module, _varied(x, dtype).float(), narrow), runs[0]
        if [call.name for call in run.calls] != [call.name for call in usual.calls]:
            return False
        inner, result = (_varied(y, dtype) for y in (usual.calls[-1].inputs[0], usual.result))
        return _follows(run.result, result) and any(
            _follows(y, inner) for y in run.calls[-1].inputs
        )

    if form is None or forms or not all(map(is_alike_in, _NARROW_ROWS)):
        return None
    settings = tuple(dict(runs[0].settings + runs[1].settings).items())
    kept = tuple((name, type(child), _probe.settings_of(child)) for name, child in others.items())
    return MlpForm(*form, settings, kept)


def _explain(
    run: Run, x: torch.Tensor, outputs: dict[str, torch.Tensor]
) -> tuple[tuple[str, ...], str, str] | None:
    """The first projections, the activation and the last projection that explain a run."""
    names = [call.name for call in run.calls]
    if sorted(names) != sorted(outputs) or not all(c.is_simple and c.inputs for c in run.calls):
        return None
    *first, last = names
    if not all(call.takes(x) for call in run.calls[:-1]) or x._version:
        return None
    leaves = [x, *outputs.values()]
    if not _agrees(run.result, outputs[last], leaves):
        return None
    inner = run.calls[-1].inputs[0]
    for order in itertools.permutations(first):
        hidden = [outputs[name] for name in order]
        if len(hidden) == 1 and hidden[0].shape[-1] == 2 * inner.shape[-1]:
            hidden = list(hidden[0].chunk(2, dim=-1))
        if any(part.shape != inner.shape for part in hidden):
            return None
        for (gated, ungated), function in _ACTIVATIONS.items():
            name, up = (gated, hidden[1]) if hidden[1:] else (ungated, 1)
            if name and _agrees(inner, function(hidden[0]) * up, leaves):
                return order, name, last
    return None


@_probe.plain_modes()
def shared_input(module: torch.nn.Module) -> tuple[str, ...]:
    """The projections that a module applies to its own input, as attention does q, k and v.

    Only the start of its code is seen, and only for some arguments. So check at each call that a
    projection does get that input.
    """
    projections = _projections(module)
    if not projections or not _is_block(module):
        return ()
    x = _sample(next(iter(projections.values()))[0])
    answers = {name: _first for name, child in module._modules.items() if child is not None}
    answers |= {name: functools.partial(_zeros, n) for name, (_, n) in projections.items()}
    calls = _probe.run(module, x, answers).calls
    shared = dict.fromkeys(call.name for call in calls if call.name in projections)
    # Another argument may be the states that cross-attention reads, or a mask on the input.
    _, *names = _probe.arguments_of(module)
    for name, other in itertools.product(names, (x.detach().clone(), torch.ones(x.shape[:-1]))):
        calls += _probe.run(module, x, answers, others={name: other}).calls
    strays = {call.name for call in calls if not (call.is_simple and call.takes(x))}
    return tuple(name for name in shared if name not in strays)


@_probe.plain_modes()
def norm_readers(module: torch.nn.Module, norms: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """For some of these children, the other children that get their result as it is.

    The module may use that result in other ways too. As for `shared_input`, check each call.
    """
    readers: dict[str, dict[str, None]] = {}
    for results, calls in _runs_around(module, norms):
        for (name, result), call in itertools.product(results.items(), calls):
            if call.takes(result):
                readers.setdefault(name, {})[call.name] = None
    return {name: tuple(found) for name, found in readers.items()}


@_probe.plain_modes()
def overwritten_inputs(module: torch.nn.Module, norms: Sequence[str]) -> set[str]:
    """Those of these children whose input the module then writes, as `x += f(norm(x))` does."""
    calls = [call for _, own in _runs_around(module, norms) for call in own]
    return {call.name for call in calls if call.name in norms and call.is_overwritten()}


def _runs_around(
    module: torch.nn.Module, norms: Sequence[str]
) -> Iterator[tuple[dict[str, torch.Tensor], list[Call]]]:
    """For each try at running a module: what these children gave, and the calls of all."""
    if not norms or not _is_block(module):
        return
    width = module.get_submodule(norms[0]).get_parameter("weight").shape[0]
    # Attention gives a tensor, or a tuple of some length.
    for extra in (1, 0, 2):
        # Unlike a leaf, a clone can be changed in place.
        results = {name: _sample(width).clone() for name in norms}
        answers = {name: _always(result) for name, result in results.items()}
        for name, child in module.named_children():
            is_attention = extra and len(_projections(child)) > 1 and _takes_a_mask(child)
            answers.setdefault(name, functools.partial(_fresh, extra if is_attention else 0))
        run = _probe.run(module, _sample(width).clone(), answers)
        yield results, run.calls
        if run.result is not None:
            return


def _is_block(module: torch.nn.Module) -> bool:
    """Whether it has code of its own, and is less than a whole model."""
    cls = type(module)
    # The `forward` that torch.fx generates is in no module.
    is_pytorchs = (cls.forward.__module__ or "torch.fx").startswith("torch.")
    return not (is_pytorchs or hasattr(cls, "from_pretrained")) and bool(
        _probe.arguments_of(module)
    )


def _takes_a_mask(module: torch.nn.Module) -> bool:
    return any("mask" in name for name in _probe.arguments_of(module))


def _projections(module: torch.nn.Module) -> dict[str, tuple[int, int]]:
    """The widths of the input and the output, for each child that is a Linear or wraps one."""
    widths = {}
    for name, child in module.named_children():
        pair: Any = getattr(child, "in_features", None), getattr(child, "out_features", None)
        if all(isinstance(width, int) and width > 0 for width in pair):
            widths[name] = pair
    return widths


def _sample(width: int, seed: int = 0) -> torch.Tensor:
    """Rows of every magnitude, whose means are not zero."""
    magnitudes = torch.tensor(_MAGNITUDES, dtype=torch.float32)[..., None]
    shape, generator = (*magnitudes.shape[:-1], width), torch.Generator().manual_seed(seed)
    noise = torch.randn(shape, generator=generator, dtype=torch.float32)
    return ((noise + 0.5) * magnitudes).requires_grad_()


def _varied(sample: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Its rows in a narrow type and under other axes, followed by a row of NaNs."""
    rows = sample.flatten(0, -2)[_NARROW_ROWS[dtype]]
    return functional.pad(rows, (0, 0, 0, 1), value=torch.nan)[None, None].to(dtype)


def _agrees(actual: Any, expected: torch.Tensor, leaves: Sequence[torch.Tensor]) -> bool:
    """In value and in gradient, since a module may detach a part of what it computes."""
    if not isinstance(actual, torch.Tensor) or not actual.requires_grad or actual.is_meta:
        return False
    if actual.shape != expected.shape or not _is_close(actual, expected):
        return False
    # It is large, to show any clipping.
    d = _sample(expected.shape[-1], seed=9).detach().sign() * 2**16
    options: Any = {"retain_graph": True, "materialize_grads": True}
    gradients = [torch.autograd.grad(each, leaves, d, **options) for each in (actual, expected)]
    return all(map(_is_close, *gradients))


def _follows(actual: Any, expected: torch.Tensor) -> bool:
    """Whether a result agrees with a varied sample, in its NaNs too."""
    if not isinstance(actual, torch.Tensor) or actual.is_meta or actual.shape != expected.shape:
        return False
    keeps_nans = bool(actual[..., -1, :].isnan().all())
    return keeps_nans and _is_close(actual[..., :-1, :], expected[..., :-1, :], _NARROW_TOLERANCE)


def _is_close(actual: torch.Tensor, expected: torch.Tensor, tolerance: float = _TOLERANCE) -> bool:
    bound = tolerance * expected.abs().amax(-1, keepdim=True)
    return actual.dtype == expected.dtype and bool(((actual - expected).abs() <= bound).all())


# What stands in for a child.


def _always(result: torch.Tensor) -> Callable[..., torch.Tensor]:
    return lambda *_: result


def _first(x: torch.Tensor, *_: torch.Tensor) -> torch.Tensor:
    return x.clone()


def _zeros(width: int, x: torch.Tensor, *_: torch.Tensor) -> torch.Tensor:
    return x.new_zeros(*x.shape[:-1], width)


def _fresh(extra: int, *tensors: torch.Tensor) -> Any:
    return (_first(*tensors), *[None] * extra) if extra else _first(*tensors)
