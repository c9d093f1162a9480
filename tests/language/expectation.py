"""What an output may hold after a run, and whether it does."""

import numpy as np

from language.intervals import Interval


class Expectation:
    """An element holds one of the values that were offered for it, or else what it held before."""

    def __init__(self, before):
        self.before = before
        self.collides = False
        self.positions = np.zeros(0, np.int64)
        self.values = Interval(np.zeros(0), np.zeros(0))

    def offer(self, positions, values):
        """Takes flat positions, which may repeat, and an Interval for each."""
        self.positions = np.concatenate([self.positions, positions])
        self.values = Interval(*map(np.concatenate, zip(self.values, values, strict=True)))

    @property
    def written(self):
        return np.bincount(self.positions, minlength=self.before.size) > 0

    @property
    def is_racy(self):
        """Whether two runs may differ."""
        return self.collides or len(self.positions) > self.written.sum()

    def tally(self):
        """How many values are offered, how many of them are exact, and how many have no bound."""
        is_exact = (self.values.low == self.values.high) | self.values.is_nan
        return len(self.positions), int(is_exact.sum()), int(self.values.is_unbounded.sum())

    def mismatch(self, after):
        """Describes the wrong elements, or gives None."""
        before, after = self.before.ravel(), after.ravel()
        right = ~self.written & ((before == after) | (np.isnan(before) & np.isnan(after)))
        right[self.positions[self.values.holds(after[self.positions])]] = True
        wrong = np.flatnonzero(~right)
        if not len(wrong):
            return None
        examples = "; ".join(self._describe(position, after[position]) for position in wrong[:3])
        return f"{len(wrong)} of {after.size} elements are wrong: {examples}"

    def _describe(self, position, value):
        element = [int(each) for each in np.unravel_index(position, self.before.shape)]
        ends = zip(*(end[self.positions == position] for end in self.values), strict=True)
        allowed = {f"{a:.9g}" if not a < b else f"{a:.9g}..{b:.9g}" for a, b in ends}
        untouched = " (untouched)" if value == self.before.flat[position] else ""
        expected = " or ".join(sorted(allowed)[:4]) or "no write"
        return f"{element} is {value:.9g}{untouched}, expected {expected}"
