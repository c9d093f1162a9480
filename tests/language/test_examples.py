"""The examples, on the inputs that `octile run` draws, against the second evaluator."""

from pathlib import Path

import numpy as np
import pytest

from language import simulator
from language.compose import parse
from language.evaluator import evaluate
from language.extents import shape_of
from language.formats import STORAGE
from language.modules import files_beside

SIZES = {"M": 7, "T": 130, "N": 24, "K": 144, "E": 3, "P": 512}
EXAMPLES = {
    f"{path.stem}-{name}": (path, kernel)
    for path in sorted((Path(__file__).parents[2] / "examples").glob("*.oct"))
    for name, kernel in parse(path.read_text(encoding="utf-8"), files_beside(path)).items()
    # Packed elements have no address of their own, which a Buffer needs.
    if all(tensor.format in STORAGE for tensor in kernel.tensors.values())
}


@pytest.mark.parametrize("example", EXAMPLES)
def test_example_agrees_with_the_evaluator(example):
    path, kernel = EXAMPLES[example]
    compiled = simulator.Compiled(path.read_text(encoding="utf-8"), {}, kernel.name, path)
    ones = {name: np.ones(shape_of(tensor, SIZES)) for name, tensor in kernel.tensors.items()}
    buffers = simulator.place(kernel, ones)
    compiled.fill(buffers, seed=1)
    expected = evaluate(kernel, SIZES, {name: each.values() for name, each in buffers.items()})
    compiled.simulate(buffers, seed=1)
    for name, values in simulator.results(kernel, buffers).items():
        assert expected[name].mismatch(values) is None, name
        offered, _, unbounded = expected[name].tally()
        assert offered > 0
        assert unbounded == 0
