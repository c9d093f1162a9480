"""The matmul shapes and the expert layers to time.

DeepSeek-V3's are in shapes.csv and other models' in others.csv. The drawn ones give the layers in
layers.csv a random number of rows, as a server's batches do. experts.csv has whole expert
layers, with the microseconds that three peers took on an H100.
"""

import argparse
import csv
import math
import random
import re
from pathlib import Path
from typing import NamedTuple

FAMILIES = ("decode", "prefill", "wgrad", "contiguous", "masked", "k_grouped")
DRAWN_ROWS = (129, 4096)
USUAL_EXPECTATION = 1.2
"""A masked matmul's `expected_m` over the true mean, as in DeepGEMM's own tests."""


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


class Layer(NamedTuple):
    """An expert layer, of which this GPU holds the first `experts`."""

    experts: int
    top_k: int
    hidden: int
    inner: int
    total_experts: int

    SYNTAX = "E,TOP_K,H,I[,TOTAL]"

    @staticmethod
    def parse(text):
        words = text.split(",")
        if len(words) in (4, 5) and all(word.strip().isdecimal() for word in words):
            layer = Layer(*map(int, [*words, words[0]][:5]))
            if min(layer) > 0 and layer.total_experts >= max(layer.experts, layer.top_k):
                return layer
        raise argparse.ArgumentTypeError(
            f"{text!r} is not {Layer.SYNTAX} in positive numbers, with E and TOP_K at most TOTAL"
        )


def recorded_layers():
    """The name of each layer, and the peers' times for each layer and token count."""
    names, times = {}, {}
    for row in _read("experts.csv"):
        layer = Layer(*(int(row.pop(field)) for field in Layer._fields))
        names[layer], tokens = row.pop("model"), int(row.pop("tokens"))
        times[layer, tokens] = {peer: float(time) for peer, time in row.items()}
    return names, times


def matches(pattern, name):
    return re.search(pattern, name) is not None


def _read(name):
    return list(csv.DictReader(Path(__file__).with_name(name).read_text().splitlines()))


def listed(name):
    return [
        Shape(row["family"], *(int(row[field]) for field in Shape._fields[1:]))
        for row in _read(name)
    ]


def drawn(count, seed):
    """Distinct dense shapes, whose M is log-uniform."""
    generator, layers, shapes = random.Random(seed), _read("layers.csv"), {}
    while len(shapes) < count:
        m = round(math.exp(generator.uniform(*map(math.log, DRAWN_ROWS))))
        layer = generator.choice(layers)
        shapes[Shape("prefill", 1, m, int(layer["n"]), int(layer["k"]))] = None
    return list(shapes)


def select(section, options):
    """Names and shapes. A dry run gets a tiny stand-in for the first of each family."""
    if section == "drawn":
        shapes = drawn(options.draws, options.seed)
    else:
        shapes = listed("others.csv" if section == "others" else "shapes.csv")
    shapes = [
        shape
        for shape in shapes
        if shape.family in options.families
        and (not options.rows or shape.m in options.rows)
        and matches(options.match, str(shape))
    ][:: options.every]
    if not options.dry_run:
        return [(str(shape), shape) for shape in shapes]
    firsts = reversed({shape.family: shape for shape in reversed(shapes)}.values())
    return [(str(s), Shape(s.family, min(s.groups, 2), min(s.m, 16), 128, 256)) for s in firsts]
