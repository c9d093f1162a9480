"""The expert matmuls, on empty experts, garbage padding and bad counts."""

import itertools

import pytest
import torch

import octile
from reference import (
    BF16,
    BLOCKS,
    F32,
    ROWS,
    Expected,
    Guarded,
    assert_close,
    assert_quantized,
    assert_repeatable,
    gated,
    grouped_product,
    int32,
    operands,
    product,
    random_fp8,
    wide,
)

N, K = 144, 256


def weights(experts, device):
    return random_fp8((experts, N, K), BLOCKS, device)


def spoil(q, unused):
    """Puts NaN in the rows that no expert owns, and NaN or 3e38 in their scales."""
    q.data.view(torch.uint8)[unused] = 0x7F
    q.scale[unused] = torch.tensor([torch.nan, 3e38], device=q.device)


def check_masked(slab, counts, device):
    a, b = random_fp8((len(counts), slab, K), ROWS, device), weights(len(counts), device)
    rows = int32(counts, device)
    valid = torch.arange(slab, device=device) < rows[:, None]
    spoil(a, ~valid)
    out = Guarded((len(counts), slab, N), BF16, device)
    octile.masked_matmul(a, b, rows, out=out.tensor)
    assert_close(out.tensor[valid], product(a, b).at(valid))
    out.assert_intact(valid)


@pytest.mark.parametrize("slab", [8, 16, 32, 200])
def test_masked_slabs(device, slab):
    check_masked(slab, [slab, 0, slab - 3, 1], device)


def test_masked_slabs_that_touch(device):
    """With no gap between slabs, a tile that ran on would land in the next one."""
    a, b = random_fp8((4, 8, K), ROWS, device), weights(4, device)
    out = torch.zeros(4, 8, N, dtype=BF16, device=device)
    octile.masked_matmul(a, b, int32([8, 0, 8, 0], device), out=out)
    assert_close(out[::2], product(a, b).at(slice(None, None, 2)))
    assert not out[1::2].any()


@pytest.mark.parametrize("counts", [[0, 0, 0, 0], [-5, 17, 2**31 - 1, -(2**31)]], ids=str)
def test_masked_counts_are_clamped(device, counts):
    check_masked(16, counts, device)


@pytest.mark.parametrize(
    "offsets",
    [[0, 0, 7, 150, 200], [3, 130, 131, 190, 190], [0, 0, 0, 0, 0], [200] * 5],
    ids=["first-empty", "last-empty", "all-empty", "all-at-the-end"],
)
def test_ragged_experts(device, offsets):
    a, b = random_fp8((200, K), ROWS, device), weights(4, device)
    owned = torch.zeros(200, dtype=torch.bool, device=device)
    owned[offsets[0] : offsets[-1]] = True
    spoil(a, ~owned)
    out = Guarded((200, N), BF16, device)
    octile.grouped_matmul(a, b, int32(offsets, device), out=out.tensor)
    assert_close(out.tensor[owned], grouped_product(a, b, offsets))
    out.assert_intact(owned)


def test_ragged_ranges_are_clamped(device):
    a, b = random_fp8((200, K), ROWS, device), weights(4, device)
    begin, end = [-(2**31), 90, 150, 2**31 - 1], [40, 60, 2**31 - 1, -7]
    out = Guarded((200, N), BF16, device)
    octile.grouped_matmul(a, b, (int32(begin, device), int32(end, device)), out=out.tensor)
    exact = product(a, b)
    assert_close(out.tensor[:40], exact.at((0, slice(40))))
    assert_close(out.tensor[150:], exact.at((2, slice(150, None))))
    out.assert_intact([*range(40), *range(150, 200)])


@pytest.mark.parametrize(
    ("begin", "end"),
    [
        ([0, 0, 128, 384], [0, 128, 333, 384]),
        ([128] * 4, [128] * 4),
        ([-128, 256, 384, 2**31 - 128], [100, 128, 2**31 - 1, -1]),
    ],
    ids=["ragged", "all-empty", "clamped"],
)
def test_grouped_weight_gradient(device, begin, end):
    a, b = operands(72, 48, 400, device, ROWS)
    spans = [slice(max(x, 0), max(y, 0)) for x, y in zip(begin, end, strict=True)]
    x, y = wide(a), wide(b)
    unused = torch.ones(400, dtype=torch.bool, device=device)
    for span in spans:
        unused[span] = False
    for q in (a, b):
        q.data.view(torch.uint8)[:, unused] = 0x7F
    start = torch.randn(4, 72, 48, device=device)
    ranges = int32(begin, device), int32(end, device)

    def run():
        return octile.grouped_wgrad(a, b, ranges, out=start.clone(), accumulate=True)

    added, fresh = run(), octile.grouped_wgrad(a, b, ranges)
    assert fresh.dtype == F32
    for expert, span in enumerate(spans):
        exact = product(x[:, span], y[:, span])
        assert_close(fresh[expert], exact)
        assert_close(added[expert], exact.plus(start[expert]))
        assert exact.value.any() or torch.equal(added[expert], start[expert])
    assert_repeatable(run, device)


