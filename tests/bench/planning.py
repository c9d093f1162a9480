"""Decides which schedules each measurement tries, and compiles them in parallel.

A trial is a dictionary. `settings` is what `octile.configure` gets for it; `schedule` is what the
compiler made of that, and `predicted` is the model's time for it at the call's run-time sizes,
which are the `hints`; `error` says why it cannot be timed.
"""

import collections
import functools
import itertools
import json
import re
from typing import NamedTuple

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


class Call(NamedTuple):
    request: _compiler.Request
    sizes: tuple[tuple[str, int], ...]

    def alone(self):
        """A request for these very sizes, where a variant is planned for a range of them."""
        fixed = dict(self.request.sizes)
        hints = {name: size for name, size in self.sizes if size and name not in fixed}
        hints |= dict(self.request.hints)
        return self.request._replace(hints=tuple(sorted(hints.items())), sweep=None)


def calls_of(problem, settings, device):
    with _program.recording() as recorded, octile.configure(**settings):
        problem.octile(problem.arguments)
    return [Call(_program.for_device(r, device), tuple(sizes.items())) for r, sizes in recorded]


def rank(call, limit):
    return _compiler.build(call.alone(), "candidates", limit)


def compile_variant(call):
    """Leaves the one variant that the call runs in the disk cache, and describes it."""
    variant = _program.Program(call.request).outline.choose(dict(call.sizes))
    compilation = _compiler.start(call.request, variant)
    if (kernel := compilation.kernel()) is None:
        raise _compiler.refusal(compilation)
    # If the planned schedule spilled, only the manifest has the one that took its place.
    schedule = json.loads(kernel.manifest)["variants"][0]["schedule"]
    alone = call.alone()._replace(schedule=schedule)
    facts = {
        "schedule": one_line(schedule),
        "hints": dict(alone.hints),
        "predicted": json.loads(_compiler.build(alone, "plan"))["microseconds"],
    }
    if diagnostics := compilation.diagnostics():
        facts["warning"] = diagnostics.partition("warning: ")[2].partition("\n")[0]
    return facts


def plan(jobs, options, device, pool):
    """For each job, a function that waits for its kernels and gives its trials by name."""
    listed = read_schedules(options.schedules)
    build = functools.cache(functools.partial(pool.submit, compile_variant))

    def survey(made):
        problem = made.result(PATIENCE)
        calls = calls_of(problem, {}, device)[: 1 if options.candidates else 0]
        return problem, [pool.submit(rank, call, options.candidates) for call in calls]

    def start(job, problem, rankings):
        wanted = {"octile": {}}
        if options.batch_invariant:
            wanted["invariant"] = {"batch_invariant": True}
        wanted |= {name: {"schedule": text} for name, text in problem.schedules.items()}
        ranked = [text for ranking in rankings for text in ranking.result(PATIENCE)]
        given = [text for pattern, text in listed if matches(pattern, job.name)]
        for mark, texts in (("#", ranked), ("@", given)):
            wanted |= {f"{mark}{i}": {"schedule": one_line(text)} for i, text in enumerate(texts)}
        kernels = {name: attempt(submit, problem, settings) for name, settings in wanted.items()}
        return functools.partial(collect, wanted, kernels)

    def submit(problem, settings):
        # Settings belong to the process, so calls are recorded here and only compiled in the pool.
        return [build(call) for call in calls_of(problem, settings, device)]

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
    """Of a call that takes several kernels, these describe the first, with any one's warning."""
    return dict(collections.ChainMap(*(future.result(PATIENCE) for future in kernels)))
