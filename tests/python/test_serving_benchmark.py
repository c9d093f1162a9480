"""The report of the benchmark in vLLM, on made-up results. Only a GPU can run its engines."""

import json
import subprocess
import sys

import pytest

from reference import ROOT


def results(error, late=0):
    common = {"device": "H100", "versions": "", "compilation": "", "kernels": [], "start_s": 60}
    common["finished"] = True
    moved = {"plain": 0, "rounded": 0.1, "no MLPs": 0.6}
    stock = {
        "ms": {"decode 1": 4, "decode 16": 9, "prefill 1x8192": 150},
        "scores": {name: {"16": [-12 + by, -11 - by]} for name, by in moved.items()},
    }
    octile = {
        "ms": {"decode 1": 4, "decode 16": 4, "prefill 1x8192": 120},
        "scores": {"plain": {"16": [-12 - error, -11 - error]}},
        "compiled": 90,
        "cold_s": 9,
        "warm_s": 0.5,
        "compiled_late": late,
    }
    engines = {"stock": common | stock, "octile": common | octile}
    return {"version": 1, "models": {"qwen3-8b": engines}}


@pytest.mark.parametrize(
    ("error", "late", "verdict", "status"),
    [(0.15, 0, "agree", 0), (0.25, 0, "DIFFER", 1), (0.15, 3, "agree", 1)],
)
def test_the_report_fails_on_disagreement_or_late_compiling(tmp_path, error, late, verdict, status):
    (path := tmp_path / "serving.json").write_text(json.dumps(results(error, late)))
    command = [sys.executable, ROOT / "tests" / "bench" / "serving.py", "--load", path]
    child = subprocess.run(command, capture_output=True, text=True, check=False)
    assert child.returncode == status, child.stderr
    assert "decode: 1.500x (1: 1.000, 16: 2.250)" in child.stdout
    assert "prefill: 1.250x" in child.stdout
    assert f"{verdict}: RMS {error:.4f}. Stock moves by 0.1000 with FP8" in child.stdout
    assert "0.5000 with no MLPs" in child.stdout
