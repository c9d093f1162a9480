"""A call that is like an earlier one has its outputs allocated by the extension."""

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
