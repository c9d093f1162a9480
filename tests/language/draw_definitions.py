"""Draws each kind of definition, other than a matmul."""

from language.draft import Axis, Known, element
from language.draw_expressions import Writer
from language.program import rename

FORMATS = {"f32": 14, "bf16": 4, "f16": 1, "e4m3": 1, "e5m2": 0.5, "e8m0": 0.3}
_ADDED_FORMATS = {"f32": 6, "bf16": 2, "f16": 1, "e4m3": 0.3}


def _start(draft, least):
    """A Writer, its first indices, and the earlier definition that they suit, if any."""
    writer = Writer(draft)
    source = draft.pick(draft.defined[-2:]) if draft.defined and draft.chance(0.8) else None
    if source is not None and draft.chance(0.8):
        axes = [Axis(axis.size) if draft.chance(0.6) else axis for axis in source.axes]
    elif draft.conditioned and draft.chance(0.7):
        axes = draft.some(list(draft.conditioned.values()), 2)
    else:
        axes = []
    while len(axes) < least or (len(axes) < 3 and draft.chance(0.6 - 0.22 * len(axes))):
        axes.append(draft.pick([*draft.axes, *draft.conditioned.values()]))
    uses = [writer.index(axis) for axis in axes]
    if draft.chance(0.3):
        draft.random.shuffle(uses)
    return writer, uses, source


def pointwise(writer, uses, source):
    draft, uses = writer.draft, uses + writer.owners(uses)
    if source is None:
        return writer.expression(uses, 2)
    text = writer.read(source, uses)
    return writer.combine(text, uses, 1) if draft.chance(0.75) else text


def assign(writer, left, value, format=None, may_add=True):
    """Defines a temporary or an output at these indices."""
    draft, axes = writer.draft, tuple(use.fits for use in left)
    adds = may_add and format not in ("e8m0", "i64") and draft.chance(0.1)
    if format is None and not adds and draft.chance(0.55):
        name, format = draft.temporary(axes), "f32"
        value = writer.anchoring(value, left)
    else:
        format = format or draft.pick(_ADDED_FORMATS if adds else FORMATS)
        name = draft.output(axes, format, adds, may_transpose=may_add)
    draft.definitions.append(f"{element(name, left)} {'+=' if adds else '='} {value}")
    draft.defined.append(Known(name, axes, format))


def elementwise(draft):
    writer, left, source = _start(draft, draft.pick({0: 1, 1: 12}))
    assign(writer, left, pointwise(writer, left, source))


def whole_numbers(draft):
    writer, left, _ = _start(draft, 1)
    assign(writer, left, writer.whole(left + writer.owners(left)), draft.pick({"i32": 4, "i64": 1}))


def reduction(draft):
    writer, uses, source = _start(draft, 1)
    left, summed = [], []
    for use in uses:
        role = draft.pick({"kept": 5, "summed": 4, "blocks": 1.5 if use.can_split else 0})
        if role == "blocks":
            use = use._replace(block=draft.block(use.axis))
        (summed if role == "summed" else left).append(use)
    if not summed and all(use.block == 1 for use in left):
        summed.append(left.pop())
    # The owner of a summed index is often on the left, as in a sum for each expert.
    if draft.chance(0.5):
        left = writer.owners(summed) + left
    kept = left + writer.owners([use for use in left if use.block == 1])
    value = writer.reduction(kept, summed, source)
    if draft.chance(0.12):
        value = f"{value} {draft.pick(['+', '-'])} {writer.reduction(kept, summed)}"
    if draft.chance(0.3):
        value = writer.combine(value, kept, 0)
    assign(writer, left, value)


def counting(draft):
    writer, uses, _ = _start(draft, 0)
    left = [
        use._replace(block=draft.block(use.axis)) if use.can_split and draft.chance(0.4) else use
        for use in uses[:2]
    ]
    if not draft.conditions and all(use.block == 1 for use in left):
        use = writer.index(draft.pick(draft.axes))
        left.append(use._replace(block=draft.block(use.axis)))
    assign(writer, left, draft.pick({"sum(1)": 5, "sum(2)": 1, "max(1)": 1, "min(1)": 0.5}))


