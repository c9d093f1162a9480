"""Two thousand random sizes and layouts, under forty of the schedules that the tuner may try.

And large matmuls beside other work, where a race that loses one element in millions can show.
"""

import itertools
import random

import pytest
import torch

import octile
from octile import Fp8Tensor
from octile._core import _library
from reference import (
    BF16,
    BLOCKS,
    F32,
    ROOT,
    ROWS,
    Guarded,
    assert_close,
    assert_repeatable,
    fit,
    grouped_product,
    int32,
    operands,
    product,
    random_fp8,
)

KERNELS, CASES, CANDIDATES = 40, 50, 40

# Only default schedules promise not to spill. One that does must still be right.
pytestmark = pytest.mark.filterwarnings("ignore::octile.CompileWarning")


class Draw(random.Random):
    def __init__(self, seed, device):
        super().__init__(seed)
        self.device = device

    def size(self, most):
        """Small sizes are as likely as large ones, and half are round."""
        size = int(fit(self.device, most, 200) ** self.random())
        return size if self.random() < 0.5 else -(-size // 64) * 64

    def operand(self, shape, block):
        """A view into a larger tensor, whose other elements must not matter."""
        *outer, rows, columns = shape
        margin = self.choice([0, 16, 128, 200])
        q = random_fp8((*outer, rows + margin, columns + margin), block, self.device)
        blocks = (slice(-(-extent // step)) for extent, step in zip(shape[-2:], block, strict=True))
        return Fp8Tensor(q.data[..., :rows, :columns], q.scale[(..., *blocks)], block)


def dense(kernel, draw, n, k):
    m = draw.size(3000)
    a, b = draw.operand((m, k), ROWS), draw.operand((n, k), BLOCKS)
    out = Guarded((m, n), BF16, draw.device)
    kernel(*a, *b, out=out.tensor)
    return out, ..., product(a, b)


def wgrad(kernel, draw, n, k):
    m = draw.size(3000)
    a, b = draw.operand((m, k), ROWS), draw.operand((n, k), ROWS)
    out, start = Guarded((m, n), F32, draw.device), torch.randn(m, n, device=draw.device)
    kernel(*a, *b, out=out.tensor.copy_(start))
    return out, ..., product(a, b).plus(start)


def ragged(kernel, draw, n, k):
    counts = [draw.size(600) - 1 for _ in range(draw.randint(1, fit(draw.device, 6, 2)))]
    offsets = list(itertools.accumulate([draw.randrange(3), *counts]))
    m, boundaries = offsets[-1] + 1, int32(offsets, draw.device)
    a, b = draw.operand((m, k), ROWS), draw.operand((len(counts), n, k), BLOCKS)
    out = Guarded((m, n), BF16, draw.device)
    kernel(*a, *b, boundaries[:-1], boundaries[1:], out=out.tensor)
    return out, slice(offsets[0], offsets[-1]), grouped_product(a, b, offsets)


def masked(kernel, draw, n, k):
    experts, m = draw.randint(1, fit(draw.device, 6, 2)), draw.size(600)
    rows = int32([draw.randint(0, m) for _ in range(experts)], draw.device)
    a, b = draw.operand((experts, m, k), ROWS), draw.operand((experts, n, k), BLOCKS)
    out = Guarded((experts, m, n), BF16, draw.device)
    kernel(*a, *b, rows, out=out.tensor)
    valid = torch.arange(m, device=draw.device) < rows[:, None]
    return out, valid, product(a, b).at(valid)


@pytest.mark.parametrize("seed", range(KERNELS))
def test_soak(gpu, seed):
    draw = Draw(seed, gpu)
    run = [dense, dense, wgrad, ragged, masked][seed % 5]
    rows, columns = draw.choice([8, 16, 64, 128, 512, 4096]), draw.choice([576, 2112, 7168])
    depth = draw.choice([512, 2048, 7168])
    name = run.__name__
    if run is wgrad:
        source, hints = ROOT / "examples" / "wgrad.oct", {"N": rows, "K": columns, "T": depth}
    else:
        source, hints = _library.kernels()[name], {"M": rows, "N": columns, "K": depth}
    schedule = draw.choice(octile.compile(source, name, hints=hints).candidates(CANDIDATES, gpu))
    kernel = octile.compile(source, name, hints=hints, schedule=schedule)
    for case in range(fit(gpu, CASES, 2)):
        with octile.configure(max_sms=draw.choice([0, 0, 8, 30])):
            out, written, expected = run(kernel, draw, draw.size(3000), draw.size(4000))
        assert_close(out.tensor[written], expected, f"case {case} of {schedule}")
        out.assert_intact(written)


# A swapped epilogue's scattered accesses hold up the other warps' loads from shared memory.
SWAPPED = "swap on; tile m 128, n 192; consumers 3"
CLUSTERS, REGISTERS = pytest.mark.hopper("clusters"), pytest.mark.hopper("setmaxnreg")


@pytest.mark.parametrize(
    ("b_block", "schedule"),
    [
        (BLOCKS, None),
        pytest.param(BLOCKS, "tile m 128, n 256; cluster m 2", marks=CLUSTERS),
        pytest.param(BLOCKS, "tile m 64, n 64; split 2", marks=CLUSTERS),
        (BLOCKS, SWAPPED),
        (ROWS, None),
        pytest.param(ROWS, "tile m 192, n 128; stream on", marks=REGISTERS),
        (ROWS, "tile m 128, n 128; stream on"),
        (ROWS, "tile m 128, n 128; staged off"),
        pytest.param(ROWS, "tile m 64, n 64; split 3", marks=CLUSTERS),
        pytest.param(ROWS, f"{SWAPPED}; cluster m 2; skip on", marks=CLUSTERS),
        pytest.param(ROWS, f"{SWAPPED}; cluster n 2; stages 2", marks=CLUSTERS),
    ],
    ids=str,
)
@pytest.mark.parametrize("depth", [1024, 8192])
def test_under_load(gpu, b_block, schedule, depth):
    m, n, k = (fit(gpu, size) for size in (6144, 4096, depth))
    a, b = operands(m, n, k, gpu, b_block)
    start = torch.randn(m, n, device=gpu)
    traffic = torch.zeros(fit(gpu, 2**26), device=gpu)
    beside = torch.cuda.Stream(gpu) if gpu.type == "cuda" else None

    def run():
        with torch.cuda.stream(beside):
            traffic.add_(1)
        return octile.matmul(a, b, out=start.clone(), accumulate=True)

    with octile.configure(schedule=schedule):
        assert_close(run(), product(a, b).plus(start))
        assert_repeatable(run, gpu, 100)


@pytest.mark.parametrize(
    "schedule",
    [
        None,
        pytest.param("tile m 128, n 256; swap off; stages 2", marks=REGISTERS),
        pytest.param("tile m 128, n 128; swap off; cluster m 2; skip on", marks=CLUSTERS),
        "tile m 128, n 128; swap off; skip on",
        "tile m 16, n 128; swap on; stream on",
        pytest.param("tile m 64, n 64; swap off; split 2", marks=CLUSTERS),
    ],
    ids=str,
)
def test_gathered_rows_under_load(gpu, schedule):
    tokens, m, n, k = (fit(gpu, size) for size in (3000, 8192, 1024, 2048))
    kernel = octile.compile(
        ROOT / "examples/experts.oct",
        "gathered",
        sizes={"N": n, "K": k},
        hints={"M": m},
        schedule=schedule,
    )
    a, b = random_fp8((tokens, k), ROWS, gpu), random_fp8((5, n, k), BLOCKS, gpu)
    token = torch.randint(tokens, (m,), dtype=torch.int32, device=gpu)
    cuts = [0, 3, 3, m // 3, m - 1, m]
    arguments = a.data, a.scale.contiguous(), token, int32(cuts, gpu), *b
    traffic = torch.zeros(fit(gpu, 2**26), device=gpu)
    beside = torch.cuda.Stream(gpu) if gpu.type == "cuda" else None

    def run():
        with torch.cuda.stream(beside):
            traffic.add_(1)
        return kernel(*arguments)

    rows = Fp8Tensor(a.data.view(torch.uint8)[token].view(a.data.dtype), a.scale[token], ROWS)
    assert_close(run(), grouped_product(rows, b, cuts))
    assert_repeatable(run, gpu, 100)
