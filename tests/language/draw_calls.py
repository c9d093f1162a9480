"""Draws callees, the calls and pipelines that use them, and the settings of a whole kernel.

A callee is drawn as any kernel is. So it has conditions of its own, and its tensors, temporaries,
indices and sizes take their names from the same few that its caller has.
"""

import re

from language.draft import Known
from language.formats import FP8, WHOLE
from language.program import Callee, shuffled_names, words
from language.syntax import SpecError

_PLAIN_FORMATS = ["f32", "f32", "bf16", "f16"]

# For each parameter: the text that it may take the place of, a wrong default, and other values.
_PARAMETERS = {
    "block": (r"(?<=[\w)\]]/)4\b|(?<=% )4\b", "8", []),
    "wide": (r"(?<=\w/)128\b", "256", []),
    "format": (r"\bbf16\b", "e5m2", ["f16"]),
    "act": (r"\babs(?=\()", "floor", ["relu", "bf16"]),
    "pair": (r"\blarger(?=\()", "min", ["max"]),
    "half": (r"(?<![\w.])0\.5\b", "3", ["-2", "K", "K + 1"]),
}


def with_settings(name, settings):
    return f"{name}<{', '.join(settings)}>" if settings else name


def result(draft, axes, format, is_readable=True):
    """The name of an output or a temporary that takes a callee's result."""
    if is_readable and format not in WHOLE and draft.chance(0.6):
        name = draft.temporary(axes)
    else:
        if format not in WHOLE and draft.chance(0.3):
            format = draft.pick(_PLAIN_FORMATS)
        name = draft.output(axes, format)
    if is_readable:
        draft.defined.append(Known(name, axes, format))
    return name


def _callee(draft, offered, is_stage):
    """Its name, its Draft, the caller's tensor for some inputs, and the settings that it needs."""
    file = f"steps{draft.number}_{len(draft.callees)}.oct" if draft.chance(0.3) else None
    inner, given = draft.for_callee(shares_file=file is None), {}
    for known in draft.some(offered, 2):
        # An argument keeps its own type, whatever the callee declares.
        format = known.format if known.format in FP8 + WHOLE else draft.pick(_PLAIN_FORMATS)
        formal = inner.declare(inner.inputs, "x", format, known.axes, 0)
        inner.defined.append(known._replace(name=formal))
        given[formal] = known.name
    program = inner.draw_kernel(draft.pick([1, 1, 2, 2, 3]))
    parameters, settings = {}, []
    for name, (pattern, wrong, others) in _PARAMETERS.items():
        found = re.search(pattern, "\n".join(program.definitions + inner.signature(program)))
        if found and draft.chance(0.5):
            # A kernel must be valid under its defaults, so blocks must suit its own callees.
            has_calls = any("[" not in each.partition("=")[0] for each in program.definitions)
            is_pinned = name == "pair" or (name in ("block", "wide") and has_calls)
            is_set = draft.chance(0.7) and not is_pinned
            parameters[name] = wrong if is_set else found[0], pattern
            if is_set or draft.chance(0.3):
                is_free = name != "format" or not is_stage
                values = [found[0]] * (name != "pair") + others * is_free
                settings.append(f"{name} = {draft.pick(values)}")
    # A pipeline joins sizes by name, so a stage keeps its names.
    size_names = {} if is_stage else shuffled_names(draft.random, draft.sizes)
    name = f"step{inner.number}"
    draft.callees[name] = Callee(program, file, size_names, parameters)
    return name, inner, given, settings


def _is_added(program, name):
    return any(
        re.match(rf"[\w, ]*\b{name}\b[^=]*\+=", statement) for statement in program.definitions
    )


def _told(axes):
    return {axis.size for axis in axes if axis.block == 1 and not axis.extra}


def call(draft):
    offered = [each for each in draft.defined[-3:] + draft.given[-1:] if not each.form]
    name, inner, given, settings = _callee(draft, offered, is_stage=False)
    program, arguments, told = draft.callees[name].program, [], set()
    for formal in program.input_names:
        if formal[0] in "xsw" and draft.chance(0.05):
            arguments.append(draft.pick(["2", "1"]))
            continue
        arguments.append(given.get(formal) or draft.adopt(inner, formal))
        told |= _told(inner.declared[formal].axes)
    outputs = program.output_names
    adds = any(_is_added(program, each) for each in outputs) or draft.chance(0.05)
    readable = {each.name for each in inner.defined if not each.form}
    results = []
    for formal in outputs:
        _, format, axes, _ = inner.declared[formal]
        if adds:
            format = "i32" if format in WHOLE else draft.pick(_PLAIN_FORMATS)
            results.append(draft.output(axes, format, adds=True))
        elif formal != outputs[-1] and draft.chance(0.25):
            results.append("_")
        else:
            results.append(result(draft, axes, format, formal in readable))
        if results[-1] in draft.outputs:
            told |= _told(axes)
    untold = sorted(words(*inner.signature(program)) & draft.sizes.keys() - told)
    callee = with_settings(name, settings + [f"{name}_{size} = {size}" for size in untold])
    operator = "+=" if adds else "="
    draft.definitions.append(f"{', '.join(results)} {operator} {callee}({', '.join(arguments)})")


def stage(draft):
    """A further stage, which takes some of the outputs so far, and renames all its tensors."""
    added = [each.name for each in draft.defined if _is_added(draft, each.name)]
    offered = [
        each
        for each in draft.defined
        if each.name in draft.outputs and not each.form and each.name not in added
    ]
    if not offered:
        return
    name, inner, given, settings = _callee(draft, offered, is_stage=True)
    program = draft.callees[name].program
    if not given.keys() & set(program.input_names):
        raise SpecError("the stage takes nothing from the others")
    for formal in program.input_names + program.output_names:
        if (actual := given.get(formal) or draft.adopt(inner, formal)) != formal:
            settings.append(f"{formal} = {actual}")
    draft.stages.append(with_settings(name, settings))


def draw_settings(draft):
    """Changes what the kernel declares about a few of its tensors."""
    names = [name for name in draft.declared if name[0] in "xys"]
    for name in draft.some(names, 3):
        _, format, axes, _ = draft.declared[name]
        if format not in _PLAIN_FORMATS:
            continue
        forms = {f"{name} = {draft.pick(_PLAIN_FORMATS)}": 2, f"{name} = 2": 1}
        if len(axes) > 1 and axes[0].is_plain:
            forms[f"{name}.major = {axes[0]}"] = 1
        if name in draft.outputs and not _is_added(draft, name):
            forms |= {f"{name} = none": 3, f"{name}.accumulate = 1": 2}
        draft.settings.append(draft.pick(forms))
