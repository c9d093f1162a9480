"""Usage: cases.py accept|refuse|run FILE [OUTPUT OPTIONS]

Compiles each case of FILE to the alg dialect, and prints the IR or the error. A line that starts
with `#---` begins a case, and any options for the compiler follow on it. Line numbers are kept.
Output options replace `--emit alg`. No case may leave a file behind. `run` runs each case instead.
"""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

MARKER = "#---"


def main(verdict: str, path: Path, output: list[str]) -> None:
    lines = path.read_text(encoding="utf-8").split("\n")
    starts = [number for number, line in enumerate(lines) if line.startswith(MARKER)]
    verb = "run" if verdict == "run" else "compile"
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=True):
        options = shlex.split(lines[start].removeprefix(MARKER))
        with tempfile.TemporaryDirectory() as folder:
            text = "\n" * start + "\n".join(lines[start:end])
            Path(folder, path.name).write_text(text, encoding="utf-8")
            command = ["octile", verb, path.name, *output, *options]
            run = subprocess.run(command, cwd=folder, capture_output=True, check=False)
            left = [file.name for file in Path(folder).iterdir() if file.name != path.name]
        status = 1 if verdict == "refuse" else 0
        silent = {"accept": run.stderr, "refuse": run.stdout}.get(verdict)
        if run.returncode != status or silent or left:
            sys.exit(f"{path}:{start + 1}: exit {run.returncode}, {left}: {run.stderr.decode()}")
        sys.stdout.buffer.write(run.stdout + run.stderr)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:] or ["--emit", "alg"])
