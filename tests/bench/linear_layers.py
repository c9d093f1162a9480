"""A serving Linear, BF16 in and out, beside the bare matmul of an input that is already cast."""

import functools
import itertools

import torch

import octile
from fusions import drop, keeping, normal
from problems import Problem, gaussian
from reference import BF16, BLOCKS, E4M3, ROWS, product
from shapes import matches

LAYERS = [(2112, 7168), (3072, 1536), (7168, 2048), (6144, 4096)]
USUAL_ROWS = (1, 16, 64)
# Both are timed beside the compiler's choice, which checks it.
FORCED = {"octile fused": "fuse on", "octile unfused": "fuse off"}


def layer(m, n, k, device):
    x = normal((m, k), device)
    is_meta = device.type == "meta"
    a = octile.Fp8Tensor.empty((m, k), ROWS, E4M3, device) if is_meta else octile.quantize(x)

    def expected(given):
        exact = product(given["a"], given["w"])
        return exact.value, exact.slack + exact.value.abs() * torch.finfo(BF16).eps / 2

    return Problem(
        {"x": x, "a": a, "w": gaussian((n, k), BLOCKS, device)},
        keeping(lambda given: octile.linear(given["x"], given["w"])),
        {
            "matmul": keeping(lambda given: octile.matmul(given["a"], given["w"])),
            "two calls": keeping(
                lambda given: octile.matmul(octile.quantize(given["x"]), given["w"])
            ),
        },
        expected,
        lambda given: given["kept"],
        drop,
        schedules=FORCED,
    )


def select(options):
    layers, rows = ([(128, 256)], [16]) if options.dry_run else (LAYERS, USUAL_ROWS)
    for m, (n, k) in itertools.product(options.rows or rows, layers):
        if matches(options.match, name := f"linear {m}x{n}x{k}"):
            yield name, functools.partial(layer, m, n, k)
