"""Inputs for each family of shapes, and the calls that Octile and its peers make on them."""

import functools
import importlib.util
from collections.abc import Callable
from typing import NamedTuple

import torch

import octile
from octile.deep_gemm import align

SLAB_ROWS = 1024
ROWS, BLOCKS = (1, 128), (128, 128)


class Problem(NamedTuple):
    arguments: dict
    # Takes the arguments. It may be called on meta tensors, to learn which kernels it needs.
    octile: Callable
    peers: dict[str, Callable] = {}  # noqa: RUF012
    # The part of the arguments that every candidate must agree on, if there is one.
    result: Callable | None = None
    # The bytes that must cross the memory bus, for kernels that are judged by that.
    traffic: int = 0


@functools.cache
def real_deep_gemm():
    found = torch.cuda.is_available() and importlib.util.find_spec("deep_gemm")
    return importlib.import_module("deep_gemm") if found else None


def deep_gemm_peers(call):
    """`call(module, arguments)` on DeepGEMM, with dependent launch off and on."""
    module = real_deep_gemm()

    def run(pdl, arguments):
        module.set_pdl(pdl)
        call(module, arguments)

    names = {"deepgemm": False, "deepgemm_pdl": True} if module else {}
    return {name: functools.partial(run, pdl) for name, pdl in names.items()}


def gaussian(shape, block, device):
    """Data spread over the FP8 range, as a quantiser would leave it."""
    q = octile.Fp8Tensor.empty(shape, block, torch.float8_e4m3fn, device)
    if device.type != "meta":
        values = torch.empty(shape, dtype=torch.bfloat16, device=device).normal_(std=140)
        q.data.copy_(values.clamp_(-448, 448))
        q.scale.uniform_(0.5 / 140, 1.5 / 140)
    return q


def scaled_mm(x, fast=False):
    a, b, d = x["a"], x["b"], x["d"]
    torch._scaled_mm(
        a.data, b.data.T, a.scale, b.scale.T, out_dtype=d.dtype, use_fast_accum=fast, out=d
    )


def pairs(x):
    return tuple(x["a"]), tuple(x["b"]), x["d"]


def problem(arguments, call, peers=(), result=lambda x: x["d"]):
    peers = {**deep_gemm_peers(call), **dict(peers)}
    return Problem(arguments, functools.partial(call, octile.deep_gemm), peers, result)


def operands(a_shape, b_shape, b_block, d_shape, d_dtype, device):
    return {
        "a": gaussian(a_shape, ROWS, device),
        "b": gaussian(b_shape, b_block, device),
        "d": torch.empty(d_shape, dtype=d_dtype, device=device),
    }


def cublas(shape, device):
    # It takes neither a number of rows that is not a multiple of four, nor a CPU tensor.
    return {"cublas": scaled_mm} if shape.m % 4 == 0 and device.type == "cuda" else {}


def dense(shape, device):
    _, _, m, n, k = shape
    arguments = operands((m, k), (n, k), BLOCKS, (m, n), torch.bfloat16, device)
    return problem(arguments, lambda dg, x: dg.fp8_gemm_nt(*pairs(x)), cublas(shape, device))


def wgrad(shape, device):
    """cuBLAS overwrites the result, where the others add to it."""
    _, _, m, n, k = shape
    return problem(
        operands((m, k), (n, k), ROWS, (m, n), torch.float32, device),
        lambda dg, x: dg.fp8_gemm_nt(*pairs(x), c=x["d"], recipe=(1, 1, 128)),
        cublas(shape, device),
    )


def contiguous(shape, device):
    _, groups, mean, n, k = shape
    experts = []
    for expert, count in enumerate(shape.counts(mean)):
        experts += [expert] * count + [-1] * (-count % 128)
    m = len(experts)
    arguments = operands((m, k), (groups, n, k), BLOCKS, (m, n), torch.bfloat16, device)
    arguments["experts"] = torch.tensor(experts, dtype=torch.int32, device=device)
    return problem(
        arguments,
        lambda dg, x: dg.m_grouped_fp8_gemm_nt_contiguous(*pairs(x), x["experts"]),
        result=lambda x: x["d"][x["experts"] >= 0],
    )


def masked(shape, device):
    _, groups, mean, n, k = shape
    m = max(SLAB_ROWS, align(2 * mean, 128))
    arguments = operands(
        (groups, m, k), (groups, n, k), BLOCKS, (groups, m, n), torch.bfloat16, device
    )
    arguments["rows"] = torch.tensor(shape.counts(mean), dtype=torch.int32, device=device)
    return problem(
        arguments,
        lambda dg, x: dg.m_grouped_fp8_gemm_nt_masked(*pairs(x), x["rows"], mean),
        result=lambda x: x["d"][torch.arange(m, device=device) < x["rows"][:, None]],
    )


def k_grouped(shape, device):
    _, groups, m, n, mean = shape
    ks = [align(count, 128) for count in shape.counts(mean)]
    arguments = operands((m, sum(ks)), (n, sum(ks)), ROWS, (groups, m, n), torch.float32, device)
    arguments["ks"] = torch.tensor(ks, dtype=torch.int32, device=device)

    def call(dg, x):
        a, b = ((x[name].data.view(-1), x[name].scale) for name in "ab")
        dg.k_grouped_fp8_gemm_nt_contiguous(a, b, x["d"], ks, x["ks"], x["d"])

    return problem(arguments, call)


def for_shape(shape, device):
    grouped = {"wgrad": wgrad, "contiguous": contiguous, "masked": masked, "k_grouped": k_grouped}
    return grouped.get(shape.family, dense)(shape, device)
