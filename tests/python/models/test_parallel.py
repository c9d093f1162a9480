"""transformers' tensor parallelism, and DDP, on two CPU processes over gloo."""

import os
import subprocess
import sys
from pathlib import Path

import tiny
from published import FORMATS
from reference import ROOT


def test_shards_that_end_inside_a_block(tmp_path):
    """Each rank has 64 or 192 rows or columns of a weight."""
    tiny.publish(tiny.build("qwen2", intermediate_size=384), tmp_path / "blocks")
    tiny.publish(tiny.build("llama"), tmp_path / "channels", *FORMATS["compressed-channel"][:2])
    tiny.publish(tiny.build("qwen3_moe", moe_intermediate_size=192), tmp_path / "experts")
    launcher = (
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    )
    script = Path(__file__).with_name("parallel_ranks.py")
    path = os.pathsep.join([str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")])
    ranks = subprocess.run(
        [*launcher, "--nproc-per-node=2", script, tmp_path],
        env=os.environ | {"PYTHONPATH": path, "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        check=False,
        timeout=600,
    )
    assert ranks.returncode == 0, ranks.stderr[-8000:]
