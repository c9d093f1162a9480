"""The extension runs a call that is like an earlier one, and allocates its outputs."""

import pytest
import torch

import octile
from octile._core._launch import forget_kernels
from octile.ops._operation import Operation
from reference import BF16, BLOCKS, F32, ROWS, operands


def assert_same(repeated, first):
    assert (repeated.shape, repeated.stride()) == (first.shape, first.stride())
    assert repeated.dtype == first.dtype
    assert torch.equal(repeated.float(), first.float())


def first_and_repeated(monkeypatch, earlier, later):
    """What `later` gives as a first call, and after `earlier`."""
    forget_kernels()
    first = later()
    forget_kernels()
    earlier()
    monkeypatch.delattr(Operation, "run")
    return first, later()


@pytest.mark.parametrize("block", [ROWS, BLOCKS, (128, 1), (1, -1), (-1, -1)])
@pytest.mark.parametrize("stack", [(), (2,)])
def test_quantize_lays_out_alike(monkeypatch, device, block, stack):
    x = torch.randn(*stack, 261, 200, dtype=BF16, device=device)
    first, repeated = first_and_repeated(
        monkeypatch,
        lambda: octile.quantize(x[..., :130, :], block),
        lambda: octile.quantize(x, block),
    )
    assert repeated.block == first.block
    assert_same(repeated.data, first.data)
    assert_same(repeated.scale, first.scale)


@pytest.mark.parametrize("n", [128, 50])
def test_matmul_lays_out_alike(monkeypatch, device, n):
    a, b = operands(21, n, 256, device)
    fewer, _ = operands(9, n, 256, device)
    first, repeated = first_and_repeated(
        monkeypatch, lambda: octile.matmul(fewer, b), lambda: octile.matmul(a, b)
    )
    assert repeated.is_contiguous()
    assert_same(repeated, first)


def test_other_options_are_no_repeat(device):
    a, b = operands(9, 128, 256, device)
    assert octile.matmul(a, b).dtype == BF16
    assert octile.matmul(a, b, out_dtype=F32).dtype == F32
    with pytest.raises(ValueError, match="accumulate is set"):
        octile.matmul(a, b, accumulate=True)


def test_a_result_of_inference_mode_leaves_no_mark(device):
    forget_kernels()
    a, b = operands(9, 128, 256, device)
    with torch.inference_mode():
        assert octile.matmul(a, b).is_inference()
    assert not octile.matmul(a, b).is_inference()


def thrice(call):
    """The third of such calls leaves a shortcut for those whose tensors lie alike."""
    forget_kernels()
    return [call() for _ in range(3)][-1]


def test_a_shortcut_runs_on_the_new_tensors(device):
    (a, b), x = operands(9, 128, 256, device), torch.randn(9, 256, dtype=BF16, device=device)
    others = octile.quantize(x), octile.quantize(torch.randn(128, 256, device=device), BLOCKS)
    expected = octile.matmul(*others)
    earlier = thrice(lambda: octile.matmul(a.to(device), b.to(device)))
    assert_same(octile.matmul(*others), expected)
    assert not torch.equal(earlier, expected)

    thrice(lambda: octile.quantize(-x))
    for part, first in zip(octile.quantize(x), others[0], strict=True):
        assert_same(part, first)


def test_a_shortcut_is_only_for_tensors_that_lie_alike(device):
    x = torch.randn(9, 256, dtype=BF16, device=device)
    expected = octile.quantize(x).data
    shifted = torch.cat([x.new_zeros(1), x.flatten()])[1:].view_as(x)
    for other in (shifted, x.repeat(1, 2)[:, :256], torch._neg_view(-x)):
        thrice(lambda: octile.quantize(x))
        assert_same(octile.quantize(other).data, expected)


def test_a_shortcut_checks_and_marks_its_output(device):
    a, b = operands(16, 128, 256, device)
    out = torch.zeros(16, 128, device=device)
    thrice(lambda: octile.matmul(a, b, out=out, accumulate=True))
    version = out._version
    assert octile.matmul(a, b, out=out, accumulate=True) is out
    assert out._version > version
    torch.testing.assert_close(out, 4 * octile.matmul(a, b, out_dtype=F32))

    thrice(lambda: octile.matmul(a, b, out=out.bfloat16()))
    with pytest.raises(ValueError, match="overlaps"):
        octile.matmul(a, b, out=a.data.view(BF16))


def test_an_option_that_only_equals_an_earlier_one_is_checked(device):
    x, block = torch.randn(2, 256, device=device), [1, 128]
    thrice(lambda: octile.quantize(x, block))
    with pytest.raises(ValueError, match="expected two positive extents"):
        octile.quantize(x, (1.0, 128))
    block[1] = 64
    assert octile.quantize(x, block).scale.shape == (2, 4)


def test_a_bias_is_not_taken_for_an_output(device):
    a, b = operands(9, 128, 256, device)
    bias = torch.ones(128, dtype=BF16, device=device)
    thrice(lambda: octile.matmul(a, b, bias))
    with pytest.raises(ValueError, match="out has"):
        octile.matmul(a, b, out=bias)
