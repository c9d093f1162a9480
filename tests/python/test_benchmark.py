"""The benchmark, rehearsed in the simulator."""

import csv
import json
import subprocess
import sys

from reference import ROOT, run_python

BENCH = ROOT / "tests" / "bench"


def bench(*arguments):
    command = [sys.executable, BENCH, *arguments]
    child = subprocess.run(command, capture_output=True, text=True, check=False)
    assert child.returncode == 0, child.stdout[-3000:] + child.stderr[-3000:]
    return child.stdout


def test_a_dry_run_checks_each_family_and_writes_each_report(tmp_path):
    paths = {kind: tmp_path / f"results.{kind}" for kind in ("json", "csv", "md", "png")}
    (tmp_path / "schedules").write_text("decode: stages {2,1000}  # The second is refused.\n")
    sweep = ("--schedules", tmp_path / "schedules", "--sections", "shapes,swiglu,host")
    bench("--dry-run", *sweep, "--json", paths["json"], "--csv", paths["csv"])
    rows = json.loads(paths["json"].read_text())["rows"]
    assert len(rows) == 8
    assert all(row["trials"]["octile"]["relative_error"] < 0.05 for row in rows[:-1])
    table = list(csv.DictReader(paths["csv"].read_text().splitlines()))
    default, *_, refused = (row for row in table if row["name"].startswith("decode"))
    assert min(float(default["predicted"]), float(default["us"])) > 0
    assert "CompileError" in refused["error"]

    summary = bench("--load", paths["json"], "--markdown", paths["md"], "--plot", paths["png"])
    assert "k_grouped" in summary
    assert "| decode 1x2112x7168 |" in paths["md"].read_text()
    assert paths["png"].read_bytes().startswith(b"\x89PNG")


def test_a_hang_a_crash_and_a_wrong_result_each_cost_one_contender(tmp_path):
    (tmp_path / "faulty.py").write_text(
        """
import os, time, torch, measurement, problems

measurement.PATIENCE = 3

def make(device):
    def hang(x):
        measurement.timing.synchronize = lambda device: time.sleep(1000)

    d = torch.zeros(4)
    peers = {"hangs": hang, "crashes": lambda x: os._exit(1), "lazy": lambda x: x["d"][:3].fill_(1)}
    expected = lambda x: (torch.ones(4), torch.zeros(4))
    ours = lambda x: x["d"].fill_(1)
    return problems.Problem({"d": d}, ours, peers, expected, reset=problems.poison)
"""
    )
    code = """
        import json, sys, types
        sys.path += sys.argv[1:]
        import driver, faulty, supervisor, torch
        supervisor.start_server()
        options = types.SimpleNamespace(no_peers=False, rested=False, samples=1, timeout=1)
        job, worker = driver.Job("shapes", "faulty", "faulty", faulty.make), supervisor.Worker()
        trials = {"octile": {"settings": {}}}
        row, _ = driver.measure(job, trials, options, torch.device("cpu"), worker)
        worker.stop()
        print(json.dumps(row["trials"]))
    """
    trials = json.loads(run_python(code, tmp_path, BENCH, BENCH.parent))
    assert trials["hangs"] == {"error": "hung for 3 s"}
    assert trials["crashes"] == {"error": "ended its process"}
    assert trials["lazy"]["wrong"] == "1 of 4 elements, the first at [3]"
    assert trials["octile"]["us"] > 0
    assert "wrong" not in trials["octile"]
