"""What a call costs on the host: when warm, the first time, and from the disk cache."""

import statistics
import time

import torch

import octile
import problems
from octile import _functions, _operation, _program
from timing import seconds

# Few enough that the driver's queue never fills, which would make the host wait for the GPU.
CALLS = 200


def host_time(options, device):
    a, b = (problems.gaussian((128, 256), block, device) for block in ((1, 128), (128, 128)))
    x, w = (torch.randn(128, 256, dtype=torch.bfloat16, device=device) for _ in range(2))
    d = torch.empty(128, 128, dtype=torch.bfloat16, device=device)
    pairs, transposed = (tuple(a), tuple(b), d), w.T
    calls = {
        "octile": lambda: octile.deep_gemm.fp8_gemm_nt(*pairs),
        "octile.matmul": lambda: octile.matmul(a, b, out=d),
        "torch.mm": lambda: torch.mm(x, transposed),
        "torch.mm(out=)": lambda: torch.mm(x, transposed, out=d),
    }
    if not options.no_peers and (peer := problems.real_deep_gemm()):
        calls["deepgemm"] = lambda: peer.fp8_gemm_nt(*pairs)

    count = 1 if options.dry_run else CALLS
    samples = {name: [] for name in calls}
    for _ in range(1 if options.dry_run else options.samples):
        for name, call in calls.items():
            seconds(call)
            start = time.perf_counter()
            for _ in range(count):
                call()
            samples[name].append((time.perf_counter() - start) / count * 1e6)
    return {"us": {name: statistics.median(values) for name, values in samples.items()}}


def startup(shape, options, device):
    """Needs empty disk caches. Shapes that share a kernel find it compiled, as a user's would."""
    problem = problems.for_shape(shape, device)
    seconds(lambda: None)
    times = {"octile": seconds(problem.octile, problem.arguments)}
    forget_loaded_kernels()
    times["octile_cached"] = seconds(problem.octile, problem.arguments)
    if not options.no_peers and "deepgemm" in problem.peers:
        times["deepgemm"] = seconds(problem.peers["deepgemm"], problem.arguments)
    return {"us": {name: value * 1e6 for name, value in times.items()}}


def forget_loaded_kernels():
    _program._load.cache_clear()
    for operation in vars(_functions).values():
        if isinstance(operation, _operation.Operation):
            operation._launchers.clear()
