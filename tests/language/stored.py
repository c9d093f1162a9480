"""What a tensor or a temporary holds while a kernel is evaluated."""

import math
from typing import NamedTuple

import numpy as np

from language import intervals
from language.expectation import Expectation
from language.formats import FP8, WHOLE
from language.intervals import ZERO, Interval, choose, exact
from language.syntax import SpecError


def fold_by(groups, count):
    def fold(values, ufunc, identity):
        result = np.full(count, identity)
        ufunc.at(result, groups.ravel(), np.broadcast_to(values, groups.shape).ravel())
        return result

    return fold


class Writes(NamedTuple):
    """A subscript for each axis and a value, at each point, and the lengths that are known."""

    subscripts: list
    values: Interval
    adds: bool
    lengths: list


class Stored:
    """One tensor, whatever each kernel calls it.

    Attributes:
        format: What a definition rounds to, or None for a temporary.
        array: The Interval that a read takes its elements from.
        constant: The Interval that stands for every element, if a number does.
        expected: The Expectation, for an output of the outermost kernel.
        scattered: (left, indices), if a loaded position on the left keeps `array` by point.
        writes: What each definition at loaded positions has put at which subscripts, as Writes.
        whole: For a temporary that is a whole number, the Stored that holds it as one.
        has_quotient: Whether that rounds a quotient down.
        is_filled: Whether one definition has given every element, so that a scatter writes over it.
        is_masked: The elements outside a mask, at which a gather finds 0.
        masked_axes: The axes along which a loaded position makes a read such a gather.
        undefined: Why it has no values, if it has none.
        fp8_reads: How many FP8 tensors it brings to a product.
    """

    def __init__(self, format):
        self.format, self.fp8_reads, self.is_input = format, int(format in FP8), False
        self.array = self.constant = self.expected = self.scattered = None
        self.writes, self.whole, self.has_quotient, self.undefined = [], None, False, None
        self._added, self._is_read, self.is_filled = [], False, False
        self.is_masked, self.masked_axes = np.False_, set()

    @classmethod
    def given(cls, tensor, values):
        stored, values = cls(tensor.format), np.asarray(values, np.float64)
        if tensor.is_output:
            stored.expected = Expectation(values)
        else:
            stored.is_input = True
            is_wide = tensor.format == "i64"
            stored.array = exact(np.clip(values, -(2**31), 2**31 - 1) if is_wide else values)
        return stored

    @classmethod
    def filled(cls, format, constant):
        stored = cls(format)
        stored.is_input, stored.constant = True, constant
        return stored

    def add(self, positions, terms):
        if self.expected is None or self.format == "i64":
            raise SpecError("this cannot be added into")
        if self._is_read:
            raise SpecError("an output's additions must come before its reads")
        self._added.append((positions, terms))

    def read(self):
        self._is_read = True
        self.settle()
        if self.undefined is not None:
            raise self.undefined
        if self.array is None:
            raise SpecError("a tensor is read before it is defined")
        return self.array

    def read_scattered(self, reaches):
        """All the elements. An axis with no extent goes as far as the reader `reaches`."""
        if self.undefined is not None:
            raise self.undefined
        if self.expected is not None:
            return self._as_found()
        known = self.writes[0].lengths
        shape = [reach if own is None else own for own, reach in zip(known, reaches, strict=True)]
        if None in shape:
            raise SpecError("a gather needs an axis with an extent")
        positions, values = [], []
        for subscripts, terms, _, _ in self.writes:
            inside = np.all(
                [(at >= 0) & (at < n) for at, n in zip(subscripts, shape, strict=True)], axis=0
            )
            positions.append(np.ravel_multi_index([at[inside] for at in subscripts], shape))
            values.append(terms.map(lambda end, inside=inside: end[inside]))
        positions, count = np.concatenate(positions), math.prod(shape)
        values, fold = (
            Interval(*map(np.concatenate, zip(*values, strict=True))),
            fold_by(positions, count),
        )
        if self.writes[0].adds:
            array = self._total(values, fold)
        else:
            is_written = np.bincount(positions, minlength=count) > 0
            array = choose(is_written, intervals.hull(values, fold), ZERO)
        return _tightened(array.map(lambda end: np.broadcast_to(end, count).reshape(shape)))

    def write_over(self, positions, values):
        count, shape = self.array.low.size, self.array.low.shape
        is_written = (np.bincount(positions, minlength=count) > 0).reshape(shape)
        written = intervals.hull(values, fold_by(positions, count))
        written = written.map(lambda end: end.reshape(shape))
        self.array, self.masked_axes = _tightened(choose(is_written, written, self.array)), set()
        if self.expected is not None:
            kept = np.flatnonzero(self.expected.written | is_written.ravel())
            self.expected = Expectation(self.expected.before)
            self.expected.offer(kept, self.array.map(lambda end: end.ravel()[kept]))
            self.expected.collides = len(positions) > is_written.sum()

    def _total(self, terms, fold):
        if self.format in WHOLE:
            return terms.map(lambda end: (fold(end, np.add, 0.0) + 2**31) % 2**32 - 2**31)
        return intervals.convert(self.format or "f32", intervals.total(terms, fold))

    def settle(self):
        """Totals the additions, and rounds once."""
        if not self._added:
            return
        parts, self._added, expected = self._added, [], self.expected
        touched = np.unique(np.concatenate([positions for positions, _ in parts]))
        parts.append((touched, exact(expected.before.ravel()[touched])))
        positions = np.concatenate([positions for positions, _ in parts])
        terms = Interval(*map(np.concatenate, zip(*(terms for _, terms in parts), strict=True)))
        fold = fold_by(np.searchsorted(touched, positions), len(touched))
        expected.offer(touched, self._total(terms, fold))
        expected.collides = len(positions) > 2 * len(touched)
        self.array = self._as_found()

    def _as_found(self):
        """An output as the caller will find it, so an element that got nothing is as it was."""
        expected = self.expected
        found = intervals.hull(
            expected.values, fold_by(expected.positions, expected.before.size)
        ).map(lambda end: np.where(expected.written, end, expected.before.ravel()))
        return _tightened(found.map(lambda end: end.reshape(expected.before.shape)))


def _tightened(array):
    return exact(array.low) if np.array_equal(*array, True) else array
