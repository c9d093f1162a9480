"""An output that overlaps another argument gives the result of separate buffers, or an error."""

import pytest
import torch

import octile

ERRORS = (ValueError, RuntimeError)
ADD = "kernel f(x: f32[T, K], r: f32[T, K]) -> (y: f32[T, K]) { y[t, k] = x[t, k] + r[t, k] }"


def counting(rows, columns, device):
    return torch.arange(rows * columns, dtype=torch.float32, device=device).reshape(rows, columns)


@pytest.mark.parametrize("value", ["x[n, m]", "x[N - 1 - m, n]", "x[m, n] + x[m/2, n]"])
def test_an_input_that_is_read_elsewhere_cannot_be_the_output(device, value):
    kernel = octile.compile(f"kernel f(x: f32[N, N]) -> (y: f32[N, N]) {{ y[m, n] = {value} }}")
    x = counting(256, 256, device)
    with pytest.raises(ERRORS, match="overlaps"):
        kernel(x, out=x)
    assert torch.equal(x, counting(256, 256, device))


def test_a_shifted_view_of_an_input_cannot_be_the_output(device):
    kernel, memory = octile.compile(ADD), counting(257, 256, device)
    r = torch.ones(256, 256, device=device)
    # A call with the same shapes and strides comes first, since a launch is planned only once.
    assert torch.equal(kernel(memory[:-1], r, out=torch.empty_like(r)), memory[:-1] + 1)
    with pytest.raises(ERRORS, match="overlaps"):
        kernel(memory[:-1], r, out=memory[1:])


def test_two_outputs_cannot_be_one_tensor(device):
    kernel = octile.compile(
        "kernel f(x: f32[N]) -> (y: f32[N], z: f32[N]) { y[n] = x[n]; z[n] = -x[n] }"
    )
    x, both = torch.ones(64, device=device), torch.zeros(64, device=device)
    with pytest.raises(ERRORS, match="overlaps"):
        kernel(x, out=(both, both))


def test_a_residual_in_place_is_added_once_despite_a_later_peak(device):
    kernel = octile.compile("""
        kernel f(x: f32[T, K], r: f32[T, K]) -> (y: f32[T, K], q: f32[T, K]) {
          y[t, k] = x[t, k] + r[t, k]
          peak[]  = max(abs(y[t, k]))
          q[t, k] = y[t, k] - peak[]
        }""")
    x, r = counting(256, 256, device), torch.ones(256, 256, device=device)
    refusal = None
    try:
        _, q = kernel(x, r, out=(x, None))
    except ERRORS as error:
        refusal = str(error)
    if refusal is None:
        assert torch.equal(x, counting(256, 256, device) + 1)
        assert torch.equal(q, counting(256, 256, device) - 65535)
    else:
        assert "overlaps" in refusal
        assert torch.equal(x, counting(256, 256, device))


def test_elementwise_use_in_place_works(device):
    x = counting(256, 256, device)
    octile.compile(ADD)(x, x, out=x)
    assert torch.equal(x, 2 * counting(256, 256, device))


def test_columns_of_one_buffer_do_not_overlap(device):
    memory = counting(64, 192, device)
    x, r, y = memory.split(64, dim=1)
    expected = torch.cat([x, r, x + r], dim=1)
    octile.compile(ADD)(x, r, out=y)
    assert torch.equal(memory, expected)
