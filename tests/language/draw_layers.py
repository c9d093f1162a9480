"""Draws a matmul together with what a model's layer does to its result."""

from language.draft import Axis, Known, element
from language.draw_definitions import FORMATS, assign
from language.draw_expressions import Writer
from language.draw_matmuls import operand_factors
from language.draw_parts import slice_up, unequal_axis

HEADS, DEPTH = Axis("E"), Axis("K")


def _indices(draft, axes):
    writer = Writer(draft)
    uses = [writer.index(axis, draft.conditioned) for axis in axes]
    writer.anchored |= {use.name for use in uses}
    return writer, uses


def _keep(draft, left, value):
    """Mostly a temporary, and now and then an output that is read after its rounding."""
    axes = tuple(use.fits for use in left)
    format = "f32" if draft.chance(0.8) else "bf16"
    name = draft.temporary(axes) if format == "f32" else draft.output(axes, format)
    draft.definitions.append(f"{element(name, left)} = {value}")
    draft.defined.append(Known(name, axes, format))
    return draft.defined[-1]


def _projection(draft, *columns):
    writer, (m, *heads, n, k) = _indices(draft, [draft.pick(draft.axes), *columns, DEPTH])
    block = draft.pick({0: 4, 128: 5, 32: 1})
    a, _ = operand_factors(draft, {}, m, k, block, may_shift=False)
    b, _ = operand_factors(draft, {h.axis: h for h in heads}, n, k, block, may_shift=False)
    value = f"sum({' * '.join(a + b)})"
    if draft.chance(0.25):
        value = f"{value} + {writer.new_input(draft.pick([[n], [m, *heads, n]]))}"
    return _keep(draft, [m, *heads, n], value)


def _normalised(draft, source):
    """Each row of the source, with the result of a reduction along it."""
    _, uses = _indices(draft, source.axes)
    forms = {"sum({0} * {0})": 3, "max(abs({0}))": 3, "min({0})": 1, "rsqrt(sum({0} * {0}) + 1)": 1}
    row = _keep(draft, uses[:-1], draft.pick(forms).format(element(source.name, uses)))
    _, uses = _indices(draft, source.axes)
    value = f"{element(source.name, uses)} {draft.pick('*-')} {element(row.name, uses[:-1])}"
    if draft.chance(0.4):
        value = f"({value}) * {element(draft.real_input(source.axes[-1:]), uses[-1:])}"
    return _keep(draft, uses, value)


def split_projection(draft):
    slice_up(draft, _projection(draft, unequal_axis(draft)))


def row_reduction(draft):
    result = _normalised(draft, _projection(draft, draft.pick([*draft.axes, Axis("128")])))
    if draft.chance(0.4):
        writer, (m, n) = _indices(draft, result.axes)
        left = [m, n._replace(block=draft.block(n.axis))]
        assign(writer, left, f"max(abs({element(result.name, [m, n])}))")


def rotation(draft):
    """Pairs of a head's elements turn, as in RoPE, often after a norm over the whole head."""
    half = draft.pick([Axis("8"), Axis("32"), Axis("64"), draft.pick(draft.axes)])
    heads = [HEADS] if draft.chance(0.7) else []
    source = _projection(draft, *heads, half._replace(times=2))
    if draft.chance(0.65):
        source = _normalised(draft, source)
    forms = draft.pick([("{}", f"{half} + {{}}"), ("2 * {}", "2 * {} + 1")])
    rows = source.axes[0]
    cosine, sine = (draft.real_input([rows, half]) for _ in range(2))
    position = draft.positions([rows], rows) if draft.chance(0.5) else None
    is_temporary, format = draft.chance(0.3), draft.pick(FORMATS)
    name = draft.temporary(source.axes) if is_temporary else draft.output(source.axes, format)
    for (own, other), sign in zip((forms, forms[::-1]), "-+", strict=True):
        _, (*outer, d) = _indices(draft, [*source.axes[:-1], half])
        angle = [element(position, outer[:1]) if position else outer[0], d]
        here, there = ([*outer, form.format(d)] for form in (own, other))
        draft.definitions.append(
            f"{element(name, here)} = {element(source.name, here)} * {element(cosine, angle)}"
            f" {sign} {element(source.name, there)} * {element(sine, angle)}"
        )
    draft.defined.append(Known(name, source.axes, "f32" if is_temporary else format))


def gated(draft):
    """Gate and up are the halves of one projection, or its even and odd columns."""
    half = draft.pick(draft.axes)
    source = _projection(draft, half._replace(times=2))
    writer, (m, n) = _indices(draft, [source.axes[0], half])
    forms = draft.pick([("{}", f"{half} + {{}}"), ("2 * {}", "2 * {} + 1")])
    gate, up = (element(source.name, [m, form.format(n)]) for form in forms)
    assign(writer, [m, n], f"{draft.pick({'relu': 3, 'silu': 1})}({gate}) * {up}")


def over_heads(draft):
    """One sum runs over heads and their depth."""
    depth = draft.pick([DEPTH, DEPTH, Axis("32"), Axis("128")])
    axes = [draft.pick(draft.axes), draft.pick(draft.axes), HEADS, depth]
    writer, (m, n, h, d) = _indices(draft, axes)
    factors = []
    for row in (m, n):
        uses = [h, row, d] if draft.chance(0.25) else [row, h, d]
        factors.append(element(draft.operand([use.axis for use in uses]), uses))
        keys = draft.pick([[], [row, h], [row, h], [h], [row, h, d._replace(block=32)]])
        if keys:
            factors.append(element(draft.scale([key.fits for key in keys]), keys))
    value = f"sum({' * '.join(factors)})"
    assign(writer, [m, n], writer.combine(value, [m, n], 0) if draft.chance(0.3) else value)


KINDS = {split_projection: 2, row_reduction: 1.5, rotation: 2, gated: 1, over_heads: 2}
