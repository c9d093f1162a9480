"""Compares the compiler with the second evaluator on random programs."""

import argparse
import sys
import time

from language import campaign
from language.generator import generate
from language.trial import Options


def seeds(text):
    found = []
    for part in text.split(","):
        first, _, end = part.partition(":")
        found += range(int(first), int(end or int(first) + 1))
    return found


def main():
    parser = argparse.ArgumentParser(prog="python -m language", description=__doc__)
    add = parser.add_argument
    add("--seeds", type=seeds, default="0:200", help="A:B without B, or a list such as 3,7,10:20")
    add("--jobs", type=int, default=1, help="worker processes")
    add("--timeout", type=float, default=60, help="the seconds after which a program has hung")
    add("--reference", action="store_true", help="also check with the compiler's own reference")
    add("--twins", type=float, default=0.25, help="the share of renamed twins that are also run")
    add("--device", help="run through PyTorch on this device, such as cuda")
    add("--no-shrink", action="store_true", help="print failing programs whole")
    add("--show", action="store_true", help="print the programs, and run nothing")
    arguments = parser.parse_args()
    if arguments.show:
        for seed in arguments.seeds:
            print(f"# seed {seed}\n{generate(seed).describe()}\n")
        return 0
    start = time.monotonic()
    summary = campaign.run(
        arguments.seeds,
        Options(arguments.reference, arguments.twins, arguments.device),
        arguments.jobs,
        arguments.timeout,
        shrinks=not arguments.no_shrink,
        on_failure=lambda report: print(report, flush=True),
    )
    seconds = time.monotonic() - start
    print(f"{summary}\n{len(arguments.seeds)} programs in {seconds:.0f} s")
    return 1 if summary.failures else 0


if __name__ == "__main__":
    sys.exit(main())
