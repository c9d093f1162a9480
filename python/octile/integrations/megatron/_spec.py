"""Puts the FP8 layers into Megatron's layer specs."""

from __future__ import annotations

import copy
import dataclasses
import functools
from typing import Any

from megatron.core import tensor_parallel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.transformer.moe.experts import SequentialMLP
from megatron.core.transformer.spec_utils import ModuleSpec

from octile.integrations.megatron._experts import GroupedExperts, fused_activation
from octile.integrations.megatron._linear import ColumnParallelLinear, RowParallelLinear
from octile.nn._recipe import Recipe

# Latent attention accepts only Megatron's own classes for these.
_KEPT_FIELDS = ("linear_q_down_proj", "linear_kv_down_proj")


def get_gpt_layer_spec(
    *, recipe: Recipe | None = None, grouped_experts: bool = True, **options: Any
) -> Any:
    """`get_gpt_layer_local_spec(**options)`, with FP8 linears and experts."""
    return convert_spec(
        get_gpt_layer_local_spec(**options), recipe, grouped_experts=grouped_experts
    )


def convert_spec(spec: Any, recipe: Recipe | None = None, *, grouped_experts: bool = True) -> Any:
    """A copy of a layer's or a block's spec, with FP8 layers for Megatron's local ones.

    With `grouped_experts` off, each expert keeps its own matrices, as Muon needs.
    """
    convert = functools.partial(convert_spec, recipe=recipe, grouped_experts=grouped_experts)
    if spec is tensor_parallel.ColumnParallelLinear:
        return ModuleSpec(ColumnParallelLinear, {"recipe": recipe})
    if spec is tensor_parallel.RowParallelLinear:
        return ModuleSpec(RowParallelLinear, {"recipe": recipe})
    if isinstance(spec, functools.partial):
        keywords = {name: convert(value) for name, value in spec.keywords.items()}
        if spec.func is SequentialMLP and grouped_experts:
            return functools.partial(_build_experts, recipe=recipe, **keywords)
        return functools.partial(spec.func, *spec.args, **keywords)
    if isinstance(spec, list):
        return [convert(item) for item in spec]
    if isinstance(spec, ModuleSpec):
        inner = convert(spec.module)
        if isinstance(inner, ModuleSpec):
            return dataclasses.replace(spec, module=inner.module, params=spec.params | inner.params)
    if dataclasses.is_dataclass(spec) and not isinstance(spec, type):
        spec = copy.copy(spec)
        for field in dataclasses.fields(spec):
            if field.name not in _KEPT_FIELDS:
                object.__setattr__(spec, field.name, convert(getattr(spec, field.name)))
    return spec


def _build_experts(
    count: int, config: Any, *, submodules: Any, recipe: Recipe | None, **options: Any
) -> Any:
    """Experts that do not fuse run one after another, still in FP8."""
    if fused_activation(config) is None:
        return SequentialMLP(count, config, submodules, **options)
    return GroupedExperts(count, config, recipe=recipe, **options)
