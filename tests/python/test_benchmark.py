"""The benchmark, rehearsed in the simulator."""

import csv
import json
import re
import subprocess
import sys

import pytest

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
    sweep = ("--schedules", tmp_path / "schedules", "--expected-m", "1.2,2")
    outputs = ("--json", paths["json"], "--csv", paths["csv"])
    bench("--dry-run", "--sections", "shapes,drawn,swiglu,host", *sweep, *outputs)
    rows = json.loads(paths["json"].read_text())["rows"]
    assert len(rows) == 10
    assert all(row["trials"]["octile"]["relative_error"] < 0.05 for row in rows[:-1])
    table = list(csv.DictReader(paths["csv"].read_text().splitlines()))
    default, *_, refused = (row for row in table if row["name"].startswith("decode"))
    assert min(float(default["predicted"]), float(default["us"])) > 0
    assert "CompileError" in refused["error"]

    summary = bench("--load", paths["json"], "--markdown", paths["md"], "--plot", paths["png"])
    assert all(re.search(rf"(?m)^{name} +1 of 1", summary) for name in ("masked at 2", "drawn"))
    assert re.search(r"(?m)^all +6 of 6", summary)
    assert "| decode 1x2112x7168 |" in paths["md"].read_text()
    assert re.search(r"octile.matmul\(new rows\) \| [\d.]+ \| \d+% \|", paths["md"].read_text())
    assert paths["png"].read_bytes().startswith(b"\x89PNG")


def test_expert_layers_are_checked_and_averaged_by_tokens(tmp_path):
    path = tmp_path / "results.json"
    bench(
        "--dry-run", "--sections", "experts", "--match", "ep8", "--tokens", "1,128", "--json", path
    )
    results = json.loads(path.read_text())
    assert [row["name"] for row in results["rows"]] == [f"deepseek-v3 ep8, {n}" for n in (1, 128)]
    assert all(0 < row["trials"]["octile"]["relative_error"] < 0.02 for row in results["rows"])

    # The best peer is the fastest that is right, whether it ran or is on record.
    first, second = results["rows"]
    first["trials"] = {"octile": {"us": 1}, "vllm_triton": {"us": 8}, "vllm_deepgemm": {"us": 9}}
    second["trials"] = {"octile": {"us": 1}, "vllm_triton": {"us": 1, "wrong": "everywhere"}}
    first["recorded"], second["recorded"] = {"hpc_ops": 10}, {"hpc_ops": 2}
    path.write_text(json.dumps(results))
    summary = bench("--load", path, "--markdown", tmp_path / "results.md")
    assert re.search(r"(?m)^1 token +1 of 1 +over the best peer 8.000", summary)
    assert "over the best peer 4.000 (least 2.00)  worst: deepseek-v3 ep8, 128" in summary
    assert "| 2.0, hpc_ops on record | 2.00 |" in (tmp_path / "results.md").read_text()


def test_a_training_step_is_checked_and_compared_with_bf16s(tmp_path):
    path, table = tmp_path / "results.json", tmp_path / "results.md"
    chosen = ("--match", "1.7B, (bf16|octile square) eager")
    bench("--dry-run", "--sections", "steps", *chosen, "--json", path)
    results = json.loads(path.read_text())
    (trials,) = (row["trials"] for row in results["rows"])
    assert [*trials] == ["bf16 eager", "octile square eager", "octile square eager reuse"]
    assert (
        0
        == trials["bf16 eager"]["relative_error"]
        < trials["octile square eager"]["relative_error"]
    )

    trials["bf16 eager"]["us"] = 3000
    trials["octile square eager"] |= {"us": 2000, "gpu_us": 1000, "peak_bytes": 5e9}
    path.write_text(json.dumps(results))
    bench("--load", path, "--markdown", table)
    assert "| octile square eager | 2.00 | 1.00 | 5.00 | 1.50 |" in table.read_text()


def test_a_linear_is_timed_fused_and_unfused_beside_the_bare_matmul(tmp_path):
    path = tmp_path / "results.json"
    summary = bench("--dry-run", "--sections", "linear", "--json", path)
    (trials,) = (row["trials"] for row in json.loads(path.read_text())["rows"])
    assert "fuse on" in trials["octile"]["schedule"]
    assert "fuse off" in trials["octile unfused"]["schedule"]
    assert all(trials[name]["relative_error"] < 0.01 for name in ("octile", "matmul", "two calls"))
    assert re.search(r"linear takes [\d.]+ of the bare matmul's time", summary)


def test_another_expert_layer_compiles_for_its_own_token_count():
    layer = ("--layers", "8,2,512,256,16", "--tokens", "300")
    printed = bench("--compile-only", "--sections", "experts", *layer)
    assert re.search(r"8 of 16 top 2 512x256, 300 +model \d", printed)


def test_a_stored_seed_draws_the_same_shapes_and_each_is_predicted_at_its_own_size(tmp_path):
    path = tmp_path / "results.json"
    drawing = ("--compile-only", "--sections", "drawn", "--draws", "2", "--json", path)
    bench(*drawing, "--candidates", "2")
    first = json.loads(path.read_text())
    for row in first["rows"]:
        m = int(re.search(r"\d+", row["name"])[0])
        assert 129 <= m <= 4096
        assert len(row["trials"]) > 1
        assert all(x["hints"] == {"M": m} and x["predicted"] > 0 for x in row["trials"].values())

    bench(*drawing, "--seed", str(first["setup"]["seed"]))
    again = json.loads(path.read_text())
    assert [row["name"] for row in again["rows"]] == [row["name"] for row in first["rows"]]


def test_results_of_version_1_still_load(tmp_path):
    def row(section, group, name, times):
        trials = {contender: {"us": us} for contender, us in times.items()}
        return {"section": section, "group": group, "name": name, "trials": trials}

    rows = [
        row("shapes", "decode", "decode 1x576x7168", {"octile": 1, "deepgemm": 4}),
        row("shapes", "decode", "decode 1x2112x7168", {"octile": 2, "deepgemm": 2}),
        row("host", "host", "host time", {"octile": 5, "octile.matmul": 4, "torch.mm": 8}),
    ]
    (tmp_path / "old.json").write_text(json.dumps({"version": 1, "setup": {}, "rows": rows}))
    summary = bench("--load", tmp_path / "old.json")
    assert "over deepgemm 2.000 (least 1.00)  worst: decode 1x2112x7168" in summary
    assert re.search(r"octile.matmul\(out=\) +4.00 us +50% of torch.mm", summary)


@pytest.mark.parametrize("version", [1, 2])
def test_the_stored_sample_of_each_version_loads(version):
    summary = bench("--load", ROOT / "tests" / "python" / "data" / f"benchmark_v{version}.json")
    assert "decode 1x2112x7168" in summary
    assert "octile.matmul(out=)" in summary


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
