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
    WeightRenaming,
    rename_source_key,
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
    stand_in = copy.copy(model)
    stand_in._weight_conversions = _rules(model)
    return functools.partial(revert_weight_conversion, stand_in)


def dequantizes(model: Any) -> Callable[[str], bool]:
    """A function that says whether transformers finds the scale of a matrix by this name."""
    rules = _rules(model)
    renamings = [rule for rule in rules if isinstance(rule, WeightRenaming)]
    # A converter collects scales only where its own patterns name the weights.
    blind = [
        rule
        for rule in rules
        if isinstance(rule, WeightConverter)
        and not all(pattern.endswith(".weight") for pattern in rule._original_source_patterns)
    ]

    def finds_scale(name: str) -> bool:
        # A module whose name ends in "weight" is taken for the weight itself.
        is_weight = name.endswith(".weight") and "weight." not in name
        return is_weight and rename_source_key(name, renamings, blind)[1] is None

    return finds_scale


def _rules(model: Any) -> list[Any]:
    rules = []
    for rule in get_model_conversion_mapping(model, add_legacy=False):
        # A transposition that goes by the shape never applies to a weight, and would to its scale.
        is_idle = all(getattr(x, "check_dims", False) for x in getattr(rule, "operations", [None]))
        if not (is_idle or isinstance(rule, PrefixChange)):
            rule.scope_prefix = rule.scope_prefix and plain_name(rule.scope_prefix)
            rules.append(rule)
    return rules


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
