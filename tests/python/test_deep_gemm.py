"""`octile.deep_gemm`, called as vLLM and SGLang call DeepGEMM."""

import itertools

import pytest
import torch

import octile.deep_gemm as deep_gemm
from octile import Fp8Tensor
from octile.deep_gemm.utils.layout import get_mn_major_tma_aligned_tensor
from reference import (
    BF16,
    BLOCKS,
    F32,
    ROWS,
    Expected,
    Guarded,
    assert_close,
    int32,
    operands,
    product,
    random_fp8,
)


@pytest.mark.parametrize("use_ue8m0", [False, True])
def test_dense_on_its_own_casts(device, use_ue8m0):
    x, w = (torch.randn(rows, 200, dtype=BF16, device=device) for rows in (7, 100))
    a = deep_gemm.per_token_cast_to_fp8(x, use_ue8m0)
    b = deep_gemm.per_block_cast_to_fp8(w, use_ue8m0)
    assert_close(Fp8Tensor(*a, ROWS), x)
    assert_close(Fp8Tensor(*b, BLOCKS), w)
    d = torch.empty(7, 100, dtype=BF16, device=device)
    assert deep_gemm.fp8_gemm_nt(a, b, d, disable_ue8m0_cast=True) is None
    assert_close(d, product(Fp8Tensor(*a, ROWS), Fp8Tensor(*b, BLOCKS)))


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("recipe", [(1, 1, 128), (1, 128, 128)], ids=str)
def test_dense_adds_c(device, recipe, in_place):
    a, b = operands(20, 144, 256, device, recipe[1:])
    start = torch.randn(20, 144, device=device)
    c = start.clone()
    d = c if in_place else torch.empty_like(c)
    deep_gemm.fp8_gemm_nt(a, b, d, c, recipe)
    assert_close(d, product(a, b).plus(start))
    assert in_place or torch.equal(c, start)


def test_an_empty_sum_gives_zeros_or_c(device):
    a, b = operands(7, 48, 0, device)
    c, d = (torch.randn(7, 48, dtype=BF16, device=device) for _ in range(2))
    deep_gemm.fp8_gemm_nt(a, b, d, c)
    assert torch.equal(d, c)
    deep_gemm.fp8_gemm_nt(a, b, d)
    assert not d.any()


@pytest.mark.parametrize("kind", ["nn", "tn", "tt"])
def test_transposed_views(device, kind):
    a, b = operands(20, 144, 256, device)
    d = torch.empty(20, 144, dtype=BF16, device=device)
    gemm = getattr(deep_gemm, f"fp8_gemm_{kind}")
    gemm(a.mT if kind[0] == "t" else a, b.mT if kind[1] == "n" else b, d, compiled_dims="nk")
    assert_close(d, product(a, b))


@pytest.mark.parametrize("layout", ["grouped_layout", "m_indices", "prefix sums"])
def test_contiguous(device, layout):
    a, b = random_fp8((512, 128), ROWS, device), random_fp8((3, 144, 128), BLOCKS, device)
    experts = int32([0] * 130 + [-1] * 126 + [2] * 5 + [-1] * 251, device)
    valid = experts >= 0
    a.data.view(torch.uint8)[~valid], a.scale[~valid] = 0x7F, torch.nan
    options = {layout: experts}
    if layout == "prefix sums":
        options = {"grouped_layout": int32([130, 256, 261], device), "use_psum_layout": True}
    d = Guarded((512, 144), BF16, device)
    deep_gemm.m_grouped_fp8_gemm_nt_contiguous(tuple(a), tuple(b), d.tensor, **options)
    assert_close(d.tensor[valid], product(a, b).at((experts[valid], valid.nonzero()[:, 0])))
    assert not d.tensor[~valid].any()
    d.assert_intact()


def test_contiguous_clamps_a_bad_expert(device):
    a, b = random_fp8((512, 128), ROWS, device), random_fp8((3, 144, 128), BLOCKS, device)
    d = Guarded((512, 144), BF16, device)
    experts = int32([2**31 - 1] * 128 + [-(2**31)] * 384, device)
    deep_gemm.m_grouped_fp8_gemm_nt_contiguous(a, b, d.tensor, experts)
    assert_close(d.tensor[:128], product(a, b).at((2, slice(128))))
    assert not d.tensor[128:].any()
    d.assert_intact()


def test_prefix_sums_leave_padding_alone_when_asked(device):
    a, b = random_fp8((512, 128), ROWS, device), random_fp8((3, 144, 128), BLOCKS, device)
    d, ends = Guarded((512, 144), BF16, device), int32([130, 256, 261], device)
    deep_gemm.m_grouped_fp8_gemm_nt_contiguous(
        a, b, d.tensor, ends, use_psum_layout=True, ensure_zero_padding=False
    )
    d.assert_intact([*range(130), *range(256, 261)])


