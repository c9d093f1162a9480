"""Evaluates a kernel one definition at a time, each into an array that later ones read."""

import math

import numpy as np

from language import functions, intervals
from language.extents import Extents, measure
from language.formats import WHOLE, round_to
from language.intervals import ZERO, choose, exact
from language.points import Points
from language.stored import Stored, Writes, fold_by
from language.syntax import (
    Number,
    Size,
    SpecError,
    indices,
    is_apply,
    reads,
)

SIMULATOR_LOSS, GPU_LOSS = 2.0**-21, 2.0**-13


def extents_of(kernel, sizes):
    """Takes only the sizes that the signature declares."""
    return Extents(kernel, {name: sizes[name] for name in kernel.size_names})


def evaluate(kernel, sizes, data, tensor_core_loss=SIMULATOR_LOSS):
    """An Expectation for each output. `data` has what every tensor holds before the run."""
    stored = {name: Stored.given(tensor, data[name]) for name, tensor in kernel.tensors.items()}
    with np.errstate(all="ignore"):
        _Run(extents_of(kernel, sizes), stored, tensor_core_loss).run()
        for each in stored.values():
            each.settle()
    return {name: each.expected for name, each in stored.items() if each.expected is not None}


class _Run:
    """What passes between the statements of a kernel. A callee shares its caller's Stored."""

    def __init__(self, extents, given, tensor_core_loss):
        self.extents, self.kernel, self.sizes = extents, extents.kernel, extents.sizes
        self.tensor_core_loss = tensor_core_loss
        self.stored = {name: self.own(each) for name, each in self.kernel.declared.items()} | given

    def own(self, tensor):
        """A tensor that the caller does not see."""
        if tensor.constant is None:
            return Stored(tensor.format)
        node, is_whole = tensor.constant, tensor.format in WHOLE
        if is_whole:
            return Stored.filled("i32", exact(measure(node, self.sizes, rounds_up=False).length))
        return Stored.filled("f32", self.number(node))

    def number(self, node):
        if isinstance(node, Number | Size):
            return exact(round_to("f32", measure(node, self.sizes).length))
        operands = [self.number(each) for each in node.operands]
        if is_apply(node, "+", "-", "*", "/"):
            return intervals.arithmetic(node.operator, *operands)
        return functions.apply(node.operator, *operands)

    def run(self):
        for step in self.extents.steps:
            if isinstance(step, tuple):
                self.call(*step)
            else:
                _Writer(self, step).define()

    def call(self, call, extents):
        given = {}
        for formal, actual in call.bound.items():
            if actual not in self.stored:
                self.stored[actual] = Stored(call.callee.declared[formal].format)
            given[formal] = self.stored[actual]
        _Run(extents, given, self.tensor_core_loss).run()


