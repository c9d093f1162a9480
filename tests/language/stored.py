"""What a tensor or a temporary holds while a kernel is evaluated."""

import numpy as np

from language import intervals
from language.expectation import Expectation
from language.formats import FP8
from language.intervals import Interval, exact
from language.syntax import SpecError


def fold_by(groups, count):
    def fold(values, ufunc, identity):
        result = np.full(count, identity)
        ufunc.at(result, groups.ravel(), np.broadcast_to(values, groups.shape).ravel())
        return result

    return fold


class Stored:
    """One tensor, whatever each kernel calls it.

    Attributes:
        format: What a definition rounds to, or None for a temporary.
        array: The Interval that a read takes its elements from.
        constant: The Interval that stands for every element, if a number does.
        expected: The Expectation, for an output of the outermost kernel.
        scattered: (left, indices), if a loaded position on the left keeps `array` by point.
        fp8_reads: How many FP8 tensors it brings to a product.
    """

    def __init__(self, format):
        self.format, self.fp8_reads, self.is_input = format, int(format in FP8), False
        self.array = self.constant = self.expected = self.scattered = None
        self._added, self._is_read = [], False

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
        if self.array is None:
            raise SpecError("a tensor is read before it is defined")
        return self.array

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
        if self.format == "i32":
            sums = terms.map(lambda end: fold(end, np.add, 0.0))
        else:
            sums = intervals.convert(self.format, intervals.total(terms, fold))
        expected.offer(touched, sums)
        expected.additions_collide = len(positions) > 2 * len(touched)
        # It is read as the caller will find it, so an element that got nothing is as it was.
        found = intervals.hull(
            expected.values, fold_by(expected.positions, expected.before.size)
        ).map(lambda end: np.where(expected.written, end, expected.before.ravel()))
        found = found.map(lambda end: end.reshape(expected.before.shape))
        self.array = exact(found.low) if np.array_equal(*found, True) else found
