"""The names and shapes that a model's tensors have on the Hub, by transformers' own rules."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    Concatenate,
    MergeModulelist,
    PrefixChange,
    Transpose,
    WeightConverter,
    revert_weight_conversion,
)

from octile.integrations._kinds import Kind, is_transposed, kind_of
from octile.integrations._wrappers import plain_name

_Tensors = dict[str, torch.Tensor]


def hub_form(model: Any) -> Callable[[_Tensors], _Tensors]:
    """A function that renames, splits and joins tensors as `save_pretrained` does for a new model.

    It does not depend on how the model was loaded, so experts come apart wherever the family lets
    them, and only then can transformers dequantise them.
    """
    rules = []
    for rule in get_model_conversion_mapping(model, add_legacy=False):
        # A transposition that goes by the shape never applies to a weight, and would to its scale.
        is_idle = all(getattr(x, "check_dims", False) for x in getattr(rule, "operations", [None]))
        if not (is_idle or isinstance(rule, PrefixChange)):
            rule.scope_prefix = rule.scope_prefix and plain_name(rule.scope_prefix)
            rules.append(rule)
    stand_in = copy.copy(model)
    stand_in._weight_conversions = rules
    return functools.partial(revert_weight_conversion, stand_in)


def converters_for_separate_experts(model: Any) -> list[Any]:
    """Quantisers store each expert apart, even where the family's own checkpoints stack them."""
    for module in model.modules():
        kind = kind_of(module)
        if kind in (Kind.EXPERTS, Kind.SLAB_EXPERTS) and getattr(module, "is_concatenated", True):
            assert isinstance(kind, Kind)
            last = [Transpose(1, 2)] if is_transposed(module, kind) else []
            gate, up, down = (rf"\.experts.*.{name}_proj.weight" for name in ("gate", "up", "down"))
            join = [MergeModulelist(0), Concatenate(1), *last]
            return [
                WeightConverter([gate, up], r"\.experts.gate_up_proj", join),
                WeightConverter(down, r"\.experts.down_proj", [MergeModulelist(0), *last]),
            ]
    return []
