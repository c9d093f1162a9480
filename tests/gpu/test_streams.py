"""Dependent launch, CUDA graphs, streams, threads and devices."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import octile
from reference import (
    BF16,
    BLOCKS,
    E4M3,
    ROWS,
    Guarded,
    assert_close,
    assert_repeatable,
    bits,
    grouped_product,
    int32,
    operands,
    product,
    random_fp8,
)


def capture(run):
    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = run()
    return graph, result


@pytest.mark.parametrize("rows", [1, 64, 1088])
def test_chain_under_dependent_launch(cuda, rows):
    """Each kernel reads the last one's output, as activations or as weights to prefetch."""
    width = 2048
    x = torch.empty(rows, width, dtype=BF16, device=cuda)
    weights = [torch.randn(width, width, dtype=BF16, device=cuda) * width**-0.5 for _ in range(4)]

    def chain(between=lambda: None):
        y = x
        for weight in weights:
            a = octile.quantize(y)
            between()
            b = octile.quantize(weight, BLOCKS)
            between()
            a = octile.matmul(a, b, out_dtype=E4M3)
            between()
            y = octile.matmul(a, b)
            between()
        return y

    graph, result = capture(chain)
    for _ in range(20):
        # New values each time, so that a stale read cannot pass for a fresh one.
        x.normal_()
        for weight in weights:
            weight.normal_(std=width**-0.5)
        graph.replay()
        with octile.configure(dependent_launch=False):
            expected = chain(torch.cuda.synchronize)
        assert expected.isfinite().all()
        assert torch.equal(bits(result), bits(expected))
        assert torch.equal(bits(chain()), bits(expected))


def test_graph_follows_new_masked_counts(cuda):
    a, b = random_fp8((4, 64, 512), ROWS, cuda), random_fp8((4, 576, 512), BLOCKS, cuda)
    rows, out = int32([1, 2, 3, 4], cuda), Guarded((4, 64, 576), BF16, cuda)
    graph, _ = capture(lambda: octile.masked_matmul(a, b, rows, out=out.tensor, expected_rows=20))
    for counts in ([64, 0, 17, 5], [0, 0, 0, 0], [3, 64, 64, 33]):
        rows.copy_(int32(counts, cuda))
        out.bytes.fill_(0xFF)
        graph.replay()
        valid = torch.arange(64, device=cuda) < rows[:, None]
        assert_close(out.tensor[valid], product(a, b).at(valid))
        out.assert_intact(valid)


def test_graph_follows_new_offsets(cuda):
    a, b = random_fp8((700, 512), ROWS, cuda), random_fp8((3, 576, 512), BLOCKS, cuda)
    boundaries = int32([0, 1, 2, 3], cuda)
    graph, out = capture(lambda: octile.grouped_matmul(a, b, boundaries))
    for offsets in ([0, 300, 300, 700], [0, 0, 7, 700], [0, 129, 699, 700]):
        boundaries.copy_(int32(offsets, cuda))
        graph.replay()
        assert_close(out, grouped_product(a, b, offsets))


@pytest.mark.parametrize("accumulate", [False, True])
def test_graph_replays_overwrite_or_accumulate(cuda, accumulate):
    a, b = operands(2112, 1024, 4096, cuda, ROWS)
    out = torch.zeros(2112, 1024, device=cuda)
    graph, _ = capture(lambda: octile.matmul(a, b, out=out, accumulate=accumulate, varying="K"))
    for _ in range(3):
        before = out.clone()
        a.scale.mul_(1.5)
        graph.replay()
        assert_close(out, product(a, b).plus(before * accumulate))


def test_k_grouped_joins_its_second_stream(cuda):
    """Its launches wait for the work before them, and the work after them waits in turn."""
    ks = [2048, 128, 0, 4096, 1024]
    groups = [operands(2112, 1024, k, cuda, ROWS) for k in ks]
    a, b = (
        (torch.cat([q.data.flatten() for q in side]), torch.cat([q.scale for q in side], dim=1))
        for side in zip(*groups, strict=True)
    )
    start = torch.empty(len(ks), 2112, 1024, device=cuda)

    def run():
        d = start * 2
        octile.deep_gemm.k_grouped_fp8_gemm_nt_contiguous(a, b, d, ks, c=d)
        return d.clone()

    graph, result = capture(run)
    for _ in range(3):
        start.normal_()
        graph.replay()
        assert torch.equal(result, run())
        for group, pair in enumerate(groups):
            assert_close(result[group], product(*pair).plus(start[group] * 2))
    assert_repeatable(run, cuda)


def test_first_call_inside_a_capture(cuda):
    a, b = operands(24, 144, 384, cuda)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = octile.matmul(a, b)
    graph.replay()
    assert_close(out, product(a, b))


def test_runs_on_the_current_stream(cuda):
    a, b = operands(128, 256, 512, cuda)
    octile.matmul(a, b)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)  # On another stream the matmul would overtake the update.
        a.scale.mul_(3)
        out = octile.matmul(a, b)
    torch.cuda.synchronize()
    assert_close(out, product(a, b))


def test_threads_with_no_context_of_their_own(gpu):
    problems = [(*operands(40, 160, 256, gpu), torch.empty(40, 160, device=gpu)) for _ in range(8)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda x: octile.matmul(x[0], x[1], out=x[2]), problems))
    for a, b, out in problems:
        assert_close(out, product(a, b))


def test_tensors_on_another_device(cuda):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    a, b = operands(128, 256, 512, "cuda:1")
    assert_close(octile.matmul(a, b), product(a, b))
    assert torch.cuda.current_device() == 0
