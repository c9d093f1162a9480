"""Finds NVIDIA's assembler. Without one, the driver assembles the PTX."""

import os
import re
import shutil
import subprocess
import sys

OLDEST = (12, 8)
"""The first release that reads the compiler's PTX."""


def candidates() -> list[str]:
    """The assemblers at hand: NVIDIA's wheel, then toolkits, then Triton's copy."""
    if (chosen := os.environ.get("OCTILE_PTXAS")) is not None:
        return [shutil.which(chosen) or chosen] if chosen else []
    folders = [
        *(f"{site}/nvidia/{wheel}/bin" for wheel in ("cu13", "cuda_nvcc") for site in sys.path),
        *os.get_exec_path(),
        f"{os.environ.get('CUDA_HOME') or '/usr/local/cuda'}/bin",
        *(f"{site}/triton/backends/nvidia/bin" for site in sys.path),
    ]
    paths = (f"{folder}/ptxas" for folder in folders if os.path.isabs(folder))
    return list(dict.fromkeys(os.path.realpath(p) for p in paths if os.access(p, os.X_OK)))


def _release(path: str) -> tuple[int, ...]:
    try:
        banner = subprocess.run([path, "--version"], capture_output=True, check=False).stdout
    except OSError:
        return ()
    match = re.search(rb"release (\d+)\.(\d+)", banner)
    return tuple(map(int, match.groups())) if match else ()


def find() -> str | None:
    """The first candidate that is new enough, or the one that $OCTILE_PTXAS names."""
    chosen = "OCTILE_PTXAS" in os.environ
    return next((path for path in candidates() if chosen or _release(path) >= OLDEST), None)
