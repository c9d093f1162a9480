"""The matmul shapes to time."""

import csv
import random
import re
from typing import NamedTuple

FAMILIES = ("decode", "prefill", "wgrad", "contiguous", "masked", "k_grouped")


class Shape(NamedTuple):
    """In grouped families `m` (for k_grouped, `k`) is the mean per expert."""

    family: str
    groups: int
    m: int
    n: int
    k: int

    def __str__(self):
        groups = f"{self.groups}*" if self.groups > 1 else ""
        return f"{self.family} {groups}{self.m}x{self.n}x{self.k}"

    def counts(self, mean):
        """Each expert's share: within 30% of the mean, and the same in every run."""
        generator = random.Random(str(self))
        return [int(mean * generator.uniform(0.7, 1.3)) for _ in range(self.groups)]


def select(options):
    with options.shapes.open() as file:
        shapes = [
            Shape(row["family"], *(int(row[field]) for field in Shape._fields[1:]))
            for row in csv.DictReader(file)
        ]
    shapes = [
        shape
        for shape in shapes
        if shape.family in options.families
        and (not options.rows or shape.m in options.rows)
        and re.search(options.match, str(shape))
    ][:: options.every]
    if options.dry_run:
        families = {shape.family: min(shape.groups, 2) for shape in shapes}
        return [Shape(family, groups, 16, 128, 256) for family, groups in families.items()]
    return shapes