class _Writer(Points):
    """Puts the values of one definition where its readers and the caller find them."""

    def define(self):
        run, definition = self.run, self.scope.definition
        name = definition.left.tensor
        stored = run.stored.setdefault(name, Stored(None))
        format, expected = stored.format, stored.expected
        if format is None:
            stored.fp8_reads = max(stored.fp8_reads, self.count_fp8_reads(definition.value))
        elif name not in run.kernel.declared or not run.kernel.declared[name].is_output:
            raise SpecError(f"{name} is an input, or a call's result")
        value = (
            exact(self.whole(definition.value)) if format in WHOLE else self.real(definition.value)
        )
        if definition.adds and (
            expected is not None or not any(map(reads, definition.left.operands))
        ):
            self.add(value)
            return
        if format is None:
            self.define_as_whole(stored)
        elif not definition.adds:
            value = intervals.convert(format, value)
        if expected is not None and not stored.is_filled:
            positions, inside = self.writes()
            expected.offer(self.pick(positions, inside), self.pick_ends(value, inside))
            optional = self.pick(positions, inside & self.is_optional())
            expected.offer(optional, exact(expected.before.ravel()[optional]))
        self.keep(value, stored)

    def define_as_whole(self, stored):
        """The other reading of a temporary, which counts only if a reader asks for it."""
        value = self.scope.definition.value
        if not self.types.is_whole(value) or (stored.array is not None and stored.whole is None):
            stored.whole = None
            return
        stored.whole = stored.whole or Stored("i32")
        stored.has_quotient |= self.types.has_quotient(value)
        try:
            self.keep(exact(self.whole(value)), stored.whole)
        except SpecError as error:
            stored.whole.undefined = error

    def pick(self, array, mask):
        return np.broadcast_to(array, self.kept_shape)[np.broadcast_to(mask, self.kept_shape)]

    def pick_ends(self, value, mask):
        return value.map(lambda end: self.pick(end, mask))

    def positions(self):
        """The flat position of each point's element, and whether it lies in the tensor."""
        left = self.scope.definition.left
        positions, inside = np.int64(0), np.True_
        for subscript, extent in zip(
            left.operands, self.run.extents.axes[left.tensor], strict=True
        ):
            at = self.whole(subscript)
            positions = positions * extent.length + at
            inside = inside & (at >= 0) & (at < extent.length)
        return positions, inside

    def writes(self):
        """The positions, and the points that write. Of a block, that is the first one inside."""
        positions, inside = self.positions()
        return positions, self.first_of_each_block(inside & self.meets(self.scope.limits))

    def first_of_each_block(self, inside):
        order = np.arange(math.prod(self.kept_shape)).reshape(self.kept_shape)
        fold = self.fold(self.kept_shape, self.scope.blocked, inside)
        return inside & (order == fold(order, np.minimum, order.size))

    def is_optional(self):
        """The manual leaves open whether a block is written if none of its points has an owner."""
        scope = self.scope
        if not scope.loose:
            return np.False_
        owned = self.meets(scope.limits + scope.loose_limits)
        return ~self.fold(self.kept_shape, scope.blocked | scope.loose)(owned, np.logical_or, False)

    def add(self, value):
        scope = self.scope
        positions, inside = self.writes()
        owners = self.fold(self.kept_shape, scope.blocked | set(scope.fixed), inside)(1, np.add, 0)
        if np.any(owners > 1):
            raise SpecError("a += under ranges that overlap is a race")
        value = choose(self.is_optional(), intervals.span(*value, ZERO.low), value)
        terms = self.pick(positions, inside), self.pick_ends(value, inside)
        self.stored(scope.definition.left).add(*terms)

    def note_writes(self, value, stored):
        """Keeps what a scattered temporary is made of. A `where` limits it as it does an output."""
        left, inside = self.scope.definition.left, self.meets(self.scope.limits)
        inside = self.first_of_each_block(inside)
        subscripts = [self.pick(self.whole(each), inside) for each in left.operands]
        lengths = [extent and extent.length for extent in self.run.extents.axes[left.tensor]]
        adds = self.scope.definition.adds
        stored.writes.append(Writes(subscripts, self.pick_ends(value, inside), adds, lengths))

    def keep(self, value, stored):
        """Stores what a read gives, which no condition limits."""
        run, left = self.run, self.scope.definition.left
        if stored.is_filled and any(map(reads, left.operands)):
            positions, inside = self.writes()
            stored.write_over(self.pick(positions, inside), self.pick_ends(value, inside))
            return
        if any(map(reads, left.operands)):
            self.note_writes(value, stored)
        value, chosen = self.choose_owners(value)
        if any(map(reads, left.operands)):
            names = sorted(indices(left))
            stored.scattered = left, names
            shape, positions = [self.lengths[name] for name in names], np.int64(0)
            for name in names:
                positions = positions * self.lengths[name] + self.at[name]
        elif None in run.extents.axes[left.tensor]:
            raise SpecError("no shape declares a size")
        else:
            shape = [extent.length for extent in run.extents.axes[left.tensor]]
            positions, inside = self.positions()
            chosen = chosen & inside
        positions, count = self.pick(positions, chosen), math.prod(shape)
        if self.scope.masks:
            outside = positions[~self.pick(self.meets(self.scope.masks), chosen)]
            stored.is_masked = stored.is_masked | np.isin(np.arange(count), outside).reshape(shape)
            stored.masked_axes |= self.scope.masked_axes
        array = intervals.hull(self.pick_ends(value, chosen), fold_by(positions, count))
        array = array.map(lambda end: end.reshape(shape))
        has_gaps = stored.expected is not None and any(map(indices, self.scope.limits))
        is_limited = self.scope.fixed or has_gaps
        is_whole = stored.scattered is None and len(np.unique(positions)) == count
        stored.is_filled = is_whole and not is_limited and stored.array is None
        if stored.array is not None and stored.scattered is None:
            defined = np.bincount(positions, minlength=count).reshape(shape) > 0
            array = choose(defined, array, stored.array)
        stored.array = exact(array.low) if np.array_equal(*array, True) else array

    def choose_owners(self, value):
        """The value for a reader, and the points whose owners a read may take."""
        scope, chosen = self.scope, np.True_
        for number, name in enumerate(scope.fixed):
            owns = self.meets([each for each in scope.limits if name in indices(each)])
            later = set(scope.fixed[number + 1 :]) | scope.blocked
            owns = self.fold(self.kept_shape, later)(owns, np.logical_or, False)
            is_owned = self.fold(self.kept_shape, {name})(owns, np.logical_or, False)
            nobody = self.at[name] == self.lengths[name]
            chosen = chosen & np.where(nobody, ~is_owned, owns)
            if name in indices(scope.definition.value):
                value = choose(nobody, ZERO, value)
        return value, chosen
