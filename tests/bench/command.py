"""Times Octile beside DeepGEMM, cuBLAS and vLLM, and checks each result against a reference."""

import argparse
import json
import random
from pathlib import Path

import export
import report
import supervisor
from shapes import FAMILIES, USUAL_EXPECTATION, Layer

SECTIONS = ("shapes", "others", "drawn", "experts", "streaming", "swiglu", "per_tensor")
SECTIONS += ("linear", "steps", "host", "startup")
VERSION = 2


def listed(choices=None, kind=str):
    def parse(text):
        items = [kind(item) for item in text.split(",")]
        if choices and not set(items) <= set(choices):
            raise argparse.ArgumentTypeError(f"expected some of {', '.join(choices)}")
        return items

    return parse


def positive(text):
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python tests/bench", description=__doc__)
    add = parser.add_argument_group("what to measure").add_argument
    add("--sections", type=listed(SECTIONS), default=["shapes"], help=", ".join(SECTIONS))
    add("--families", type=listed(FAMILIES), default=FAMILIES, help=", ".join(FAMILIES))
    add(
        "--rows",
        type=listed(kind=int),
        help="only shapes with these values of m; for 'linear', any",
    )
    add("--match", default="", help="only measurements whose name has this regular expression")
    add("--every", type=int, default=1, help="only every nth of those shapes")
    add("--draws", type=int, default=48, help="how many shapes the section 'drawn' has")
    add("--seed", type=int, default=random.randrange(10**6), help="draws them; by default, fresh")
    add(
        "--expected-m",
        type=listed(kind=float),
        default=[USUAL_EXPECTATION],
        metavar="FACTORS",
        help=f"masked shapes expect these multiples of their mean: {USUAL_EXPECTATION} by default",
    )
    add(
        "--layers",
        type=Layer.parse,
        nargs="+",
        metavar=Layer.SYNTAX,
        help="expert layers, in place of experts.csv's; TOTAL counts those on other GPUs too",
    )
    add("--tokens", type=listed(kind=positive), help="their token counts, in place of the file's")
    add("--sort", choices=("always", "never"), help="forces one of the expert layer's two kernels")
    add("--candidates", type=int, default=0, help="also time the compiler's best N schedules")
    add("--schedules", type=Path, help="also time these; a line is 'REGEX: tile m {64,128}; ...'")
    add("--batch-invariant", action="store_true", help="also time the batch-invariant mode")
    add("--no-peers", action="store_true", help="time Octile alone")

    add = parser.add_argument_group("how").add_argument
    add("--samples", type=int, help="timings of each, in pairs: 12, or 2 if rested")
    add("--rested", action="store_true", help="time single launches, each after a rest of 1.5 s")
    add("--timeout", type=float, default=5, help="the seconds after which a kernel counts as hung")
    add("--budget", type=float, default=float("inf"), help="stop and report after these seconds")
    add("--dry-run", action="store_true", help="rehearse in the simulator; times mean nothing")
    add("--compile-only", action="store_true", help="compile for an H100, and show predictions")

    add = parser.add_argument_group("results").add_argument
    add("--launches", action="store_true", help="also print the time of each launch of a call")
    add("--json", type=Path, help="all of them, rewritten after each measurement")
    add("--csv", type=Path, help="a row for each schedule and peer, with the predicted time")
    add("--markdown", type=Path, help="tables for the docs")
    add("--plot", type=Path, help="a plot of the shapes")
    add("--load", type=Path, nargs="+", help="report on these JSON files, and measure nothing")
    options = parser.parse_args()
    options.samples = options.samples or (2 if options.dry_run or options.rested else 12)
    return options


def upgrade(rows):
    """In version 1, the host time of `octile.matmul` was that of a call with `out`."""
    for trials in (row.get("trials", {}) for row in rows):
        if "octile.matmul" in trials:
            trials["octile.matmul(out=)"] = trials.pop("octile.matmul")


def load(paths):
    """Of two measurements with one name, the later file's counts."""
    setup, rows = {}, {}
    for path in paths:
        results = json.loads(path.read_text())
        if results["version"] > VERSION:
            raise SystemExit(f"{path} has version {results['version']}; expected {VERSION}")
        if results["version"] == 1:
            upgrade(results["rows"])
        setup |= results["setup"]
        rows |= {(row["section"], row["name"]): row for row in results["rows"]}
    return {"version": VERSION, "setup": setup, "rows": list(rows.values())}


def main():
    options = parse_arguments()
    results = load(options.load or [])
    for row in results["rows"]:
        print(report.line(row))
    if not options.load:
        supervisor.start_server()
        import driver  # PyTorch takes seconds to import, and the server is doing so meanwhile.

        for row in driver.run(options, results["setup"]):
            results["rows"].append(row)
            print(report.line(row), flush=True)
            export.write(options.json, json.dumps, results)
            export.write(options.csv, export.table, results)
    print(report.summary(results), flush=True)
    export.write(options.json, json.dumps, results)
    export.write(options.csv, export.table, results)
    export.write(options.markdown, export.markdown, results)
    if options.plot:
        export.plot(results, options.plot)
    return any(map(report.has_failed, results["rows"]))
