"""Draws a whole program from a seed."""

import math
import random
from dataclasses import replace

from language import draw_definitions, draw_matmuls
from language.draft import Axis, Draft
from language.draw_conditions import draw_conditions
from language.draw_expressions import FUNCTIONS
from language.extents import Extents
from language.program import words
from language.scopes import find_scopes, idle_comparisons
from language.syntax import SpecError, parse, reads

# The evaluator holds all the points of a definition at once.
MOST_POINTS = 600_000
MOST_TENSORS = 40

_MATMUL_KINDS = {
    draw_matmuls.matmul: 12,
    draw_matmuls.quantised: 1,
    draw_definitions.elementwise: 4,
    draw_definitions.reduction: 3,
    draw_definitions.scatter: 1,
}


def generate(seed):
    """A program to which the manual gives a meaning, as far as the evaluator can tell."""
    source = random.Random(seed)
    has_matmuls = source.random() < 0.2
    while True:
        try:
            return tidy(_draw(source, has_matmuls))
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
    draft = Draft(source, *_sizes(source, has_matmuls))
    if not has_matmuls or draft.chance(0.2):
        draw_conditions(draft)
    count = draft.pick({1: 1, 2: 5, 3: 5, 4: 2, 5: 1, 6: 0.3})
    for number in range(min(count, 4) if has_matmuls else count):
        if has_matmuls and number == 0 and draft.chance(0.7):
            draw_matmuls.matmul(draft)
        else:
            draft.pick(_MATMUL_KINDS if has_matmuls else draw_definitions.KINDS)(draft)
    return draft.finish(FUNCTIONS)


def tidy(program):
    """Drops the conditions that limit nothing. Raises a SpecError if the rest will not do."""
    (kernel,) = parse(program.text).values()
    scopes = find_scopes(kernel)
    if idle := set(idle_comparisons(kernel, scopes)):
        conditions = [each for each in program.conditions if not idle & _comparisons(each)]
        return tidy(replace(program, conditions=tuple(conditions)))
    if len(kernel.tensors) > MOST_TENSORS:
        raise SpecError("too many tensors")
    declared = words(program.text.partition("{")[0])
    if (words(program.text) & set(program.sizes)) - declared:
        raise SpecError("no shape declares a size")
    extents = Extents(kernel, scopes, program.sizes)
    for scope in scopes:
        _check_points(scope, extents)
    return program


def _comparisons(condition):
    return set(parse(f"kernel k() -> () {{ where {condition} }}")["k"].comparisons)


def _check_points(scope, extents):
    lengths = {name: extent.length for name, extent in extents.of[scope].items()}
    for combined in [set(), *(each.combined for each in scope.reductions.values())]:
        if math.prod(lengths[name] for name in scope.kept | combined) > MOST_POINTS:
            raise SpecError("too many points")
    for read in reads(scope.definition.value):
        for subscript, extent in zip(read.operands, extents.axes[read.tensor], strict=True):
            if reads(subscript) and extent is not None and extent.length == 0:
                raise SpecError("the manual does not say what clamping to an empty axis gives")
