"""How far each axis and each index runs, for given sizes: the manual's section on indices."""

import math
import operator
from typing import NamedTuple

import numpy as np

from language.scopes import bound_of, find_scopes
from language.syntax import (
    CALLER,
    Call,
    Index,
    Number,
    Size,
    SpecError,
    indices,
    is_apply,
    reads,
    sizes_in,
    walk,
)

# The kinds of axis that an index may take its extent from. The first one counts.
ALONG, IN_PARTS, IN_BLOCKS, OPEN = range(4)

WHOLE_OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "%": operator.mod,
    "neg": operator.neg,
    "maximum": np.maximum,
    "minimum": np.minimum,
}


class Extent(NamedTuple):
    """An axis with an element for each `block` points also remembers those `points`."""

    length: int
    block: int = 1
    points: "Extent | None" = None

    def in_blocks(self, block):
        return Extent(-(-self.length // block), block, self)


def measure(node, values, rounds_up=True):
    """The Extent that an expression in a shape stands for. In a subscript, `/` rounds down."""
    if isinstance(node, Number):
        return Extent(node.value)
    if isinstance(node, Size | Index):
        if node.name not in values:
            raise SpecError("no shape declares a size")
        return Extent(values[node.name])
    if not is_apply(node, *WHOLE_OPERATORS):
        raise SpecError("an extent is arithmetic on sizes")
    operands = [measure(each, values, rounds_up) for each in node.operands]
    if node.operator in ("/", "%") and operands[1].length == 0:
        raise SpecError("a divisor is 0")
    if node.operator == "/" and rounds_up:
        return operands[0].in_blocks(operands[1].length)
    return Extent(int(WHOLE_OPERATORS[node.operator](*(each.length for each in operands))))


def shape_of(tensor, sizes):
    return tuple(measure(extent, sizes).length for extent in tensor.shape)


def _subscripts(*nodes):
    """Each subscript in the nodes, as (its axis, its Read, itself)."""
    return [
        ((read.tensor, axis), read, subscript)
        for node in nodes
        for read in reads(node)
        for axis, subscript in enumerate(read.operands)
    ]


def _tell(extent, actual, sizes):
    """Adds the size, if any, that a declared extent and the actual one tell."""
    unknown = sizes_in(extent) - sizes.keys()
    if len(unknown) != 1:
        return
    if is_apply(extent, "/"):
        dividend, block = extent.operands
        if not sizes_in(block) & unknown and actual.points is not None:
            _tell(dividend, actual.points, sizes)
    elif not any(is_apply(node, "/", "%") for node in walk(extent)):
        (name,) = unknown
        at_0, at_1 = (measure(extent, sizes | {name: at}).length for at in range(2))
        if at_1 != at_0:
            sizes[name] = (actual.length - at_0) // (at_1 - at_0)


class Extents:
    """The extents in one kernel.

    Attributes:
        axes: The Extents of each tensor and temporary, with None for an axis that has none.
        of: Those of each scope's indices.
        steps: A Scope for each definition, and (the Call, its callee's Extents) for each call.
    """

    def __init__(self, kernel, sizes):
        self.kernel, self.sizes = kernel, sizes
        self.axes = {name: self._declared(tensor) for name, tensor in kernel.declared.items()}
        statements = [(each.left, each.value) for each in kernel.definitions]
        self._parts, self._bare = {}, {}
        defined = [left.tensor for left, _ in statements]
        in_one_part = {
            name for name in defined if defined.count(name) == 1
        } - kernel.declared.keys()
        for statement in [*statements, kernel.comparisons]:
            for axis, read, subscript in _subscripts(*statement):
                if read is statement[0] and read.tensor in in_one_part:
                    continue
                if isinstance(subscript, Index):
                    self._bare.setdefault(axis, set()).add(statement)
                elif part := self._as_part(subscript):
                    self._parts.setdefault((axis, part[0]), []).append(part[1])
        self.of, self.steps, self._boxes, self._gaps = {}, [], {}, set()
        scopes = iter(find_scopes(kernel))
        for statement in kernel.statements:
            if isinstance(statement, Call):
                self.steps.append((statement, self._call(statement)))
                continue
            scope = next(scopes)
            self.steps.append(scope)
            self.of[scope] = self._find(scope)
            if statement.left.tensor not in kernel.declared:
                self._add_part(statement, self.of[scope])

    def _declared(self, tensor):
        # A tensor that has left the signature may have taken its sizes with it.
        return [
            None
            if tensor.is_hidden and not sizes_in(extent) <= self.sizes.keys()
            else measure(extent, self.sizes)
            for extent in tensor.shape
        ]

    def _call(self, call):
        sizes = {CALLER + name: value for name, value in self.sizes.items()}
        for name, value in call.sizes.items():
            if sizes_in(value) <= self.sizes.keys():
                sizes[name] = measure(value, self.sizes).length
        pairs = []
        for formal, actual in call.bound.items():
            tensor = call.callee.declared[formal]
            if tensor.is_output and actual not in self.kernel.declared:
                continue
            if actual not in self.axes or len(self.axes[actual]) != len(tensor.shape):
                raise SpecError(f"{actual} lacks the axes of {formal}")
            pairs += [each for each in zip(tensor.shape, self.axes[actual], strict=True) if each[1]]
        # One size may tell another, as Q and Q + V do.
        for extent, actual in sorted(pairs, key=lambda pair: not isinstance(pair[0], Size)) * 2:
            _tell(extent, actual, sizes)
        if any(measure(extent, sizes).length != actual.length for extent, actual in pairs):
            raise SpecError(f"the shapes are not those that {call.callee.name} declares")
        inner = Extents(call.callee, sizes)
        for formal, actual in call.bound.items():
            if call.callee.declared[formal].is_output and actual not in self.kernel.declared:
                if actual in self.axes:
                    raise SpecError(f"{actual} is defined twice")
                self.axes[actual] = inner.axes[formal]
        return inner

    def _add_part(self, definition, extents):
        """A temporary reaches as far as its parts do."""
        name, subscripts = definition.left.tensor, definition.left.operands
        if definition.adds and not any(map(reads, subscripts)):
            raise SpecError(f"the temporary {name} cannot be added into")
        if name in self.axes and len(self._boxes.get(name, [[None] * 6])[0]) != len(subscripts):
            raise SpecError(f"{name} is defined twice")
        boxes = self._boxes.setdefault(name, [])
        if len(boxes) == 1 and None not in boxes[0] and any(map(reads, subscripts)):
            return  # A scatter writes over it.
        boxes.append([self._side(each, extents) for each in subscripts])
        if any(None in box for box in boxes):
            if len(boxes) > 1:
                raise SpecError("the manual gives parts that are not boxes no shape")
            self.axes[name] = [side and side[0] for side in boxes[0]]
            return
        self.axes[name] = [
            max((reach for reach, _ in sides), key=lambda reach: reach.length)
            for sides in zip(*boxes, strict=True)
        ]
        filled = sum(math.prod(count for _, count in box) for box in boxes)
        is_full = filled == math.prod(each.length for each in self.axes[name])
        for axis, sides in enumerate(zip(*boxes, strict=True)):
            self._gaps.discard((name, axis))
            if not is_full and any(count != self.axes[name][axis].length for _, count in sides):
                self._gaps.add((name, axis))

    def _side(self, subscript, extents):
        """How far a part reaches along an axis, and how many elements it has there."""
        if reads(subscript):
            return None
        if isinstance(subscript, Index):
            return extents[subscript.name], extents[subscript.name].length
        if block := self._as_block(subscript):
            reach = extents[block[0]].in_blocks(block[1])
            return reach, reach.length
        names = indices(subscript)
        if len(names) > 1 or any(is_apply(each, "%") for each in walk(subscript)):
            raise SpecError("the manual gives such an axis of a temporary no extent")
        points = [{name: at} for name in names for at in range(extents[name].length)]
        places = {
            measure(subscript, self.sizes | point, rounds_up=False).length
            for point in (points if names else [{}])
        }
        return Extent(max(places, default=-1) + 1), len(places)

    def _as_part(self, subscript):
        """The (stride, offset) of a subscript such as K + k or 2 * k + 1."""
        names = indices(subscript)
        is_linear = all(
            not indices(node) or isinstance(node, Index) or is_apply(node, "+", "-", "*", "neg")
            for node in walk(subscript)
        )
        if len(names) != 1 or not is_linear or reads(subscript):
            return None
        (name,) = names
        a, b, c = (measure(subscript, self.sizes | {name: at}, False).length for at in range(3))
        return (b - a, a) if b - a == c - b > 0 else None

    def _as_block(self, subscript):
        """The (index, block) of a subscript such as k/128."""
        if is_apply(subscript, "/"):
            index, block = subscript.operands
            if isinstance(index, Index) and not indices(block) and not reads(block):
                return index.name, measure(block, self.sizes, rounds_up=False).length
        return None

    def _find(self, scope):
        definition = scope.definition
        offers = self._offers(definition, definition.left, definition.value, *scope.comparisons)
        extents = {}
        for name in scope.names:
            found = offers.get(name) or self._offers_from_afar(scope, name)
            if not found:
                raise SpecError(f"{name} has no extent in {definition.left.tensor}")
            first = min(kind for kind, _ in found)
            ranked = {first} if first == ALONG else {first, OPEN}
            best = [extent for kind, extent in found if kind in ranked]
            differ = len({extent.length for extent in best}) > 1
            if differ and first == ALONG and not self._is_bounded(name):
                raise SpecError(f"the axes of {name} differ in {definition.left.tensor}")
            extents[name] = min(best, key=lambda extent: extent.length)
        return extents

    def _is_bounded(self, name):
        """Whether a `where` bounds the index from above, by sizes alone."""
        return any(
            indices(each) == {name}
            and not reads(each)
            and not indices(each.operands[each.operator in ("<", "<=")])
            for each in self.kernel.comparisons
            if each.operator not in ("==", "!=")
        )

    def _offers_from_afar(self, scope, name):
        for owner, earlier in scope.brought.items():
            if owner.name == name and earlier is not None:
                return [(ALONG, self.of[earlier][name])]
        if found := self._offers(scope.definition, *scope.in_force).get(name):
            return found
        is_named = name in indices(scope.definition.left) | indices(scope.definition.value)
        bounds = [extent for own, extent in map(bound_of, scope.in_force) if own == name]
        if is_named and bounds:
            return [(ALONG, measure(bounds[0], self.sizes, rounds_up=False))]
        return is_named and self._offers_by_order(scope, name)

    def _offers_by_order(self, scope, name):
        """Those of the first index that this one is ordered against."""
        definition = scope.definition
        offers = self._offers(definition, definition.left, definition.value, *scope.in_force)
        for node in (each for root in (definition.value, *scope.in_force) for each in walk(root)):
            if is_apply(node, "<", "<=", ">", ">=") and Index(name) in node.operands:
                for other in node.operands:
                    if isinstance(other, Index) and other.name in offers:
                        return offers[other.name]
        return None

    def _offers(self, definition, *nodes):
        """For each index, the (kind, Extent) of every axis that it subscripts."""
        subscripts = _subscripts(*nodes)
        parted_here = {
            (axis, part[0], *indices(subscript))
            for axis, _, subscript in subscripts
            if not isinstance(subscript, Index) and (part := self._as_part(subscript))
        }
        gaps = self._gaps_after(definition.left) if definition.left in nodes else {}
        offers = {name: [(IN_PARTS, gap)] for name, gap in gaps.items()}
        for axis, read, subscript in subscripts:
            is_left = read is definition.left
            fills_gap = bool(indices(subscript) & gaps.keys())
            if is_left and (fills_gap or read.tensor not in self.kernel.declared):
                continue
            if read.tensor not in self.axes or len(self.axes[read.tensor]) != len(read.operands):
                raise SpecError(f"{read.tensor} is not defined with these axes")
            extent = self.axes[read.tensor][axis[1]]
            if extent is None or axis in self._gaps:
                continue
            if block := self._as_block(subscript):
                is_declared = extent.points is not None and extent.block == block[1]
                offer = (
                    IN_BLOCKS,
                    extent.points if is_declared else Extent(extent.length * block[1]),
                )
            elif not (part := self._as_part(subscript)):
                continue
            elif fills_gap and not isinstance(subscript, Index):
                offer = IN_PARTS, Extent(max(0, -((part[1] - extent.length) // part[0])))
            elif not fills_gap and (axis, part[0], *indices(subscript)) in parted_here:
                offer = IN_PARTS, self._shortest_part(axis, part[0], extent)
            elif all(axis != parted for parted, _ in self._parts):
                offer = ALONG, extent
            elif (
                not (is_left or fills_gap)
                and subscript.name in indices(definition.left)
                and (axis, 1) in self._parts
                and self._bare[axis] == {(definition.left, definition.value)}
            ):
                offer = IN_PARTS, self._shortest_part(axis, 1, extent)
            else:
                offer = OPEN, extent
            (name,) = indices(subscript)
            offers.setdefault(name, []).append(offer)
        return offers

    def _start(self, left, axis):
        """Where a part that spans the other axes starts along this one, or None."""
        subscript, others = left.operands[axis], left.operands[:axis] + left.operands[axis + 1 :]
        if not all(isinstance(each, Index) or self._as_block(each) for each in others):
            return None
        if not indices(subscript) and not reads(subscript):
            return measure(subscript, self.sizes, rounds_up=False).length
        return (part := self._as_part(subscript)) and part[1]

    def _gaps_after(self, left):
        """For each index on the left, the distance to the next part that is written."""
        lefts = [each.left for each in self.kernel.definitions if each.left.tensor == left.tensor]
        gaps = {}
        for axis, subscript in enumerate(left.operands):
            part, start = self._as_part(subscript), self._start(left, axis)
            starts = [self._start(each, axis) for each in lefts if axis < len(each.operands)]
            if not part or part[0] != 1 or start is None:
                continue
            if later := [each - start for each in starts if each is not None and each > start]:
                (name,) = indices(subscript)
                gaps[name] = Extent(min(later))
        return gaps

    def _shortest_part(self, axis, stride, extent):
        lengths = [-((offset - extent.length) // stride) for offset in self._parts[axis, stride]]
        return Extent(max(0, min(extent.length, *lengths)))
