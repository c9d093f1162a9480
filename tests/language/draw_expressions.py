"""Draws the indices, reads and expressions of one definition."""

from language.draft import Use, element
from language.formats import WHOLE

_FUNCTIONS = {
    "larger": "fn larger(a, b) = select(a > b, a, b)",
    # Its parameters are named like indices, which must not matter.
    "blend": "fn blend(t, k) = 2 * t - k",
}
# Each hides a built-in, or else stands in a file whose importer has another fn of the name.
_OTHER_FUNCTIONS = {
    "blend": "fn blend(k, t) = t + 3 * k",
    "relu": "fn relu(x) = x - 1",
    "sigmoid": "fn sigmoid(x) = 0.5 * x + 1",
    "exp": "fn exp(x) = 1 + x",
    "log2": "fn log2(x) = x - 1",
    "clamp": "fn clamp(x, low, high) = x * low + high",
    "round": "fn round(x) = floor(x + 0.5)",
}

_UNARY = {
    "-{}": 3,
    "abs({})": 3,
    "({} * 0.5)": 2,
    "({} + 1)": 2,
    "floor({} * 0.5)": 1,
    "ceil({} * 0.25)": 0.5,
    "({} / 3)": 0.5,
    "sqrt(abs({}))": 0.3,
    "tanh({})": 0.3,
    "exp(-abs({}))": 0.3,
    "relu({})": 1,
    "sign({})": 0.7,
    "round({} * 0.5)": 1,
    "trunc({} * 0.75)": 0.7,
    "clamp({}, -1, 2.5)": 1,
    "({} % 2.75)": 0.4,
    "(({} + 0.125) % -2)": 0.3,
    "e4m3({} * 1.125)": 0.7,
    "e5m2({} * 1.125)": 0.3,
    "bf16({} + 200.25)": 0.3,
    "f16({} + 2000.25)": 0.2,
    "e8m0({})": 0.2,
    "e5m6({} + 100.25)": 0.2,
    **dict.fromkeys(["sin({})", "cos({} * 100)", "sigmoid({})", "softplus({})", "silu({})"], 0.2),
    **dict.fromkeys(["gelu({})", "log(1 + abs({}))", "log1p(abs({}) * 1e-4)"], 0.2),
    **dict.fromkeys(["expm1({} * 1e-3)", "pow(abs({}), 1.5)", "pow({}, 3)"], 0.2),
}
_BINARY = {
    "({} + {})": 8,
    "({} - {})": 4,
    "{} * {}": 8,
    "larger({}, {})": 1,
    "blend({}, {})": 1,
    "({} / (1 + abs({})))": 0.5,
    "({} < {})": 0.5,
    "max({}, {})": 1,
    "min({}, {})": 1,
}
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


def draw_functions(draft):
    """The fns of one file."""
    others = draft.some(list(_OTHER_FUNCTIONS), 3) if draft.chance(0.25) else []
    return _FUNCTIONS | {name: _OTHER_FUNCTIONS[name] for name in others}


