"""Reads the text of one file, and resolves no name. Schedules change no result, and are skipped."""

import re
from typing import NamedTuple

from language.syntax import COMPARISONS, Apply, Definition, Index, Number, Read, Size, SpecError

_TOKEN = re.compile(
    r"""(?P<blank>\s+|\#[^\r\n]*)
      | (?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?
      | [A-Za-z_][A-Za-z0-9_]*
      | "[^"\r\n]*"
      | ->|\+=|[<>=!]=|[-+*/%<>=()\[\]{},:;|.]""",
    re.VERBOSE,
)


class Function(NamedTuple):
    parameters: tuple
    body: object


class Declaration(NamedTuple):
    """`shape` is None for a scalar by value."""

    name: str
    format: str
    shape: tuple | None
    major: object
    multiple: object
    is_output: bool


class Stage(NamedTuple):
    """A kernel's name, and the value of each setting by its name, such as "s.major"."""

    name: str
    settings: dict


class CallStatement(NamedTuple):
    results: tuple
    adds: bool
    stage: Stage
    arguments: tuple


class Template(NamedTuple):
    """A kernel as it is written. A pipeline has `stages`, and any other the rest."""

    name: str
    parameters: dict
    stages: tuple = ()
    declarations: tuple = ()
    conditions: tuple = ()
    statements: tuple = ()


class File(NamedTuple):
    imports: list
    functions: dict
    kernels: dict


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


def read_file(text):
    return _Parser(text.removeprefix("\ufeff")).file()


def read_pipeline(text):
    parser = _Parser(text)
    stages = parser.separated(parser.stage, "|")
    if parser.peek() is not None:
        raise SpecError(f"got {parser.peek()!r} after a pipeline")
    return stages


def _bare(name):
    return Size(name) if name[0].isupper() else Index(name)


class _Parser:
    def __init__(self, text):
        self.tokens, self.at = tokenize(text), 0

    def peek(self, ahead=0):
        at = self.at + ahead
        return self.tokens[at] if at < len(self.tokens) else None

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

    def separated(self, item, separator=","):
        items = [item()]
        while self.accept(separator):
            items.append(item())
        return tuple(items)

    def file(self):
        file = File([], {}, {})
        while self.peek() is not None:
            match self.take("import", "fn", "kernel", "schedule", ";"):
                case "import":
                    file.imports.append(self.take().strip('"'))
                case "fn":
                    name, parameters = self.name(), self.bracketed("(", self.name, ")")
                    self.take("=")
                    file.functions[name] = Function(parameters, self.expression())
                case "kernel":
                    kernel = self.kernel()
                    file.kernels[kernel.name] = kernel
                case "schedule":
                    while self.take() != "}":
                        pass
        return file

    def stage(self):
        name = self.name()
        settings = self.bracketed("<", self.setting, ">") if self.peek() == "<" else ()
        return Stage(name, dict(settings))

    def setting(self):
        name = ".".join(self.separated(self.name, "."))
        return name, self.additive() if self.accept("=") else _bare(name)

    def kernel(self):
        name, parameters = self.stage()
        if self.accept("="):
            return Template(name, parameters, self.separated(self.stage, "|"))
        tensors = self.bracketed("(", lambda: self.declaration(False), ")")
        self.take("->")
        tensors += self.bracketed("(", lambda: self.declaration(True), ")")
        conditions, statements = (), []
        self.take("{")
        while not self.accept("}"):
            if self.accept("where"):
                conditions += self.separated(self.expression)
            elif not self.accept(";"):
                statements.append(self.definition() if self.peek(1) == "[" else self.call())
        return Template(name, parameters, (), tensors, conditions, tuple(statements))

    def definition(self):
        left = Read(self.name(), self.bracketed("[", self.expression, "]"))
        return Definition(left, self.take("=", "+=") == "+=", self.expression())

    def call(self):
        results, adds = self.separated(self.name), self.take("=", "+=") == "+="
        return CallStatement(results, adds, self.stage(), self.bracketed("(", self.expression, ")"))

    def declaration(self, is_output):
        name = self.name()
        self.take(":")
        format = self.name()
        shape = self.bracketed("[", self.expression, "]") if self.peek() == "[" else None
        major = self.expression() if self.accept("major") else None
        multiple = self.expression() if self.accept("multiple") else Number(1, True)
        return Declaration(name, format, shape, major, multiple, is_output)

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
        return self.chain(lambda: self.chain(self.operand, "*", "/", "%"), "+", "-")

    def operand(self):
        if self.accept("-"):
            return Apply("neg", (self.operand(),))
        if self.accept("+"):
            return self.operand()
        if self.accept("("):
            node = self.expression()
            self.take(")")
            return node
        if (self.peek() or " ").lstrip(".")[:1].isdigit():
            token = self.take()
            return Number(int(token), True) if token.isdigit() else Number(float(token), False)
        name = self.name()
        if self.peek() == "[":
            return Read(name, self.bracketed("[", self.expression, "]"))
        if self.peek() == "(":
            return Apply(name, self.bracketed("(", self.expression, ")"))
        return _bare(name)
