"""Tries many seeds in worker processes, and sums up what came of them."""

import collections
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from language.generator import generate
from language.shrink import shrink
from language.trial import REFUSED, RIGHT, UNDEFINED
from language.workers import Worker


class Summary:
    """`failures` has a report on each, and `seeds` those that had each verdict and message."""

    def __init__(self):
        self.verdicts = collections.Counter()
        self.seeds = collections.defaultdict(list)
        self.failures = []
        self.tally = np.zeros(3)

    def add(self, seed, outcome):
        self.verdicts[outcome.verdict] += 1
        self.seeds[outcome.verdict, "" if outcome.is_failure else outcome.detail].append(seed)
        if outcome.tally[0]:
            # Each program counts once, or a few large ones would decide the shares.
            self.tally += np.divide(outcome.tally, outcome.tally[0])

    def share(self, verdict):
        return self.verdicts[verdict] / self.verdicts.total()

    @property
    def exact_share(self):
        """Of the expected values, those that allow no error at all."""
        return self.tally[1] / max(self.tally[0], 1)

    @property
    def unbounded_share(self):
        return self.tally[2] / max(self.tally[0], 1)

    def __str__(self):
        lines = []
        for wanted in (REFUSED, UNDEFINED):
            groups = [(seeds, text) for (kind, text), seeds in self.seeds.items() if kind == wanted]
            for seeds, message in sorted(groups, key=lambda group: -len(group[0])):
                lines.append(f"{len(seeds):6} {wanted}: {message} (seeds {_first(seeds, 3)})")
        for verdict, count in self.verdicts.most_common():
            seeds = self.seeds[verdict, ""] if verdict not in (RIGHT, REFUSED, UNDEFINED) else []
            examples = f" (seeds {_first(seeds, 20)})" if seeds else ""
            lines.append(f"{count:6} {self.share(verdict):6.1%} {verdict}{examples}")
        lines.append(
            f"Of the expected values {self.exact_share:.1%} were exact, and "
            f"{self.unbounded_share:.1%} had no bound."
        )
        return "\n".join(lines)


def _first(seeds, count):
    return ",".join(map(str, sorted(seeds)[:count]))


def run(seeds, options, jobs=1, timeout=60, shrinks=True, on_failure=lambda report: None):
    summary, lock, pending = Summary(), threading.Lock(), collections.deque(seeds)

    def try_seed(worker, seed):
        program = generate(seed)
        outcome = worker.try_program(program, seed)
        with lock:
            summary.add(seed, outcome)
        if outcome.is_failure:
            if shrinks:
                program, outcome = shrink(program, outcome, lambda x: worker.try_program(x, seed))
            report = f"seed {seed}: {outcome.verdict}: {outcome.detail}\n{program.describe()}\n"
            with lock:
                summary.failures.append(report)
                on_failure(report)

    def work():
        worker = Worker(options, timeout)
        try:
            while True:
                with lock:
                    if not pending:
                        return
                    seed = pending.popleft()
                try_seed(worker, seed)
        finally:
            worker.stop()

    with ThreadPoolExecutor(jobs) as pool:
        try:
            for future in [pool.submit(work) for _ in range(jobs)]:
                future.result()
        finally:
            # After an interrupt, the threads end with the seeds that they hold.
            with lock:
                pending.clear()
    return summary
