"""The child process: compiles every kernel in parallel, then takes each measurement."""

import contextlib
import functools
import json
import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch

import fusions
import octile
import overheads
import problems
import shapes
import timing
from octile import _compiler, _operation, _program

META = torch.device("meta")
# Candidates round at the same points, so they differ by little more than BF16's last place.
AGREEMENT = 2**-6


class Job(NamedTuple):
    section: str
    group: str
    name: str
    # Takes a device. Gives a Problem, or in the sections on overheads, the result itself.
    make: Callable


def jobs_of(section, options):
    if section == "host":
        return [Job(section, section, "host time", functools.partial(overheads.host_time, options))]
    if section in ("shapes", "startup"):
        make = problems.for_shape
        if section == "startup":
            make = lambda shape, device: overheads.startup(shape, options, device)  # noqa: E731
        return [
            Job(section, shape.family, str(shape), functools.partial(make, shape))
            for shape in shapes.select(options)
        ]
    return [
        Job(section, name, name, make)
        for name, make in getattr(fusions, section)(options)
        if name == "copy" or re.search(options.match, name)
    ]


def describe(error):
    return f"{type(error).__name__}: {str(error).strip()[:400]}"


def with_schedule(schedule, call, arguments):
    with octile.configure(schedule=schedule):
        call(arguments)


def requests_of(problem, schedule=None):
    if isinstance(problem.octile, octile.Kernel):
        return [problem.octile._request]
    with _operation.recording() as requests:
        with_schedule(schedule, problem.octile, problem.arguments)
    return requests


def compile_all(jobs, options, device):
    """Gives each job's default schedule and extra ones. Failures come up again when it runs."""
    listed = json.loads(options.schedules.read_text()) if options.schedules else {}

    def quietly(function, *arguments):
        with contextlib.suppress(Exception):
            return function(*arguments)

    def survey(requests):
        for request in requests:
            _program.prepare(request, device)
        default = "\n".join(_program.load(requests[0], device).schedules)
        if not options.candidates:
            return default, []
        request = _program.for_device(requests[0], device)
        return default, _compiler.build(request, "candidates", options.candidates)["candidates"]

    plans = {}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        hollow = {job.name: quietly(job.make, META) for job in jobs}
        # Settings belong to the process, so calls are recorded here and only compiled in the pool.
        needs = {name: quietly(requests_of, problem) or [] for name, problem in hollow.items()}
        for request in {request for requests in needs.values() for request in requests}:
            pool.submit(_program.prepare, request, device)
        surveys = pool.map(functools.partial(quietly, survey), needs.values())
        for name, found in zip(needs, surveys, strict=True):
            default, extra = found or ("", [])
            extra += [text for key in listed if re.search(key, name) for text in listed[key]]
            plans[name] = default, list(dict.fromkeys(extra))
        extras = {
            request
            for name, (_, extra) in plans.items()
            for schedule in extra
            for request in quietly(requests_of, hollow[name], schedule) or []
        }
        for request in extras:
            pool.submit(_program.prepare, request, device)
    return plans


def outcome(problem, call):
    if isinstance(problem.arguments, dict) and "d" in problem.arguments:
        problem.arguments["d"].zero_()
    call(problem.arguments)
    return problem.result and problem.result(problem.arguments).to(torch.float32, copy=True)


def measure(problem, default, extra, options):
    schedules = {f"#{index}": text for index, text in enumerate(extra)}
    others = {} if options.no_peers else dict(problem.peers)
    for name, text in schedules.items():
        others[name] = functools.partial(with_schedule, text, problem.octile)

    calls, notes = {"octile": problem.octile}, {}
    ours = outcome(problem, problem.octile)
    for name, call in others.items():
        try:
            theirs = outcome(problem, call)
        except (RuntimeError, ValueError) as error:
            notes[name] = describe(error)
            continue
        calls[name] = call
        if ours is not None:
            difference = float(theirs.sub_(ours).abs_().max() / ours.abs().max())
            if not difference <= AGREEMENT:
                notes[name] = f"DISAGREES with octile, by {difference:.2g} of the largest element"
    return {
        "us": timing.compare(calls, problem.arguments, options),
        "bytes": problem.traffic,
        "schedules": {"octile": default, **schedules},
        "notes": notes,
    }


def run(options, sections, skip, send):
    device = torch.device("cpu" if options.dry_run else "cuda:0")
    peer = problems.real_deep_gemm()
    setup = {"device": "CPU (dry run)", "torch": torch.__version__, "octile": octile.__version__}
    if device.type == "cuda":
        setup["device"] = torch.cuda.get_device_name(device)
        torch.cuda.set_stream(torch.cuda.Stream(device))  # The default one cannot be captured.
    send(("setup", {**setup, "deepgemm": peer and peer.__version__}))

    jobs = [
        job
        for section in sections
        for job in jobs_of(section, options)
        if not skip & {(section, job.name), (section, job.group)}
    ]
    timed = [job for job in jobs if job.section not in ("host", "startup")]
    plans = compile_all(timed, options, device)
    for job in jobs:
        row = {"section": job.section, "group": job.group, "name": job.name}
        send(("start", row))
        torch.manual_seed(0)
        try:
            made = job.make(device)
            row |= measure(made, *plans[job.name], options) if job in timed else made
        except Exception as error:
            row["error"] = describe(error)
        made = None
        if device.type == "cuda":
            # After a fault on the GPU this raises, and the supervisor starts a new process.
            torch.cuda.synchronize()
            if torch.cuda.memory_reserved() > torch.cuda.mem_get_info()[1] // 2:
                torch.cuda.empty_cache()
        send(("result", row))
    send(("done", None))
