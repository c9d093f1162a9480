"""The library's kernels under compute-sanitizer. Run as a program, this file launches them.

compute-sanitizer --tool memcheck python tests/gpu/test_sanitizer.py [KIND ...]
"""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

sys.path.insert(0, str(Path(__file__).parents[1]))

import octile
from octile._core import _compiler, _devices, _library, _program
from reference import BF16, BLOCKS, E4M3, ROWS, int32, random_fp8

PTX = 5
TOOLS = ("memcheck", "racecheck", "synccheck")


def operand(shape, device, block=ROWS):
    """Made on the CPU, so that Octile's kernels are nearly the only ones to instrument."""
    return random_fp8(shape, block, "cpu").to(device)


def dense(device):
    for m, n, k in [(7, 576, 1152), (100, 272, 96), (1088, 2112, 384)]:
        octile.matmul(
            operand((7 if device == "cpu" else m, k), device), operand((n, k), device, BLOCKS)
        )
    a, b = operand((100, 400), device), operand((272, 400), device, BLOCKS)
    bias = torch.randn(272, dtype=BF16).to(device)
    octile.matmul(a, b, bias)
    octile.matmul(a, b, bias, out_dtype=E4M3)
    octile.matmul(a, b, out_dtype=E4M3)
    octile.swiglu(a, b, b)


def grouped(device):
    """Some of the counts are out of range, and must be clamped."""
    a, b = operand((400, 700), device), operand((272, 700), device)
    octile.matmul(a, b, out=torch.zeros(400, 272).to(device), accumulate=True, varying="K")
    octile.grouped_wgrad(a, b, int32([-128, 0, 256, 9000], device))

    b = operand((3, 272, 400), device, BLOCKS)
    slabs, rows = operand((3, 24, 400), device), operand((300, 400), device)
    octile.masked_matmul(slabs, b, int32([-5, 1000, 7], device))
    octile.grouped_matmul(rows, b, (int32([-9, 200, 250], device), int32([130, 7, 5000], device)))
    octile.swiglu(rows, b, b, int32([0, 0, 130, 300], device))
    experts = int32([1] * 128 + [-1] * 128 + [99] * 44, device)
    d = torch.empty(300, 272, dtype=BF16, device=device)
    octile.deep_gemm.m_grouped_fp8_gemm_nt_contiguous(rows, b, d, experts)


def quantisers(device):
    x = torch.randn(333, 200, dtype=BF16).to(device)
    octile.dequantize(octile.quantize_both(x)[1])
    octile.dequantize(octile.quantize(x.view(3, 111, 200)))
    octile.quantize(x, BLOCKS)
    octile.quantize(x, octile.PER_TENSOR)


def the_rest(device):
    """Each kernel that the functions above leave out, as it is written."""
    with _program.recording() as calls:
        for run in (dense, grouped, quantisers):
            run("meta")
    values = {"M": 150, "N": 144, "K": 208, "E": 3, "P": 640, "T": 50, "H": 144, "I": 48, "J": 2}
    for name in sorted(_library.kernels().keys() - {call.request.kernel for call in calls}):
        kernel = octile.compile(_library.kernels()[name], name)
        sizes = {size: values[size] for size in kernel.sizes}
        if device != "meta":
            octile.testing.check(kernel, sizes, device=device)
            continue
        tensors = octile.testing.empty_arguments(kernel, sizes, device=device)
        kernel(*tensors[: len(kernel.inputs)], out=tensors[len(kernel.inputs) :], **sizes)


KINDS = {run.__name__: run for run in (the_rest, dense, grouped, quantisers)}


def case(kind, tool):
    """Without TMA, every matmul hands its operands over in the order that racecheck cannot see."""
    needs_tma = tool == "racecheck" and kind != "quantisers"
    return pytest.param(kind, tool, marks=[pytest.mark.hopper("TMA")] if needs_tma else [])


@pytest.mark.parametrize(("kind", "tool"), [case(kind, tool) for kind in KINDS for tool in TOOLS])
def test_is_clean(gpu, kind, tool):
    if gpu.type == "cpu":
        KINDS[kind]("cpu")  # The simulator makes the same checks, and raises what it finds.
        return
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    octile.precompile([functools.partial(KINDS[kind], "meta")], progress=False)
    options = ["--tool", tool, "--target-processes", "application-only", "--print-limit", "0"]
    result = subprocess.run(
        ["compute-sanitizer", *options, sys.executable, __file__, kind],
        # With its cache, PyTorch would put many tensors in one allocation.
        env={**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    findings = "\n".join([x for x in result.stdout.splitlines() if "Host Frame" not in x][:30])
    assert result.returncode == 0, findings + result.stderr[-1500:]
    if tool != "racecheck":
        assert "ERROR SUMMARY: 0 errors" in result.stdout, findings
        return
    assert "RACECHECK SUMMARY" in result.stdout
    reported = re.findall(r"Race reported between \w+ access at (\w+)", result.stdout)
    assert set(reported) <= with_block_scales(kind, gpu), findings


def functions_of(kind, device):
    """Each symbol that a kind may launch, its variant, and the inputs that it is given."""
    with _program.recording() as calls:
        KINDS[kind]("meta")
    for request, sizes in calls:
        program = _program.load(request, _devices.resolve(device))
        planned = program.request, program.outline.choose(sizes)
        manifest = json.loads(program.variant(planned[1])[0].manifest)
        for launch in (x for variant in manifest["variants"] for x in variant["launches"]):
            given = {parameter.get("tensor") for parameter in launch["parameters"]}
            tensors = [x for index, x in enumerate(manifest["tensors"]) if index in given]
            yield launch["function"], planned, [x for x in tensors if x["access"] == "input"]


def with_block_scales(kind, device):
    """The matmuls in which a warp hands scales over, in an order that racecheck cannot see.

    docs/python.md explains the reports. The simulator checks these kernels for races instead.
    """

    def blocks(side):
        return -(-side // 128) if isinstance(side, int) else ["ceildiv", side, 128]

    symbols = set()
    for symbol, _, inputs in functions_of(kind, device):
        operands = [x["shape"] for x in inputs if x["format"] in ("e4m3", "e5m2")]
        scales = [x["shape"] for x in inputs if x["format"] == "f32"]
        grids = [[*shape[:-2], *map(blocks, shape[-2:])] for shape in operands]
        if len(operands) > 1 and any(grid in scales for grid in grids):
            symbols.add(symbol)
    return symbols


@pytest.mark.hopper("WGMMA")
@pytest.mark.parametrize("kind", KINDS)
def test_races_are_allowed_only_in_matmuls_with_block_scales(kind):
    allowed = with_block_scales(kind, "cpu")
    variants = {symbol: variant for symbol, variant, _ in functions_of(kind, "cpu")}
    assert bool(allowed) == (kind != "quantisers")
    assert not [symbol for symbol in allowed if "wgrad" in symbol or "quantize" in symbol]
    for symbol in sorted(allowed)[:1]:
        ptx = _compiler.start(*variants[symbol]).emit(PTX)
        assert f".entry {symbol}(" in ptx
        assert "wgmma" in ptx


if __name__ == "__main__":
    for kind in sys.argv[1:] or KINDS:
        KINDS[kind]("cuda")
    torch.cuda.synchronize()
