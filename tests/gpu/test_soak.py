"""Two thousand random sizes and layouts, under forty of the schedules that the tuner may try."""

import itertools
import random

import pytest
import torch

import octile
from octile import Fp8Tensor, _spec
from reference import (
    BF16,
    BLOCKS,
    F32,
    ROOT,
    ROWS,
    Guarded,
    assert_close,
    fit,
    grouped_product,
    int32,
    product,
    random_fp8,
)

KERNELS, CASES, CANDIDATES = 40, 50, 40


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
    if run is wgrad:
        source, hints = ROOT / "examples" / "wgrad.oct", {"N": rows, "K": columns, "T": depth}
    else:
        source, hints = _spec.library()[run.__name__].source, {"M": rows, "N": columns, "K": depth}
    schedule = draw.choice(octile.compile(source, hints=hints).candidates(CANDIDATES, gpu))
    kernel = octile.compile(source, hints=hints, schedule=schedule)
    for case in range(fit(gpu, CASES, 2)):
        with octile.configure(max_sms=draw.choice([0, 0, 8, 30])):
            out, written, expected = run(kernel, draw, draw.size(3000), draw.size(4000))
        assert_close(out.tensor[written], expected, f"case {case} of {schedule}")
        out.assert_intact(written)
