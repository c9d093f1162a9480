"""DeepGEMM's recipes, as the scale blocks of two operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from octile.ops._tensor import Block, check_block

Recipe: TypeAlias = Sequence[int] | None

DEFAULT_BLOCKS = ((1, 128), (128, 128))


def blocks(recipe: Recipe, recipe_a: Recipe, recipe_b: Recipe) -> tuple[Block, Block]:
    """The scale blocks of both operands."""
    if recipe_a is None and recipe_b is None:
        if recipe is None:
            return DEFAULT_BLOCKS
        if not isinstance(recipe, tuple | list) or len(recipe) != 3:
            raise ValueError(f"recipe is {recipe}; expected a block's extents along M, N and K")
        m, n, k = recipe
        left = check_block("recipe's block of a", (m, k))
        return left, check_block("recipe's block of b", (n, k))
    if recipe is not None or recipe_a is None or recipe_b is None:
        raise ValueError(
            f"recipe, recipe_a and recipe_b are {recipe}, {recipe_a} and {recipe_b}; expected "
            "either the first or both of the others"
        )
    return check_block("recipe_a", recipe_a), check_block("recipe_b", recipe_b)
