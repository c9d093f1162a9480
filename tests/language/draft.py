"""A program while it is being drawn: its axes, its tensors and their data."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from language.formats import FP8, WHOLE, round_to
from language.program import INDEX_NAMES, Program
from language.syntax import SpecError

# What an output holds before the run. Every format but e8m0 has it, and results seldom do.
UNWRITTEN = -320
MOST_ELEMENTS = 70_000


class Axis(NamedTuple):
    """An extent such as K, K/4, 2 * K, K + 1, 64, or K + M, which has M as an `extra`."""

    size: str
    block: int = 1
    times: int = 1
    plus: int = 0
    extra: tuple = ()

    def __str__(self):
        text = " + ".join(
            [f"{self.times} * {self.size}" if self.times > 1 else self.size, *self.extra]
        )
        if self.block > 1:
            text = f"({text})/{self.block}" if self.extra else f"{text}/{self.block}"
        return f"{text} + {self.plus}" if self.plus else text

    @property
    def parts(self):
        """Each size of a sum, with the form of a subscript that runs along its part."""
        sizes = [self.size, *self.extra]
        return [(size, " + ".join([*sizes[:at], "{}"])) for at, size in enumerate(sizes)]

    @property
    def is_plain(self):
        return self == Axis(self.size)


class Use(NamedTuple):
    """An index in reach of an expression. If the left has it in blocks, so must the expression."""

    name: str
    axis: Axis
    block: int = 1

    def __str__(self):
        return self.name if self.block == 1 else f"{self.name}/{self.block}"

    @property
    def fits(self):
        """The axis that it subscripts."""
        return self.axis if self.block == 1 else self.axis._replace(block=self.block)

    @property
    def can_split(self):
        return self.block == 1 and self.axis.is_plain


class Known(NamedTuple):
    """Something that a definition can read. A scatter is read through `form`, a template."""

    name: str
    axes: tuple
    format: str
    form: str | None = None


class Declared(NamedTuple):
    prefix: str
    format: str
    axes: tuple
    attributes: str | None


def element(name, subscripts):
    return f"{name}[{', '.join(map(str, subscripts))}]"


class Draft:
    """A draw that leads nowhere raises a SpecError, and the generator starts again.

    Attributes:
        axes: The plain axes that indices run along.
        conditioned: The axis of each name that a `where` mentions.
        tied: Those of these names whose extent the `where` sets.
        owners: (owner, member) for each range and equality.
        ranges: (owner, member, lower bound) for each range, the first two as Uses.
        defined, given: The definitions and the floating-point inputs that can be read.
        depth, number: How many callers it has, and its place among the program's kernels.
        functions: The fns of its file, once they are drawn.
    """

    def __init__(self, random, sizes, axes, draw_kernel):
        self._draw_kernel, self._numbers = draw_kernel, itertools.count(1)
        self.depth, self.number, self.functions = 0, 0, None
        self.declared, self.callees, self.settings, self.stages = {}, {}, [], []
        self.random, self.sizes, self.axes = random, sizes, axes
        self.numbers = np.random.default_rng(random.getrandbits(64))
        self.fixed = frozenset(name for name in sizes if self.chance(0.35))
        self.inputs, self.outputs, self.temporaries, self.data = {}, {}, {}, {}
        self.conditions, self.definitions = [], []
        self.conditioned, self.tied, self.owners = {}, set(), []
        self.ranges, self.defined, self.given = [], [], []

    def for_callee(self, shares_file):
        inner = Draft(self.random, self.sizes, self.axes, self._draw_kernel)
        inner.depth, inner.number, inner._numbers = (
            self.depth + 1,
            next(self._numbers),
            self._numbers,
        )
        inner.fixed, inner.functions = self.fixed, self.functions if shares_file else None
        return inner

    def draw_kernel(self, count):
        """Draws conditions and about `count` statements, and gives the Program."""
        return self._draw_kernel(self, count)

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, options):
        """One of a sequence, or a key of a dict of weights."""
        if isinstance(options, dict):
            return self.random.choices(list(options), list(options.values()))[0]
        return self.random.choice(options)

    def some(self, options, most):
        """At least one if there is any, in any order."""
        return self.random.sample(options, min(len(options), self.random.randint(1, most)))

    def length(self, axis):
        first, *rest = (int(self.sizes.get(size, size)) for size in (axis.size, *axis.extra))
        return -(-(first * axis.times + sum(rest)) // axis.block) + axis.plus

    def shape(self, axes):
        shape = tuple(map(self.length, axes))
        if len(shape) > 5 or math.prod(shape) > MOST_ELEMENTS:
            raise SpecError("too large a tensor")
        return shape

    def block(self, axis):
        if self.length(axis) > 32:
            return self.pick({4: 1, 16: 1, 32: 2, 128: 4})
        return self.pick({2: 8, 3: 1, 4: 8, 8: 1, 128: 1})

    def unused_name(self, taken):
        """Nearly always one of the first few, so that definitions share them."""
        free = [name for name in INDEX_NAMES if name not in taken and name not in self.conditioned]
        if not free:
            raise SpecError("too many indices")
        return self.pick(free[:3])

    def declare(self, table, prefix, format, axes, values, attributes=""):
        """Attributes of None make a scalar by value."""
        name = f"{prefix}{len(self.data)}"
        if name in WHOLE:
            name += "_"  # In a setting, i32 would be a type.
        kind = format if attributes is None else element(format, axes) + attributes
        table[name] = f"{name}: {kind}"
        self.declared[name] = Declared(prefix, format, tuple(axes), attributes)
        self.data[name] = round_to(format, np.broadcast_to(values, self.shape(axes)))
        return name

    def adopt(self, callee, name):
        """Declares a tensor like the callee's, with the same data."""
        prefix, format, axes, attributes = callee.declared[name]
        table, prefix = (self.inputs, prefix) if name in callee.inputs else (self.outputs, "y")
        return self.declare(table, prefix, format, axes, callee.data[name], attributes)

    def signature(self, program):
        declarations = self.inputs | self.outputs | self.temporaries
        return tuple(declarations[name] for name in program.input_names + program.output_names)

    def _major(self, axes, probability):
        if len(axes) > 1 and axes[0].is_plain and self.chance(probability):
            return f" major {axes[0]}"
        return ""

    def whole_input(self, prefix, axes, values, multiple=1):
        promise = f" multiple {multiple}" if multiple > 1 else ""
        format = "i64" if not promise and self.chance(0.15) else "i32"
        return self.declare(self.inputs, prefix, format, axes, values, promise)

    def whole_scalar(self, prefix, value, multiple=1):
        """The text that reads one whole number, by value or from memory."""
        if multiple == 1 and self.chance(0.4):
            return self.declare(self.inputs, prefix, "i32", [], value, None)
        return f"{self.whole_input(prefix, [], value, multiple)}[]"

    def real_scalar(self):
        return self.declare(self.inputs, "w", "f32", [], self.between([], -6, 6) / 2, None)

    def between(self, axes, low, high):
        return self.numbers.integers(low, high, self.shape(axes), endpoint=True)

    def positions(self, axes, target, may_saturate=False):
        """An input of places along `target`, with repeats and some that are out of range."""
        length = self.length(target)
        values = self.between(axes, -2, length + 1)
        if self.chance(0.3):
            values = np.where(self.between(axes, 0, 3) > 0, self.between((), 0, length), values)
        if self.chance(0.2):
            far = self.pick([-(2**20), 2**20, -129, length + 128])
            values = np.where(self.between(axes, 0, 5) > 0, values, far)
        name = self.whole_input("p", axes, values)
        if may_saturate and self.declared[name].format == "i64":
            # The low 32 bits of these lie inside the axis.
            far = self.between(axes, -1, 1) * self.between(axes, 0, 1) * 2**32
            self.data[name] = np.asarray(self.data[name] + far)
        return name

    def real_input(self, axes):
        """Small whole numbers or halves, on which most arithmetic is exact."""
        format = self.pick({"f32": 12, "bf16": 4, "f16": 1, "e4m3": 1, "e5m2": 0.5})
        values = self.between(axes, -4, 5) / self.pick([1, 1, 2])
        if self.chance(0.02):
            values = np.where(self.between(axes, 0, 9) > 0, values, np.nan)
        name = self.declare(self.inputs, "x", format, axes, values, self._major(axes, 0.1))
        self.given.append(Known(name, tuple(axes), format))
        return name

    def operand(self, axes, format=None):
        format = format or self.pick(dict(zip(FP8, (5, 1), strict=True)))
        name = self.declare(self.inputs, "a", format, axes, self.between(axes, -2, 2))
        self.given.append(Known(name, tuple(axes), format))
        return name

    def scale(self, axes):
        format, values = self.pick({"f32": 6, "bf16": 1, "e8m0": 1}), self.between(axes, -1, 1)
        return self.declare(self.inputs, "s", format, axes, 2.0**values, self._major(axes, 0.5))

    def output(self, axes, format, adds=False, may_transpose=True):
        before = self.between(axes, -4, 4) if adds else UNWRITTEN
        major = self._major(axes, 0.1 if may_transpose else 0)
        return self.declare(self.outputs, "y", format, axes, before, major)

    def temporary(self, axes, format="f32"):
        return self.declare(self.temporaries, "z", format, axes, UNWRITTEN)

    def finish(self, library):
        return Program(
            self.inputs,
            self.outputs,
            self.temporaries,
            self.functions,
            tuple(self.conditions),
            tuple(self.definitions),
            self.sizes,
            self.fixed,
            self.data,
            self.callees,
            library,
            tuple(self.settings),
            tuple(self.stages),
        )
