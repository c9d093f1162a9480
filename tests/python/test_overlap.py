"""Where Python copies around a launch, shared memory still gives a right result or an error."""

import pytest
import torch

import octile
import octile.deep_gemm as deep_gemm
from reference import ROWS, assert_close, operands, product

BOTH = """
kernel both(x: f32[M, K]) -> (y: f32[M, K], z: f32[M, K]) {
  y[m, k] = x[m, k] + 1
  z[m, k] = x[m, k] + 2
}
"""


@pytest.mark.parametrize("view", ["alias", "transposed", "shifted", "shifted_columns"])
def test_c_may_overlap_d(device, view):
    a, b = operands(48, 48, 256, device, ROWS)
    memory = torch.randn(49, 64, device=device)
    d = memory[:48, :48]
    shifted = {"shifted": memory[1:, :48], "shifted_columns": memory[:48, 4:52]}
    c = ({"alias": d[:], "transposed": d.T} | shifted)[view]
    expected = product(a, b).plus(c.clone())
    deep_gemm.fp8_gemm_nt(a, b, d, c, (1, 1, 128))
    assert_close(d, expected)


def test_copying_c_does_not_spoil_an_operand_that_lies_in_d(device):
    a, b = operands(48, 64, 256, device, ROWS)
    c, d = torch.randn(2, 48, 64, device=device)
    data = d.view(a.dtype).copy_(a.data)
    deep_gemm.fp8_gemm_nt((data, a.scale), b, d, c, (1, 1, 128))
    assert_close(d, product(a, b).plus(c))


def test_an_earlier_group_does_not_spoil_a_later_one(device):
    """Group 1's c is group 0's d."""
    groups = [operands(48, 64, 128, device, ROWS) for _ in range(2)]
    a, b = (
        (torch.cat([q.data.flatten() for q in side]), torch.cat([q.scale for q in side], dim=1))
        for side in zip(*groups, strict=True)
    )
    memory = torch.randn(3, 48, 64, device=device)
    before = memory.clone()
    deep_gemm.k_grouped_fp8_gemm_nt_contiguous(a, b, memory[1:], [128, 128], c=memory[:2])
    for group, pair in enumerate(groups):
        assert_close(memory[group + 1], product(*pair).plus(before[group]))


def test_a_copied_output_may_overlap_an_input(device):
    x = torch.randn(32, 32, device=device)
    before = x.clone()
    y, z = octile.compile(BOTH)(x, out=(x.T, None))
    assert torch.equal(y, before + 1)
    assert torch.equal(z, before + 2)


def test_copied_outputs_may_interleave_but_not_overlap(device):
    kernel, x = octile.compile(BOTH), torch.randn(32, 32, device=device)
    memory = torch.zeros(32, 66, device=device)
    with pytest.raises(ValueError, match="z overlaps y"):
        kernel(x, out=(memory[:, :64:2], memory[:, 2::2]))
    assert not memory.any()
    y, z = kernel(x, out=(memory[:, :64:2], memory[:, 1:64:2]))
    assert torch.equal(y, x + 1)
    assert torch.equal(z, x + 2)
