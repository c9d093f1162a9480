"""Takes the chosen measurements in order, while the kernels of later ones still compile."""

import collections
import functools
import importlib.metadata
import os
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch

import expert_layers
import fusions
import linear_layers
import measurement
import octile
import overheads
import planning
import problems
import shapes
import training_steps
import vllm_layers
from supervisor import Failure, Worker, in_parallel

SHAPE_SECTIONS = ("shapes", "others", "drawn")
CORES = len(os.sched_getaffinity(0))
# A restart takes seconds, so a fault that many kernels share must not be met in each of them.
MOST_RESTARTS_FOR_A_SHAPE = 3
MOST_LOSSES_IN_A_GROUP = 3


class Job(NamedTuple):
    section: str
    group: str
    name: str
    # Takes a device, and gives a Problem.
    make: Callable

    def row(self, **fields):
        return {"section": self.section, "group": self.group, "name": self.name, **fields}


def jobs_of_shape(section, name, shape, options):
    """A masked shape has one for each expectation. Unusual ones are averaged apart."""
    usual = Job(section, shape.family, name, functools.partial(problems.for_shape, shape))
    if shape.family != "masked":
        return [usual]

    def expecting(factor):
        make = functools.partial(problems.masked, shape, expectation=factor)
        return Job(section, f"masked at {factor:g}", f"{name} at {factor:g}", make)

    return [usual if x == shapes.USUAL_EXPECTATION else expecting(x) for x in options.expected_m]


def jobs_of(section, options):
    if section in (*SHAPE_SECTIONS, "startup"):
        selected = shapes.select(section, options)
        return [job for pair in selected for job in jobs_of_shape(section, *pair, options)]
    if section == "linear":
        return [Job(section, section, *named) for named in linear_layers.select(options)]
    if section == "experts":
        return [Job(section, *named) for named in expert_layers.select(options)]
    return [
        Job(section, section, name, make)
        for name, make in getattr(fusions, section)(options.dry_run)
        if name == "copy" or shapes.matches(options.match, name)
    ]


def run(options, setup):
    """Yields a row for each measurement, and describes the machine in `setup`."""
    start = time.monotonic()
    deadline = start + options.budget
    warnings.simplefilter("ignore", octile.CompileWarning)  # The rows carry them.
    on_gpu = not (options.dry_run or options.compile_only)
    if on_gpu and not torch.cuda.is_available():
        sys.exit("the benchmark needs a Hopper GPU; without one, try --dry-run or --compile-only")
    device = torch.device("cuda:0" if on_gpu else "cpu")
    peer = on_gpu and not options.no_peers and problems.real_deep_gemm()
    setup["device"] = torch.cuda.get_device_name(device) if on_gpu else "no GPU"
    setup |= {"torch": torch.__version__, "octile": octile.__version__}
    setup["deepgemm"] = peer.__version__ if peer else None
    has_vllm = "experts" in options.sections and on_gpu and not options.no_peers
    has_vllm = has_vllm and vllm_layers.is_installed()
    if "experts" in options.sections:
        setup["vllm"] = importlib.metadata.version("vllm") if has_vllm else None
    setup["method"] = (
        f"median of {(options.samples + 1) // 2} mirrored pairs" + ", rested" * options.rested
    )
    if "drawn" in options.sections:
        setup["seed"] = options.seed
        print(f"the drawn shapes are those of --seed {options.seed}", flush=True)

    if "steps" in options.sections and not options.compile_only:
        setup |= training_steps.versions(options)
        yield from training_steps.run(options, device, deadline, CORES)

    apart = ("steps", "host", "startup")
    sections = [section for section in options.sections if section not in apart]
    jobs = [job for section in sections for job in jobs_of(section, options)]
    pool, worker = ThreadPoolExecutor(CORES), Worker()
    try:
        if not options.compile_only:
            worker.submit(measurement.start, device, has_vllm)
        plans = planning.plan(jobs, options, device, pool)
        peers = dict.fromkeys((*SHAPE_SECTIONS, "swiglu"), ("deepgemm",) if peer else ())
        peers["experts"] = vllm_layers.LAYERS if has_vllm else ()
        tasks = [(job, name) for job in jobs for name in peers.get(job.section, ())]
        compile_peers(tasks, device, deadline)
        if not options.compile_only:
            worker.result()
        yield from measure_all(zip(jobs, plans, strict=True), options, device, worker, deadline)
        if "host" in options.sections and not options.compile_only:
            pool.shutdown(cancel_futures=True)
            yield host_time(options, device, worker)
    finally:
        worker.stop()
        pool.shutdown(wait=False, cancel_futures=True)
    if "startup" in options.sections and not options.compile_only:
        yield from first_calls(options, device, deadline)
    setup["seconds"] = round(time.monotonic() - start)


def compile_peers(tasks, device, deadline):
    """The peers compile one kernel at a time in each process, so they get many processes."""
    cache = Path(os.environ.get("DG_JIT_CACHE_DIR") or Path.home() / ".deep_gemm")
    record = cache / "benchmarked.txt"
    known = record.read_text().splitlines() if record.exists() else []
    cold = [(job, peer) for job, peer in tasks if f"{peer} {job.name}" not in known]
    call = functools.partial(measurement.call_peer, device=device)
    for (job, peer), outcome in in_parallel(call, cold, CORES, deadline, reuse=True):
        if not isinstance(outcome, Failure):
            cache.mkdir(parents=True, exist_ok=True)
            with record.open("a") as file:
                print(peer, job.name, file=file)


def measure_all(planned, options, device, worker, deadline):
    losses = collections.Counter()
    for job, plan in planned:
        if time.monotonic() > deadline:
            yield job.row(error="skipped, as the time ran out")
        elif losses[job.section, job.group] >= MOST_LOSSES_IN_A_GROUP:
            yield job.row(error="skipped, after repeated failures in its group")
        elif options.compile_only:
            yield job.row(trials=plan())
        else:
            row, restarts = measure(job, plan(), options, device, worker)
            losses[job.section, job.group] += restarts and "us" not in row["trials"]["octile"]
            yield row


def measure(job, trials, options, device, worker):
    """Tries again without whichever contender hangs or faults. Also counts those restarts."""
    for restarts in range(MOST_RESTARTS_FOR_A_SHAPE + 1):
        worker.submit(measurement.measure, job.make, trials, options, device)
        try:
            return job.row(**worker.result()), restarts
        except Failure as failure:
            reason = str(failure)
            if failure.culprit is None:
                break
            trials.setdefault(failure.culprit, {})["error"] = reason
    return job.row(trials=trials, error=reason), restarts + 1


def host_time(options, device, worker):
    row = {"section": "host", "group": "host", "name": "host time"}
    worker.submit(overheads.host_time, options, device)
    try:
        return {**row, "trials": worker.result()}
    except Failure as failure:
        return {**row, "error": str(failure)}


def first_calls(options, device, deadline):
    """Each shape gets a new process and empty caches, and a core to itself."""
    call = functools.partial(overheads.first_call, options=options, device=device)
    jobs = jobs_of("startup", options)
    for job, outcome in in_parallel(call, jobs, max(CORES // 2, 1), deadline, reuse=False):
        failed = isinstance(outcome, Failure)
        yield job.row(error=str(outcome)) if failed else job.row(trials=outcome)
