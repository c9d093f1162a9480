"""Every example and library kernel against the compiler's own reference, on ragged sizes."""

import pytest

import octile
from octile._core import _library
from reference import example_kernels

SOURCES = {f"{path.stem}-{name}": (path, name) for path, name in example_kernels()}
SOURCES |= {f"library-{name}": (path, name) for name, path in _library.kernels().items()}
MARKS = {"dense-dense": pytest.mark.hopper("clusters")}

# The inputs that the compiler draws leave some experts empty.
RAGGED_SIZES = [
    {"M": 333, "T": 700, "N": 400, "K": 592, "E": 5, "P": 1400, "H": 272, "I": 144, "J": 3},
    {"M": 7, "T": 130, "N": 100, "K": 200, "E": 3, "P": 512, "H": 144, "I": 48, "J": 2},
]


@pytest.mark.parametrize("source", [pytest.param(x, marks=MARKS.get(x, ())) for x in SOURCES])
def test_agrees_with_the_reference(gpu, source):
    kernel = octile.compile(*SOURCES[source])
    for seed, values in enumerate(RAGGED_SIZES if gpu.type == "cuda" else RAGGED_SIZES[1:]):
        sizes = {name: values[name] for name in kernel.sizes}
        report = octile.testing.check(kernel, sizes, device=gpu, seed=seed)
        assert all(output in report for output in kernel.outputs)
