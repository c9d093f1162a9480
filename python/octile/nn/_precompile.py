"""Finds the kernels that a training step needs, by rehearsing each layer on meta tensors."""

from __future__ import annotations

import copy
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import torch

from octile._core._checks import check_integer, expect
from octile._core._devices import Device
from octile.nn._autograd import Parts, Weights, apply_layer
from octile.nn._cache import WeightCache
from octile.nn._casters import Caster, make_caster
from octile.nn._experts import ExpertParts, apply_experts
from octile.nn._fused import share
from octile.ops import _precompile

_Rehearsal: TypeAlias = Callable[[int, torch.dtype], list[torch.Tensor]]
"""From the rows and the type of an input, the outputs of a forward pass on meta tensors."""


def precompile(
    model: torch.nn.Module,
    tokens: int,
    *,
    expert_tokens: int | None = None,
    dtype: torch.dtype | None = None,
    device: Device = None,
    jobs: int | None = None,
    progress: bool = True,
) -> int:
    """Compiles the forward and backward kernels of a model's layers, and returns their number.

    Args:
        model: Ready to train, with any `main_grad` buffers in place.
        tokens: The rows in a layer's input.
        expert_tokens: The same for all of a layer's experts together, which with a router is
            `tokens` times its top-k. The default is `tokens`.
        dtype: The type of the layers' inputs: by default, that of their weights.
        device, jobs, progress: As for `octile.precompile`.
    """
    expect("model", model, (torch.nn.Module,))
    check_integer("tokens", tokens, 0)
    expert_tokens = tokens if expert_tokens is None else expert_tokens
    check_integer("expert_tokens", expert_tokens, 0)
    calls = []
    for weight, rehearse in _rehearsals(model, max(expert_tokens // max(tokens, 1), 1)):
        rows = expert_tokens if weight.dim() == 3 else tokens
        if device is None and not weight.is_meta:
            device = weight.device
        calls.append(functools.partial(_step, rehearse, rows, dtype or weight.dtype))
    return _precompile.precompile(calls, device=device, jobs=jobs, progress=progress)


def _rehearsals(
    module: Any, top_k: int, norm: Any = None
) -> Iterator[tuple[torch.Tensor, _Rehearsal]]:
    """Each with a weight of its layer. `norm` is a fused one whose result the module reads."""
    is_layer = callable(getattr(module, "parts", None))
    if is_layer and any(isinstance(x, Caster) for own in module.modules() for x in own.children()):
        # A layer that runs its matmuls one by one gives a list.
        parts = module.parts()
        if isinstance(parts, ExpertParts):
            yield parts.first.weight, functools.partial(_experts, parts, top_k)
            return
        for each in [parts] if isinstance(parts, Parts) else parts:
            yield each.first.weight, functools.partial(_layer, each, None)
        return

    # These are the modules that `convert` has fused.
    fused = module.fused_parts() if hasattr(module, "fused_parts") else None
    matmuls = [] if fused is None else fused.matmuls()
    if fused is not None:
        yield fused.first.weight, functools.partial(_layer, fused, norm)
    norms = [child for child in module.children() if hasattr(child, "fp8_readers")]
    for own in norms:
        # A norm inside attention may be one for each head.
        for heads in {1, *(each.weight.shape[0] // own.weight.shape[0] for each in matmuls)}:
            yield own.weight, functools.partial(_norm, own, heads)
    for name, child in module.named_children():
        if not any(getattr(child, "fp8", None) is each.caster for each in matmuls):
            yield from _rehearsals(
                child, top_k, next((n for n in norms if name in n.fp8_readers), None)
            )


def _hollow(parameter: torch.Tensor) -> torch.nn.Parameter:
    data = torch.empty(parameter.shape, dtype=parameter.dtype, device="meta")
    hollow: Any = torch.nn.Parameter(data, parameter.requires_grad)
    if (buffer := getattr(parameter, "main_grad", None)) is not None:
        hollow.main_grad = data.to(buffer.dtype)
    if parameter.is_leaf and hasattr(parameter, "grad_dtype"):
        hollow.grad_dtype = parameter.grad_dtype
    return hollow  # type: ignore[no-any-return]


class _RehearsalCache(WeightCache):
    """Makes a layer cast its weight as it does under `reuse_casts`, or as it does outside."""

    def __init__(self, is_open: bool) -> None:
        super().__init__()
        self._is_open = is_open

    def admits(self, weight: torch.Tensor, *others: torch.Tensor) -> bool:
        return self._is_open


def _hollow_weights(weights: Weights, reuses: bool) -> Weights:
    weight, bias, caster = weights
    hollow_bias = None if bias is None else _hollow(bias)
    hollow_caster = make_caster(caster.recipe, "meta")
    hollow_caster.cache = _RehearsalCache(reuses)
    return Weights(_hollow(weight), hollow_bias, hollow_caster)


def _hollow_norm(norm: Any) -> Any:
    return copy.deepcopy(norm, {id(p): _hollow(p) for p in norm.parameters()})


def _step(rehearse: _Rehearsal, rows: int, dtype: torch.dtype) -> None:
    # The kernels are recorded on this thread.
    with torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):
        outputs = rehearse(rows, dtype)
        torch.autograd.backward(outputs, [torch.empty_like(y) for y in outputs])


def _input(rows: int, features: int, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(rows, features, dtype=dtype, device="meta", requires_grad=True)


def _norm(norm: Any, heads: int, rows: int, dtype: torch.dtype) -> list[torch.Tensor]:
    x = _input(heads * rows, norm.weight.shape[0], dtype)
    return [type(norm).forward(_hollow_norm(norm), x)]


def _layer(parts: Parts, before: Any, rows: int, dtype: torch.dtype) -> list[torch.Tensor]:
    return [y for reuses in (False, True) for y in _call(parts, before, rows, dtype, reuses)]


def _call(
    parts: Parts, before: Any, rows: int, dtype: torch.dtype, reuses: bool
) -> list[torch.Tensor]:
    first, second, activation, norm, beside = parts
    hollow = Parts(
        _hollow_weights(first, reuses),
        second and _hollow_weights(second, reuses),
        activation,
        None if norm is None else _hollow_norm(norm),
        tuple(_hollow_weights(each, reuses) for each in beside),
    )
    *experts, _, features = first.weight.shape
    x = _input(rows, features, dtype) if before is None else _norm(before, 1, rows, dtype)[0]
    if beside and not second:
        x = share(hollow.matmuls(), x, reads_norm=True)
        return [apply_layer(Parts(each), x) for each in hollow.matmuls()]
    counts = x.new_empty(experts, dtype=torch.int32) if experts else None
    return [apply_layer(hollow, x, counts, reads_norm=True)]


def _experts(parts: ExpertParts, top_k: int, rows: int, dtype: torch.dtype) -> list[torch.Tensor]:
    x = _input(rows // top_k if parts.is_routed else rows, parts.features(), dtype)
    if parts.is_routed:
        choices = x.new_empty(len(x), top_k, dtype=torch.int64)
        # Some routers leave their weights in FP32.
        shape, dtypes = choices.shape, {dtype, torch.float32}
    else:
        choices = x.new_empty(len(parts.first.weight), dtype=torch.int32)
        shape, dtypes = x.shape[:1], {torch.float32}
    outputs = []
    for reuses, each in itertools.product((False, True), dtypes):
        first, second = (_hollow_weights(weights, reuses) for weights in parts[:2])
        weights = x.new_empty(shape, dtype=each).requires_grad_()
        outputs.append(
            apply_experts(parts._replace(first=first, second=second), x, choices, weights)
        )
    return outputs
