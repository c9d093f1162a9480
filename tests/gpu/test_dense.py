"""The dense kernel on the GPU, over sizes and schedules."""

import itertools
import json
import subprocess
import sys

import pytest
import torch

import octile
from octile._core import _library, _program
from reference import (
    BF16,
    ROOT,
    Guarded,
    assert_close,
    assert_repeatable,
    bits,
    fit,
    operands,
    product,
    schedule_of,
)

SPEC = ROOT / "examples" / "dense.oct"

WRITTEN = {
    "128x128": "tile m 128, n 128, k 128; consumers 2; stages 5; cluster m 2",
    "128x256": "tile m 128, n 256, k 128; consumers 2; stages 4; cluster m 2",
    "256x128": "tile m 256, n 128, k 128; consumers 2; stages 4; cluster n 2",
    "128x96": "tile m 128, n 96, k 128; consumers 2; stages 3; cluster m 1",
    "192x128": "tile m 192, n 128, k 128; consumers 3; stages 3; cluster m 1",
    "64x32": "tile m 64, n 32, k 128; consumers 1; stages 8; cluster m 1",
    "64x128-promote64": "tile m 64, n 128, k 128; consumers 1; stages 2; promote every 64",
    "128x128-alone": "tile m 128, n 128, k 128; consumers 2; stages 2",
    "64x64-stream": "tile m 64, n 64, k 128; consumers 1; stages 4; stream on",
}
CLUSTERS, ROOM = pytest.mark.hopper("clusters"), pytest.mark.hopper("227 KiB of shared memory")
MARKS = dict.fromkeys(["128x128", "128x256", "256x128"], CLUSTERS)
MARKS |= dict.fromkeys(["192x128", "64x32"], ROOM)
# The defaults for these sizes bring in the rest: swapped operands, split sums, spread remainders.
HINTED = {
    f"default-{m}x{n}x{k}": {"M": m, "N": n, "K": k}
    for m, n, k in [
        (16, 576, 7168),
        (16, 24576, 1536),
        (128, 2112, 7168),
        (512, 7168, 2048),
        (4096, 2112, 7168),
        (4096, 32768, 512),
    ]
}
every_schedule = pytest.mark.parametrize(
    "schedule",
    [pytest.param(x, marks=MARKS.get(x, ())) for x in (*WRITTEN, *HINTED)],
)


def compile_dense(schedule):
    return octile.compile(SPEC, schedule=WRITTEN.get(schedule, ""), hints=HINTED.get(schedule))


def check(kernel, m, n, k, device):
    a, b = operands(m, n, k, device)
    out = Guarded((m, n), BF16, device)
    kernel(*a, *b, out=out.tensor)
    assert_close(out.tensor, product(a, b), f"{m}x{n}x{k}:")
    out.assert_intact()


@every_schedule
def test_grid(gpu, schedule):
    sizes = [(1, 7, 128, 1088, 4096), (16, 576, 2112, 4096), (96, 128, 1152, 7168)]
    if gpu.type == "cpu":
        sizes = [(7, 200), (272,), (96, 384)]
    kernel = compile_dense(schedule)
    for m, n, k in itertools.product(*sizes):
        check(kernel, m, n, k, gpu)


@every_schedule
def test_few_trips_on_few_sms(gpu, schedule):
    """An odd number of tiles, so a cluster's last one is empty, and several for each CTA."""
    kernel = compile_dense(schedule)
    with octile.configure(max_sms=8):
        for steps in range(1, 3 if gpu.type == "cpu" else 18):
            check(kernel, 600, 656, 128 * steps, gpu)


@every_schedule
def test_same_bits_as_the_simulator(gpu, schedule):
    """Small integers and power-of-two scales leave the tensor cores nothing to round."""
    a, b = operands(200, 272, 640, "cpu")
    for q in (a, b):
        q.data.copy_(torch.randint(-4, 5, q.shape))
        q.scale.copy_(torch.randint(-2, 3, q.scale.shape).exp2())
    kernel = compile_dense(schedule)
    assert torch.equal(bits(kernel(*a.to(gpu), *b.to(gpu))).cpu(), bits(kernel(*a, *b)))


@pytest.mark.parametrize("rank", range(6))
@pytest.mark.parametrize(("m", "n", "k"), [(7, 576, 7168), (128, 2112, 7168), (1088, 2112, 1152)])
def test_schedules_that_the_tuner_may_pick(gpu, m, n, k, rank):
    options = {"sizes": {"N": n, "K": k}, "hints": {"M": m}}
    candidates = octile.compile(SPEC, schedule="", **options).candidates(6, gpu)
    kernel = octile.compile(SPEC, schedule=candidates[rank % len(candidates)], **options)
    check(kernel, m if gpu.type == "cuda" else 7, n, k, gpu)


@pytest.mark.parametrize(
    "split",
    [*(pytest.param(f"split {ways}", marks=CLUSTERS) for ways in (2, 3, 4, 8)), "stream on"],
)
@pytest.mark.parametrize("swap", ["on", "off"])
def test_a_split_sum_repeats_its_bits(gpu, swap, split):
    kernel = octile.compile(SPEC, schedule=f"swap {swap}; {split}", hints={"M": 16, "N": 576})
    a, b = operands(16, fit(gpu, 576, 64), fit(gpu, 7168, 1152), gpu)
    assert_close(kernel(*a, *b), product(a, b))
    assert_repeatable(lambda: kernel(*a, *b), gpu)


def test_the_package_takes_what_the_tuner_saves(cuda, tmp_path):
    path = tmp_path / "tuning.json"
    command = ["tune", _library.FOLDER / "matmul.oct", "--kernel", "dense", "--save", path]
    command += ["--size", "N=576,K=1152", "--hint", "M=16", "--candidates", "3"]
    subprocess.run([sys.executable, "-m", "octile", *command], check=True)
    (entry,) = json.loads(path.read_text())["entries"]
    with octile.configure(tuning=path):
        with _program.recording() as calls:
            octile.matmul(*(q.to("meta") for q in operands(15, 576, 1152, "cpu")))
        assert schedule_of(*calls, cuda) == entry["schedule"]
        a, b = operands(15, 576, 1152, cuda)
        assert_close(octile.matmul(a, b), product(a, b))
