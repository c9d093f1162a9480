"""Makes a failing program smaller while it still fails."""

from dataclasses import replace

from language.generator import tidy
from language.program import sides
from language.syntax import SpecError


def _without_definition(program, number):
    """Also drops the definitions that read it, but not the other parts of its output."""
    gone, kept = set(), []
    for at, definition in enumerate(program.definitions):
        defined, used = sides(definition)
        if at == number or gone & used:
            gone |= defined - {"_"}
        else:
            kept.append(definition)
    return replace(program, definitions=tuple(kept))


def _smaller(program):
    if program.stages:
        yield replace(program, stages=program.stages[:-1])
    for setting in program.settings:
        yield replace(program, settings=tuple(each for each in program.settings if each != setting))
    for number in reversed(range(len(program.definitions))):
        yield _without_definition(program, number)
    for condition in program.conditions:
        others = tuple(each for each in program.conditions if each != condition)
        yield replace(program, conditions=others)


def shrink(program, outcome, attempt):
    """Gives the smaller program and its outcome. `attempt` gives the outcome of any program."""
    for candidate in _smaller(program):
        try:
            candidate = tidy(candidate)
        except SpecError:
            continue
        if candidate.definitions and (found := attempt(candidate)).verdict == outcome.verdict:
            return shrink(candidate, found, attempt)
    return program, outcome
