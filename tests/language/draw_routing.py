"""Draws routing: counts, scans, sorts, scattered temporaries and computed ranges."""

from language import draw_conditions
from language.draft import Axis, Known, Use, element
from language.draw_conditions import EXPERTS
from language.draw_definitions import assign
from language.draw_expressions import Writer
from language.draw_matmuls import operand_factors


def _fresh(draft, axis, *others):
    """An index that no `where` has."""
    return Use(draft.unused_name([use.name for use in others]), axis)


def _conditioned(draft, axis, *others):
    use = _fresh(draft, axis, *others)
    draft.conditioned[use.name] = axis
    draft.tied.add(use.name)
    return use


def _writer(draft, *uses):
    writer = Writer(draft)
    for use in uses:
        writer.take(use)
    return writer


def _define_whole(draft, left, value, is_output=None):
    """Defines whole numbers, and gives their name."""
    axes = tuple(use.fits for use in left)
    if draft.chance(0.4) if is_output is None else is_output:
        name = draft.output(axes, draft.pick({"i32": 6, "i64": 1}))
    else:
        name = draft.temporary(axes, "i32")
    draft.definitions.append(f"{element(name, left)} = {value}")
    draft.defined.append(Known(name, axes, "i32"))
    return name


def _along(draft, use):
    """Whole numbers along an axis, as a template: an earlier definition's, or a new input's."""
    earlier = [
        known.name
        for known in draft.defined
        if known.axes == (use.axis,) and known.format == "i32" and known.form is None
    ]
    if earlier and draft.chance(0.6):
        return f"{draft.pick(earlier)}[{{}}]"
    return f"{draft.whole_input('i', [use.axis], draft.between([use.axis], -1, 4))}[{{}}]"


def whole_reduction(draft):
    writer = Writer(draft)
    uses = [writer.index(draft.pick(draft.axes)) for _ in range(draft.pick([1, 2, 2, 3]))]
    left = uses[: draft.random.randrange(len(uses))]
    axes = [use.axis for use in uses]
    whole = element(draft.whole_input("i", axes, draft.between(axes, -3, 8)), uses)
    real = element(draft.real_input(axes), uses)
    writer.anchored |= {use.name for use in uses}
    operand = draft.pick(
        [
            whole,
            f"{whole} + {writer.whole(uses)}",
            f"{real} > {writer.leaf(left)}",
            f"{whole} == {writer.whole(uses)} or {real} < 0",
            f"select({real} > 0, {uses[-1]}, -1)",
            f"ceil({whole} / 3)",
        ]
    )
    value = f"{draft.pick({'sum': 4, 'max': 2, 'min': 2})}({operand})"
    _define_whole(draft, left, draft.pick({"{}": 8, "{} / 2": 1, "{} > 1": 1}).format(value))


def _count_keys(draft, axes, bins, relation):
    """Counts the keys that compare so with each bin. Gives the names of keys and counts."""
    is_output = draft.chance(0.5)
    e = _fresh(draft, bins) if is_output else _conditioned(draft, bins)
    if not is_output:
        draft.conditions.append(f"{e} < {bins}")
    uses = []
    for axis in axes:
        uses.append(_fresh(draft, axis, e, *uses))
    keys = draft.positions(axes, Axis(bins.size))
    value = f"sum({relation.format(element(keys, uses), e)})"
    return keys, _define_whole(draft, [e], value, is_output)


def histogram(draft):
    axes = draft.some(draft.axes, 2)
    relation = draft.pick({"{} == {}": 4, "{} < {}": 2, "0 <= {} <= {}": 1})
    _count_keys(draft, axes, draft.pick([EXPERTS, *draft.axes]), relation)


def scan(draft):
    axis, uses_where = draft.pick([EXPERTS, *draft.axes]), draft.chance(0.4)
    make = _conditioned if uses_where else _fresh
    e = make(draft, axis)
    f = make(draft, axis, e)
    batch = [_fresh(draft, draft.pick(draft.axes), e, f)] if draft.chance(0.35) else []
    order = draft.pick(["{f} < {e}", "{f} <= {e}", "{f} > {e}", "{e} <= {f}", "{e} > {f}"])
    order, is_whole = order.format(e=e, f=f), draft.chance(0.65)
    axes = [use.axis for use in [*batch, f]]
    if not is_whole:
        term = element(draft.real_input(axes), [*batch, f])
    elif batch:
        term = element(draft.whole_input("i", axes, draft.between(axes, -3, 8)), [*batch, f])
    else:
        term = _along(draft, f).format(f)
    if uses_where:
        draft.conditions.append(order)
        value = f"{draft.pick({'sum': 5, 'max': 1, 'min': 1})}({term})"
    else:
        forms = ["sum(select({0}, {1}, 0))", "sum({0} and {1} > 1)", "sum(({0}) * {1})"]
        value = draft.pick(forms).format(order, term)
    left = [*batch, e] if draft.chance(0.8) else [e, *batch]
    if is_whole:
        _define_whole(draft, left, value)
    else:
        name = draft.temporary([use.axis for use in left])
        draft.definitions.append(f"{element(name, left)} = {value}")
        draft.defined.append(Known(name, tuple(use.axis for use in left), "f32"))


def _read_scattered(draft, name, axes):
    """Reads a scattered temporary at plain indices, since its axis has no extent of its own."""
    left = []
    for axis in axes:
        left.append(_fresh(draft, axis, *left))
    writer = _writer(draft, *left)
    output = draft.output(axes, "f32")
    value = element(name, left)
    value = writer.combine(value, left, 0) if draft.chance(0.3) else value
    draft.definitions.append(f"{element(output, left)} = {value}")
    draft.defined.append(Known(output, tuple(axes), "f32"))


