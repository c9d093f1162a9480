"""A `multiple` that the data breaks gives the right sum or an error."""

import pytest
import torch

import octile


def int32(values, device="cpu"):
    return torch.tensor(values, dtype=torch.int32, device=device)


def ones(rows, columns, device):
    return torch.ones(rows, columns).to(torch.float8_e4m3fn).to(device)


@pytest.mark.parametrize(
    ("offsets", "sums"),
    [
        ([0, 100, 256], [100, 28 + 2 * 128]),
        ([3, 3, 130, 131, 380], [0, 125 + 2 * 2, 2, 2 * 125 + 4 * 124]),
        ([16, 144, 384], [112 + 2 * 16, 2 * 112 + 4 * 128]),
    ],
)
def test_grouped_wgrad_takes_any_offsets(device, offsets, sums):
    # The three blocks of columns weigh 1, 2 and 4, so a scale from the wrong block shows.
    scales = torch.tensor([1.0, 2.0, 4.0], device=device).repeat(8, 1)
    a = octile.Fp8Tensor(ones(8, 384, device), scales, (1, 128))
    b = octile.Fp8Tensor(ones(16, 384, device), torch.ones(16, 3, device=device), (1, 128))
    gradient = octile.grouped_wgrad(a, b, int32(offsets, device))
    assert gradient.tolist() == [[[total] * 16] * 8 for total in sums]


# These run in the simulator alone: on a GPU the kernel traps, which spoils the process.


def test_a_matmul_reports_a_range_that_breaks_its_multiple():
    kernel = octile.compile("""
        kernel f(a: e4m3[M, K], b: e4m3[N, K], begin: i32[E] multiple 128, end: i32[E])
            -> (d: f32[E, M, N]) {
          where begin[e] <= k < end[e]
          d[e, m, n] = sum(a[m, k] * b[n, k])
        }""")
    a = ones(1, 256, "cpu")
    assert kernel(a, a, int32([0, 128]), int32([100, 256])).flatten().tolist() == [100, 128]
    with pytest.raises(RuntimeError, match="multiple"):
        kernel(a, a, int32([0, 100]), int32([100, 256]))


def test_a_copy_reports_an_offset_that_breaks_its_multiple():
    kernel = octile.compile(
        "kernel f(x: f32[N], by: i32[] multiple 4) -> (y: f32[N]) { y[n] = x[by[] + n] }"
    )
    x = torch.arange(6.0)
    assert kernel(x, int32(4)).tolist() == [4, 5, 5, 5, 5, 5]
    with pytest.raises(RuntimeError, match="multiple"):
        kernel(x, int32(3))
