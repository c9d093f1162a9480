"""Draws matmuls: scaled, strided, chained, at loaded offsets, and in each experts' layout."""

from language import draw_conditions
from language.draft import Axis, Use, element
from language.draw_definitions import assign
from language.draw_expressions import Writer
from language.formats import FP8
from language.program import rename

# TMA moves rows in pieces of this many bytes.
_PIECE = 16


def _layout(draft, writer, rows, depth):
    """Adds a `where`. Gives the layout, the index that it limits, and that index's expert."""
    layout = draft.pick(["masked", "ragged", "ragged", "padded", "grouped"])
    member = Use(draft.unused_name(()), depth if layout == "grouped" else rows)
    draft.conditioned[member.name] = member.axis
    writer.take(member)
    if layout == "masked":
        owner = draw_conditions.index(draft, draw_conditions.EXPERTS, [member])
        draft.conditions.append(draw_conditions.count(draft, member, [owner]))
    else:
        if layout == "padded":
            draft.conditions.append(draw_conditions.equality(draft, member, block=128))
        else:
            multiple = 128 if layout == "grouped" else 1
            draft.conditions.append(draw_conditions.ranges(draft, member, multiple))
        name, _ = draft.owners[-1]
        owner = Use(name, draft.conditioned[name])
    return layout, member, writer.take(owner)


def _offset(draft, use, multiple):
    reach = draft.length(use.axis) // multiple + 2
    values = draft.between([], -2 if draft.chance(0.3) else 0, reach) * multiple
    return f"{draft.whole_scalar('off', values, multiple)} + {use}"


def operand_factors(draft, stack, row, depth, block, earlier=None, may_shift=True, format=None):
    """An operand and its scale. `stack` has the subscripts ahead of the row, by their axes."""
    axes, subscripts = [*stack, row.axis, depth.axis], [*stack.values(), row, depth]
    is_shifted = may_shift and draft.chance(0.2)
    if is_shifted and (block or draft.chance(0.6)):
        subscripts[-2] = _offset(draft, row, 1)
    elif is_shifted:
        subscripts[-1] = _offset(draft, depth, _PIECE)
    elif may_shift and not earlier and row.can_split and draft.chance(0.15):
        # Its rows lie a constant apart. A scale in blocks has a row for each row of the operand.
        stride, first = draft.pick([(2, 0), (2, 1), (3, 1), (4, 3)])
        axes[-2], is_shifted = row.axis._replace(times=stride), True
        subscripts[-2] = f"{stride} * {row} + {first}" if first else f"{stride} * {row}"
    factors = [element(earlier.name if earlier else draft.operand(axes, format), subscripts)]
    if block:
        across = draft.pick([1, 1, 128]) if row.axis.block == 1 and not is_shifted else 1
        axes[-2:] = axes[-2]._replace(block=across), depth._replace(block=block).fits
        subscripts[-1] = depth._replace(block=block)
        if across > 1:
            subscripts[-2] = row._replace(block=across)
        factors.append(element(draft.scale(axes), subscripts))
    elif draft.chance(0.2):
        factors.append(element(draft.scale([row.axis]), [row]))
    return factors, is_shifted


def _dequantised(draft, factors, row, depth):
    """A read of a temporary that holds the product, and that calls its indices something else."""
    first = draft.unused_name(())
    names = {row.name: first, depth.name: draft.unused_name([first])}
    name = draft.temporary([row.axis, depth.axis])
    read = element(name, [row, depth])
    draft.definitions.append(rename(f"{read} = {' * '.join(factors)}", names))
    return read


def matmul(draft):
    writer = Writer(draft)
    chainable = [
        known
        for known in draft.defined
        if known.format in FP8
        and known.form is None
        and [axis.is_plain for axis in known.axes] == [True, True]
    ]
    earlier = draft.pick(chainable) if chainable and draft.chance(0.85) else None
    rows, depth = earlier.axes if earlier else (draft.pick(draft.axes), Axis("K"))
    layout = member = owner = None
    if not earlier and len(draft.conditioned) < 3 and draft.chance(0.3):
        layout, member, owner = _layout(draft, writer, rows, depth)
    # The tensor cores take few conditions, so a matmul mostly keeps clear of the others.
    avoid = () if draft.chance(0.25) else tuple(draft.conditioned)
    m = member if layout not in (None, "grouped") else writer.index(rows, avoid)
    k = member if layout == "grouped" else writer.index(depth, avoid)
    n = writer.index(draft.pick(draft.axes), avoid)

    a_stack = {owner.axis: owner} if layout == "masked" else {}
    b_stack = {owner.axis: owner} if layout not in (None, "grouped") else {}
    if layout is None and draft.chance(0.1):
        experts = draw_conditions.EXPERTS
        keys = [m._replace(block=128)] if m.can_split and draft.chance(0.5) else []
        b_stack = {experts: element(draft.positions([key.fits for key in keys], experts), keys)}
    block = draft.pick({0: 5, 128: 4, 32: 1, 64: 0.5})
    wide = draft.pick(["bf16", "f16"])
    of_a, of_b = draft.pick({(None, None): 6, (wide, wide): 2, (wide, None): 2, (None, wide): 0.5})
    a, a_is_shifted = operand_factors(draft, a_stack, m, k, block, earlier, format=of_a)
    b, b_is_shifted = operand_factors(draft, b_stack, n, k, block, None, not a_is_shifted, of_b)
    if of_a and not (earlier or a_is_shifted) and draft.chance(0.4):
        a[0] = f"{draft.pick([wide, 'e4m3'])}({a[0]} * 1.5)"
    if block and not a_is_shifted and not a_stack and draft.chance(0.2):
        a = [_dequantised(draft, a, m, k)]
    factors = a + b
    if draft.chance(0.3):
        draft.random.shuffle(factors)
    left = [owner] if layout in ("masked", "grouped") else []
    left += [n, m] if draft.chance(0.15) else [m, n]
    # An index with an offset has yet to meet an axis, which the left-hand side may have to give.
    format = draft.pick({None: 5, "e4m3": 4, "e5m2": 0.5})
    if not (a_is_shifted or b_is_shifted):
        writer.anchored |= {use.name for use in left}
    value = f"sum({' * '.join(factors)})"
    if draft.chance(0.35):
        value = writer.combine(value, left, 0)
    assign(writer, left, value, format, may_add=format is None)


def quantised(draft):
    """An FP8 output for a later matmul to read."""
    writer = Writer(draft)
    left = [writer.index(draft.pick(draft.axes)), writer.index(Axis("K"))]
    assign(writer, left, writer.expression(left, 1), "e4m3", may_add=False)
