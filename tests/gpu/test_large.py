"""Sizes that are out of the simulator's reach. Rehearsals shrink them."""

import itertools
import random

import pytest
import torch

import octile
from reference import (
    BF16,
    BLOCKS,
    F32,
    ROWS,
    Guarded,
    assert_close,
    assert_quantized,
    assert_repeatable,
    fit,
    grouped_product,
    int32,
    operands,
    product,
    random_fp8,
    wide,
)


@pytest.mark.parametrize(("n", "k"), [(576, 7168), (2112, 7168), (7168, 2048), (24576, 1536)])
@pytest.mark.parametrize("m", [1, 16, 40, 128, 200, 512, 1088, 5743])
def test_default_schedules(gpu, m, n, k):
    m, n, k = (fit(gpu, size) for size in (m, n, k))
    a, b = operands(m, n, k, gpu)
    out = Guarded((m, n), BF16, gpu)
    octile.matmul(a, b, out=out.tensor)
    assert_close(out.tensor, product(a, b))
    out.assert_intact()
    assert_repeatable(lambda: octile.matmul(a, b), gpu, 1000 if m <= 128 else 20)


@pytest.mark.parametrize(
    ("m", "n", "tokens"),
    [(512, 1024, 147456), (1536, 256, 2048), (2112, 7168, 5743), (200, 100, 1001 * 128)],
)
def test_weight_gradients(gpu, m, n, tokens):
    m, n, tokens = (fit(gpu, size) for size in (m, n, tokens))
    a, b = operands(m, n, tokens, gpu, ROWS)
    start = torch.randn(m, n, device=gpu)

    def run():
        return octile.matmul(a, b, out=start.clone(), accumulate=True, varying="K")

    assert_close(run(), product(a, b).plus(start))
    assert_repeatable(run, gpu, 1000 if m * n < 2**20 else 200)


@pytest.mark.parametrize(
    ("m", "n", "counts"),
    [(192, 3072, [128, 256]), (768, 2048, [128, 256] * 4), (2048, 768, [128, 0, 256, 128] * 32)],
    ids=["2-experts", "8-experts", "128-experts"],
)
def test_grouped_weight_gradients(gpu, m, n, counts):
    m, n, counts = fit(gpu, m), fit(gpu, n), counts[: fit(gpu, len(counts), 3)]
    offsets = [0, *itertools.accumulate(counts)]
    a, b = operands(m, n, offsets[-1], gpu, ROWS)
    boundaries = int32(offsets, gpu)
    out = octile.grouped_wgrad(a, b, boundaries)
    x, y = wide(a), wide(b)
    for expert, (begin, end) in enumerate(itertools.pairwise(offsets)):
        assert_close(out[expert], product(x[:, begin:end], y[:, begin:end]), f"expert {expert}:")
    assert_repeatable(lambda: octile.grouped_wgrad(a, b, boundaries), gpu)


@pytest.mark.parametrize("mean", [5, 20, 100, 200, 1500])
def test_experts(gpu, mean):
    n, k, mean = fit(gpu, 2112), fit(gpu, 2048), fit(gpu, mean, 100)
    generator = random.Random(mean)
    counts = [0, *(generator.randrange(2 * mean) for _ in range(fit(gpu, 9, 1))), 2 * mean, 0]
    offsets = [0, *itertools.accumulate(counts)]
    b = random_fp8((len(counts), n, k), BLOCKS, gpu)

    a, boundaries = random_fp8((offsets[-1], k), ROWS, gpu), int32(offsets, gpu)
    assert_close(octile.grouped_matmul(a, b, boundaries), grouped_product(a, b, offsets))
    assert_repeatable(lambda: octile.grouped_matmul(a, b, boundaries), gpu)

    slabs, rows = random_fp8((len(counts), 2 * mean, k), ROWS, gpu), int32(counts, gpu)
    out = Guarded((len(counts), 2 * mean, n), BF16, gpu)
    assert_repeatable(
        lambda: octile.masked_matmul(slabs, b, rows, out=out.tensor, expected_rows=mean), gpu
    )
    valid = torch.arange(2 * mean, device=gpu) < rows[:, None]
    assert_close(out.tensor[valid], product(slabs, b).at(valid))
    out.assert_intact(valid)


@pytest.mark.parametrize("block", [ROWS, (128, 1), BLOCKS, octile.PER_TENSOR], ids=str)
def test_quantisers(gpu, block):
    x = wide(random_fp8((fit(gpu, 5743), fit(gpu, 7168)), (32, 32), gpu)).to(BF16)
    assert_quantized(octile.quantize(x, block), x)
    q, t = octile.quantize_both(x, block)
    assert_quantized(q, x)
    assert_quantized(t, x.T)
    assert_close(octile.dequantize(q, F32), wide(q))


def test_over_two_billion_elements(gpu):
    """Both the operand and the result are that large, and the last rows depend on the high bits."""
    rows, width = fit(gpu, 2**21 + 300, 700), fit(gpu, 1024)
    x = torch.randn(rows, width, dtype=BF16, device=gpu)
    a, b = octile.quantize(x), random_fp8((width, width), BLOCKS, gpu)
    out = octile.matmul(a, b)
    for part in (slice(300), slice(rows // 2, rows // 2 + 300), slice(-600, None)):
        piece = octile.Fp8Tensor(a.data[part], a.scale[part], ROWS)
        assert_quantized(piece, x[part])
        assert_close(out[part], product(piece, b))


@pytest.mark.parametrize(("n", "k"), [(576, 7168), (4096, 7168)])
def test_batch_invariance(gpu, n, k):
    a, b = operands(fit(gpu, 4096), fit(gpu, n), fit(gpu, k, 1024), gpu)
    with octile.configure(batch_invariant=True):
        whole = octile.matmul(a, b, out_dtype=F32)
        for rows in (slice(77, 78), slice(64, 128), slice(12, 512)):
            part = octile.Fp8Tensor(a.data[rows], a.scale[rows], ROWS)
            assert torch.equal(octile.matmul(part, b, out_dtype=F32), whole[rows])
