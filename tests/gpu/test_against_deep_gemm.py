"""The same calls through DeepGEMM and through octile.deep_gemm, where the former is installed."""

import pytest
import torch

import octile.deep_gemm as ours
from octile import Fp8Tensor
from reference import BF16, BLOCKS, F32, ROWS, bits, int32, operands, product, random_fp8

shares_the_accumulator = pytest.mark.hopper("WGMMA's accumulator")


@pytest.fixture
def theirs(cuda):
    return pytest.importorskip("deep_gemm")


def assert_agree(theirs, call, like, expected, valid=...):
    results = [like.clone(), like.clone()]
    for module, d in zip((ours, theirs), results, strict=True):
        call(module, d)
    # They share the tensor cores' error, and differ only in the order of FP32 additions.
    bound = (
        expected.slack * 2**-8 + results[1][valid].abs().double() * torch.finfo(like.dtype).eps * 2
    )
    assert ((results[0].double() - results[1].double())[valid].abs() <= bound).all()


@shares_the_accumulator
@pytest.mark.parametrize("m", [1, 128, 4096])
def test_dense(theirs, cuda, m):
    x, w = (torch.randn(rows, 7168, dtype=BF16, device=cuda) for rows in (m, 2112))
    a, b = theirs.per_token_cast_to_fp8(x, False), theirs.per_block_cast_to_fp8(w, False)
    like = torch.zeros(m, 2112, dtype=BF16, device=cuda)
    expected = product(Fp8Tensor(*a, ROWS), Fp8Tensor(*b, BLOCKS))
    assert_agree(theirs, lambda dg, d: dg.fp8_gemm_nt(a, b, d), like, expected)


@shares_the_accumulator
def test_weight_gradient(theirs, cuda):
    a, b = operands(2112, 1536, 4096, cuda, ROWS)
    c = torch.randn(2112, 1536, dtype=F32, device=cuda)

    def call(dg, d):
        dg.fp8_gemm_nt(tuple(a), tuple(b), d, c=c, recipe=(1, 1, 128))

    assert_agree(theirs, call, c, product(a, b).plus(c))


@shares_the_accumulator
@pytest.mark.parametrize("psum", [False, True])
def test_contiguous(theirs, cuda, psum):
    a, b = random_fp8((768, 2048), ROWS, cuda), random_fp8((4, 1024, 2048), BLOCKS, cuda)
    experts = int32([0] * 200 + [-1] * 56 + [2] * 384 + [3] * 5 + [-1] * 123, cuda)
    layout = int32([200, 256, 640, 645], cuda) if psum else experts
    valid = experts >= 0
    expected = product(a, b).at((experts[valid].long(), valid.nonzero()[:, 0]))

    def call(dg, d):
        dg.m_grouped_fp8_gemm_nt_contiguous(tuple(a), tuple(b), d, layout, use_psum_layout=psum)

    assert_agree(theirs, call, torch.zeros(768, 1024, dtype=BF16, device=cuda), expected, valid)


@shares_the_accumulator
def test_masked(theirs, cuda):
    a, b = random_fp8((4, 256, 2048), ROWS, cuda), random_fp8((4, 1024, 2048), BLOCKS, cuda)
    rows = int32([20, 0, 256, 130], cuda)
    valid = torch.arange(256, device=cuda) < rows[:, None]

    def call(dg, d):
        dg.fp8_m_grouped_gemm_nt_masked(tuple(a), tuple(b), d, rows, 100)

    like = torch.zeros(4, 256, 1024, dtype=BF16, device=cuda)
    assert_agree(theirs, call, like, product(a, b).at(valid), valid)


@pytest.mark.parametrize("use_ue8m0", [False, True])
@pytest.mark.parametrize("kind", ["token", "channel", "block"])
def test_casts_give_the_same_bits(theirs, cuda, kind, use_ue8m0):
    x = torch.randn(256, 200, dtype=BF16, device=cuda)
    x[:128, :128] *= 1e-6
    results = [getattr(dg, f"per_{kind}_cast_to_fp8")(x, use_ue8m0) for dg in (ours, theirs)]
    for mine, other in zip(*results, strict=True):
        assert mine.shape == other.shape
        assert torch.equal(bits(mine), bits(other))


@pytest.mark.parametrize("shape", [(7, 5), (128, 56), (3, 10, 4)])
def test_scale_layouts_match(theirs, cuda, shape):
    scale = torch.rand(shape, device=cuda)
    mine, other = (dg.get_mn_major_tma_aligned_tensor(scale) for dg in (ours, theirs))
    assert mine.stride() == other.stride()
    assert torch.equal(mine, other)
