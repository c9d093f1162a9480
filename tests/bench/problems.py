"""Inputs for each family of shapes, and the calls that Octile and its peers make on them."""

import functools
import importlib
import itertools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch

import octile
from octile.deep_gemm import align
from reference import BF16, BLOCKS, E4M3, F32, ROWS, int32, product
from shapes import USUAL_EXPECTATION

SLAB_ROWS = 1024


class Problem(NamedTuple):
    """Each function takes the arguments."""

    arguments: dict
    # It may be called on meta tensors, to learn which kernels it needs.
    octile: Callable
    peers: Mapping[str, Callable] = {}
    # Gives the right result, with NaN where there is none, and a bound on each element's error.
    expected: Callable | None = None
    result: Callable = lambda x: x["d"]
    # Makes sure that no contender passes on the result of the one before.
    reset: Callable = lambda x: None
    # The bytes that must cross the memory bus, for kernels that are judged by that.
    traffic: int = 0
    # Gives the arguments of one graph's calls, where copies of the first will not do.
    rotation: Callable | None = None
    # More fields for the row of results.
    facts: Callable = lambda x: {}
    # Directives that are always timed beside the default schedule, by the trial's name.
    schedules: Mapping[str, str] = {}


@functools.cache
def real_deep_gemm():
    try:
        return importlib.import_module("deep_gemm")
    except Exception as error:
        print(f"DeepGEMM is left out: {error!r}")
        return None


def deep_gemm_peers(call, device):
    """`call(module, arguments)` on DeepGEMM, with dependent launch off and on."""
    module = device.type == "cuda" and real_deep_gemm()

    def run(pdl, arguments):
        module.set_pdl(pdl)
        call(module, arguments)

    names = {"deepgemm": False, "deepgemm_pdl": True} if module else {}
    return {name: functools.partial(run, pdl) for name, pdl in names.items()}


def gaussian(shape, block, device):
    """Data spread over the FP8 range, as a quantiser would leave it."""
    q = octile.Fp8Tensor.empty(shape, block, E4M3, device)
    if device.type != "meta":
        values = torch.empty(shape, dtype=BF16, device=device).normal_(std=140)
        q.data.copy_(values.clamp_(-448, 448))
        q.scale.uniform_(0.5 / 140, 1.5 / 140)
    return q


def part(q, index):
    """Some rows of an operand with a scale for each row, or a matrix of a stack."""
    return octile.Fp8Tensor(q.data[index], q.scale[index], q.block)


def expect_products(pieces):
    """`pieces(arguments)` gives places in the output, each with the operands of its product."""

    def expected(x):
        value = torch.full_like(x["d"], torch.nan, dtype=F32)
        bound = torch.zeros_like(value)
        for place, a, b in pieces(x):
            exact = product(a, b)
            value[place] = exact.value
            bound[place] = exact.slack + exact.value.abs() * torch.finfo(x["d"].dtype).eps / 2
        return value, bound

    return expected


def whole(x):
    return [(..., x["a"], x["b"])]


def poison(x):
    x["d"].fill_(torch.nan)


def clear(x):
    x["d"].zero_()


def scaled_mm(x, fast=False):
    a, b, d = x["a"], x["b"], x["d"]
    torch._scaled_mm(
        a.data, b.data.T, a.scale, b.scale.T, out_dtype=d.dtype, use_fast_accum=fast, out=d
    )


def pairs(x):
    return tuple(x["a"]), tuple(x["b"]), x["d"]


def problem(arguments, call, pieces, reset=poison):
    """`call(module, arguments)` serves for both DeepGEMM and octile.deep_gemm."""
    d = arguments["d"]
    peers = deep_gemm_peers(call, d.device)
    # cuBLAS has no groups, and takes rows only in fours.
    if pieces is whole and d.shape[0] % 4 == 0 and d.is_cuda:
        peers["cublas"] = scaled_mm
    ours = functools.partial(call, octile.deep_gemm)
    return Problem(arguments, ours, peers, expect_products(pieces), reset=reset)


def operands(a_shape, b_shape, b_block, d_shape, d_dtype, device):
    return {
        "a": gaussian(a_shape, ROWS, device),
        "b": gaussian(b_shape, b_block, device),
        "d": torch.zeros(d_shape, dtype=d_dtype, device=device),
    }


def dense(shape, device):
    _, _, m, n, k = shape
    arguments = operands((m, k), (n, k), BLOCKS, (m, n), BF16, device)
    return problem(arguments, lambda dg, x: dg.fp8_gemm_nt(*pairs(x)), whole)


def wgrad(shape, device):
    """cuBLAS overwrites the result, where the others add to it."""
    _, _, m, n, k = shape
    return problem(
        operands((m, k), (n, k), ROWS, (m, n), F32, device),
        lambda dg, x: dg.fp8_gemm_nt(*pairs(x), c=x["d"], recipe=(1, 1, 128)),
        whole,
        clear,
    )


def contiguous(shape, device):
    _, groups, mean, n, k = shape
    experts, owned = [], []
    for expert, count in enumerate(shape.counts(mean)):
        owned.append(slice(len(experts), len(experts) + count))
        experts += [expert] * count + [-1] * (-count % 128)
    m = len(experts)
    arguments = operands((m, k), (groups, n, k), BLOCKS, (m, n), BF16, device)
    return problem(
        {**arguments, "experts": int32(experts, device)},
        lambda dg, x: dg.m_grouped_fp8_gemm_nt_contiguous(*pairs(x), x["experts"]),
        lambda x: ((rows, part(x["a"], rows), part(x["b"], e)) for e, rows in enumerate(owned)),
    )


def masked(shape, device, expectation=USUAL_EXPECTATION):
    _, groups, mean, n, k = shape
    expected_m = max(int(expectation * mean), 1)
    m, counts = max(SLAB_ROWS, align(2 * mean, 128)), shape.counts(mean)
    arguments = operands((groups, m, k), (groups, n, k), BLOCKS, (groups, m, n), BF16, device)
    places = [(expert, slice(count)) for expert, count in enumerate(counts)]
    return problem(
        {**arguments, "rows": int32(counts, device)},
        lambda dg, x: dg.m_grouped_fp8_gemm_nt_masked(*pairs(x), x["rows"], expected_m),
        lambda x: ((place, part(x["a"], place), part(x["b"], place[0])) for place in places),
    )


def k_grouped(shape, device):
    _, groups, m, n, mean = shape
    ks = [align(count, 128) for count in shape.counts(mean)]
    arguments = operands((m, sum(ks)), (n, sum(ks)), ROWS, (groups, m, n), F32, device)

    def call(dg, x):
        a, b = ((x[name].data.view(-1), x[name].scale) for name in "ab")
        dg.k_grouped_fp8_gemm_nt_contiguous(a, b, x["d"], ks, x["ks"], x["d"])

    def unpack(q, begin, end):
        rows = q.shape[0]
        data = q.data.view(-1)[rows * begin : rows * end].view(rows, -1)
        return octile.Fp8Tensor(data, q.scale[:, begin // 128 : end // 128], ROWS)

    def pieces(x):
        for group, span in enumerate(itertools.pairwise([0, *itertools.accumulate(ks)])):
            yield group, unpack(x["a"], *span), unpack(x["b"], *span)

    return problem({**arguments, "ks": int32(ks, device)}, call, pieces, clear)


def for_shape(shape, device):
    grouped = {"wgrad": wgrad, "contiguous": contiguous, "masked": masked, "k_grouped": k_grouped}
    return grouped.get(shape.family, dense)(shape, device)
