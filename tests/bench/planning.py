"""Decides which schedules each measurement tries, and compiles them in parallel.

A trial is a dictionary. `settings` is what `octile.configure` gets for it; `schedule`, `hints` and
`predicted` are what the compiler made of that; `error` says why it cannot be timed.
"""

import functools
import itertools
import re

import torch

import octile
from octile._core import _compiler, _program
from shapes import matches
from supervisor import PATIENCE, describe

META = torch.device("meta")


def read_schedules(path):
    """Pairs of a pattern for names and some directives. `{a,b}` stands for each of a and b."""
    found = []
    for number, line in enumerate(path.read_text().splitlines() if path else [], start=1):
        if text := line.partition("#")[0].strip():
            pattern, colon, directives = text.rpartition(":")
            if not colon:
                raise SystemExit(f"{path}:{number}: expected 'REGEX: directive; directive'")
            parts = re.split(r"\{(.*?)\}", directives.strip())
            choices = [part.split(",") if i % 2 else [part] for i, part in enumerate(parts)]
            found += [(pattern.strip(), "".join(words)) for words in itertools.product(*choices)]
    return found


def one_line(schedule):
    body = re.sub(r"(?m)#.*|^\s*schedule[^{]*\{|\}", "", schedule)
    return "; ".join(part.strip() for part in body.splitlines() if part.strip())


def requests_of(problem, settings, device):
    with _program.recording() as requests, octile.configure(**settings):
        problem.octile(problem.arguments)
    return [_program.for_device(request, device) for request in dict.fromkeys(requests)]


def plan(jobs, options, device, pool):
    """For each job, a function that waits for its kernels and gives its trials by name."""
    listed = read_schedules(options.schedules)
    build = functools.cache(functools.partial(pool.submit, _compiler.build))

    def survey(made):
        problem = made.result(PATIENCE)
        requests = requests_of(problem, {}, device)[: 1 if options.candidates else 0]
        return problem, [build(request, "candidates", options.candidates) for request in requests]

    def start(job, problem, rankings):
        wanted = {"octile": {}}
        if options.batch_invariant:
            wanted["invariant"] = {"batch_invariant": True}
        ranked = [text for ranking in rankings for text in ranking.result(PATIENCE)["candidates"]]
        given = [text for pattern, text in listed if matches(pattern, job.name)]
        for mark, texts in (("#", ranked), ("@", given)):
            wanted |= {f"{mark}{i}": {"schedule": one_line(text)} for i, text in enumerate(texts)}
        # The first of the ranking is the default.
        wanted.pop("#0", None)
        kernels = {name: attempt(submit, problem, settings) for name, settings in wanted.items()}
        return functools.partial(collect, wanted, kernels)

    def submit(problem, settings):
        # Settings belong to the process, so calls are recorded here and only compiled in the pool.
        return [(r, build(r, "code")) for r in requests_of(problem, settings, device)]

    surveys = [attempt(survey, made) for made in [pool.submit(job.make, META) for job in jobs]]
    plans = [
        found if isinstance(found, str) else attempt(start, job, *found)
        for job, found in zip(jobs, surveys, strict=True)
    ]
    return [functools.partial(refusal, x) if isinstance(x, str) else x for x in plans]


def attempt(function, *arguments):
    """The function's result, or a string that describes its exception."""
    try:
        return function(*arguments)
    except Exception as error:
        return describe(error)


def refusal(reason):
    return {"octile": {"settings": {}, "error": reason}}


def collect(wanted, kernels):
    """Leaves out a trial whose schedule came out the same as an earlier one's."""
    trials, seen = {}, set()
    for name, settings in wanted.items():
        found = kernels[name]
        facts = found if isinstance(found, str) else attempt(facts_of, found)
        if isinstance(facts, str):
            facts = {"schedule": settings.get("schedule", ""), "error": facts}
        elif facts.get("schedule") in seen and "schedule" in settings:
            continue
        seen.add(facts.get("schedule"))
        trials[name] = {"settings": settings, **facts}
    return trials


def facts_of(kernels):
    """Of a call that takes several kernels, these describe the first."""
    products = [future.result(PATIENCE) for _, future in kernels]
    if not products:
        return {}
    explanation = products[0]["explain"]
    facts = {
        "schedule": one_line(explanation),
        "hints": dict(kernels[0][0].hints),
        "predicted": sum(map(float, re.findall(r"expects ([\d.]+) us", explanation))),
    }
    if warnings := [product["diagnostics"] for product in products if product["diagnostics"]]:
        facts["warning"] = warnings[0].partition("warning: ")[2].partition("\n")[0]
    return facts
