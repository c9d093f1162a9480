"""`octile.linear`: what `quantize` and then `matmul` give, from one call."""

import json
import re

import pytest
import torch
from torch._inductor.utils import run_and_get_code

import octile
from octile._core import _compiler, _launch, _program
from reference import (
    BF16,
    BLOCKS,
    E4M3,
    F16,
    F32,
    Expected,
    assert_close,
    product,
    random_fp8,
    wide,
)

N, K = 144, 328


def activations(shape, device, dtype=BF16):
    rows = torch.Size(shape).numel()
    return wide(random_fp8((rows, K), (1, 32), device)).to(dtype).view(*shape, K)


def expected(x, weight, bias=None, **options):
    y = product(octile.quantize(x.reshape(-1, K), **options), weight)
    return Expected(*(t.view(*x.shape[:-1], N) for t in (y if bias is None else y.plus(bias))))


@pytest.mark.parametrize("shape", [(), (1,), (2, 5), (150,)], ids=str)
def test_it_quantises_and_multiplies(device, shape):
    x, weight = activations(shape, device), random_fp8((N, K), BLOCKS, device)
    for _ in range(2):  # The second call is remembered.
        y = octile.linear(x, weight)
        assert (y.dtype, y.is_contiguous()) == (BF16, True)
        assert_close(y, expected(x, weight))


@pytest.mark.parametrize(("dtype", "block"), [(F16, BLOCKS), (F32, octile.PER_ROW)], ids=str)
def test_a_bias_and_other_types(device, dtype, block):
    x = torch.randn(5, K, dtype=dtype, device=device)
    weight = octile.quantize(torch.randn(N, K, device=device), block)
    bias = torch.randn(N, dtype=dtype, device=device)
    y = octile.linear(x, weight, bias)
    assert y.dtype == dtype
    assert_close(y, expected(x, weight, bias))


@pytest.mark.parametrize("rows", [1, 20, 150])
def test_one_launch_and_two_give_the_same_bits(device, rows):
    x, weight = activations((rows,), device), random_fp8((N, K), BLOCKS, device)
    x[0, :128], x[rows // 2, 300] = 0, torch.nan
    results = []
    for fuse in ("on", "off"):
        with octile.configure(schedule=f"fuse {fuse}; split 1; stream off"):
            results.append(octile.linear(x, weight))
    torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)
    assert results[0].isnan().all(1).tolist() == [row == rows // 2 for row in range(rows)]


@pytest.mark.parametrize(("rows", "launches"), [(1, 1), (16, 1), (512, 2), (20_000, 2)])
def test_the_ladder_fuses_only_a_few_rows(rows, launches):
    weight = octile.Fp8Tensor.empty((3072, 1536), BLOCKS, E4M3, "meta")
    with _program.recording() as calls:
        octile.linear(torch.empty(rows, 1536, dtype=BF16, device="meta"), weight)
    ((request, sizes),) = calls
    variant = _program.load(request, torch.device("cpu")).outline.choose(sizes)
    manifest = json.loads(_compiler.build(request, "manifest", variant=variant))
    assert len(manifest["variants"][0]["launches"]) == launches


def test_scales_that_are_powers_of_two(device):
    x, weight = activations((5,), device), random_fp8((N, K), BLOCKS, device)
    assert_close(
        octile.linear(x, weight, power_of_two=True), expected(x, weight, power_of_two=True)
    )


def test_a_strided_input_and_an_empty_one(device):
    weight = random_fp8((N, K), BLOCKS, device)
    x = torch.randn(K, 3, 2, dtype=BF16, device=device).permute(2, 1, 0)
    assert_close(octile.linear(x, weight), expected(x, weight))
    assert octile.linear(x[:, :0], weight).shape == (2, 0, N)


def test_batch_invariant_mode_gives_the_bits_of_the_two_calls(device):
    x, weight = activations((150,), device), random_fp8((N, K), BLOCKS, device)
    with octile.configure(batch_invariant=True):
        whole = octile.matmul(octile.quantize(x), weight)
        for rows in (3, 150):
            assert torch.equal(octile.linear(x[:rows], weight), whole[:rows])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda x, w: (x[:, 1:], w), r"weight has shape \[144, 328\].* K is 327 in x"),
        (lambda x, w: (x[0, 0], w), r"x has shape \[\]"),
        (lambda x, w: (x.int(), w), "x has dtype torch.int32"),
        (lambda x, w: (x, w.data), "weight is of type Tensor"),
        (lambda x, w: (w, w), "x is of type Fp8Tensor"),
        (lambda x, w: (x, w, x[0]), r"bias has shape \[328\]"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        octile.linear(*arguments(activations((2,), "cpu"), random_fp8((N, K), BLOCKS, "cpu")))


def test_it_compiles_to_one_functional_op(device):
    weight = random_fp8((N, K), BLOCKS, device)
    compiled = torch.compile(lambda x: octile.linear(x, weight), fullgraph=True, dynamic=True)
    x = activations((4, 5), device)
    y, (code,) = run_and_get_code(compiled, x)
    assert torch.equal(y, octile.linear(x, weight))
    assert re.findall(r"= torch\.ops\.(\w+\.\w+)\.default\(", code.partition("def call(")[2]) == [
        "octile.linear_functional"
    ]
    assert "= async_compile." not in code
    with torch.compiler.set_stance("fail_on_recompile"):
        x = activations((6, 7), device)
        assert torch.equal(compiled(x), octile.linear(x, weight))


def test_precompile_takes_a_weight_for_every_row_count(device, monkeypatch):
    weight, bias = random_fp8((N, K), BLOCKS, device), torch.ones(N, dtype=BF16, device=device)
    _launch.forget_kernels()
    assert octile.precompile([(weight, bias)], progress=False) > 1
    inputs = [activations((rows,), device) for rows in (1, 150)]
    wanted = [expected(x, weight, bias) for x in inputs]
    monkeypatch.setattr(_compiler, "build", None)
    for x, y in zip(inputs, wanted, strict=True):
        assert_close(octile.linear(x, weight, bias), y)


@pytest.mark.parametrize("rows", [1, 16, 300])
def test_a_cuda_graph_follows_its_input(cuda, rows):
    x, weight = activations((rows,), cuda), random_fp8((N, K), BLOCKS, cuda)
    octile.linear(x, weight)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = octile.linear(x, weight)
    x.copy_(activations((rows,), cuda))
    graph.replay()
    assert_close(y, expected(x, weight))
