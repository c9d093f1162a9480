"""examples/training, at a size that the simulator can take."""

import json
import subprocess
import sys

import pytest

from reference import ROOT

TINY = {"seeds": 1, "steps": 2, "batch": 2, "context": 8, "width": 64, "depth": 1, "device": "cpu"}


def train(*switches, **options):
    flags = [f"--{name}={value}" for name, value in (TINY | options).items()]
    command = [sys.executable, ROOT / "examples/training/train.py", *switches, *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_fp8_runs_once_bf16s_seeds_agree_and_follows_it(tmp_path):
    child = train(out=tmp_path, seeds=2, spread=0)
    assert "BF16's seeds differ by more than --spread" in child.stderr
    assert "fp8" not in child.stdout
    assert "has rate 0.002; expected 0.1" in train("--resume", out=tmp_path, rate=0.1).stderr

    child = train("--resume", out=tmp_path, spread=100)
    assert "bf16 seed" not in child.stdout
    assert child.returncode == 0, child.stderr[-3000:]
    record = json.loads((tmp_path / "losses.json").read_text())
    assert record["shapes"] == {"dense": [64, 1], "experts": [64, 1]}
    losses = record["losses"]
    assert list(losses) == ["dense", "experts"]
    for runs in losses.values():
        assert runs["bf16"][0] != runs["fp8"][0] != runs["fp8-square"][0]
        for name in ("fp8", "fp8-square"):
            assert runs[name][0] == pytest.approx(runs["bf16"][0], rel=0.002)
    assert (tmp_path / "losses.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("name", "value"), [("width", 100), ("steps", 0), ("text", "missing")])
def test_a_bad_option_is_named(tmp_path, name, value):
    child = train(out=tmp_path, **{name: value})
    assert child.returncode == 2
    assert f"--{name}" in child.stderr.splitlines()[-1]
