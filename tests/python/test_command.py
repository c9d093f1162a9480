"""`python -m octile`, which is how the wheel starts the command."""

import os
import signal
import subprocess
import sys

from reference import ROOT

COMMAND = [sys.executable, "-m", "octile", "explain", ROOT / "examples" / "dense.oct"]


def test_a_closed_pipe_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        child = subprocess.run(COMMAND, stdout=pipe, stderr=subprocess.PIPE, check=False)
    assert (child.returncode, child.stderr) == (-signal.SIGPIPE, b"")


def test_a_missing_build_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("OCTILE_LIBRARY_DIR", str(tmp_path / "lib"))
    child = subprocess.run(COMMAND, capture_output=True, text=True, check=False)
    assert child.returncode == 1
    assert child.stderr.startswith(f"octile: error: {tmp_path}/lib has no")
