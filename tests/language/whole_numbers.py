"""Which expressions are whole numbers, and which comparisons read them so."""

from language.extents import WHOLE_OPERATORS
from language.formats import WHOLE
from language.syntax import (
    COMPARISONS,
    Index,
    Number,
    Size,
    indices,
    is_apply,
    is_read,
    is_reduction,
    reads,
)

TRUTHS = (*COMPARISONS, "and", "or")


class Types:
    """`stored` gives the Stored behind a read."""

    def __init__(self, stored):
        self.stored, self.is_in_where = stored, False

    def is_whole(self, node):
        if isinstance(node, Number):
            return node.is_whole
        if is_read(node):
            return self.stored(node).format in WHOLE or self.stored(node).whole is not None
        if is_apply(node, *TRUTHS):
            return True
        if is_apply(node, "floor", "ceil"):
            (inner,) = node.operands
            return (
                is_apply(inner, "/")
                and self.is_whole(inner)
                and not any(map(self.has_quotient, inner.operands))
            )
        if is_reduction(node) or is_apply(node, "i32"):
            return self.is_whole(node.operands[0])
        if is_apply(node, "/", "%") and (indices(node.operands[1]) or reads(node.operands[1])):
            return False
        if is_apply(node, "select"):
            return all(map(self.is_whole, node.operands[1:]))
        return isinstance(node, Size | Index) or (
            node.operator in WHOLE_OPERATORS and all(map(self.is_whole, node.operands))
        )

    def arithmetic_in(self, node):
        """The parts of an expression whose values its own is computed from."""
        yield node
        if not is_read(node) and not is_apply(node, *TRUTHS, "i32", "floor", "ceil"):
            for operand in node.operands[is_apply(node, "select") :]:
                yield from self.arithmetic_in(operand)

    def has_quotient(self, node):
        return any(
            is_apply(each, "/") or (is_read(each) and self.stored(each).has_quotient)
            for each in self.arithmetic_in(node)
        )

    def prefers_number(self, node):
        return any(
            is_reduction(each)
            or is_apply(each, "floor", "ceil")
            or (is_read(each) and self.stored(each).format is None and not self.is_in_where)
            for each in self.arithmetic_in(node)
        )

    def compares_whole(self, sides):
        keeps_quotient = any(map(self.has_quotient, sides)) and any(map(self.prefers_number, sides))
        return all(map(self.is_whole, sides)) and not keeps_quotient
