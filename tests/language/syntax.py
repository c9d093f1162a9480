"""The trees of a kernel whose fns, parameters and settings are resolved."""

import functools
from dataclasses import dataclass, replace

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
REDUCTIONS = ("sum", "max", "min")


class SpecError(Exception):
    """The manual forbids the spec, or gives it no meaning."""


@dataclass(frozen=True)
class Number:
    value: float
    is_whole: bool
    operands = ()


@dataclass(frozen=True)
class Size:
    name: str
    operands = ()


@dataclass(frozen=True)
class Index:
    name: str
    operands = ()


@dataclass(frozen=True)
class Read:
    tensor: str
    operands: tuple


@dataclass(frozen=True)
class Apply:
    """An operator, a built-in function or a reduction.

    Negation is "neg", and `max` and `min` of two are "maximum" and "minimum".
    """

    operator: str
    operands: tuple


@dataclass(frozen=True)
class Tensor:
    """One that has left the signature is hidden, and `constant` may stand for its elements."""

    name: str
    format: str
    shape: tuple
    major: int
    multiple: object
    is_output: bool
    by_value: bool = False
    is_hidden: bool = False
    constant: object = None


@dataclass(frozen=True)
class Definition:
    left: Read
    adds: bool
    value: object


@dataclass(frozen=True, eq=False)
class Call:
    """A callee is evaluated as a kernel of its own, so that none of its names meets the caller's.

    Attributes:
        bound: The caller's name for each of the callee's tensors, unless it is a number or dropped.
        sizes: The callee's sizes that are given, as expressions of the caller's.
    """

    callee: "Kernel"
    bound: dict
    sizes: dict


@dataclass(frozen=True)
class Kernel:
    """`declared` has the hidden tensors too, and `statements` has Definitions and Calls."""

    name: str
    declared: dict
    comparisons: tuple
    statements: tuple

    @functools.cached_property
    def tensors(self):
        """The signature: inputs, and then outputs."""
        shown = [each for each in self.declared.values() if not each.is_hidden]
        return {each.name: each for each in sorted(shown, key=lambda each: each.is_output)}

    @property
    def definitions(self):
        return [each for each in self.statements if isinstance(each, Definition)]

    def comparisons_at(self, place):
        """Those that read nothing which the statements from that place on define."""
        pending = set()
        for each in self.statements[place:]:
            if isinstance(each, Definition):
                pending.add(each.left.tensor)
            else:
                declared = each.callee.declared
                pending |= {own for name, own in each.bound.items() if declared[name].is_output}
        return [
            each
            for each in self.comparisons
            if not any(read.tensor in pending for read in reads(each))
        ]

    @property
    def size_names(self):
        return sizes_in(*(extent for each in self.tensors.values() for extent in each.shape))


def is_apply(node, *operators):
    return isinstance(node, Apply) and node.operator in operators


def walk(node, skip=lambda node: False):
    """The node and all below it. A node to skip is given, but is not entered."""
    yield node
    if not skip(node):
        for operand in node.operands:
            yield from walk(operand, skip)


def indices(node, skip=lambda node: False):
    return {each.name for each in walk(node, skip) if isinstance(each, Index)}


def added_indices(subscript):
    """The indices that it adds up, as `begin[e] + m` and `2 * m` do `m`. `m/3` has none."""
    sums = ("+", "-", "neg") + (("*",) if len(indices(subscript)) == 1 else ())

    def below(node):
        if isinstance(node, Index):
            return {node.name}
        if is_apply(node, "%"):
            return below(node.operands[0])
        return set().union(*map(below, node.operands)) if is_apply(node, *sums) else set()

    return below(subscript)


def is_read(node):
    return isinstance(node, Read)


def is_reduction(node):
    return is_apply(node, *REDUCTIONS)


def reads(node, skip=lambda node: False):
    return [each for each in walk(node, skip) if is_read(each)]


def flatten(node, operator):
    """The operands of a chain of one operator."""
    if not is_apply(node, operator):
        return [node]
    return [leaf for operand in node.operands for leaf in flatten(operand, operator)]


def sizes_in(*nodes):
    return {each.name for node in nodes for each in walk(node) if isinstance(each, Size)}


def replace_sizes(node, value_of):
    if isinstance(node, Size):
        return value_of(node.name)
    if not node.operands:
        return node
    return replace(node, operands=tuple(replace_sizes(each, value_of) for each in node.operands))


# A callee knows its caller's size K as "^K", which none of its own can be called.
CALLER = "^"


def for_callee(node):
    return replace_sizes(node, lambda name: Size(CALLER + name))
