"""The built-in functions on intervals, each from its mathematical meaning."""

import math

import numpy as np

from language import intervals
from language.intervals import ANYTHING, NAN, Interval, U, choose, exact, span, widen

CASTS = ("e4m3", "e5m2", "bf16", "f16", "f32", "e8m0", "e5m6")

_erf = np.vectorize(math.erf, otypes=[float])
_erfc = np.vectorize(math.erfc, otypes=[float])

# None of these decreases, so the ends of an interval give the ends of its image.
_EXACT = {
    "ceil": np.ceil,
    "floor": np.floor,
    "trunc": np.trunc,
    "round": np.rint,
    "sign": np.sign,
    "relu": lambda x: np.maximum(x, 0),
}

# Each function, and its relative and absolute errors in units of u, given the size of its argument.
_APPROXIMATE = {
    "exp": (np.exp, lambda size: (9 + 2 * np.minimum(size, 1000), 0)),
    "exp2": (np.exp2, lambda size: (9, 0)),
    "log2": (np.log2, lambda size: (9, 4)),
    "sqrt": (np.sqrt, lambda size: (9, 0)),
    "rsqrt": (lambda x: 1 / np.sqrt(x), lambda size: (9, 0)),
    "tanh": (np.tanh, lambda size: (9, 4)),
    "erf": (_erf, lambda size: (9, 4)),
    "sin": (np.sin, lambda size: (9, 8 + size / 2**21)),
    "cos": (np.cos, lambda size: (9, 8 + size / 2**21)),
}

# The manual writes these with the ones above, so each gets the errors of its textbook formula.
# log1p, expm1 and softplus exist to be accurate where they are small, so they get no absolute one.
_OVERFLOW = 2.0**-118 / U  # Where exp(-x) overflows, a quotient by it is 0.
_DERIVED = {
    "log": (np.log, lambda size: (11, 4)),
    "log1p": (np.log1p, lambda size: (64, 0)),
    "expm1": (np.expm1, lambda size: (64 + 2 * np.minimum(size, 1000), 0)),
    "softplus": (lambda x: np.logaddexp(x, 0), lambda size: (64 + 2 * np.minimum(size, 1000), 0)),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), lambda size: (20 + 2 * np.minimum(size, 1000), 0)),
    "silu": (
        lambda x: x / (1 + np.exp(-x)),
        lambda size: (21 + 2 * np.minimum(size, 1000), _OVERFLOW),
    ),
    "gelu": (lambda x: x * _erfc(-x / math.sqrt(2)) / 2, lambda size: (3, 8 * size)),
}
# These turn, with a second derivative of at most 1 in size.
_TURNING = ("sin", "cos", "silu", "gelu")

ARITIES = {
    **dict.fromkeys(["neg", "abs", *CASTS, *_EXACT, *_APPROXIMATE, *_DERIVED], 1),
    **dict.fromkeys(["maximum", "minimum", "pow"], 2),
}


def apply(name, x, y=None):
    if name == "neg":
        return intervals.negative(x)
    if name == "abs":
        return intervals.absolute(x)
    if name in CASTS:
        return intervals.convert(name, x)
    if name in _EXACT:
        return choose(x.is_unbounded, ANYTHING, x.map(_EXACT[name]))
    if name == "pow":
        return _power(x, y)
    if name in ("maximum", "minimum"):
        return _extreme(getattr(np, name), x, y)
    return _approximate(name, x)


def _extreme(pick, a, b):
    if a.low is a.high and b.low is b.high:
        return exact(pick(a.low, b.low))
    result = choose(a.is_unbounded | b.is_unbounded, ANYTHING, Interval(*map(pick, a, b)))
    return choose(a.is_nan | b.is_nan, NAN, result)


def _approximate(name, x):
    function, errors = (_APPROXIMATE | _DERIVED)[name]
    relative, slack = (U * each for each in errors(x.magnitude))
    if name in _TURNING and x.low is not x.high:
        slack = slack + (x.high - x.low) ** 2 / 8
    unknown = x.is_unbounded
    if name == "rsqrt":
        unknown = unknown | x.has_zero
    elif name in ("silu", "gelu"):
        unknown = unknown | (x.low == -np.inf)
    return choose(unknown, ANYTHING, widen(span(*x.map(function)), relative, slack))


def _power(x, y):
    """Has the errors of exp2(y * log2(x))."""
    result = span(*(np.power(base, exponent) for base in x for exponent in y))
    logarithm = np.maximum(*x.map(lambda end: np.abs(np.log2(np.where(end == 0, 1, np.abs(end))))))
    relative = np.nan_to_num(U * (9 + y.magnitude * (10 * logarithm + 4)), posinf=0)
    # The corners bound a power only if its base keeps clear of 0, or its exponent is known.
    is_open = ((x.low != x.high) & x.has_zero) | ((x.low <= 0) & (y.low != y.high))
    is_special = ~np.isfinite(x.magnitude) | ~np.isfinite(y.magnitude)
    return choose(is_open | is_special, ANYTHING, widen(result, relative))


def remainder(a, b, is_whole):
    """That of whole numbers is exact. Any other takes a quotient, which is not."""
    times = apply("floor", intervals.arithmetic("/", a, b))
    result = intervals.arithmetic("-", a, intervals.arithmetic("*", times, b))
    if not is_whole:
        return result
    is_known = (a.low == a.high) & (b.low == b.high) & (a.low % 1 == 0) & (b.low % 1 == 0)
    known = exact(np.mod(a.low, b.low))
    return known if np.all(is_known) else choose(is_known, known, result)
