"""FP32 arithmetic on intervals, with the errors that the manual's section on accuracy allows.

A result that FP32 holds exactly stays a single number, so on small whole numbers a comparison with
the compiler has no tolerance at all. NaN at both ends is a NaN. From -inf to inf is anything, NaN
included.
"""

import functools
import operator
from typing import NamedTuple

import numpy as np

from language.formats import F32_MAX, round_to

U = 2.0**-24
_LEAST_NORMAL = 2.0**-126
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


class Interval(NamedTuple):
    """Exact values share one array for both ends, which saves most of the work."""

    low: np.ndarray
    high: np.ndarray

    def map(self, function):
        low = function(self.low)
        return Interval(low, low if self.low is self.high else function(self.high))

    @property
    def is_nan(self):
        return np.isnan(self.low)

    @property
    def is_unbounded(self):
        if self.low is self.high:
            return np.False_
        return (self.low != self.high) & (np.isinf(self.low) | np.isinf(self.high))

    @property
    def has_zero(self):
        return (self.low <= 0) & (self.high >= 0)

    @property
    def magnitude(self):
        return np.maximum(*self.map(np.abs))

    def holds(self, values):
        anything = (self.low == -np.inf) & (self.high == np.inf)
        inside = (self.low <= values) & (values <= self.high)
        return anything | inside | (self.is_nan & np.isnan(values))


def exact(values):
    values = np.asarray(values, np.float64)
    return Interval(values, values)


ANYTHING = Interval(np.array(-np.inf), np.array(np.inf))
ZERO, NAN = exact(0), exact(np.nan)


def choose(mask, a, b):
    if not np.any(mask) and np.shape(mask) in ((), b.low.shape) and a.low.ndim == 0:
        return b
    low = np.where(mask, a.low, b.low)
    both_exact = a.low is a.high and b.low is b.high
    return Interval(low, low if both_exact else np.where(mask, a.high, b.high))


def outward(low, high):
    """The nearest FP32 values that enclose these."""
    low32, high32 = Interval(np.asarray(low), np.asarray(high)).map(lambda x: x.astype(np.float32))
    if not (np.any(low32 > low) or np.any(high32 < high)) and np.array_equal(low, high, True):
        return exact(low)
    low32 = np.where(low32 > low, np.nextafter(low32, np.float32(-np.inf)), low32)
    high32 = np.where(high32 < high, np.nextafter(high32, np.float32(np.inf)), high32)
    return Interval(low32.astype(np.float64), high32.astype(np.float64))


def span(*values):
    """The least interval that holds all the values."""
    low, high = functools.reduce(np.minimum, values), functools.reduce(np.maximum, values)
    always_nan = functools.reduce(np.logical_and, map(np.isnan, values))
    return choose(np.isnan(low) & ~always_nan, ANYTHING, Interval(low, high))


def widen(x, relative, slack=0.0):
    error = x.map(lambda end: np.where(np.isfinite(end), np.abs(end) * relative + slack, 0))
    low, high = x.low - error.low, x.high + error.high
    # A subnormal result may be flushed.
    low = np.where((low > 0) & (low < _LEAST_NORMAL), 0, low)
    return outward(low, np.where((high < 0) & (high > -_LEAST_NORMAL), 0, high))


def arithmetic(symbol, a, b):
    apply = _ARITHMETIC[symbol]
    if a.low is a.high and b.low is b.high:
        result = exact(apply(a.low, b.low))
    else:
        result = span(*(apply(x, y) for x in a for y in b))
    unknown = a.is_unbounded | b.is_unbounded
    if symbol == "/":
        # Intervals do not keep the sign of a zero.
        return choose(unknown | b.has_zero, ANYTHING, widen(result, 9 * U))
    return choose(unknown, ANYTHING, outward(*result))


def negative(x):
    return Interval(*reversed(x.map(np.negative)))


