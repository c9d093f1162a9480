"""The values of expressions at all the points of one definition.

Every index of a definition gets an axis of its own, so an expression is an array over its points.
A fixed owner gets one too, and its conditions pick among its values. That axis has one more value,
which stands for no owner and meets no condition.
"""

import functools

import numpy as np

from language import functions, intervals
from language.extents import WHOLE_OPERATORS, measure
from language.formats import FP8, round_to
from language.intervals import ANYTHING, ZERO, choose, exact
from language.stored import fold_by
from language.syntax import (
    COMPARISONS,
    Index,
    Number,
    Size,
    SpecError,
    added_indices,
    flatten,
    indices,
    is_apply,
    is_read,
    is_reduction,
    reads,
)
from language.whole_numbers import TRUTHS, Types

_WHOLE_REDUCTIONS = {
    "sum": (np.add, 0),
    "max": (np.maximum, -(2**31)),
    "min": (np.minimum, 2**31 - 1),
}


def _all(masks):
    return functools.reduce(np.logical_and, masks, np.True_)


class Points:
    def __init__(self, run, scope):
        self.run, self.scope, self.names = run, scope, scope.names
        self.lengths = {name: extent.length for name, extent in run.extents.of[scope].items()}
        counts = [self.lengths[name] + (name in scope.fixed) for name in self.names]
        self.at = dict(zip(self.names, np.indices(counts, sparse=True), strict=True))
        self.kept_shape, self.types = self.shape(scope.kept), Types(self.stored)

    def shape(self, names):
        return tuple(self.at[name].size if name in names else 1 for name in self.names)

    # Conditions and reductions

    def meets(self, comparisons):
        masks = []
        for comparison in comparisons:
            self.types.is_in_where = True
            try:
                masks.append(self.decide(comparison))
            finally:
                self.types.is_in_where = False
            owners = indices(comparison) & set(self.scope.fixed)
            masks += [self.at[name] < self.lengths[name] for name in owners]
        return _all(masks)

    def decide(self, condition):
        if is_apply(condition, *TRUTHS):
            surely, possibly = intervals.compare("!=", self.real(condition), ZERO)
        else:
            surely, possibly = self.compare("!=", condition, Number(0, True))
        if surely is not possibly:
            raise SpecError("rounding decides a condition on which positions depend")
        return surely == 1

    def fold(self, shape, combined, mask=np.True_):
        """Combines along some indices. One that is in blocks gets its block's result everywhere."""
        blocked = combined & self.scope.blocked
        axes = tuple(self.names.index(name) for name in combined - blocked)
        keys = [self.whole(block) for block in self.scope.blocks if indices(block) & blocked]
        shape = np.broadcast_shapes(shape, self.shape(combined), *map(np.shape, (mask, *keys)))
        if blocked:
            rest = [1 if axis in axes else length for axis, length in enumerate(shape)]
            places = zip(self.names, np.indices(rest, sparse=True), strict=True)
            groups = np.zeros(rest, np.int64)
            for key in keys + [at for name, at in places if name not in blocked]:
                key = key - key.min(initial=0)
                groups = groups * (key.max(initial=0) + 1) + key
            labels, groups = np.unique(groups, return_inverse=True)
            groups = groups.reshape(rest)

        def fold(values, ufunc, identity):
            values = np.broadcast_to(values, shape)
            result = ufunc.reduce(values, axes, keepdims=True, initial=identity, where=mask)
            if blocked:
                return fold_by(groups, len(labels))(result, ufunc, identity)[groups]
            return np.asarray(result)

        return fold

    def reduce(self, node):
        reduction, (operand,) = self.scope.reductions[node], node.operands
        factors = flatten(operand, "*")
        edges = self.matmul_edges(factors, reduction.combined) if node.operator == "sum" else {}
        terms = self.product(operand, edges)
        fold = self.fold(terms.low.shape, reduction.combined, self.meets(reduction.limits))
        if node.operator != "sum":
            return (intervals.maximum if node.operator == "max" else intervals.minimum)(terms, fold)
        if self.count_fp8_reads(operand) < 2:
            return intervals.total(terms, fold)
        return intervals.total(terms, fold, self.run.tensor_core_loss, len(factors))

    def reduce_whole(self, node):
        reduction, terms = self.scope.reductions[node], self.whole(node.operands[0])
        fold = self.fold(np.shape(terms), reduction.combined, self.meets(reduction.limits))
        return fold(terms, *_WHOLE_REDUCTIONS[node.operator])

    def count_fp8_reads(self, node):
        """A cast to FP8 counts as one, whatever it reads."""
        if is_read(node):
            return self.stored(node).fp8_reads
        if is_apply(node, *FP8):
            return 1
        return 0 if is_reduction(node) else sum(map(self.count_fp8_reads, node.operands))

    def matmul_edges(self, factors, combined):
        """For the two operands of a matmul, the axes past whose edges they are 0."""
        operands = [
            each
            for each in factors
            if is_read(each) and self.stored(each).fp8_reads and indices(each) & combined
        ]
        if len(operands) != 2:
            return {}
        along = [[added_indices(at) for at in each.operands] for each in operands]
        edges = {}
        for operand, own, other in zip(operands, along, reversed(along), strict=True):
            shared = set().union(*other)
            rows = [axis for axis, names in enumerate(own) if names - shared - combined]
            summed = [axis for axis, names in enumerate(own) if names & shared & combined]
            if not rows or not summed:
                return {}
            if self.stored(operand).is_input:
                edges[operand] = rows[-1], summed[-1]
        return edges

    def product(self, node, edges):
        if is_apply(node, "*"):
            return intervals.arithmetic("*", *(self.product(each, edges) for each in node.operands))
        return self.read(node, edges[node]) if node in edges else self.real(node)

    # Expressions

    def stored(self, read):
        if read.tensor not in self.run.stored:
            raise SpecError(f"{read.tensor} cannot be read here")
        return self.run.stored[read.tensor]

    def elements(self, node, stored):
        """The array that a read takes its element from, and its subscripts there."""
        if stored.scattered is None:
            if any(self.scope.is_loaded(node.operands[axis]) for axis in stored.masked_axes):
                return choose(stored.is_masked, ZERO, stored.read()), node.operands
            return stored.read(), node.operands
        left, names = stored.scattered
        if not stored.writes[0].adds and _match(left, node, bound := {}):
            points, array = [bound[name] for name in names], stored.read()
            pairs = zip(points, array.low.shape, strict=True)
            if all(self.scope.is_loaded(at) or self.is_below(at, length) for at, length in pairs):
                return array, points
        reaches = [
            None if reads(at) else np.max(self.whole(at), initial=0) + 1 for at in node.operands
        ]
        return stored.read_scattered(reaches), node.operands

    def is_below(self, subscript, length):
        """Whether that holds at all the points that have their owners."""
        has_owners = _all(self.at[name] < self.lengths[name] for name in self.scope.fixed)
        return np.all((self.whole(subscript) < length) | ~has_owners)

    def read(self, node, zero_past=(), as_whole=False):
        stored = self.stored(node)
        if stored.constant is not None:
            return stored.constant
        array, subscripts = self.elements(node, (as_whole and stored.whole) or stored)
        places, shape = [self.whole(each) for each in subscripts], array.low.shape
        if array.low.size == 0:
            # There is nothing to clamp to.
            value = choose(
                np.ones(np.broadcast_shapes(*map(np.shape, places)), bool), ANYTHING, ZERO
            )
        else:
            pairs = zip(places, shape, strict=True)
            clamped = tuple(np.minimum(np.maximum(at, 0), length - 1) for at, length in pairs)
            value = array.map(lambda end: np.asarray(end[clamped]))
        if stored.format == "e8m0" and not stored.is_input:
            value = intervals.convert("e8m0", value)  # It has no 0.
        inside = _all((places[axis] >= 0) & (places[axis] < shape[axis]) for axis in zero_past)
        return choose(~inside, ZERO, value)

    def compare(self, symbol, *sides):
        if self.types.compares_whole(sides):
            return intervals.compare(symbol, *(self.whole_ends(each) for each in sides))
        a, b = map(self.real, sides)
        result = intervals.compare(symbol, a, b)
        is_one_tensor = all(map(is_read, sides)) and sides[0].tensor == sides[1].tensor
        # An element equals itself, however wide its interval. A scatter's points may share one.
        if is_one_tensor and self.stored(sides[0]).scattered is None:
            pairs = zip(*(each.operands for each in sides), strict=True)
            is_same = _all(self.whole(x) == self.whole(y) for x, y in pairs) & ~a.is_unbounded
            result = choose(is_same, intervals.compare(symbol, exact(a.low), exact(a.low)), result)
        return exact(result.low) if np.array_equal(*result) else result

    def whole_ends(self, node):
        return self.read(node, as_whole=True) if is_read(node) else exact(self.whole(node))

    def whole(self, node):
        """The value where a whole number is wanted, so that `/` rounds down."""
        if not self.types.is_whole(node):
            raise SpecError("a whole number is wanted")
        if isinstance(node, Index):
            return self.at[node.name]
        if isinstance(node, Number | Size):
            return np.int64(measure(node, self.run.sizes).length)
        if is_read(node):
            low, high = self.read(node, as_whole=True)
            if not np.array_equal(low, high):
                raise SpecError("a whole number has several possible values")
            return low.astype(np.int64)
        if node.operator == "select":
            condition, a, b = node.operands
            return np.where(self.decide(condition), self.whole(a), self.whole(b))
        if node.operator in TRUTHS:
            return self.decide(node).astype(np.int64)
        if node.operator in ("i32", "floor"):
            return self.whole(node.operands[0])
        if node.operator == "ceil":
            dividend, divisor = map(self.whole, node.operands[0].operands)
            return -(-dividend // divisor)
        if is_reduction(node):
            result = self.reduce_whole(node)
        else:
            result = WHOLE_OPERATORS[node.operator](*map(self.whole, node.operands))
        if node.operator == "*" and any(map(self.is_i64, node.operands)):
            # The manual promises only that it stays out of range.
            return np.clip(result, -(2**30), 2**30)
        if np.any((result < -(2**31)) | (result >= 2**31)):
            raise SpecError("a whole number overflows")
        return result

    def is_i64(self, node):
        tensor = self.run.kernel.declared.get(getattr(node, "tensor", None))
        return tensor is not None and tensor.format == "i64"

    def real(self, node):
        if isinstance(node, Number):
            return exact(round_to("f32", node.value))
        if isinstance(node, Size | Index) or (is_read(node) and self.types.is_whole(node)):
            return intervals.outward(
                *(self.read(node) if is_read(node) else exact(self.whole(node)))
            )
        if is_read(node):
            return self.read(node)
        if is_reduction(node):
            return self.reduce(node)
        if node.operator in COMPARISONS:
            return self.compare(node.operator, *node.operands)
        if node.operator == "i32":
            return intervals.outward(*exact(self.whole(node)))
        operands = [self.real(each) for each in node.operands]
        if node.operator in ("+", "-", "*", "/"):
            return intervals.arithmetic(node.operator, *operands)
        if node.operator in ("and", "or"):
            return intervals.logic(node.operator, *operands)
        if node.operator == "select":
            return intervals.select(*operands)
        if node.operator == "%":
            return functions.remainder(*operands, is_whole=self.types.is_whole(node))
        return functions.apply(node.operator, *operands)


def _match(pattern, node, bound):
    """Whether a read has the form of a left-hand side. Notes what each index stands for."""
    if isinstance(pattern, Index):
        return bound.setdefault(pattern.name, node) == node
    if is_read(pattern):
        fits = is_read(node) and node.tensor == pattern.tensor
    else:
        fits = is_apply(node, pattern.operator) if pattern.operands else node == pattern
    return fits and all(
        _match(*pair, bound) for pair in zip(pattern.operands, node.operands, strict=True)
    )
