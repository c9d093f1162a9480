"""A user's kernel on numbers and 64-bit indices, called directly and under `torch.compile`."""

import io
import math

import numpy
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import octile
from reference import BF16, ROOT, assert_close, operands, product

SHIFT = """
kernel shift(gain: f32, x: f32[M, K], rows: i32) -> (y: f32[M, K]) {
  where m < rows
  y[m, k] = x[m, k] * gain
}
"""
GATHER = """
kernel gather(x: f32[M, K], index: i64[T]) -> (y: f32[T, K], next: i64[T]) {
  y[t, k] = x[index[t], k]
  next[t] = clamp(index[t], 0, M) + 1
}
"""
SHAPES = """
kernel shapes(x: f32[M, 2 * K], cuts: i32[E + 1])
    -> (y: f32[M, K], s: f32[M, K/32] major M, counts: i32[E], ramp: f32[P]) {
  y[m, k]    = x[m, k] + x[m, K + k]
  s[m, k/32] = max(y[m, k])
  counts[e]  = cuts[e + 1] - cuts[e]
  ramp[p]    = p
}
"""


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.compiler.reset()


def shifted(gain, x, rows):
    return torch.cat([x[:rows] * gain, torch.zeros_like(x[rows:])])


def test_a_new_number_needs_no_new_launcher(device):
    kernel, x = octile.compile(SHIFT), torch.randn(9, 50, device=device)
    for gain, rows in [(0.1, 3), (-2, 9), (math.inf, numpy.int64(1)), (torch.tensor(3.0), 0)]:
        assert torch.equal(kernel(gain, x, rows=rows), shifted(gain, x, rows))
    assert len(kernel._launches) == 1


@pytest.mark.parametrize(
    ("gain", "rows", "kind", "message"),
    [
        ("1", 1, TypeError, "gain is of type str; expected float or int"),
        (1, 1.0, TypeError, "rows is of type float; expected int"),
        (torch.ones(1), 1, TypeError, r"gain is a tensor of shape \[1\].*by value"),
        (1, torch.tensor(1), TypeError, "rows has dtype torch.int64"),
        (1, 2**31, ValueError, "rows is 2147483648; expected a number that fits i32"),
        (1e39, 1, ValueError, "expected a number that fits f32"),
    ],
)
def test_a_wrong_number_is_named(gain, rows, kind, message):
    with pytest.raises(kind, match=message):
        octile.compile(SHIFT)(gain, torch.ones(2, 8), rows)


def test_indices_of_64_bits_are_clamped_and_not_wrapped(device):
    x = torch.randn(9, 50, device=device)
    index = torch.tensor([3, 0, 2**32 + 1, -(2**40), 8], device=device)
    y, following = octile.compile(GATHER)(x, index)
    assert torch.equal(y, x[index.clamp(0, 8)])
    assert torch.equal(following, index.clamp(0, 9) + 1)


@pytest.mark.parametrize("source", [SHIFT, GATHER], ids=["numbers", "i64"])
def test_the_reference_check_takes_them(device, source):
    kernel = octile.compile(source)
    sizes = dict(zip(kernel.sizes, (9, 50, 7), strict=False))
    assert "y" in octile.testing.check(kernel, sizes, device=device)


def test_a_graph_replays_the_number_that_it_captured(cuda):
    kernel, x = octile.compile(SHIFT), torch.randn(9, 50, device=cuda)
    kernel(1.0, x, 9)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = kernel(2.0, x, 4)
    kernel(3.0, x, 5)
    graph.replay()
    assert torch.equal(y, shifted(2.0, x, 4))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_one_graph_serves_every_shape_and_number(device, backend):
    kernel, counter = octile.compile(SHIFT), CompileCounterWithBackend(backend)

    def call(gain, x, rows):
        return kernel(gain, x + 1, rows) - kernel(0.5, x, rows=x.shape[0] - 1)

    compiled = torch.compile(call, fullgraph=True, dynamic=True, backend=counter)
    for gain, m, k, rows in [(0.25, 9, 40, 3), (0.1, 12, 56, 7), (-3.0, 5, 24, 4)]:
        x = torch.randn(m, k, device=device)
        assert torch.equal(compiled(gain, x, rows), call(gain, x, rows))
    assert counter.frame_count == 1


def test_a_compiled_function_allocates_outputs_as_a_direct_call_does(device):
    kernel, counter = octile.compile(SHAPES), CompileCounterWithBackend("aot_eager")

    def call(x, cuts):
        return kernel(x, cuts, P=x.shape[0] + 2)

    compiled = torch.compile(call, fullgraph=True, dynamic=True, backend=counter)
    for m, k, e in [(9, 72, 4), (14, 136, 6)]:
        x, cuts = torch.randn(m, 2 * k, device=device), torch.arange(e + 1, device=device).int()
        torch.testing.assert_close(
            compiled(x, cuts), call(x, cuts), rtol=0, atol=0, check_stride=True
        )
    assert counter.frame_count == 1


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiled_function_writes_into_out(device, backend):
    kernel = octile.compile(ROOT / "examples" / "outputs.oct", "accumulate", sizes={"K": 256})
    a, b = operands(16, 144, 256, device)

    @torch.compile(fullgraph=True, backend=backend)
    def call(a, b, d):
        inputs = a.data, a.scale, b.data, b.scale
        return kernel(*inputs, out=d), kernel(*inputs)

    d = torch.ones(16, 144, dtype=BF16, device=device)
    same, new = call(a, b, d)
    assert torch.equal(same, d)
    assert_close(d, product(a, b).plus(torch.ones_like(d)))
    assert_close(new, product(a, b))


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_kernel_keeps_its_numbers_and_takes_any_rows(device, strict):
    class Module(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.kernel = octile.compile(SHIFT)

        def forward(self, x):
            return self.kernel(0.1, x, x.shape[0] - 2)

    first, second = (torch.randn(rows, 24, device=device) for rows in (9, 14))
    shapes, file = ({0: torch.export.Dim.DYNAMIC},), io.BytesIO()
    program = torch.export.export(Module(), (first,), dynamic_shapes=shapes, strict=strict)
    torch.export.save(program, file)
    file.seek(0)
    assert torch.equal(torch.export.load(file).module()(second), shifted(0.1, second, 12))


def test_a_compiled_function_refuses_a_wrong_shape():
    call = torch.compile(octile.compile(SHIFT), fullgraph=True, backend="aot_eager")
    with pytest.raises(ValueError, match="argument 'y' has shape"):
        call(1.0, torch.ones(4, 8), 2, out=torch.ones(5, 8))