def scatter(draft):
    writer, uses, source = _start(draft, 1)
    adds = draft.chance(0.55)
    summed = [uses.pop()] if adds and len(uses) > 1 and draft.chance(0.25) else []
    moved, target = draft.pick(uses), draft.pick([*draft.axes, Axis("E")])
    if draft.chance(0.2):
        offset = draft.whole_scalar("off", draft.between([], -3, draft.length(target)))
        position = f"{offset} + {moved}"
    else:
        keys = uses if draft.chance(0.25) else [moved]
        name = draft.positions([key.fits for key in keys], target, may_saturate=True)
        position = element(name, map(writer.anchor, keys))
    if summed:
        format, value = draft.pick(_ADDED_FORMATS), writer.reduction(uses, summed, source)
    elif draft.chance(0.12):
        format, value = "i32", writer.whole(uses)
    else:
        format = draft.pick(_ADDED_FORMATS if adds else FORMATS)
        value = pointwise(writer, uses, source)
    if moved.name not in writer.anchored:
        if format == "i32":
            name = draft.whole_input("i", [moved.fits], draft.between([moved.fits], -3, 8))
            value = f"{value} + {name}[{moved}]"
        else:
            value = writer.anchoring(value, [moved])
    axes = tuple(target if use == moved else use.fits for use in uses)
    name = draft.output(axes, format, adds)
    left = element(name, [position if use == moved else use for use in uses])
    draft.definitions.append(f"{left} {'+=' if adds else '='} {value}")
    if draft.chance(0.6 if adds else 0 if format == "i32" else 0.4):
        draft.defined.append(Known(name, axes, format))
    elif not adds and draft.chance(0.5):
        form = rename(left, {use.name: f"{{{at}}}" for at, use in enumerate(uses)})
        draft.defined.append(Known(name, tuple(use.fits for use in uses), format, form))


def regrouping(draft):
    """Each owner's points move to a place of its own, as a quantiser for experts moves them."""
    if not draft.ranges:
        scatter(draft)
        return
    writer = Writer(draft)
    owner, member, begin = draft.pick(draft.ranges)
    uses = [writer.take(owner), writer.take(member)]
    if draft.chance(0.5):
        uses.append(writer.index(draft.pick(draft.axes)))
    target, adds, others = draft.pick(draft.axes), draft.chance(0.3), uses[2:]
    position = f"{draft.positions([owner.axis], target)}[{owner}] + {member} - {begin}"
    source = draft.pick(draft.defined) if draft.defined else None
    value = writer.anchoring(pointwise(writer, uses, source), [member])
    format = draft.pick(_ADDED_FORMATS if adds else FORMATS)
    axes = (*(use.axis for use in others), target)
    name = draft.output(axes, format, adds)
    left = element(name, [*others, position])
    draft.definitions.append(f"{left} {'+=' if adds else '='} {value}")
    if draft.chance(0.4):
        draft.defined.append(Known(name, axes, format))


def shifted_blocks(draft):
    """Reduces blocks that start at a loaded offset, as a quantiser that appends to a cache does."""
    writer = Writer(draft)
    moved, *others = (writer.index(draft.pick(draft.axes)) for _ in range(draft.pick([1, 2])))
    target, block, format = draft.pick(draft.axes), draft.block(moved.axis), draft.pick(FORMATS)
    source = draft.pick(draft.defined) if draft.defined else None
    position = f"({writer.loaded([], target)} + {moved})/{block}"
    value = writer.reduction([moved._replace(block=block), *others], [], source)
    axes = (target._replace(block=block), *(use.axis for use in others))
    name = draft.output(axes, format)
    draft.definitions.append(f"{element(name, [position, *others])} = {value}")
    draft.defined.append(Known(name, axes, format))


KINDS = {
    shifted_blocks: 0.8,
    regrouping: 0.8,
    elementwise: 10,
    reduction: 10,
    scatter: 3,
    counting: 1,
    whole_numbers: 0.8,
}
