"""Problems beyond the plain block-scaled matmul: streaming kernels, SwiGLU, per-tensor scales."""

import functools
import re
from pathlib import Path

import torch

import octile
from octile import _layout
from problems import BLOCKS, ROWS, Problem, deep_gemm_peers, gaussian, scaled_mm
from timing import nbytes

EXAMPLES = Path(__file__).parents[2] / "examples"
BF16 = torch.bfloat16


def copy(shape, device):
    arguments = [torch.randn(shape, dtype=BF16, device=device) for _ in range(2)]
    return Problem(arguments, lambda x: x[0].copy_(x[1]), traffic=nbytes(arguments))


def quantiser(function, reads, shape, device):
    x = torch.randn(shape, dtype=BF16, device=device)
    traffic = reads * x.nbytes + nbytes(function(x.to("meta")))
    arguments = {"x": x}
    # Keeping each result stops the allocator from giving every launch the same, cached, memory.
    return Problem(arguments, lambda x: x.update(kept=function(x["x"])), traffic=traffic)


def dequantiser(shape, device):
    q = gaussian(shape, ROWS, device)
    traffic = nbytes(q) + 2 * q.data.numel()
    return Problem({"q": q}, lambda x: x.update(kept=octile.dequantize(x["q"])), traffic=traffic)


def example(path, name, sizes, shape, device):
    rows, columns = shape
    fixed = {size: rows if size in "TM" else columns for size in sizes}
    kernel = octile.compile(path, name, sizes=fixed)
    if device.type == "meta":
        return Problem([], kernel)
    program = kernel._signature
    tensors = []
    views = program.describe([None] * len(program.tensors), {})
    for declared, view in zip(program.tensors, views, strict=True):
        extents, dtype = declared.storage_shape(view), _layout.DTYPES[declared.format]
        tensor = _layout.empty(extents, dtype, device, declared.major)
        tensors.append(tensor.copy_(torch.rand(extents, device=device) + 0.5))
    count = len(kernel.inputs)
    return Problem(tensors, lambda x: kernel(*x[:count], out=x[count:]), traffic=nbytes(tensors))


def streaming_examples():
    """The examples' kernels that have neither a matmul nor experts, with their sizes' names."""
    for path in sorted(EXAMPLES.rglob("*.oct")):
        for name, inputs, outputs in re.findall(
            r"(?ms)^kernel (\w+)\((.*?)->(.*?)\{", re.sub("#.*", "", path.read_text())
        ):
            if len(re.findall(r": e[45]m[23]\[", inputs)) < 2 and "i32" not in inputs:
                yield path, name, set(re.findall(r"\b[A-Z]\w*", inputs + outputs))


def streaming(options):
    shape = (128, 256) if options.dry_run else (8192, 7168)
    quantisers = {
        "quantize 1x128": (octile.quantize, 1),
        "quantize 128x1": (functools.partial(octile.quantize, block=(128, 1)), 1),
        "quantize 128x128": (functools.partial(octile.quantize, block=BLOCKS), 1),
        "quantize per tensor": (functools.partial(octile.quantize, block=octile.PER_TENSOR), 2),
        "quantize power of two": (functools.partial(octile.quantize, power_of_two=True), 1),
        "quantize_both 1x128": (octile.quantize_both, 1),
        "quantize_both 128x128": (functools.partial(octile.quantize_both, block=BLOCKS), 1),
    }
    yield "copy", functools.partial(copy, shape)
    for name, (function, reads) in quantisers.items():
        yield name, functools.partial(quantiser, function, reads, shape)
    yield "dequantize", functools.partial(dequantiser, shape)
    for path, name, sizes in streaming_examples():
        yield f"{path.name} {name}", functools.partial(example, path, name, sizes, shape)


def activate_and_quantize(projections):
    gate, up = projections.float().chunk(2, dim=1)
    blocks = (torch.nn.functional.silu(gate) * up).unflatten(1, (-1, 128))
    scale = blocks.abs().amax(2, keepdim=True).clamp(min=1e-4) / 448
    return (blocks / scale).to(torch.float8_e4m3fn).flatten(1), scale.squeeze(2)


def fused_swiglu(m, n, k, device):
    arguments = {
        "a": gaussian((m, k), ROWS, device),
        "w": gaussian((2 * n, k), BLOCKS, device),
        "d": torch.empty(m, 2 * n, dtype=BF16, device=device),
    }
    compiled = torch.compile(activate_and_quantize, dynamic=False)

    def fused(x):
        halves = zip(x["w"].data.chunk(2), x["w"].scale.chunk(2), strict=True)
        x["q"] = octile.swiglu(x["a"], *(octile.Fp8Tensor(*half, BLOCKS) for half in halves))

    def unfused(dg, x):
        dg.fp8_gemm_nt(tuple(x["a"]), tuple(x["w"]), x["d"])
        x["q"] = compiled(x["d"])

    # The two round at different points, so only the scales are close enough to compare.
    return Problem(arguments, fused, deep_gemm_peers(unfused), lambda x: tuple(x["q"])[1])


def swiglu(options):
    for m, n, k in [(16, 128, 256)] if options.dry_run else [(128, 2048, 7168), (4096, 2048, 7168)]:
        yield f"swiglu {m}x{n}x{k}", functools.partial(fused_swiglu, m, n, k)


def per_tensor_matmul(m, n, k, fast, device):
    arguments = {
        "a": gaussian((m, k), octile.PER_TENSOR, device),
        "b": gaussian((n, k), octile.PER_TENSOR, device),
        "d": torch.empty(m, n, dtype=BF16, device=device),
    }
    return Problem(
        arguments,
        lambda x: octile.matmul(x["a"], x["b"], out=x["d"], fast_accumulation=fast),
        {"cublas": functools.partial(scaled_mm, fast=fast)} if device.type == "cuda" else {},
        lambda x: x["d"],
    )


def per_tensor(options):
    layers = [(2112, 7168), (4096, 7168), (7168, 2048)]
    shapes = [(m, n, k) for m in (128, 4096) for n, k in layers]
    for m, n, k in [(16, 128, 256)] if options.dry_run else shapes:
        for fast, label in ((False, "promoted"), (True, "fast")):
            yield f"{label} {m}x{n}x{k}", functools.partial(per_tensor_matmul, m, n, k, fast)
