"""Test inputs, FP64 references, and a bound on the error of each element."""

import itertools
import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import torch

import octile
from octile._core import _compiler, _devices, _program

ROOT = Path(__file__).parents[1]
E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
ROWS, BLOCKS = (1, 128), (128, 128)

# Tensor cores keep 14 bits, so an addend loses under 2^-13 of the largest one beside it. A sum is
# promoted after 128 addends. Their signs are random, so the losses add up to about sqrt(128) of
# that, and the largest addend or partial sum is a small part of the sum of magnitudes.
ACCUMULATION_ERROR = 2**-10


def random_fp8(shape, block, device, dtype=E4M3, scale_dtype=F32, octaves=8):
    """Each block's scale is anywhere within a factor of 2^octaves of 1/128."""
    q = octile.Fp8Tensor.empty(shape, block, dtype, torch.device(device), scale_dtype)
    values = torch.randn(shape, dtype=BF16, device=device)
    q.data.copy_(values.mul_(100).clamp_(-448, 448))
    exponents = torch.empty(q.scale.shape, device=device).uniform_(-octaves - 7, octaves - 7)
    q.scale.copy_(exponents.exp2())
    return q


def operands(m, n, k, device, b_block=BLOCKS):
    return random_fp8((m, k), ROWS, device), random_fp8((n, k), b_block, device)


def int32(values, device):
    return torch.tensor(values, dtype=torch.int32, device=device)


def spread(scale, block, shape):
    """Each element's own block's scale."""
    for axis in (-2, -1):
        index = torch.arange(shape[axis], device=scale.device)
        scale = scale.index_select(axis, index // block[axis] if block[axis] > 0 else index * 0)
    return scale


def wide(q):
    if isinstance(q, torch.Tensor):
        return q.double()
    return q.data.double() * spread(q.scale.double(), q.block, q.shape)


class Expected(NamedTuple):
    """Exact values, and how far from each an FP32 result may be."""

    value: torch.Tensor
    slack: torch.Tensor

    def plus(self, addend):
        addend = addend.double()
        return Expected(self.value + addend, self.slack + addend.abs() * 2**-22)

    def at(self, index):
        return Expected(self.value[index], self.slack[index])


def product(a, b):
    a, b = wide(a), wide(b)
    return Expected(a @ b.mT, a.abs() @ b.abs().mT * ACCUMULATION_ERROR)


def grouped_product(a, b, offsets):
    """The rows from offsets[0] to offsets[-1]."""
    a, b = wide(a), wide(b)
    parts = [product(a[x:y], b[e]) for e, (x, y) in enumerate(itertools.pairwise(offsets))]
    return Expected(*(torch.cat(tensors) for tensors in zip(*parts, strict=True)))


def gated(gate, up):
    """SwiGLU of two products. The slope of SiLU is at most 1.1."""
    activation, moved = torch.nn.functional.silu(gate.value), 1.1 * gate.slack
    value = activation * up.value
    slack = moved * (up.value.abs() + up.slack) + activation.abs() * up.slack
    return Expected(value, slack + value.abs() * 2**-18)


def assert_close(actual, expected, label=""):
    """Allows each element its slack, and then one rounding to the type of `actual`."""
    if isinstance(expected, torch.Tensor):
        expected = Expected(expected.double(), expected.double().abs() * 2**-21)
    assert actual.shape == expected.value.shape
    info = torch.finfo(actual.dtype)
    smallest = info.tiny
    if isinstance(actual, octile.Fp8Tensor):
        smallest = smallest * spread(actual.scale.double(), actual.block, actual.shape)
    # torch.finfo is wrong about the precision of E5M2 in some releases.
    roundoff = {E4M3: 2**-4, E5M2: 2**-3}.get(actual.dtype, info.eps / 2)
    bound = expected.slack + roundoff * (expected.value.abs() + expected.slack).clamp(min=smallest)
    values = wide(actual)
    wrong = ~((values - expected.value).abs() <= bound)
    if wrong.any():
        places = wrong.nonzero()
        first = tuple(places[0].tolist())
        raise AssertionError(
            f"{label} {len(places)} of {wrong.numel()} elements are wrong, between "
            f"{places.amin(0).tolist()} and {places.amax(0).tolist()}. At {first}: "
            f"{values[first]:.6g}, expected {expected.value[first]:.6g} +- {bound[first]:.2g}"
        )


def block_amax(x, block):
    rows, columns = (s if s > 0 else n for s, n in zip(block, x.shape[-2:], strict=True))
    padded = torch.nn.functional.pad(x.abs(), (0, -x.shape[-1] % columns, 0, -x.shape[-2] % rows))
    return padded.unflatten(-1, (-1, columns)).unflatten(-3, (-1, rows)).amax((-3, -1))


def assert_quantized(q, expected):
    """The scales put each block's amax at the format's largest value, and the data is right."""
    if isinstance(expected, torch.Tensor):
        expected = Expected(expected.double(), expected.double().abs() * 2**-21)
    largest = torch.finfo(q.dtype).max
    amax, slack = (block_amax(x, q.block) / largest for x in expected)
    assert_close(q.scale, Expected(torch.where(amax > 0, amax, 1), slack), "scales:")
    assert_close(q, expected)


def bits(tensor):
    return tensor.contiguous().view(torch.uint8)


def fit(device, size, most=256):
    """The size on a GPU, and at most `most` in the simulator."""
    return size if device.type == "cuda" else min(size, most)


def assert_repeatable(run, device, repeats=1000):
    first = bits(run()).clone()
    differs = torch.zeros((), dtype=torch.bool, device=device)
    for _ in range(fit(device, repeats, 1)):
        differs |= (bits(run()) != first).any()
    assert not differs


def run_python(code, *arguments, **environment):
    """What the code prints in a new interpreter, where it must succeed."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    environment = {**os.environ, **{name: str(value) for name, value in environment.items()}}
    child = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert child.returncode == 0, child.stderr[-3000:]
    return child.stdout


class Guarded:
    """An output that is all NaN, in the middle of a larger buffer that is too."""

    def __init__(self, shape, dtype, device):
        *outer, rows, columns = shape
        size = dtype.itemsize
        pitch = (columns * size + 15) // 16 * 16 + 64
        self.bytes = torch.full((*outer, rows + 2, pitch), 0xFF, dtype=torch.uint8, device=device)
        self.inside = (..., slice(1, -1), slice(32, 32 + columns * size))
        self.tensor = self.bytes[self.inside].view(dtype)

    def assert_intact(self, written=...):
        """Nothing has changed but the elements of the output that `written` selects."""
        rest = self.bytes.clone()
        rest[self.inside][written] = 0xFF
        stray = (rest != 0xFF).nonzero()
        assert not len(stray), f"{len(stray)} stray bytes, the first at {stray[0].tolist()}"


def example_kernels():
    """The file and name of each kernel under examples/."""
    return [
        (path, name)
        for path in sorted((ROOT / "examples").rglob("*.oct"))
        for name in re.findall(r"(?m)^kernel (\w+)", path.read_text())
    ]


def schedule_of(call, device="cpu"):
    """The schedule that a call on meta tensors would run under."""
    program = _program.load(call.request, _devices.resolve(device))
    manifest = _compiler.build(
        program.request, "manifest", variant=program.outline.choose(call.sizes)
    )
    return json.loads(manifest)["variants"][0]["schedule"]