class Writer:
    """`taken` has the definition's indices, and `anchored` those that have met an axis."""

    def __init__(self, draft):
        self.draft, self.taken, self.anchored = draft, {}, set()

    def index(self, axis, avoid=()):
        """A new index, which often has a name that a `where` mentions."""
        draft = self.draft
        names = [
            name
            for name, own in draft.conditioned.items()
            if name not in self.taken
            and name not in avoid
            and (own == axis or (name not in draft.tied and draft.chance(0.1)))
        ]
        name = draft.pick(names) if names and draft.chance(0.7) else draft.unused_name(self.taken)
        return self.take(Use(name, axis))

    def take(self, use):
        self.taken[use.name] = use.axis
        return use

    def owners(self, uses):
        """The owners of these indices, unless the definition has the name already."""
        names = [use.name for use in uses]
        return [
            self.take(Use(owner, self.draft.conditioned[owner]))
            for owner, member in self.draft.owners
            if member in names and owner not in self.taken and self.draft.chance(0.7)
        ]

    def anchor(self, use):
        self.anchored.add(use.name)
        return str(use)

    def loaded(self, uses, axis):
        """A loaded position along an axis."""
        draft = self.draft
        if uses and draft.chance(0.2):
            use = draft.pick(uses)
            offset = draft.whole_scalar("off", draft.between([], -3, draft.length(axis)))
            return f"{offset} + {use}"
        earlier = [known for known in draft.defined if known.format in WHOLE]
        if earlier and draft.chance(0.3):
            return self.read(draft.pick(earlier), uses, may_gather=False)
        keys = self._wanted(uses, draft.pick({0: 1, 1: 12, 2: 3}))
        form = draft.pick({"{}": 12, "{} + 1": 1, "{}/2": 1, "{} % 3": 1, "max({}, 1)": 0.5})
        name = draft.positions([key.fits for key in keys], axis, may_saturate=form == "{}")
        return form.format(element(name, map(self.anchor, keys)))

    def _wanted(self, uses, count):
        """Some of the indices, first those that have met no axis."""
        shuffled = self.draft.random.sample(uses, len(uses))
        return sorted(shuffled, key=lambda use: use.name in self.anchored)[:count]

    def _direct(self, uses, axis):
        """The ways to subscript an axis without a load, as (index, text, anchors it, weight)."""
        for use in uses:
            if use.fits == axis:
                yield use, str(use), True, 20
                if use.can_split and use.name in self.anchored:
                    yield use, f"{axis} - 1 - {use}", False, 1.5
                    yield use, f"{use}/2", False, 1
                    yield use, f"{use}/2 * 2", False, 0.5
                    yield use, f"({use} + 1) % {axis}", False, 0.7
                    yield use, f"min({use} + 1, {axis} - 1)", False, 0.5
                    yield use, f"max({use} - 1, 0)", False, 0.5
            elif axis.extra:
                for size, form in axis.parts if axis.block == 1 and use.can_split else ():
                    if size == use.axis.size:
                        yield use, form.format(use), False, 10
            elif use.axis == axis._replace(block=1) != axis and axis.block % use.block == 0:
                yield use, f"{use.name}/{axis.block}", True, 20
            elif use.can_split and axis == use.axis._replace(times=2):
                for text in (f"{axis.size} + {use}", f"2 * {use}", f"2 * {use} + 1"):
                    yield use, text, True, 5
                yield use, str(use), False, 5
            elif use.can_split and axis == use.axis._replace(plus=1):
                yield use, f"{use} + 1", True, 10
                yield use, str(use), False, 5

    def read(self, known, uses, may_gather=True):
        draft, subscripts, spent = self.draft, [], set()
        for axis in known.axes:
            ways = {
                (use, text, anchors): weight
                * (0.03 if use in spent else 1)
                * (1 if use.name in self.anchored else 4)
                for use, text, anchors, weight in self._direct(uses, axis)
            }
            is_repeat = all(use in spent for use, _, _ in ways)
            if ways and not (may_gather and draft.chance(0.7 if is_repeat else 0.12)):
                use, text, anchors = draft.pick(ways)
                spent.add(use)
                if anchors:
                    self.anchor(use)
            elif axis.size.isdigit() and draft.chance(0.3):
                text = draft.random.randrange(draft.length(axis))
            else:
                text = self.loaded(uses, axis) if may_gather else self._gather(uses, axis)
            subscripts.append(text)
        return known.form.format(*subscripts) if known.form else element(known.name, subscripts)

    def _gather(self, uses, axis):
        keys = self._wanted(uses, 1)
        name = self.draft.positions([key.fits for key in keys], axis)
        return element(name, map(self.anchor, keys))

    def new_input(self, uses):
        """A read of a new input, which gives each of these indices its extent."""
        draft, axes, subscripts = self.draft, [], []
        for use in uses:
            form = draft.pick({"along": 20, "blocks": 2, "halves": 1, "pairs": 0.5, "next": 0.5})
            axis, text = use.fits, self.anchor(use)
            if use.can_split and form == "blocks":
                block = draft.block(axis)
                axis, text = axis._replace(block=block), f"{use}/{block}"
            elif use.can_split and form != "along":
                axis, text = {
                    "halves": (axis._replace(times=2), f"{axis} + {use}"),
                    "pairs": (axis._replace(times=2), f"2 * {use} + 1"),
                    "next": (axis._replace(plus=1), f"{use} + 1"),
                }[form]
            axes.append(axis)
            subscripts.append(text)
        return element(draft.real_input(axes), subscripts)

    def leaf(self, uses):
        draft = self.draft
        kind = draft.pick({"defined": 7, "given": 3, "new": 6, "gather": 1, "number": 2})
        if kind in ("defined", "given") and (options := getattr(draft, kind)):
            return self.read(draft.pick(options), uses)
        if kind == "gather":
            axis = draft.pick(draft.axes)
            return element(draft.real_input([axis]), [self.loaded(uses, axis)])
        if kind == "number" and draft.chance(0.3):
            return draft.real_scalar()
        if kind == "number":
            bare = [use.name for use in uses if use.block == 1]
            return draft.pick(["2", "0.5", "3", *bare, *bare, *[use.axis.size for use in uses[:1]]])
        return self.new_input(self._wanted(uses, draft.pick({0: 1, 1: 6, 2: 8, 3: 3})))

    def condition(self, uses):
        draft = self.draft
        side = self.whole if draft.chance(0.5) else self.leaf
        text = f"{side(uses)} {draft.pick(_COMPARISONS)} {side(uses)}"
        if draft.chance(0.15):
            return f"{text} {draft.pick(['and', 'or'])} {self.condition(uses)}"
        return text

    def expression(self, uses, depth):
        draft = self.draft
        if depth == 0 or draft.chance(0.3):
            return self.leaf(uses)
        return self.combine(self.expression(uses, depth - 1), uses, depth - 1)

    def combine(self, text, uses, depth):
        """One more operation on an expression."""
        draft = self.draft
        if draft.chance(0.2):
            return draft.pick(_UNARY).format(text)
        pair = draft.random.sample([text, self.expression(uses, depth)], 2)
        if draft.chance(0.1):
            return f"select({self.condition(uses)}, {pair[0]}, {pair[1]})"
        return draft.pick(_BINARY).format(*pair)

    def whole(self, uses):
        """An expression in whole numbers."""
        draft = self.draft
        if not uses or draft.chance(0.35):
            keys = self._wanted(uses, draft.pick([1, 2]))
            axes = [key.fits for key in keys]
            name = draft.whole_input("i", axes, draft.between(axes, -3, 8))
            text = element(name, map(self.anchor, keys))
        elif draft.chance(0.1):
            text = draft.whole_scalar("i", draft.between([], -3, 8))
        else:
            text = draft.pick([*map(str, uses), "1", "2"])
        if draft.chance(0.6):
            return text
        forms = ["({} + {})", "({} - {})", "({} - {})/2", "(2 * {} + {})", "({} - {}) % 3"]
        form = draft.pick([*forms, "max({}, {})", "min({}, {})"])
        return form.format(text, self.whole(uses))

    def anchoring(self, text, uses):
        """The expression, with a further read for any of these indices that has no extent yet."""
        loose = [use for use in uses if use.name not in self.anchored]
        if not loose:
            return text
        return self.draft.pick(["({} + {})", "{} * {}"]).format(text, self.new_input(loose))

    def reduction(self, kept, summed, source=None, may_nest=True):
        """Combines `summed`, and the points of the blocks in `kept`."""
        draft = self.draft
        combined = [use._replace(block=1) for use in kept if use.block > 1] + summed
        uses = [use for use in kept if use.block == 1] + combined + self.owners(combined)
        # The operand itself must name each index that it combines.
        self.anchored -= {use.name for use in combined}
        text = self.read(source, uses) if source else self.leaf(uses)
        if draft.chance(0.6):
            text = self.combine(text, uses, draft.pick([0, 0, 1]))
        text = self.anchoring(text, combined)
        if may_nest and draft.chance(0.1):
            inner = summed if summed and draft.chance(0.5) else [self.index(draft.pick(draft.axes))]
            text = f"{text} - {self.reduction(kept, inner, may_nest=False)}"
        return draft.pick({"sum({})": 7, "max({})": 3, "min({})": 1.5}).format(text)
