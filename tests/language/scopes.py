"""Which indices a definition keeps, fixes and combines, and which conditions limit what.

This is the manual's sections on reductions and `where`. It needs neither sizes nor data.
"""

from dataclasses import dataclass
from typing import NamedTuple

from language.syntax import (
    Apply,
    Definition,
    Index,
    Number,
    SpecError,
    indices,
    is_apply,
    is_read,
    is_reduction,
    reads,
    walk,
)


class Owner(NamedTuple):
    """`name` owns `members`. `source` is a range's lower bound, or an equality's other side."""

    name: str
    members: frozenset
    source: object
    is_range: bool


@dataclass
class Reduction:
    combined: set
    limits: list


def find_owners(comparisons):
    owners, lower, upper = [], [], []
    for comparison in comparisons:
        first, second = comparison.operands
        for index, other, below in ((first, second, ">"), (second, first, "<")):
            members = frozenset(indices(other))
            if not (isinstance(index, Index) and members):
                continue
            if index.name in members or comparison.operator == "!=":
                continue
            if comparison.operator == "==":
                owners.append(Owner(index.name, members, other, False))
            elif reads(other):
                (lower if comparison.operator[0] == below else upper).append((index.name, other))
    for member, begin in lower:
        for end in (bound for name, bound in upper if name == member):
            shared = indices(begin) & indices(end)
            if len(shared) > 1:
                raise SpecError("the manual names no owner for bounds with several indices")
            owners += [Owner(name, frozenset([member]), begin, True) for name in shared]
    return owners


def _is_block(node):
    """A quotient or a remainder of an index, as opposed to one of a loaded value alone."""
    if is_apply(node, "%") and reads(node):
        return False  # It is a loaded position, at which points collide.
    return is_apply(node, "/", "%") and bool(indices(node.operands[0], skip=is_read))


def _is_mask(comparison, left):
    """Whether it bounds one left-hand index by a value that is loaded with others."""
    if comparison.operator in ("==", "!=") or any(map(reads, left.operands)):
        return False
    return all(Index(name) in left.operands for name in indices(comparison)) and any(
        isinstance(index, Index) and reads(limit) and set() < indices(limit) <= others
        for index, limit in (comparison.operands, comparison.operands[::-1])
        for others in [indices(left) - indices(index)]
    )


