"""Compiles each kernel of the given specs to a cubin, and fails on any diagnostic."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

failures = 0
for spec in map(Path, sys.argv[1:]):
    for kernel in re.findall(r"^kernel (\w+)", spec.read_text(), re.MULTILINE):
        with tempfile.TemporaryDirectory() as folder:
            command = ["octile", "compile", spec, "--kernel", kernel, "-o", f"{folder}/k.json"]
            result = subprocess.run(command, capture_output=True)
            cubin = Path(folder, "k.cubin").read_bytes() if result.returncode == 0 else b""
        clean = cubin.startswith(b"\x7fELF") and not result.stderr
        print(f"{spec.name}: {kernel}", "is clean" if clean else f"fails\n{result.stderr.decode()}")
        failures += not clean
sys.exit(1 if failures else 0)
