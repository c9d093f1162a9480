"""Draws a whole program from a seed."""

import math
import random
from dataclasses import replace

from language import (
    draw_calls,
    draw_definitions,
    draw_layers,
    draw_matmuls,
    draw_parts,
    draw_routing,
    draw_stock,
)
from language.compose import parse_kernel
from language.draft import Axis, Draft
from language.draw_conditions import draw_conditions
from language.draw_expressions import draw_functions
from language.evaluator import extents_of
from language.scopes import find_scopes, idle_comparisons
from language.syntax import SpecError, reads, sizes_in

# The evaluator holds all the points of a definition at once.
MOST_POINTS = 600_000
MOST_TENSORS = 40

_KINDS = draw_definitions.KINDS | draw_parts.KINDS | draw_routing.KINDS | draw_stock.KINDS
_FIRST_MATMUL_KINDS = {
    draw_matmuls.matmul: 12,
    draw_stock.dense: 1,
    draw_routing.experts: 2,
} | draw_layers.KINDS
_MATMUL_KINDS = {
    draw_matmuls.matmul: 10,
    draw_matmuls.quantised: 1,
    draw_definitions.elementwise: 4,
    draw_definitions.reduction: 3,
    draw_definitions.scatter: 1,
    draw_parts.concatenation: 0.5,
    draw_stock.recast: 1,
}


def generate(seed):
    """A program to which the manual gives a meaning, as far as the evaluator can tell."""
    source = random.Random(seed)
    has_matmuls = source.random() < 0.25
    while True:
        try:
            return _draw(source, has_matmuls)
        except SpecError:
            continue


def _sizes(source, has_matmuls):
    # With fewer sizes more shapes are square, and an index that is mixed up still fits.
    names = source.choice([["K"], ["K", "M"], ["K", "M"], ["K", "M", "N"]])
    sizes = {name: source.choice([1, 2, 3, 4, 4, 5, 6, 7, 8, 9]) for name in names}
    if has_matmuls:
        sizes["K"] = source.choice([5, 16, 16, 32, 40, 48])
    if source.random() < (0.5 if has_matmuls else 0.2):
        sizes[source.choice(names)] = source.choice([17, 33, 65, 128, 129, 130, 144, 200, 257])
    elif source.random() < 0.03:
        sizes[source.choice(names)] = 0
    return sizes | {"E": source.randint(1, 4)}, [Axis(name) for name in names]


def _draw(source, has_matmuls):
    def draw_kernel(draft, count):
        if draft.functions is None:
            draft.functions = draw_functions(draft) | draw_stock.IMPORTS
        if not has_matmuls or draft.chance(0.2):
            draw_conditions(draft)
        for number in range(count):
            if draft.chance(0.07 if draft.depth < 2 else 0):
                draw_calls.call(draft)
            elif has_matmuls and number == 0 and draft.chance(0.4 if draft.depth else 0.8):
                draft.pick(_FIRST_MATMUL_KINDS)(draft)
            else:
                draft.pick(_MATMUL_KINDS if has_matmuls else _KINDS)(draft)
        if draft.depth == 0 and draft.chance(0.1):
            draw_calls.stage(draft)
        if draft.depth == 0 and draft.chance(0.12):
            draw_calls.draw_settings(draft)
        return tidy(draft.finish(draw_stock.FILES))

    draft = Draft(source, *_sizes(source, has_matmuls), draw_kernel)
    count = draft.pick({1: 1.5, 2: 5, 3: 4, 4: 1.5, 5: 0.7, 6: 0.2})
    return draft.draw_kernel(min(count, 3) if has_matmuls else count)


def tidy(program):
    """Drops the conditions that limit nothing. Raises a SpecError if the rest will not do."""
    is_plain = not program.settings and not program.stages
    body = (program if is_plain else replace(program, settings=(), stages=())).kernel
    if idle := set(idle_comparisons(body, find_scopes(body))):
        conditions = [each for each in program.conditions if not idle & _comparisons(each, body)]
        return tidy(replace(program, conditions=tuple(conditions)))
    for kernel in [body] if is_plain else [body, program.kernel]:
        if len(kernel.tensors) > MOST_TENSORS:
            raise SpecError("too many tensors")
        if not any(tensor.is_output for tensor in kernel.tensors.values()):
            raise SpecError("no output is left")
        _check(extents_of(kernel, program.sizes))
    return program


def _comparisons(condition, kernel):
    scalars = ", ".join(f"{name}: f32" for name, each in kernel.tensors.items() if each.by_value)
    return set(parse_kernel(f"kernel k({scalars}) -> () {{ where {condition} }}", "k").comparisons)


def _check(extents):
    kernel = extents.kernel
    nodes = [node for each in kernel.definitions for node in (each.left, each.value)]
    if not sizes_in(*nodes, *kernel.comparisons) <= extents.sizes.keys():
        raise SpecError("no shape declares a size")
    for step in extents.steps:
        if isinstance(step, tuple):
            _check(step[1])
        else:
            _check_points(step, extents)


def _check_points(scope, extents):
    lengths = {name: extent.length for name, extent in extents.of[scope].items()}
    for combined in [set(), *(each.combined for each in scope.reductions.values())]:
        if math.prod(lengths[name] for name in scope.kept | combined) > MOST_POINTS:
            raise SpecError("too many points")
    for read in reads(scope.definition.value):
        for subscript, extent in zip(read.operands, extents.axes[read.tensor], strict=True):
            if reads(subscript) and extent is not None and extent.length == 0:
                raise SpecError("the manual does not say what clamping to an empty axis gives")