def test_swiglu_for_each_expert(device):
    offsets = [0, 0, 9, 80]
    a, gate, up = random_fp8((80, K), ROWS, device, octaves=2), *(weights(3, device) for _ in "gu")
    q = octile.swiglu(a, gate, up, int32(offsets, device))
    assert_quantized(q, gated(*(grouped_product(a, w, offsets) for w in (gate, up))))


def test_experts_add_into_their_rows(device):
    offsets = [0, 0, 9, 80]
    a, b = random_fp8((80, K), ROWS, device), weights(3, device)
    start = torch.randn(80, N, device=device)
    out = octile.grouped_matmul(a, b, int32(offsets, device), out=start.clone(), accumulate=True)
    assert_close(out, grouped_product(a, b, offsets).plus(start))


@pytest.fixture
def old_memory(monkeypatch):
    """Fills each new tensor with NaN."""

    def spoiling(make):
        def new(*arguments, **options):
            tensor = make(*arguments, **options)
            if not tensor.is_meta:
                tensor.untyped_storage().fill_(0xFF)
            return tensor

        return new

    for owner, name in ((torch, "empty"), (torch, "empty_strided"), (torch.Tensor, "new_empty")):
        monkeypatch.setattr(owner, name, spoiling(getattr(owner, name)))


@pytest.mark.usefixtures("old_memory")
@pytest.mark.parametrize(
    ("begin", "end"),
    [([3, 9, 9], [9, 9, 70]), ([60, 2, 200], [75, 10, 100]), ([0, 0, 0], [0, 0, 0])],
    ids=["both-ends", "gaps-out-of-order", "all"],
)
def test_unowned_rows_of_a_new_output_are_zero(device, begin, end):
    a, b = random_fp8((80, K), ROWS, device, octaves=2), weights(3, device)
    ranges = int32(begin, device), int32(end, device)
    expected = octile.grouped_matmul(a, b, ranges, out=torch.zeros(80, N, device=device))
    assert torch.equal(octile.grouped_matmul(a, b, ranges, out_dtype=F32), expected)
    assert torch.equal(wide(octile.swiglu(a, b, b, ranges)).any(1), expected.any(1))


@pytest.mark.usefixtures("old_memory")
def test_unowned_rows_of_new_slabs_are_zero(device):
    a, b = random_fp8((4, 16, K), ROWS, device), weights(4, device)
    rows = int32([-5, 17, 3, 0], device)
    expected = octile.masked_matmul(a, b, rows, out=a.scale.new_zeros(4, 16, N, dtype=BF16))
    assert torch.equal(octile.masked_matmul(a, b, rows), expected)


@pytest.mark.usefixtures("old_memory")
@pytest.mark.parametrize(
    ("size", "body", "expected"),
    [
        ("N", "where n < at[n]; y[n] = x[n]", [1, 0, 3, 0]),
        ("N", "y[at[n]] = x[n]", [2, 4, 0, 1]),
        ("2 * N", "y[2 * n] = x[n]", [1, 0, 2, 0, 3, 0, 4, 0]),
    ],
    ids=["where", "scatter", "part"],
)
def test_what_a_users_kernel_leaves_unwritten_is_zero(device, size, body, expected):
    kernel = octile.compile(f"kernel some(x: f32[N], at: i32[N]) -> (y: f32[{size}]) {{ {body} }}")
    x = torch.tensor([1.0, 2, 3, 4], device=device)
    assert kernel(x, int32([3, 0, 9, 1], device)).tolist() == expected


def test_int64_counts_and_offsets(device):
    a, b = random_fp8((80, K), ROWS, device), weights(3, device)
    slabs, gradients = random_fp8((3, 16, K), ROWS, device), operands(72, 48, 400, device, ROWS)

    def grouped(layout, **options):
        d = torch.empty(80, N, dtype=BF16, device=device)
        octile.deep_gemm.m_grouped_fp8_gemm_nt_contiguous(a, b, d, layout, **options)
        return d

    calls = [
        ([0, 9, 9, 2**32 + 1], lambda x: octile.grouped_matmul(a, b, x)),
        ([-(2**32), 9, 9, 70], lambda x: wide(octile.swiglu(a, b, b, (x[:-1], x[1:])))),
        ([5, 2**32, 0], lambda x: octile.masked_matmul(slabs, b, x)),
        ([0, 128, 128, 333], lambda x: octile.grouped_wgrad(*gradients, x)),
        ([1] * 70 + [-1] * 10, grouped),
        ([70, 128, 128], lambda x: grouped(x, use_psum_layout=True)),
    ]
    for values, call in calls:
        narrow = int32([max(-1000, min(value, 1000)) for value in values], device)
        assert torch.equal(call(torch.tensor(values, device=device)), call(narrow))


def test_no_tokens_at_all(device):
    offsets = int32([0, 0, 0], device)
    out = octile.grouped_matmul(random_fp8((0, K), ROWS, device), weights(2, device), offsets)
    assert out.shape == (0, N)
    gradient = octile.grouped_wgrad(*operands(72, 48, 0, device, ROWS), offsets)
    assert_close(gradient, Expected(*itertools.repeat(torch.zeros(2, 72, 48, device=device), 2)))
