"""How far each axis and each index runs, for given sizes: the manual's section on indices."""

from typing import NamedTuple

from language.syntax import (
    Index,
    Number,
    Size,
    SpecError,
    indices,
    is_apply,
    reads,
    walk,
)

# The kinds of axis that an index may take its extent from. The first one counts.
ALONG, IN_PARTS, IN_BLOCKS, IN_PARTS_ELSEWHERE = range(4)


class Extent(NamedTuple):
    """An axis with an element for each `block` points also remembers those `points`."""

    length: int
    block: int = 1
    points: "Extent | None" = None

    def in_blocks(self, block):
        return Extent(-(-self.length // block), block, self)


def measure(node, values):
    """The Extent that an expression in a shape stands for."""
    if isinstance(node, Number):
        return Extent(node.value)
    if isinstance(node, Size | Index):
        return Extent(values[node.name])
    if is_apply(node, "neg"):
        return Extent(-measure(node.operands[0], values).length)
    if not is_apply(node, "+", "-", "*", "/"):
        raise SpecError("an extent is arithmetic on sizes")
    left, right = (measure(each, values) for each in node.operands)
    if node.operator == "/":
        return left.in_blocks(right.length)
    a, b = left.length, right.length
    return Extent({"+": a + b, "-": a - b, "*": a * b}[node.operator])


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


class Extents:
    """`axes` has the Extents of each tensor and temporary; `of`, those of each scope's indices."""

    def __init__(self, kernel, scopes, sizes):
        self._kernel, self._sizes = kernel, sizes
        self.axes = {
            name: [measure(extent, sizes) for extent in tensor.shape]
            for name, tensor in kernel.tensors.items()
        }
        statements = [(each.left, each.value) for each in kernel.definitions]
        self._parts, self._bare = {}, {}
        for statement in [*statements, kernel.comparisons]:
            for axis, _, subscript in _subscripts(*statement):
                if isinstance(subscript, Index):
                    self._bare.setdefault(axis, set()).add(statement)
                elif part := self._as_part(subscript):
                    self._parts.setdefault(axis, []).append(part)
        self.of = {}
        for scope in scopes:
            self.of[scope] = extents = self._find(scope)
            left = scope.definition.left
            if left.tensor not in kernel.tensors:
                if left.tensor in self.axes or scope.definition.adds:
                    raise SpecError(f"the temporary {left.tensor} takes one '='")
                self.axes[left.tensor] = [self._axis(each, extents) for each in left.operands]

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
        a, b, c = (measure(subscript, {**self._sizes, name: at}).length for at in range(3))
        return (b - a, a) if b - a == c - b > 0 else None

    def _as_block(self, subscript):
        """The (index, block) of a subscript such as k/128."""
        if is_apply(subscript, "/"):
            index, block = subscript.operands
            if isinstance(index, Index) and not indices(block) and not reads(block):
                return index.name, measure(block, self._sizes).length
        return None

    def _axis(self, subscript, extents):
        if isinstance(subscript, Index):
            return extents[subscript.name]
        if block := self._as_block(subscript):
            return extents[block[0]].in_blocks(block[1])
        if reads(subscript):
            return None
        raise SpecError("the manual gives such an axis of a temporary no extent")

    def _find(self, scope):
        definition = scope.definition
        offers = self._offers(definition, definition.left, definition.value, *scope.comparisons)
        extents = {}
        for name in scope.names:
            found = offers.get(name) or self._offers_from_afar(scope, name)
            if not found:
                raise SpecError(f"{name} has no extent in {definition.left.tensor}")
            first = min(kind for kind, _ in found)
            best = [extent for kind, extent in found if kind == first]
            if len({extent.length for extent in best}) > 1:
                raise SpecError(f"the axes of {name} differ in {definition.left.tensor}")
            extents[name] = best[0]
        return extents

    def _offers_from_afar(self, scope, name):
        for owner, earlier in scope.brought.items():
            if owner.name == name and earlier is not None:
                return [(ALONG, self.of[earlier][name])]
        return self._offers(scope.definition, *self._kernel.comparisons).get(name)

    def _offers(self, definition, *nodes):
        """For each index, the (kind, Extent) of every axis that it subscripts."""
        subscripts = _subscripts(*nodes)
        parted_here = {
            axis
            for axis, _, subscript in subscripts
            if not isinstance(subscript, Index) and self._as_part(subscript)
        }
        offers = {}
        for axis, read, subscript in subscripts:
            is_left = read is definition.left
            if is_left and read.tensor not in self._kernel.tensors:
                continue
            if read.tensor not in self.axes or len(self.axes[read.tensor]) != len(read.operands):
                raise SpecError(f"{read.tensor} is not defined with these axes")
            extent = self.axes[read.tensor][axis[1]]
            if extent is None:
                continue
            if block := self._as_block(subscript):
                if extent.points is None or extent.block != block[1]:
                    continue
                offer = IN_BLOCKS, extent.points
            elif not self._as_part(subscript):
                continue
            elif axis in parted_here:
                offer = IN_PARTS, self._shortest_part(axis, extent)
            elif axis in self._parts:
                others = self._bare[axis] - {(definition.left, definition.value)}
                is_part = is_left or not others
                offer = IN_PARTS_ELSEWHERE, self._shortest_part(axis, extent) if is_part else extent
            else:
                offer = ALONG, extent
            (name,) = indices(subscript)
            offers.setdefault(name, []).append(offer)
        return offers

    def _shortest_part(self, axis, extent):
        lengths = [-((offset - extent.length) // stride) for stride, offset in self._parts[axis]]
        return Extent(max(0, min(extent.length, *lengths)))
