"""The ready functions: their options, the quantisers' edges, and torch.compile."""

import pytest
import torch

import octile
from octile import PER_ROW, PER_TENSOR
from reference import (
    BF16,
    BLOCKS,
    E4M3,
    E5M2,
    F16,
    F32,
    ROWS,
    assert_close,
    assert_quantized,
    bits,
    block_amax,
    gated,
    int32,
    operands,
    product,
    random_fp8,
    wide,
)


def uneven(shape, device, dtype=BF16):
    return wide(random_fp8(shape, (32, 32), device)).to(dtype)


@pytest.mark.parametrize("block", [ROWS, (128, 1), BLOCKS, (1, 32), PER_ROW, PER_TENSOR], ids=str)
def test_quantize_and_dequantize(device, block):
    x = uneven((150, 200), device)
    q = octile.quantize(x, block)
    assert (q.dtype, q.block) == (E4M3, block)
    assert_quantized(q, x)
    assert_close(octile.dequantize(q), wide(q))


@pytest.mark.parametrize(("source", "target"), [(F16, E4M3), (F32, E5M2)], ids=str)
def test_quantize_other_types(device, source, target):
    x = uneven((20, 200), device, source)
    q = octile.quantize(x, dtype=target)
    assert q.dtype == target
    assert_quantized(q, x)


@pytest.mark.parametrize("block", [ROWS, BLOCKS], ids=str)
def test_quantize_both(device, block):
    x = uneven((150, 200), device)
    q, t = octile.quantize_both(x, block)
    assert_quantized(q, x)
    assert_quantized(t, x.T)


@pytest.mark.parametrize("block", [ROWS, BLOCKS], ids=str)
def test_quantize_a_stack(device, block):
    x = uneven((3, 20, 200), device)
    q = octile.quantize(x, block)
    assert_quantized(q, x)
    assert_close(octile.dequantize(q, F32), wide(q))


def test_power_of_two_scales_round_up(device):
    x = uneven((20, 256), device)
    x[:4] = 0
    x[:4, ::128] = torch.tensor([448, 450, 446, 448 * 2**-40], device=device)[:, None]
    q = octile.quantize(x, power_of_two=True)
    assert torch.equal(q.scale.double(), (block_amax(x.double(), ROWS) / 448).log2().ceil().exp2())
    assert_close(q, x)


@pytest.mark.parametrize("block", [ROWS, BLOCKS], ids=str)
def test_zero_blocks_and_tiny_values(device, block):
    x = torch.randn(150, 200, dtype=BF16, device=device) * 1e-12
    x[:128, :128] = 0
    q = octile.quantize(x, block)
    assert_quantized(q, x)
    assert not wide(q)[:128, :128].any()


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_bad_value_stays_visible_and_in_its_block(device, bad):
    x = uneven((150, 200), device)
    clean = [wide(q) for q in octile.quantize_both(x)]
    x[5, 130] = bad
    q, t = (wide(q) for q in octile.quantize_both(x))
    assert q[5, 130].isnan()
    assert t[130, 5].isnan()
    q[5, 128:], t[130, :128] = clean[0][5, 128:], clean[1][130, :128]
    assert torch.equal(q, clean[0])
    assert torch.equal(t, clean[1])


@pytest.mark.parametrize("dtype", [BF16, F16, F32], ids=str)
def test_matmul_with_a_bias(device, dtype):
    a = random_fp8((20, 256), ROWS, device, octaves=2)
    b = random_fp8((144, 256), BLOCKS, device, octaves=2)
    bias = torch.randn(144, device=device).to(dtype) * 30
    out = octile.matmul(a, b, bias, out_dtype=dtype)
    assert out.dtype == dtype
    assert_close(out, product(a, b).plus(bias))


@pytest.mark.parametrize("dtype", [BF16, F32], ids=str)
def test_matmul_accumulates(device, dtype):
    a, b = operands(20, 144, 256, device)
    start = torch.randn(20, 144, device=device).to(dtype) * 30
    out = octile.matmul(a, b, out=start.clone(), accumulate=True)
    exact = product(a, b)
    # The product may be rounded to the output's type before it is added.
    rounded = exact._replace(slack=exact.slack + exact.value.abs() * torch.finfo(dtype).eps / 2)
    assert_close(out, rounded.plus(start))


@pytest.mark.parametrize("with_bias", [False, True])
def test_matmul_into_fp8(device, with_bias):
    a, b = operands(20, 144, 256, device)
    bias = torch.randn(144, dtype=BF16, device=device) * with_bias
    q = octile.matmul(a, b, bias if with_bias else None, out_dtype=E4M3)
    assert_quantized(q, product(a, b).plus(bias))


@pytest.mark.parametrize(
    ("left", "right", "fast"),
    [(PER_TENSOR, PER_TENSOR, False), (PER_ROW, PER_ROW, True), (ROWS, ROWS, False)],
    ids=str,
)
def test_matmul_with_other_recipes(device, left, right, fast):
    a, b = random_fp8((20, 256), left, device, E5M2), random_fp8((144, 256), right, device)
    assert_close(octile.matmul(a, b, fast_accumulation=fast), product(a, b))


def test_fast_accumulation_where_one_block_holds_all_of_k(device):
    a, b = operands(20, 144, 128, device)
    assert_close(octile.matmul(a, b, fast_accumulation=True), product(a, b))


@pytest.mark.parametrize("rows", [5, 130])
def test_swiglu(device, rows):
    a = random_fp8((rows, 256), ROWS, device, octaves=2)
    gate, up = (random_fp8((144, 256), BLOCKS, device, octaves=2) for _ in range(2))
    assert_quantized(octile.swiglu(a, gate, up), gated(product(a, gate), product(a, up)))


def test_torch_compile_traces_whole_graphs(device):
    def layer(x, w, experts, offsets):
        a = octile.quantize(x)
        hidden = octile.swiglu(a, w, w)
        routed = octile.grouped_matmul(a, experts, offsets)
        y = octile.matmul(a, w)
        octile.deep_gemm.fp8_gemm_nt(tuple(a), tuple(w), y, c=routed)
        return y, octile.dequantize(hidden)

    w, experts = (random_fp8(s, BLOCKS, device, octaves=1) for s in [(144, 256), (2, 144, 256)])
    # Inductor would spend a minute on building C++ for the CPU.
    backend = "inductor" if device.type == "cuda" else "aot_eager"
    compiled = torch.compile(layer, fullgraph=True, backend=backend)
    for rows in (8, 13, 15):
        x, offsets = torch.randn(rows, 256, dtype=BF16, device=device), int32([0, 3, rows], device)
        results = (run(x, w, experts, offsets) for run in (compiled, layer))
        for traced, eager in zip(*results, strict=True):
            assert torch.equal(bits(traced), bits(eager))