def test_masked(device):
    a, b = random_fp8((4, 16, 256), ROWS, device), random_fp8((4, 144, 256), BLOCKS, device)
    rows = int32([16, 0, 5, 1], device)
    d = Guarded((4, 16, 144), BF16, device)
    deep_gemm.fp8_m_grouped_gemm_nt_masked(tuple(a), tuple(b), d.tensor, rows, 8)
    valid = torch.arange(16, device=device) < rows[:, None]
    assert_close(d.tensor[valid], product(a, b).at(valid))
    d.assert_intact(valid)


@pytest.mark.parametrize("names", [("ks_cpu", "grouped_layout"), ("ks", "ks_tensor")], ids=str)
def test_k_grouped(device, names):
    ks = [128, 0, 256, 128]
    groups = [operands(20, 144, k, device, ROWS) for k in ks]
    a, b = (
        (torch.cat([q.data.flatten() for q in side]), torch.cat([q.scale for q in side], dim=1))
        for side in zip(*groups, strict=True)
    )
    c = torch.randn(len(ks), 20, 144, dtype=F32, device=device)
    d = torch.empty_like(c)
    lengths = dict(zip(names, (ks, int32(ks, device)), strict=True))
    deep_gemm.k_grouped_fp8_gemm_nt_contiguous(a, b, d, c=c, **lengths)
    for group, pair in enumerate(groups):
        assert_close(d[group], product(*pair).plus(c[group]))
    assert torch.equal(d[1], c[1])


def test_scale_layout_helpers():
    scale = torch.rand(3, 7, 2)
    laid_out = get_mn_major_tma_aligned_tensor(scale)
    assert laid_out.stride() == (16, 1, 8)
    assert torch.equal(laid_out, scale)
    assert get_mn_major_tma_aligned_tensor(laid_out) is laid_out
    transformed = deep_gemm.transform_sf_into_required_layout(scale, 7, 256, (1, 128, 128), 3, True)
    assert transformed.stride() == laid_out.stride()
    assert deep_gemm.get_mk_alignment_for_contiguous_layout() == 128
    assert deep_gemm.get_tma_aligned_size(7, 4) == 8


def test_a_cap_on_sms(device):
    total = deep_gemm.get_num_sms()
    a, b = operands(20, 400, 256, device)
    d = torch.empty(20, 400, dtype=BF16, device=device)
    deep_gemm.set_num_sms(2)
    try:
        assert deep_gemm.get_num_sms() == 2
        deep_gemm.fp8_gemm_nt(a, b, d)
    finally:
        deep_gemm.set_num_sms(total)
    assert_close(d, product(a, b))
    assert deep_gemm.get_num_sms() == total


@pytest.mark.parametrize(
    ("expr", "matmul", "recipe", "adds"),
    [
        ("bhr,hdr->bhd", "hbr,hdr->hbd", (1, 128, 128), False),
        ("bhd,hdr->bhr", "hbd,hrd->hbr", (1, 128, 128), True),
        ("bhd,bhr->hdr", "hdb,hrb->hdr", (1, 1, 128), True),
    ],
)
def test_einsum(device, expr, matmul, recipe, adds):
    """`matmul` names the same axes in the order of a stack of matmuls."""
    axes = [text.replace("->", ",").split(",") for text in (matmul, expr)]

    def as_passed(tensor, place):
        return tensor.permute([axes[0][place].index(x) for x in axes[1][place]]).contiguous()

    a, b = random_fp8((3, 20, 256), ROWS, device), random_fp8((3, 144, 256), recipe[1:], device)
    pairs = [[as_passed(part, place) for part in q] for place, q in enumerate((a, b))]
    start = torch.randn(3, 20, 144, device=device) * adds
    c = as_passed(start, 2)
    d = torch.full_like(c, torch.nan)
    deep_gemm.fp8_einsum(expr, *pairs, d, c if adds else None, recipe=recipe)
    assert_close(d, Expected(*(as_passed(x, 2) for x in product(a, b).plus(start))))


def test_einsum_refuses_other_expressions_and_ranks():
    a, b = operands(7, 48, 128, "cpu")
    with pytest.raises(ValueError, match="expr is 'mk,nk->mn'; expected one of 'bhr,hdr->bhd'"):
        deep_gemm.fp8_einsum("mk,nk->mn", a, b, torch.empty(7, 48))
    with pytest.raises(ValueError, match=r"a has shape \[7, 128\]; expected three axes"):
        deep_gemm.fp8_einsum("bhr,hdr->bhd", a, b, torch.empty(7, 48))


def test_the_names_that_callers_probe():
    assert deep_gemm.__version__ == "2.6.1"
    assert deep_gemm.get_theoretical_mk_alignment_for_contiguous_layout(64, 8) == 128
    assert not hasattr(deep_gemm, "einsum")  # DeepGEMM's is for BF16.
    for name, word in itertools.product(dir(deep_gemm), ("mqa", "bf16", "cublaslt")):
        assert word not in name