def absolute(x):
    result = x.map(np.abs)
    if x.low is not x.high:
        result = Interval(np.where(x.has_zero, 0, np.minimum(*result)), x.magnitude)
    return choose(x.is_unbounded, ANYTHING, result)


def _truth(surely, possibly):
    if np.array_equal(surely, possibly):
        return exact(surely)
    return Interval(np.asarray(surely, np.float64), np.asarray(possibly, np.float64))


def compare(symbol, a, b):
    """1 or 0, or both where the intervals leave it open."""
    if symbol in (">", ">="):
        return compare(symbol.replace(">", "<"), b, a)
    if symbol in ("==", "!="):
        surely = (a.low == b.high) & (a.high == b.low)
        possibly = (a.low <= b.high) & (b.low <= a.high)
    else:
        less = operator.lt if symbol == "<" else operator.le
        surely, possibly = less(a.high, b.low), less(a.low, b.high)
    surely = surely & ~(a.is_unbounded | b.is_unbounded)
    return _truth(~possibly, ~surely) if symbol == "!=" else _truth(surely, possibly)


def logic(word, a, b):
    join = np.logical_and if word == "and" else np.logical_or
    return _truth(*map(join, compare("!=", a, ZERO), compare("!=", b, ZERO)))


def select(condition, a, b):
    surely, possibly = compare("!=", condition, ZERO)
    result = choose(surely == 1, a, b)
    return result if surely is possibly else choose(surely != possibly, span(*a, *b), result)


def convert(format, x):
    result = absolute(x) if format == "e8m0" else x
    anything = (x.low == -np.inf) & (x.high == np.inf)
    return choose(anything, ANYTHING, result.map(lambda end: round_to(format, end)))


# In the reductions below, fold(values, ufunc, identity) combines the points of each result.


def hull(x, fold):
    """Any one of the points."""
    result = Interval(fold(x.low, np.minimum, np.inf), fold(x.high, np.maximum, -np.inf))
    some_number = fold(~x.is_nan, np.logical_or, False)
    return choose((result.is_nan & some_number) | (result.low > result.high), ANYTHING, result)


def maximum(x, fold):
    # A term that may be NaN has a low end of -inf, which is as good as skipping it.
    result = x.map(lambda end: fold(end, np.fmax, -F32_MAX))
    # The manual does not say whether the largest of nothing but -inf is finite.
    only_infinite = fold(x.low == -np.inf, np.logical_or, False) & (result.low == -F32_MAX)
    return choose(only_infinite, Interval(ANYTHING.low, result.high), result)


def minimum(x, fold):
    return negative(maximum(negative(x), fold))


def total(x, fold, tensor_core_loss=0.0, factors=0):
    """The sum in any order. A matmul may also apply its `factors` in any order."""
    size = fold(x.magnitude, np.add, 0.0)
    count = fold(np.ones((), np.float64), np.add, 0.0)
    relative = (np.minimum(count, 8 * np.sqrt(count)) + factors) * U
    # No addend of a step, the running sum among them, is larger than all 128 of an interval.
    relative = relative + np.minimum(count, 128 + 4) * tensor_core_loss
    # Every partial sum of multiples of one power of two is exact, if it is small enough.
    grain = fold(np.where(x.low == x.high, _lowest_bit(x.low), 0), np.minimum, np.inf)
    error = np.where(size * max(U, tensor_core_loss) < grain, 0, size * relative)
    low, high = x.map(lambda end: fold(end, np.add, 0.0))
    result = choose(~(size <= F32_MAX), ANYTHING, outward(low - error, high + error))
    # In a matmul, the NaN of 0 * inf depends on the order of the factors.
    return result if factors else choose(np.isnan(size), NAN, result)


def _lowest_bit(values):
    fraction, exponent = np.frexp(np.where(np.isfinite(values), values, 0))
    digits = (fraction * 2.0**53).astype(np.int64)
    return np.where(digits == 0, np.inf, np.ldexp((digits & -digits).astype(float), exponent - 53))