class Scope:
    """The indices of one definition.

    Attributes:
        in_force: The comparisons that read only what is defined by now.
        whole: The left-hand indices that the element tells.
        blocks: The quotients and remainders on the left, such as k/128.
        blocked: The left-hand indices that it does not tell.
        fixed: The owners that are not on the left, in the order that they were brought.
        limits: The comparisons that apply to the left-hand side.
        masks: Those of them outside which a gather finds 0.
        loose: The owners that may change within a left-hand block.
        loose_limits: The comparisons that would apply to the left-hand side if those were fixed.
        reductions: A Reduction for each `sum`, `max` and `min`.
        brought: The owners that it got, each with the earlier scope that gives its extent, if any.
    """

    def __init__(self, kernel, definition, in_force, earlier):
        self.kernel, self.definition, self.in_force = kernel, definition, in_force
        owners = find_owners(in_force)
        self._owners, self._earlier = owners, earlier
        left = definition.left
        self.blocks = [node for node in walk(left, _is_block) if _is_block(node)]
        self.whole = indices(left, skip=_is_block)
        for block in self.blocks:
            self.whole |= indices(block) - indices(block, skip=is_read)
            # A quotient and its remainder together tell the dividend.
            if block.operator == "%" and Apply("/", block.operands) in self.blocks:
                self.whole |= indices(block)
        self.blocked = indices(left) - self.whole
        self.fixed, self.brought = [], {}
        self._fix_owners()
        if not self._tells(definition.value):
            raise SpecError(f"an index of {left.tensor} is neither on the left, reduced nor fixed")
        self.limits = [each for each in in_force if indices(each) <= self.kept]
        self.masks = [each for each in self.limits if _is_mask(each, left)]
        self.reductions = {
            node: self._reduction(node) for node in walk(definition.value) if is_reduction(node)
        }
        self.loose = {
            owner.name
            for owner in owners
            if owner.members <= self.kept and (owner.is_range or owner in self.brought)
        } - self.kept
        self.loose_limits = [
            each for each in in_force if set() < indices(each) - self.kept <= self.loose
        ]

    @property
    def kept(self):
        return self.whole | self.blocked | set(self.fixed)

    @property
    def masked_axes(self):
        masked, left = set().union(*map(indices, self.masks)), self.definition.left
        return {axis for axis, at in enumerate(left.operands) if indices(at) & masked}

    @property
    def names(self):
        combined = [each.combined for each in self.reductions.values()]
        return sorted(self.kept.union(self.loose, *combined))

    @property
    def comparisons(self):
        """All that apply anywhere in the definition."""
        inner = [limit for each in self.reductions.values() for limit in each.limits]
        return self.limits + self.loose_limits + inner

    def is_loaded(self, subscript):
        """An owner that an equality fixes stands for the equality's other side."""
        named = indices(subscript) & set(self.fixed)
        sources = [each.source for each in self.brought if each.name in named and not each.is_range]
        return bool(reads(subscript)) or any(map(self.is_loaded, sources))

    def _tells(self, node):
        """Whether the left-hand element decides the value of an expression."""
        if isinstance(node, Index):
            return node.name in self.whole or node.name in self.fixed
        if is_reduction(node) or node in self.blocks:
            return True
        if is_apply(node, "/") and self._is_on_blocks(*node.operands):
            return True
        return all(map(self._tells, node.operands))

    def _is_on_blocks(self, index, step):
        """Whether every multiple of `step` starts a left-hand block of `index`."""
        return isinstance(step, Number) and any(
            dividend == index and isinstance(size, Number) and step.value % size.value == 0
            for dividend, size in (each.operands for each in self.blocks if each.operator == "/")
        )

    def _fix_owners(self):
        for _ in self._owners:  # An owner may itself have one.
            for owner in self._owners:
                if (
                    owner.name not in self.kept
                    and self._tells_owner(owner)
                    and self._brings(owner, self.definition.value)
                ):
                    self.fixed.append(owner.name)

    def _tells_owner(self, owner):
        if not owner.is_range:
            return self._tells(owner.source)
        (member,) = map(Index, owner.members)
        return self._tells(member) or (
            is_read(owner.source)
            and owner.source.tensor in self.kernel.declared
            and self._is_on_blocks(member, self.kernel.declared[owner.source.tensor].multiple)
        )

    def _brings(self, owner, expression, skip=lambda node: False):
        """Whether the owner comes to a left-hand side or a reduction that has its members."""
        loads = [load for each in self.in_force for load in reads(each)]
        if owner.is_range or owner.name in indices(expression, skip).union(*map(indices, loads)):
            self.brought.setdefault(owner, None)
            return True
        for read in reads(expression, skip):
            for scope in self._earlier:
                if owner in scope.brought and scope._is_read_at(owner.members, read):
                    self.brought.setdefault(owner, scope)
                    return True
        return False

    def _is_read_at(self, members, read):
        left = self.definition.left
        if read.tensor != left.tensor or not members <= self.kept:
            return False
        pairs = zip(left.operands, read.operands, strict=True)
        return all(own == other for own, other in pairs if indices(own) & members)

    def _reduction(self, node):
        (operand,) = node.operands
        told = self.whole | set(self.fixed)
        comparisons = self.in_force
        combined = indices(operand, skip=is_reduction) - told
        if not indices(operand):
            linked = [indices(each) for each in comparisons if indices(each) & self.whole]
            combined = self.blocked.union(*linked) - told
            combined = combined or set().union(*map(indices, comparisons)) - told
        if not combined:
            raise SpecError("a reduction has one point to combine")
        for _ in self._owners:
            for owner in self._owners:
                if (
                    (owner.name not in told or (owner.is_range and owner.name in self.fixed))
                    and owner.members & combined
                    and owner.members <= combined | self.kept
                    and (owner.name in self.blocked or self._brings(owner, operand, is_reduction))
                ):
                    combined.add(owner.name)
        limits = [
            each
            for each in comparisons
            if indices(each) & combined and indices(each) <= combined | self.kept
        ]
        if any(indices(each) & (self.blocked - combined) for each in limits):
            raise SpecError("the manual does not say which point of a block a condition is for")
        return Reduction(combined, limits)


def find_scopes(kernel):
    """A Scope for each definition."""
    scopes = []
    for place, each in enumerate(kernel.statements):
        if isinstance(each, Definition):
            scopes.append(Scope(kernel, each, kernel.comparisons_at(place), tuple(scopes)))
    return scopes


def bound_of(comparison):
    """The index that a comparison keeps below sizes, and the extent that this gives it."""
    small, large = comparison.operands[:: 1 if comparison.operator[0] == "<" else -1]
    is_order = comparison.operator not in ("==", "!=")
    if not (is_order and isinstance(small, Index)) or indices(large) or reads(large):
        return None, None
    is_strict = comparison.operator in ("<", ">")
    return small.name, large if is_strict else Apply("+", (large, Number(1, True)))


def idle_comparisons(kernel, scopes):
    """Those that limit nothing, give no extent, and choose no owner that a definition names."""
    used = set()
    for scope in scopes:
        named = indices(scope.definition.value) & set(scope.fixed)
        left = scope.definition.left
        is_limited = left.tensor in kernel.tensors or any(map(reads, left.operands))
        used.update(each for each in scope.limits if is_limited or indices(each) & named)
        loads = reads(scope.definition.value) + reads(left)[1:]
        unanchored = indices(left).difference(*map(indices, loads))
        used.update(each for each in scope.limits if bound_of(each)[0] in unanchored)
        for reader in scopes:
            used.update(
                mask
                for mask in scope.masks
                for read in reads(reader.definition.value)
                if read.tensor == left.tensor
                and any(reads(read.operands[axis]) for axis in scope.masked_axes)
            )
        used.update(limit for each in scope.reductions.values() for limit in each.limits)
    return [each for each in kernel.comparisons if each not in used]
