"""Specs as kernel authors write them: each gets the plan that its header asks for, and is right."""

import json
import math
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from language import device, simulator
from language.evaluator import GPU_LOSS, SIMULATOR_LOSS, evaluate
from language.extents import shape_of
from language.formats import STORAGE
from language.program import told_sizes
from language.wanted import WANTED

pytestmark = pytest.mark.parametrize("spec", WANTED, ids=lambda spec: spec.path.stem)
both_kinds_of_size = pytest.mark.parametrize("is_fixed", [True, False], ids=["fixed", "run-time"])


def test_the_plan_keeps_its_bounds(spec):
    result = simulator.command("explain", spec.path, *spec.arguments, "--json")
    assert (result.returncode, result.stderr) == (0, "")
    plan = json.loads(result.stdout)
    assert plan["launches"] >= 1
    assert plan["microseconds"] > 0
    assert plan["workspace_bytes"] >= 0
    assert {key: plan[key] for key, most in spec.bounds.items() if plan[key] > most} == {}


def test_the_file_passes_its_check(spec):
    result = simulator.command("check", spec.path)
    assert (result.returncode, result.stderr) == (0, "")


def run_and_compare(spec, is_fixed, gpu=None):
    kernel, sizes = spec.kernel, spec.small_sizes
    told = set() if is_fixed else told_sizes(kernel)
    fixed = {name: value for name, value in sizes.items() if name not in told}
    # With the full sizes as hints, the small run takes the plan that the header is about.
    hints = {name: value for name, value in spec.full_sizes.items() if name in told}
    compiled = simulator.Compiled(spec.text, fixed, kernel.name, spec.path, hints)
    ones = {name: np.ones(shape_of(tensor, sizes)) for name, tensor in kernel.tensors.items()}
    buffers, seed = simulator.place(kernel, ones), int(is_fixed)
    compiled.fill(buffers, seed)
    before = {name: each.values() for name, each in buffers.items()}
    on_gpu = gpu is not None and gpu.type == "cuda"
    expected = evaluate(kernel, sizes, before, GPU_LOSS if on_gpu else SIMULATOR_LOSS)
    if gpu is None:
        compiled.simulate(buffers, seed)
    else:
        device.run(spec.path, kernel, fixed, buffers, gpu.type, hints)
    for name, values in simulator.results(kernel, buffers).items():
        assert expected[name].mismatch(values) is None, name
        # Agreement means little unless most of the expected values are numbers with a bound.
        low, high = expected[name].values
        assert np.count_nonzero(np.isfinite(high - low)) > len(low) / 2, name
    compiled.check(simulator.place(kernel, before), buffers, simulated=not on_gpu)


@both_kinds_of_size
def test_small_sizes_in_the_simulator(spec, is_fixed):
    run_and_compare(spec, is_fixed)


@both_kinds_of_size
def test_small_sizes_on_the_gpu(spec, is_fixed, gpu):
    run_and_compare(spec, is_fixed, gpu)


def test_full_sizes_on_the_gpu(spec, cuda):
    needed = sum(
        math.prod(shape_of(tensor, spec.full_sizes)) * np.dtype(STORAGE[tensor.format]).itemsize
        for tensor in spec.kernel.tensors.values()
    )
    host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > min(host / 3, torch.cuda.mem_get_info(cuda)[0] / 2):
        pytest.skip("the tensors do not fit in memory")
    # The package's entry point also finds an assembler that pip installed.
    command = [sys.executable, "-m", "octile", "run", spec.path, *spec.arguments, "--device", "gpu"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
