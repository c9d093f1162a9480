"""The vLLM plug-in. Importing vLLM changes PyTorch for good, so only other processes do that."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

from reference import ROOT


@pytest.mark.skipif(importlib.util.find_spec("vllm") is None, reason="needs vLLM")
def test_on_vllms_own_layers(tmp_path):
    checks = Path(__file__).with_name("vllm_checks.py")
    options = ["-q", "--tb=short", "--show-capture=no", f"--basetemp={tmp_path / 'checks'}"]
    inherited = {name: x for name, x in os.environ.items() if not name.startswith("PYTEST_")}
    child = subprocess.run(
        [sys.executable, "-m", "pytest", *options, checks],
        cwd=ROOT,
        env=inherited | {"VLLM_CACHE_ROOT": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        check=False,
        timeout=1200,
    )
    assert child.returncode == 0, child.stdout[-12000:] + child.stderr[-2000:]
