"""Small problems under compute-sanitizer. Run as a program, this file launches them.

compute-sanitizer --tool memcheck python tests/gpu/test_sanitizer.py [KIND ...]
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

sys.path.insert(0, str(Path(__file__).parents[1]))

import octile
from reference import BF16, BLOCKS, ROWS, int32, operands, random_fp8


# Inputs are made on the CPU, so that Octile's kernels are nearly the only ones to instrument.
def dense(device):
    for m, n, k in [(7, 576, 1152), (100, 272, 96), (1088, 2112, 384)]:
        a, b = operands(m if device == "cuda" else 7, n, k, "cpu")
        octile.matmul(a.to(device), b.to(device))


def wgrad(device):
    a, b = (q.to(device) for q in operands(400, 272, 700, "cpu", ROWS))
    octile.matmul(a, b, out=torch.zeros(400, 272).to(device), accumulate=True, varying="K")
    octile.grouped_wgrad(a, b, int32([0, 0, 256, 700], device))


def experts(device):
    """Some of the counts are out of range, and must be clamped."""
    b = random_fp8((3, 272, 400), BLOCKS, "cpu").to(device)
    slabs, rows = (random_fp8(s, ROWS, "cpu").to(device) for s in [(3, 24, 400), (300, 400)])
    octile.masked_matmul(slabs, b, int32([-5, 1000, 7], device))
    octile.grouped_matmul(rows, b, int32([-9, 200, 130, 5000], device))
    octile.swiglu(rows, b, b, int32([0, 0, 130, 300], device))


def quantisers(device):
    x = torch.randn(333, 200, dtype=BF16).to(device)
    octile.dequantize(octile.quantize_both(x)[1])
    octile.quantize(x, BLOCKS)
    octile.quantize(x, octile.PER_TENSOR)


KINDS = {run.__name__: run for run in (dense, wgrad, experts, quantisers)}


@pytest.mark.parametrize("kind", KINDS)
def test_memcheck_is_clean(gpu, kind):
    if gpu.type == "cpu":
        KINDS[kind]("cpu")  # The simulator makes the same checks.
        return
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    tool = ["compute-sanitizer", "--tool", "memcheck", "--target-processes", "application-only"]
    result = subprocess.run(
        [*tool, "--error-exitcode", "9", sys.executable, __file__, kind],
        # With its cache, PyTorch would put many tensors in one allocation.
        env={**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout[:3000] + result.stderr[-2000:]
    assert "ERROR SUMMARY: 0 errors" in result.stdout


if __name__ == "__main__":
    for kind in sys.argv[1:] or KINDS:
        KINDS[kind]("cuda")
    torch.cuda.synchronize()
