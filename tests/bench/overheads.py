"""What a call costs on the host: when warm, the first time, and from the disk cache."""

import os
import tempfile
import time

import torch

import octile
import problems
from octile.ops import _operation
from reference import BF16, BLOCKS, ROWS
from timing import seconds, summarize, synchronize

# Few enough that the driver's queue never fills, which would make the host wait for the GPU.
CALLS = 200


def host_time(announce, options, device):
    a, b = (problems.gaussian((128, 256), block, device) for block in (ROWS, BLOCKS))
    x, w = (torch.randn(128, 256, dtype=BF16, device=device) for _ in range(2))
    d = torch.empty(128, 128, dtype=BF16, device=device)
    pairs, transposed = (tuple(a), tuple(b), d), w.T
    calls = {
        "octile": lambda: octile.deep_gemm.fp8_gemm_nt(*pairs),
        "octile.matmul": lambda: octile.matmul(a, b, out=d),
        "torch.mm": lambda: torch.mm(x, transposed),
        "torch.mm(out=)": lambda: torch.mm(x, transposed, out=d),
    }
    if device.type == "cuda" and not options.no_peers and (peer := problems.real_deep_gemm()):
        calls["deepgemm"] = lambda: peer.fp8_gemm_nt(*pairs)

    count = 1 if options.dry_run else CALLS
    samples = {name: [] for name in calls}
    for _ in range(options.samples):
        for name, call in calls.items():
            seconds(device, call)
            start = time.perf_counter()
            for _ in range(count):
                call()
            samples[name].append((time.perf_counter() - start) / count * 1e6)
    synchronize(device)
    return {name: summarize(values) for name, values in samples.items()}


def first_call(announce, job, options, device):
    """For a process that has run no matmul yet. The time of starting CUDA is not counted."""
    with tempfile.TemporaryDirectory() as empty:
        os.environ.update(OCTILE_CACHE_DIR=f"{empty}/ours", DG_JIT_CACHE_DIR=f"{empty}/theirs")
        problem = job.make(device)
        synchronize(device)
        times = {"octile": seconds(device, problem.octile, problem.arguments)}
        _operation.forget_kernels()
        times["octile_cached"] = seconds(device, problem.octile, problem.arguments)
        if not options.no_peers and "deepgemm" in problem.peers:
            problems.real_deep_gemm().get_num_sms()  # This starts its own runtime.
            times["deepgemm"] = seconds(device, problem.peers["deepgemm"], problem.arguments)
    return {name: {"us": value * 1e6} for name, value in times.items()}
