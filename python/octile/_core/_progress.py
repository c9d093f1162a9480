"""A progress bar on standard error."""

import sys

_WIDTH = 30


def draw(done: int, total: int, unit: str) -> None:
    filled = _WIDTH * done // total
    line = f"octile: [{'#' * filled:<{_WIDTH}}] {done}/{total} {unit}"
    if sys.stderr.isatty():
        print(f"\r{line}", end="\n" if done == total else "", file=sys.stderr, flush=True)
    elif 10 * done // total > 10 * (done - 1) // total:
        print(line, file=sys.stderr)  # A log gets ten lines at most.
