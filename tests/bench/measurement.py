"""What a child process does for one problem: checks each contender, and then times them all."""

import contextlib
import functools
import warnings

import torch

import octile
import timing
import vllm_layers
from supervisor import PATIENCE, describe


def start(announce, device, with_vllm=False):
    warnings.simplefilter("ignore", octile.CompileWarning)
    if device.type == "cuda" and torch.cuda.current_stream() == torch.cuda.default_stream():
        torch.cuda.set_stream(torch.cuda.Stream(device))  # The default one cannot be captured.
        torch.ones(64, 64, dtype=torch.float64, device=device).matrix_power(2)  # Loads cuBLAS.
    if with_vllm:
        # This is slow, and others compile meanwhile. A failure shows again in the peer's own cell.
        with contextlib.suppress(Exception):
            vllm_layers.load()


def call_peer(announce, task, device):
    job, peer = task
    problem = job.make(device)
    problem.peers[peer](problem.arguments)
    timing.synchronize(device)
    del problem
    torch.cuda.empty_cache()  # Many such processes share the GPU.


def with_settings(settings, call, arguments):
    with octile.configure(**settings):
        call(arguments)


def judge(problem, expected):
    """The relative error of the result, and which elements are beyond their bounds, if any."""
    value, bound = expected
    # NaN marks an element of which nothing is expected.
    error = torch.where(value.isnan(), 0, problem.result(problem.arguments) - value).abs_()
    wrong = ~(error <= bound)
    verdict = {"relative_error": float(error.norm() / value.nan_to_num().norm())}
    if count := int(wrong.sum()):
        first = torch.unravel_index(wrong.flatten().byte().argmax().cpu(), wrong.shape)
        place = [int(index) for index in first]
        verdict["wrong"] = f"{count} of {wrong.numel()} elements, the first at {place}"
    return verdict


def measure(announce, make, trials, options, device):
    start(announce, device)
    torch.manual_seed(0)
    problem = make(device)
    expected = problem.expected and problem.expected(problem.arguments)
    calls = {
        name: functools.partial(with_settings, trial["settings"], problem.octile)
        for name, trial in trials.items()
        if "settings" in trial
    }
    calls |= {} if options.no_peers else problem.peers
    calls = {name: call for name, call in calls.items() if "error" not in trials.get(name, {})}
    limit = options.timeout if device.type == "cuda" else PATIENCE

    for name, call in list(calls.items()):
        trial = trials.setdefault(name, {})
        problem.reset(problem.arguments)
        timing.synchronize(device)
        announce(name)  # A peer may compile now.
        try:
            call(problem.arguments)
        except Exception as error:
            trial["error"] = describe(error)
            del calls[name]
        announce(name, limit)
        timing.synchronize(device)
        announce()
        if expected and name in calls:
            trial |= judge(problem, expected)
    del expected

    def watch(name, extra_seconds=0):
        announce(name, limit + extra_seconds)

    rotate = problem.rotation or timing.rotation
    is_rotated = device.type == "cuda" and not options.rested
    inputs = rotate(problem.arguments) if is_rotated else [problem.arguments]
    for name, samples in timing.compare(calls, inputs, options, device, watch).items():
        trials[name] |= timing.summarize(samples)
    if device.type == "cuda" and options.launches:
        for name, call in calls.items():
            announce(name)
            trials[name]["launches"] = timing.launches(call, inputs)
    announce()
    if device.type == "cuda" and torch.cuda.memory_reserved() > torch.cuda.mem_get_info()[1] // 2:
        torch.cuda.empty_cache()
    return {"trials": trials, "bytes": problem.traffic, **problem.facts(inputs)}
