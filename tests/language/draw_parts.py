"""Draws definitions in parts, and reads of a part of an axis."""

from language.draft import Axis, Known, Use, element
from language.draw_definitions import FORMATS, assign, pointwise
from language.draw_expressions import Writer


def _define_parts(draft, whole, parts):
    """Each part is (the axis of its index or None, its subscript's form, the block it reduces)."""
    others = [draft.pick(draft.axes) for _ in range(draft.pick([0, 1, 1]))]
    split = draft.random.randint(0, len(others))
    shape = (*others[:split], whole, *others[split:])
    is_temporary, format = draft.chance(0.55), draft.pick(FORMATS)
    name = draft.temporary(shape) if is_temporary else draft.output(shape, format)
    if draft.chance(0.2):
        parts = parts[::-1]
    for axis, form, block in parts:
        writer = Writer(draft)
        uses = [writer.index(each) for each in others]
        own = [writer.index(axis)._replace(block=block)] if axis else []
        left = [*uses[:split], form.format(*own), *uses[split:]]
        source = draft.pick(draft.defined) if draft.defined else None
        if block > 1:
            value = writer.reduction(uses + own, [], source)
        else:
            value = pointwise(writer, uses + own, source)
        if is_temporary or whole.extra or whole.plus:
            value = writer.anchoring(value, uses + own)
        draft.definitions.append(f"{element(name, left)} = {value}")
    if is_temporary or draft.chance(0.6):
        draft.defined.append(Known(name, shape, "f32" if is_temporary else format))


def equal_parts(draft):
    axis = draft.pick(draft.axes)
    forms = draft.pick([("{}", f"{axis} + {{}}"), ("2 * {}", "2 * {} + 1")])
    _define_parts(draft, axis._replace(times=2), [(axis, form, 1) for form in forms])


def unequal_axis(draft):
    """An axis such as K + M + K."""
    first, *rest = (draft.pick(draft.axes).size for _ in range(draft.pick([2, 2, 3])))
    return Axis(first, extra=tuple(rest))


def concatenation(draft):
    axis = unequal_axis(draft)
    _define_parts(draft, axis, [(Axis(size), form, 1) for size, form in axis.parts])


def one_more(draft):
    """A part of one element, ahead of the others or after them."""
    axis = draft.pick(draft.axes)
    block = draft.block(axis) if draft.chance(0.25) else 1
    single, rest = (axis.size, "{}") if block == 1 and draft.chance(0.5) else ("0", "1 + {}")
    _define_parts(
        draft, axis._replace(block=block, plus=1), [(None, single, 1), (axis, rest, block)]
    )


def slice_up(draft, source):
    """Gives most parts of the source's last axis an output each."""
    *others, whole = source.axes
    for size, form in [each for each in whole.parts if draft.chance(0.85)] or whole.parts:
        writer = Writer(draft)
        left = [writer.index(axis, draft.conditioned) for axis in (*others, Axis(size))]
        value = element(source.name, [*left[:-1], form.format(left[-1])])
        if draft.chance(0.35):
            value = writer.combine(value, left, 0)
        assign(writer, left, value, draft.pick(FORMATS))


def slices(draft):
    axes = (*draft.some(draft.axes, 1), unequal_axis(draft))
    earlier = [
        each for each in draft.defined if each.axes and each.axes[-1].extra and not each.form
    ]
    slice_up(draft, draft.pick(earlier) if earlier else Known(draft.real_input(axes), axes, "f32"))


def prefix(draft):
    """An index runs along unequal axes, which a `where` allows."""
    axis = draft.pick(draft.axes)
    use = Use(draft.unused_name(()), axis)
    draft.conditioned[use.name] = axis
    forms = {"{i} < {size}": 5, "{size} > {i}": 1, "{i} < 2": 2, "{i} <= {size} - 2": 1}
    draft.conditions.append(draft.pick(forms).format(i=use, size=axis))
    writer = Writer(draft)
    uses = [writer.take(use), *(writer.index(each) for each in draft.axes[: draft.pick([0, 1])])]
    longer = axis._replace(**draft.pick([{"plus": 3}, {"times": 2}]))
    value = element(draft.real_input([longer, *(each.axis for each in uses[1:])]), uses)
    value = f"{value} * {element(draft.real_input([axis]), [use])}"
    writer.anchored |= {each.name for each in uses}
    if draft.chance(0.3):
        assign(writer, uses[1:], f"sum({value})")
    else:
        assign(writer, uses, value, draft.pick(FORMATS))


def folding(draft):
    """An axis becomes pages, by its quotient and its remainder, or is read from pages."""
    writer, page = Writer(draft), draft.pick([2, 3, 4, 16])
    use = writer.index(draft.pick(draft.axes))
    kind = draft.pick({"read": 3, "write": 2, "scatter": 3})
    axes, place = [use.axis._replace(block=page), Axis(str(page))], str(use)
    if kind == "scatter" or (kind == "read" and draft.chance(0.5)):
        place = element(draft.positions([use.axis], use.axis), [writer.anchor(use)])
    subscripts = [f"{place}/{page}", f"{place} % {page}"]
    if kind == "read":
        assign(writer, [use], element(draft.real_input(axes), subscripts), draft.pick(FORMATS))
        return
    value = f"{element(draft.real_input([use.axis]), [use])} * {writer.leaf([use])}"
    format = draft.pick(FORMATS)
    name = draft.output(axes, format)
    draft.definitions.append(f"{element(name, subscripts)} = {value}")
    if draft.chance(0.4):
        draft.defined.append(Known(name, tuple(axes), format))


KINDS = {
    equal_parts: 1.2,
    concatenation: 1.2,
    one_more: 0.6,
    slices: 0.6,
    prefix: 0.6,
    folding: 0.7,
}
