"""Times Octile beside cuBLAS and DeepGEMM: `python tests/bench --help`.

Measurements run in one child process. If a kernel faults or hangs it, a new child takes over.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

import report
from shapes import FAMILIES

SECTIONS = ("shapes", "streaming", "swiglu", "per_tensor", "host", "startup")


def parse_arguments():
    def listed(choices=None, kind=str):
        def parse(text):
            items = [kind(item) for item in text.split(",")]
            if choices and not set(items) <= set(choices):
                raise argparse.ArgumentTypeError(f"expected some of {', '.join(choices)}")
            return items

        return parse

    parser = argparse.ArgumentParser(prog="python tests/bench", description=__doc__)
    add = parser.add_argument
    add("--sections", type=listed(SECTIONS), default=["shapes"], help=", ".join(SECTIONS))
    add("--families", type=listed(FAMILIES), default=FAMILIES, help=", ".join(FAMILIES))
    add("--rows", type=listed(kind=int), help="only shapes with these values of m")
    add("--match", default="", help="only measurements whose name has this regular expression")
    add("--every", type=int, default=1, help="only every nth of those shapes")
    add("--shapes", type=Path, default=Path(__file__).with_name("shapes.csv"))
    add("--candidates", type=int, default=0, help="also time the compiler's best N schedules")
    add("--schedules", type=Path, help="JSON: a regular expression for names -> schedules to time")
    add("--no-peers", action="store_true", help="time Octile alone")
    add("--samples", type=int, default=11, help="the median is taken over this many")
    add("--rested", action="store_true", help="time single launches, each after a rest of 1.5 s")
    add("--timeout", type=float, default=120, help="the seconds that one measurement may take")
    add("--json", type=Path, help="where the results go, rewritten after each one")
    add("--plot", type=Path, help="where a plot of the shapes goes")
    add("--load", type=Path, help="report on the results in this file, and measure nothing")
    add("--dry-run", action="store_true", help="rehearse on tiny CPU tensors; times mean nothing")
    return parser.parse_args()


def measure(options, sections, skip, environment, connection):
    os.environ.update(environment)
    import runner

    runner.run(options, sections, skip, connection.send)


def supervise(options, sections, environment, results):
    """Runs children until every measurement has a result, or a group to blame for having none."""
    context = multiprocessing.get_context("spawn")
    skip = set()
    while True:
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=measure, args=(options, sections, skip, environment, sender))
        child.start()
        sender.close()
        started, failure = None, "took too long"
        try:
            # Compiling comes before the first measurement, and has no limit.
            while receiver.poll(options.timeout if started else None):
                kind, message = receiver.recv()
                if kind == "setup":
                    results["setup"] = message
                elif kind == "start":
                    started = message
                elif kind == "result":
                    skip.add((message["section"], message["name"]))
                    record(options, results, message)
                else:
                    child.join()
                    return
        except EOFError:
            failure = "ended the process"
        child.kill()
        child.join()
        if started is None:
            sys.exit("the benchmark could not start")
        record(options, results, {**started, "error": f"{failure}; skipping the rest of its group"})
        skip.add((started["section"], started["group"]))


def record(options, results, row):
    results["rows"].append(row)
    print(report.line(row), flush=True)
    if options.json:
        draft = options.json.with_suffix(".draft")
        draft.write_text(json.dumps(results, indent=1))
        draft.replace(options.json)


def main():
    options = parse_arguments()
    results = {"version": 1, "setup": {}, "rows": []}
    if options.load:
        results = json.loads(options.load.read_text())
        print("\n".join(map(report.line, results["rows"])))
    else:
        if warm := [section for section in options.sections if section != "startup"]:
            supervise(options, warm, {}, results)
        if "startup" in options.sections:
            with tempfile.TemporaryDirectory() as cold:
                caches = {"OCTILE_CACHE_DIR": f"{cold}/octile", "DG_JIT_CACHE_DIR": f"{cold}/dg"}
                supervise(options, ["startup"], caches, results)
    print(report.summary(results))
    if options.plot:
        report.plot(results, options.plot)
    return any("error" in row or "DISAGREES" in str(row.get("notes")) for row in results["rows"])