def scattered_temporary(draft):
    writer = Writer(draft)
    moved, *others = (writer.index(draft.pick(draft.axes)) for _ in range(draft.pick([1, 1, 2])))
    target = draft.pick([*draft.axes, EXPERTS])
    position = writer.loaded([moved], target)
    if not others and draft.chance(0.5):
        value = writer.whole([moved])
    else:
        value = writer.expression([moved, *others], 1)
    value = writer.anchoring(value, [moved, *others])
    axes = [target, *(use.axis for use in others)]
    name = draft.temporary(axes)
    draft.definitions.append(
        f"{element(name, [position, *others])} {draft.pick(['=', '+=', '+='])} {value}"
    )
    _read_scattered(draft, name, axes)


def scatter_over_fill(draft):
    axis, is_whole = draft.pick(draft.axes), draft.chance(0.5)
    n = _fresh(draft, axis)
    writer = _writer(draft, n)
    if is_whole:
        name = _define_whole(draft, [n], f"{_along(draft, n).format(n)} + {writer.whole([n])}")
    else:
        assign(writer, [n], writer.expression([n], 1), may_add=False)
        name = draft.defined[-1].name
    known = draft.defined.pop()
    for _ in range(draft.pick({1: 4, 2: 1})):
        writer = Writer(draft)
        moved = writer.index(draft.pick(draft.axes))
        position = writer.loaded([moved], axis)
        value = writer.whole([moved]) if is_whole else writer.expression([moved], 1)
        if not is_whole:
            value = writer.anchoring(value, [moved])
        draft.definitions.append(f"{name}[{position}] = {value}")
    # Colliding points leave a whole number open, and the evaluator takes no open subscript.
    draft.defined += [] if is_whole else [known]


def _sort(draft, axis):
    """A stable counting sort. Gives the names of the cuts, each key's slot and each slot's key."""
    keys, cuts = _count_keys(draft, [axis], EXPERTS._replace(plus=1), "0 <= {} < {}")
    c = _fresh(draft, axis)
    b = _fresh(draft, axis, c)
    key = f"{keys}[{c}]"
    rank = f"sum({b} < {c} and {keys}[{b}] == {key})"
    slot = _define_whole(draft, [c], f"select(0 <= {key} < E, {cuts}[{key}] + {rank}, -1)")
    is_output = draft.chance(0.3)
    source = draft.output([axis], "i32") if is_output else draft.temporary([axis], "i32")
    draft.definitions.append(f"{source}[{slot}[{c}]] = {c}")
    return cuts, slot, source


def _sort_into_ranges(draft, axis):
    """Gives a sorted row, its owner, and the names of each key's slot and each slot's key."""
    member, owner = _conditioned(draft, axis), _conditioned(draft, EXPERTS)
    cuts, slot, source = _sort(draft, axis)
    draft.owners.append((owner.name, member.name))
    draft.conditions.append(f"{cuts}[{owner}] <= {member} < {cuts}[{owner} + 1]")
    return member, owner, slot, source


def sorted_rows(draft):
    """Each sorted row does something with its source and its owner."""
    axis = draft.pick(draft.axes)
    m, e, slot, source = _sort_into_ranges(draft, axis)
    value = f"{draft.real_input([axis])}[{source}[{m}]] * {draft.real_input([EXPERTS])}[{e}]"
    writer = _writer(draft, m, e)
    writer.anchored.add(m.name)
    assign(writer, [m], f"{value} + {draft.real_input([axis])}[{m}]", may_add=False)
    if draft.chance(0.6):
        t = _fresh(draft, axis)
        assign(_writer(draft, t), [t], f"{draft.defined[-1].name}[{slot}[{t}]]")


def experts(draft):
    """An experts' matmul on rows that the kernel sorts, and a gather from its result."""
    rows, depth = draft.pick(draft.axes), Axis("K")
    m, e, slot, source = _sort_into_ranges(draft, rows)
    n = _fresh(draft, draft.pick(draft.axes))
    k = _fresh(draft, depth, n)
    block = draft.pick([0, 128])
    a, _ = operand_factors(draft, {}, m, k, block, may_shift=False)
    b, _ = operand_factors(draft, {EXPERTS: e}, n, k, block, may_shift=False)
    if draft.chance(0.6):
        a = [f"{draft.operand([rows, depth])}[{source}[{m}], {k}]", f"{draft.scale([rows])}[{m}]"]
    else:
        _read_scattered(draft, source, [rows])
    product = draft.temporary([rows, n.axis])
    value = draft.pick(["{}", "bf16({})"]).format(f"sum({' * '.join(a + b)})")
    draft.definitions.append(f"{product}[{m}, {n}] = {value}")
    t = _fresh(draft, rows, n)
    assign(_writer(draft, t, n), [t, n], f"{product}[{slot}[{t}], {n}]")


def computed_limit(draft):
    """A `where` that reads a count which the kernel computes."""
    axis = draft.pick(draft.axes)
    f = _fresh(draft, axis)
    count = _define_whole(draft, [], f"sum({_along(draft, f).format(f)} > 0)")
    member = draw_conditions.index(draft, axis)
    draft.conditions.append(f"{member} < {count}[]")
    writer = _writer(draft, member)
    assign(writer, [member], writer.anchoring(writer.expression([member], 1), [member]), "f32")


KINDS = {
    whole_reduction: 2.5,
    histogram: 1,
    scan: 2,
    scattered_temporary: 1.5,
    scatter_over_fill: 0.7,
    sorted_rows: 1,
    computed_limit: 0.7,
}
