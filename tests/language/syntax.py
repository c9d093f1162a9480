"""Reads a spec into trees, with its fns expanded. Schedules change no result, and are skipped."""

import re
from dataclasses import dataclass

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
REDUCTIONS = ("sum", "max")

_TOKEN = re.compile(
    r"""(?P<blank>\s+|\#[^\r\n]*)
      | (?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?
      | [A-Za-z_][A-Za-z0-9_]*
      | ->|\+=|[<>=!]=|[-+*/<>=()\[\]{},:;]""",
    re.VERBOSE,
)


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
    """An operator, a built-in function or a reduction. Negation is "neg"."""

    operator: str
    operands: tuple


@dataclass(frozen=True)
class Tensor:
    name: str
    format: str
    shape: tuple
    major: int
    multiple: object
    is_output: bool


@dataclass(frozen=True)
class Definition:
    left: Read
    adds: bool
    value: object


@dataclass(frozen=True)
class Kernel:
    name: str
    tensors: dict
    comparisons: tuple
    definitions: tuple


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


def tokenize(text):
    tokens, at = [], 0
    while at < len(text):
        match = _TOKEN.match(text, at)
        if match is None:
            raise SpecError(f"stray character {text[at]!r}")
        if not match["blank"]:
            tokens.append(match[0])
        at = match.end()
    return tokens


def parse(text):
    """The kernels of a spec, by name."""
    return _Parser(tokenize(text.removeprefix("\ufeff"))).spec()


class _Parser:
    def __init__(self, tokens):
        self.tokens, self.at = tokens, 0
        self.functions = {}

    def peek(self):
        return self.tokens[self.at] if self.at < len(self.tokens) else None

    def take(self, *expected):
        token = self.peek()
        if token is None or (expected and token not in expected):
            raise SpecError(f"got {token!r}; expected {' or '.join(expected) or 'more'}")
        self.at += 1
        return token

    def accept(self, *tokens):
        return self.take() if self.peek() in tokens else None

    def name(self):
        if not (token := self.take()).isidentifier():
            raise SpecError(f"got {token!r}; expected a name")
        return token

    def bracketed(self, opening, item, closing):
        self.take(opening)
        items = []
        while not self.accept(closing):
            items.append(item())
            if self.peek() != closing:
                self.take(",")
        return tuple(items)

    def spec(self):
        kernels = []
        while self.peek() is not None:
            match self.take("fn", "kernel", "schedule", ";"):
                case "fn":
                    name, parameters = self.name(), self.bracketed("(", self.name, ")")
                    self.take("=")
                    self.functions[name] = parameters, self.expression()
                case "kernel":
                    kernels.append(self.kernel())
                case "schedule":
                    while self.take() != "}":
                        pass
        # A fn may follow its callers, so calls are expanded last.
        return {kernel.name: self.expand_kernel(kernel) for kernel in kernels}

    def kernel(self):
        name = self.name()
        tensors = self.bracketed("(", lambda: self.tensor(False), ")")
        self.take("->")
        tensors += self.bracketed("(", lambda: self.tensor(True), ")")
        conditions, definitions = [], []
        self.take("{")
        while not self.accept("}"):
            if self.accept("where"):
                conditions.append(self.expression())
                while self.accept(","):
                    conditions.append(self.expression())
            elif not self.accept(";"):
                left = Read(self.name(), self.bracketed("[", self.expression, "]"))
                adds = self.take("=", "+=") == "+="
                definitions.append(Definition(left, adds, self.expression()))
        return Kernel(name, {each.name: each for each in tensors}, conditions, definitions)

    def tensor(self, is_output):
        name = self.name()
        self.take(":")
        format, shape = self.name(), self.bracketed("[", self.expression, "]")
        major = _major_axis(shape, self.expression()) if self.accept("major") else len(shape) - 1
        multiple = self.expression() if self.accept("multiple") else Number(1, True)
        return Tensor(name, format, shape, major, multiple, is_output)

    def chain(self, operand, *operators):
        node = operand()
        while operator := self.accept(*operators):
            node = Apply(operator, (node, operand()))
        return node

    def expression(self):
        return self.chain(lambda: self.chain(self.comparison, "and"), "or")

    def comparison(self):
        left, node = self.additive(), None
        while operator := self.accept(*COMPARISONS):
            link = Apply(operator, (left, left := self.additive()))
            node = link if node is None else Apply("and", (node, link))
        return node or left

    def additive(self):
        return self.chain(lambda: self.chain(self.operand, "*", "/"), "+", "-")

    def operand(self):
        if self.accept("-"):
            return Apply("neg", (self.operand(),))
        if self.accept("+"):
            return self.operand()
        if self.accept("("):
            node = self.expression()
            self.take(")")
            return node
        if (self.peek() or " ")[0] in "0123456789.":
            token = self.take()
            return Number(int(token), True) if token.isdigit() else Number(float(token), False)
        name = self.name()
        if self.peek() == "[":
            return Read(name, self.bracketed("[", self.expression, "]"))
        if self.peek() == "(":
            return Apply(name, self.bracketed("(", self.expression, ")"))
        return Size(name) if name[0].isupper() else Index(name)

    def expand_kernel(self, kernel):
        conditions = [self.expand(each, {}) for each in kernel.comparisons]
        comparisons = tuple(link for each in conditions for link in flatten(each, "and"))
        if not all(is_apply(each, *COMPARISONS) for each in comparisons):
            raise SpecError("a where takes comparisons")
        definitions = tuple(
            Definition(self.expand(each.left, {}), each.adds, self.expand(each.value, {}))
            for each in kernel.definitions
        )
        return Kernel(kernel.name, kernel.tensors, comparisons, definitions)

    def expand(self, node, arguments):
        if isinstance(node, Index | Size):
            return arguments.get(node.name, node)
        if isinstance(node, Number):
            return node
        operands = tuple(self.expand(each, arguments) for each in node.operands)
        if is_read(node):
            return Read(node.tensor, operands)
        if node.operator in self.functions:
            parameters, body = self.functions[node.operator]
            return self.expand(body, dict(zip(parameters, operands, strict=True)))
        return Apply(node.operator, operands)


def _major_axis(shape, major):
    for axis, extent in enumerate(shape):
        if extent == major:
            return axis
    for axis, extent in enumerate(shape):
        if is_apply(extent, "/") and extent.operands[0] == major:
            return axis
    raise SpecError("'major' names no axis")
