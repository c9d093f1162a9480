"""Layers that train in FP8. docs/training.md is the manual."""

from octile.nn._cache import invalidate_weights, reuse_casts
from octile.nn._layers import MLP, GroupedLinear, GroupedMLP, Linear, NormLinear
from octile.nn._moe import MoE
from octile.nn._precompile import precompile

__all__ = [
    "MLP",
    "GroupedLinear",
    "GroupedMLP",
    "Linear",
    "MoE",
    "NormLinear",
    "invalidate_weights",
    "precompile",
    "reuse_casts",
]
