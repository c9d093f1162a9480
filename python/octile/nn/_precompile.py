"""Finds the kernels that a training step needs, by rehearsing each layer on meta tensors."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator
from typing import Any

import torch

from octile._core._checks import check_integer, expect
from octile._core._devices import Device
from octile.nn._autograd import Parts, Weights, apply_layer
from octile.nn._casters import Caster, make_caster
from octile.ops import _precompile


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
        expert_tokens: The same for all of a layer's experts together. The default is `tokens`.
        dtype: The type of the layers' inputs: by default, that of their weights.
        device, jobs, progress: As for `octile.precompile`.
    """
    expect("model", model, (torch.nn.Module,))
    check_integer("tokens", tokens, 0)
    expert_tokens = tokens if expert_tokens is None else expert_tokens
    check_integer("expert_tokens", expert_tokens, 0)
    calls = []
    for parts in _all_parts(model):
        weight = parts.first.weight
        rows = expert_tokens if weight.dim() == 3 else tokens
        if device is None and not weight.is_meta:
            device = weight.device
        calls.append(functools.partial(_rehearse, parts, rows, dtype or weight.dtype))
    return _precompile.precompile(calls, device=device, jobs=jobs, progress=progress)


def _all_parts(module: Any) -> Iterator[Parts]:
    is_layer = callable(getattr(module, "parts", None))
    if is_layer and any(isinstance(inner, Caster) for inner in module.modules()):
        # A layer that runs its matmuls one by one gives a list.
        parts = module.parts()
        yield from [parts] if isinstance(parts, Parts) else parts
    else:
        for child in module.children():
            yield from _all_parts(child)


def _hollow(parameter: torch.Tensor) -> torch.nn.Parameter:
    data = torch.empty(parameter.shape, dtype=parameter.dtype, device="meta")
    hollow: Any = torch.nn.Parameter(data, parameter.requires_grad)
    if (buffer := getattr(parameter, "main_grad", None)) is not None:
        hollow.main_grad = data.to(buffer.dtype)
    if parameter.is_leaf and hasattr(parameter, "grad_dtype"):
        hollow.grad_dtype = parameter.grad_dtype
    return hollow  # type: ignore[no-any-return]


def _hollow_weights(weights: Weights) -> Weights:
    weight, bias, caster = weights
    hollow_bias = None if bias is None else _hollow(bias)
    return Weights(_hollow(weight), hollow_bias, make_caster(caster.recipe, "meta"))


def _rehearse(parts: Parts, rows: int, dtype: torch.dtype) -> None:
    first, second, activation, norm = parts
    if norm is not None:
        norm = copy.deepcopy(norm, {id(p): _hollow(p) for p in norm.parameters()})
    hollow = Parts(_hollow_weights(first), second and _hollow_weights(second), activation, norm)
    *experts, _, features = first.weight.shape
    x = torch.empty(rows, features, dtype=dtype, device="meta", requires_grad=True)
    counts = x.new_empty(experts, dtype=torch.int32) if experts else None
    probs = x.new_empty(rows, dtype=torch.float32).requires_grad_() if experts and second else None
    # The kernels are recorded on this thread.
    with torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):
        y = apply_layer(hollow, x, counts, probs)
        y.backward(torch.empty_like(y))
