"""Problems beyond the plain block-scaled matmul: streaming kernels, SwiGLU, per-tensor scales."""

import functools

import torch

import octile
from octile._core import _settings
from octile._core._compiler import Request
from octile._core._signature import signature
from problems import Problem, deep_gemm_peers, expect_products, gaussian, poison, scaled_mm, whole
from reference import BF16, BLOCKS, E4M3, ROWS, example_kernels, gated, product, wide
from timing import nbytes

# No element of these can be written until the whole input's amax is known.
READS_TWICE = ("by_tensor",)


def normal(shape, device):
    x = torch.empty(shape, dtype=BF16, device=device)
    return x if x.is_meta else x.normal_()


def copy(shape, device):
    arguments = {name: normal(shape, device) for name in "xd"}
    return Problem(arguments, lambda x: x["d"].copy_(x["x"]), traffic=nbytes(arguments))


def in_e4m3(value, slack=0):
    """Allows for three bits of mantissa, and for the subnormals of a block with a large peak."""
    magnitude = value.abs() + slack
    return value.float(), (slack + magnitude * 2**-4 + magnitude.max() / 448 * 2**-9).float()


def keeping(function):
    """Each launch of a graph then writes other memory, as the L2 cache would otherwise help."""
    return lambda x: x.update(kept=function(x))


def drop(x):
    """The next result is likely to get the same memory, so that is poisoned first."""
    for tensor in torch.utils._pytree.tree_leaves(x.pop("kept", [])):
        tensor.untyped_storage().fill_(0xFF)


def quantiser(function, reads, shape, device):
    x = normal(shape, device)
    traffic = reads * x.nbytes + nbytes(function(normal(shape, torch.device("meta"))))

    def result(x):
        kept = x["kept"]
        return torch.stack([wide(kept[0]), wide(kept[1]).T]) if type(kept) is tuple else wide(kept)

    call = keeping(lambda x: function(x["x"]))
    return Problem({"x": x}, call, {}, lambda x: in_e4m3(x["x"].float()), result, drop, traffic)


def dequantiser(shape, device):
    q = gaussian(shape, ROWS, device)
    return Problem(
        {"q": q},
        keeping(lambda x: octile.dequantize(x["q"])),
        expected=lambda x: (wide(q), wide(q).abs() * (2**-8 + 2**-22)),
        result=lambda x: x["kept"],
        reset=drop,
        traffic=nbytes(q) + 2 * q.data.numel(),
    )


def example(path, name, sizes, shape, device):
    """The result is not checked here: the compiler's reference would take minutes at this size."""
    rows, columns = shape
    fixed = {size: rows if size in "TM" else columns for size in sizes}

    default = octile.compile(path, name, sizes=fixed)
    kernel = functools.cache(default.with_schedule)
    tensors = octile.testing.empty_arguments(default, device=device)
    if device.type != "meta":
        for tensor in tensors:
            tensor.copy_(torch.randn(tensor.shape, device=device).abs_() + 0.5)
    count = len(default.inputs)

    def call(x):
        kernel(_settings.current.schedule)(*x["all"][:count], out=x["all"][count:])

    rereads = name in READS_TWICE
    return Problem({"all": tensors}, call, traffic=nbytes(tensors) + rereads * tensors[0].nbytes)


def streaming_examples():
    """The examples' kernels on plain matrices that have no matmul, with their sizes' names."""
    for path, name in example_kernels():
        declared = signature(Request(path.read_text(), str(path), name))
        inputs = [tensor for tensor in declared.tensors if tensor.access == "input"]
        is_matmul = sum(tensor.format in ("e4m3", "e5m2") for tensor in inputs) > 1
        is_matmul |= {"M", "N", "K"} <= set(declared.size_names)
        if not is_matmul and all(x.format != "i32" and len(x.shape) < 3 for x in inputs):
            yield path, name, declared.size_names


def streaming(dry_run):
    shape = (128, 256) if dry_run else (8192, 7168)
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
    return (blocks / scale).to(E4M3).flatten(1), scale.squeeze(2)


@functools.cache
def compiled_activation():
    return torch.compile(activate_and_quantize, dynamic=False)


def fused_swiglu(m, n, k, device):
    arguments = {
        "a": gaussian((m, k), ROWS, device),
        "w": gaussian((2 * n, k), BLOCKS, device),
        "d": torch.empty(m, 2 * n, dtype=BF16, device=device),
    }

    def weights(x):
        halves = zip(x["w"].data.chunk(2), x["w"].scale.chunk(2), strict=True)
        return [octile.Fp8Tensor(*half, BLOCKS) for half in halves]

    def unfused(dg, x):
        dg.fp8_gemm_nt(tuple(x["a"]), tuple(x["w"]), x["d"])
        x["kept"] = compiled_activation()(x["d"])

    return Problem(
        arguments,
        keeping(lambda x: octile.swiglu(x["a"], *weights(x))),
        deep_gemm_peers(unfused, device),
        lambda x: in_e4m3(*gated(*(product(x["a"], weight) for weight in weights(x)))),
        lambda x: wide(octile.Fp8Tensor(*x["kept"], ROWS)),
        drop,
    )


def swiglu(dry_run):
    for m, n, k in [(16, 128, 256)] if dry_run else [(128, 2048, 7168), (4096, 2048, 7168)]:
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
        expect_products(whole),
        reset=poison,
    )


def per_tensor(dry_run):
    layers = [(2112, 7168), (4096, 7168), (7168, 2048)]
    shapes = [(m, n, k) for m in (128, 4096) for n, k in layers]
    for m, n, k in [(16, 128, 256)] if dry_run else shapes:
        for fast, label in ((False, "promoted"), (True, "fast")):
            yield f"{label} {m}x{n}x{k}", functools.partial(per_tensor_matmul, m, n, k, fast)
