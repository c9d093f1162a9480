"""What a call costs on the host: when warm, the first time, and from the disk cache."""

import itertools
import os
import random
import tempfile
import time

import torch

import octile
import problems
from octile._core._launch import forget_kernels
from reference import BF16, BLOCKS, E4M3, ROWS
from timing import seconds, summarize, synchronize

# Few enough that the driver's queue never fills, which would make the host wait for the GPU.
CALLS = 200
# A sample lasts a few milliseconds, and a shared host's speed changes by half from one to the next.
# So this section takes five times the samples of the others, in an order that is always shuffled.
ROUNDS = 5
M, N, K = 128, 128, 256


def repeated_calls(b, options, device):
    a = problems.gaussian((M, K), ROWS, device)
    x, w = (torch.randn(rows, K, dtype=BF16, device=device) for rows in (M, N))
    d = torch.empty(M, N, dtype=BF16, device=device)
    pairs, transposed = (tuple(a), tuple(b), d), w.T
    calls = {
        "octile": lambda: octile.deep_gemm.fp8_gemm_nt(*pairs),
        "octile.matmul": lambda: octile.matmul(a, b),
        "octile.matmul(out=)": lambda: octile.matmul(a, b, out=d),
        "octile.quantize": lambda: octile.quantize(x),
        "octile.linear": lambda: octile.linear(x, b),
        "F.linear": lambda: torch.nn.functional.linear(x, w),
        "torch.mm": lambda: torch.mm(x, transposed),
        "torch.mm(out=)": lambda: torch.mm(x, transposed, out=d),
    }
    if device.type == "cuda" and not options.no_peers and (peer := problems.real_deep_gemm()):
        calls["deepgemm"] = lambda: peer.fp8_gemm_nt(*pairs)
    return calls


def calls_on_new_rows(b, count, device):
    """Each has a number of rows of its own, above M."""
    octile.precompile([(N, K)], device=device, progress=False)
    for rows in random.Random(0).sample(range(M + 1, M + 1 + count), count):
        a = octile.Fp8Tensor.empty((rows, K), ROWS, E4M3, device)
        yield lambda a=a: octile.matmul(a, b)


def microseconds_each(calls, device):
    """The first call only warms the processor's caches."""
    first, *timed = calls
    seconds(device, first)
    start = time.perf_counter()
    for call in timed:
        call()
    return (time.perf_counter() - start) / len(timed) * 1e6


def host_time(announce, options, device):
    count = 1 + (1 if options.dry_run else CALLS)
    b = problems.gaussian((N, K), BLOCKS, device)
    supplies = {
        name: itertools.repeat(call) for name, call in repeated_calls(b, options, device).items()
    }
    rounds = options.samples * (1 if options.dry_run else ROUNDS)
    supplies["octile.matmul(new rows)"] = calls_on_new_rows(b, rounds * count, device)
    samples, shuffler = {name: [] for name in supplies}, random.Random(0)
    for _ in range(rounds):
        for name in shuffler.sample([*supplies], len(supplies)):
            samples[name].append(microseconds_each(itertools.islice(supplies[name], count), device))
    synchronize(device)
    return {name: summarize(values) for name, values in samples.items()}


def first_call(announce, job, options, device):
    """For a process that has run no matmul yet. The time of starting CUDA is not counted."""
    with tempfile.TemporaryDirectory() as empty:
        os.environ.update(OCTILE_CACHE_DIR=f"{empty}/ours", DG_JIT_CACHE_DIR=f"{empty}/theirs")
        problem = job.make(device)
        synchronize(device)
        times = {"octile": seconds(device, problem.octile, problem.arguments)}
        forget_kernels()
        times["octile_cached"] = seconds(device, problem.octile, problem.arguments)
        if not options.no_peers and "deepgemm" in problem.peers:
            problems.real_deep_gemm().get_num_sms()  # This starts its own runtime.
            times["deepgemm"] = seconds(device, problem.peers["deepgemm"], problem.arguments)
    return {name: {"us": value * 1e6} for name, value in times.items()}
