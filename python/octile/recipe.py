"""How training layers scale their FP8 tensors. docs/training.md compares the recipes."""

from octile.nn._recipe import BlockScaling, CurrentScaling, DelayedScaling, Recipe, RowwiseScaling

__all__ = ["BlockScaling", "CurrentScaling", "DelayedScaling", "Recipe", "RowwiseScaling"]
