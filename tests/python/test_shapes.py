"""Sizes, views and scales that other FP8 libraries get wrong, through the ready functions."""

import pytest
import torch

import octile
from octile import Fp8Tensor
from reference import (
    BF16,
    BLOCKS,
    F32,
    ROWS,
    Guarded,
    assert_close,
    bits,
    fit,
    operands,
    product,
    random_fp8,
    wide,
)

E8M0 = torch.float8_e8m0fnu


def check(a, b, dtype=BF16, **options):
    out = Guarded((a.shape[0], b.shape[0]), dtype, a.device)
    octile.matmul(a, b, out=out.tensor, **options)
    assert_close(out.tensor, product(a, b))
    out.assert_intact()


@pytest.mark.parametrize("tokens", [0, 1, 7, 1088, 5743])
def test_any_row_count_forward_and_in_both_gradients(device, tokens):
    if device.type == "cpu":
        tokens %= 800  # The same remainder in a tile of up to 32 rows.
    x, w, dy = (
        torch.randn(shape, dtype=BF16, device=device)
        for shape in [(tokens, 128), (144, 128), (tokens, 144)]
    )
    (xq, xt), (dyq, dyt) = octile.quantize_both(x), octile.quantize_both(dy)
    wq, wt = octile.quantize_both(w, BLOCKS)
    check(xq, wq)
    check(dyq, wt)
    check(dyt, xt, F32, varying="K")


@pytest.mark.parametrize("n", [1, 16, 100, 576, 2112])
@pytest.mark.parametrize("m", [7, 200])
def test_ragged_or_tiny_n(device, m, n):
    check(*operands(m, n if m == 7 or device.type == "cuda" else n % 512, 128, device))


@pytest.mark.parametrize("k", [0, 1, 96, 200, 208, 1152, 1001 * 128])
def test_ragged_or_tiny_k(device, k):
    a, b = operands(7, 48, fit(device, k, 33 * 128), device)
    check(a, b)
    # With no padding, some of these pitches break TMA's rule, and the operands are copied.
    check(*(Fp8Tensor(q.data.contiguous(), q.scale, q.block) for q in (a, b)))


def test_an_empty_sum_leaves_an_accumulator_as_it_was(device):
    start = torch.randn(40, 48, device=device)
    a, b = operands(40, 48, 0, device, ROWS)
    out = octile.matmul(a, b, out=start.clone(), accumulate=True, varying="K")
    assert torch.equal(out, start)


@pytest.mark.hopper("clusters")
@pytest.mark.parametrize("sms", [0, 2])
@pytest.mark.parametrize("steps", [1, 2, 4])
def test_few_trips_and_an_odd_tile_count_under_a_cluster(device, steps, sms):
    schedule = "tile m 64, n 64; stages 3; cluster m 2"
    with octile.configure(schedule=schedule, max_sms=sms):
        check(*operands(130, 64, 128 * steps, device), varying="MK")


@pytest.mark.parametrize(("m", "n", "tokens"), [(512, 1024, 147456), (1536, 256, 2048)])
def test_small_output_and_long_sum(device, m, n, tokens):
    a, b = operands(fit(device, m, 72), fit(device, n, 40), fit(device, tokens, 4096), device, ROWS)
    start = torch.randn(a.shape[0], b.shape[0], device=device)
    out = octile.matmul(a, b, out=start.clone(), accumulate=True, varying="K")
    assert_close(out, product(a, b).plus(start))


def inside(tensor, before, after):
    """The same values, with NaNs to the left and the right of each row."""
    rows, columns = tensor.shape
    size = (rows, (before + columns + after) * tensor.element_size())
    buffer = torch.full(size, 0xFF, dtype=torch.uint8, device=tensor.device).view(tensor.dtype)
    return buffer[:, before : before + columns].copy_(tensor)


LAYOUTS = {
    "row-major": lambda x: x.contiguous(),
    "column-major": lambda x: x.T.contiguous().T,
    "padded-rows": lambda x: inside(x, 16, 16),
    "padded-columns": lambda x: inside(x.T, 16, 16).T,
    "misaligned": lambda x: inside(x, 1, 15),
    "every-other": lambda x: inside(x.repeat_interleave(2, 1), 0, 0)[:, ::2],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_views(device, layout):
    a, b = operands(16, 272, 384, device)
    arrange = LAYOUTS[layout]
    views = [Fp8Tensor(arrange(q.data), arrange(q.scale), q.block) for q in (a, b)]
    out = arrange(torch.zeros(16, 272, dtype=BF16, device=device))
    assert octile.matmul(*views, out=out) is out
    assert_close(out, product(a, b))


def test_an_address_that_is_misaligned_only_in_a_later_call(device):
    a, b = operands(16, 272, 384, device)
    for before in (16, 3, 16):
        check(Fp8Tensor(inside(a.data, before, 32 - before), a.scale, ROWS), b)


def test_expanded_scales(device):
    a, b = operands(16, 272, 384, device)
    check(*(Fp8Tensor(q.data, q.scale[:1].expand(q.scale.shape), q.block) for q in (a, b)))


@pytest.mark.parametrize(("left", "right"), [(F32, BF16), (BF16, BF16), (E8M0, E8M0)], ids=str)
def test_scale_types(device, left, right):
    a = random_fp8((20, 384), ROWS, device, scale_dtype=left)
    check(a, random_fp8((272, 384), BLOCKS, device, scale_dtype=right))


def test_tiny_and_zero_scales(device):
    a, b = operands(16, 272, 384, device)
    b.scale.mul_(1e-21)
    b.scale[1, 1] = 0
    check(a, b)


@pytest.mark.parametrize("tile", ["m 64, n 96", "m 64, n 56", "m 128, n 160", "m 16, n 192"])
def test_a_tile_that_straddles_scale_blocks(device, tile):
    with octile.configure(schedule=f"tile {tile}"):
        check(*operands(40, 400, 256, device))


@pytest.mark.parametrize(("columns", "step"), [(96, 32), (192, 64)])
def test_a_shard_that_is_no_multiple_of_128(device, columns, step):
    a = random_fp8((20, 2 * columns), (1, step), device)
    b = random_fp8((2 * columns, 2 * columns), (step, step), device)
    half, blocks = slice(columns, None), slice(columns // step, None)
    check(a, Fp8Tensor(b.data[half], b.scale[blocks], b.block))
    check(*(Fp8Tensor(q.data[:, half], q.scale[:, blocks], q.block) for q in (a, b)))


def test_a_row_of_nans_stays_in_its_row(device):
    a, b = operands(16, 272, 384, device)
    clean = octile.matmul(a, b)
    a.scale[5, 1] = torch.nan
    out = octile.matmul(a, b)
    others = torch.arange(16, device=device) != 5
    assert out[5].isnan().all()
    assert torch.equal(bits(out[others]), bits(clean[others]))


def test_offsets_past_32_bits(device):
    """The rows lie a gibibyte apart. On the CPU, pages that nothing touches cost no memory."""
    a, b = operands(6, 128, 128, device)
    pitch = 2**30
    memory = torch.empty(5 * pitch + 512, dtype=torch.uint8, device=device)
    rows = memory.as_strided((6, 512), (pitch, 1))
    data, out = rows[:, :128].view(a.dtype).copy_(a.data), rows[:, 256:].view(BF16)
    octile.matmul(Fp8Tensor(data, a.scale, ROWS), b, out=out)
    assert_close(out, product(a, b))
    assert torch.equal(bits(octile.quantize(out).data), bits(octile.quantize(out.clone()).data))


def test_batch_invariance(device):
    a, b = operands(fit(device, 4096, 260), 64, fit(device, 7168, 1024), device)
    with octile.configure(batch_invariant=True):
        whole = octile.matmul(a, b, out_dtype=F32)
        for rows in (slice(77, 78), slice(100, 160)):
            part = Fp8Tensor(a.data[rows], a.scale[rows], ROWS)
            assert torch.equal(octile.matmul(part, b, out_dtype=F32), whole[rows])
    assert_close(whole, product(a, b))


def test_each_launch_of_a_chain_reads_the_last_one(device):
    """The simulator reports any access that is not ordered after the wait for the last launch."""
    y = torch.randn(16, 128, dtype=BF16, device=device)
    steps = []
    for _ in range(3):
        a, b = octile.quantize(y), octile.quantize(y.new_empty(128, 128).normal_(), BLOCKS)
        steps.append((y, a, b, y := octile.matmul(a, b)))
    for x, a, b, out in steps:
        assert ((wide(a) - x).abs() <= x.abs().amax() / 16).all()
        assert_close(out, product(a, b))
