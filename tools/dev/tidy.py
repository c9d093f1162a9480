"""Runs clang-tidy on the given sources, many at a time.

Nearly all of clang-tidy's time on a file goes to the headers, so sources with the same flags are
included into one unit. Those whose private names clash there are moved to a unit of their own.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
BATCH = 24
COMPILE_ERROR = re.compile(r"^(.+?):\d+:\d+: error: .*\[clang-diagnostic-error\]$", re.MULTILINE)

Flags = tuple[str, ...]


def flags_by_source() -> dict[Path, Flags]:
    found = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags = words[1 : words.index("-o")]
        found[Path(entry["file"]).resolve()] = tuple(flags)
    return found


def run_unit(sources: list[Path], flags: Flags) -> subprocess.CompletedProcess[str]:
    with tempfile.NamedTemporaryFile("w", suffix=sources[0].suffix) as unit:
        unit.writelines(f'#include "{source}" // NOLINT\n' for source in sources)
        unit.flush()
        command = ["clang-tidy-22", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", unit.name]
        return subprocess.run(
            [*command, "--", *flags, "-ferror-limit=0"], cwd=BUILD, capture_output=True, text=True
        )


def findings(sources: list[Path], flags: Flags) -> list[str]:
    result = run_unit(sources, flags)
    broken = {Path(name) for name in COMPILE_ERROR.findall(result.stdout)}
    if not broken or len(sources) == 1:
        return [result.stdout or result.stderr] if result.returncode else []
    apart = [source for source in sources[1:] if source in broken] or sources[len(sources) // 2 :]
    together = [source for source in sources if source not in apart]
    return findings(together, flags) + findings(apart, flags)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("sources", nargs="+", type=Path)
    arguments = parser.parse_args()

    known = flags_by_source()
    groups = defaultdict(list)
    for source in sorted({path.resolve() for path in arguments.sources}):
        if source in known:
            groups[known[source]].append(source)
        else:
            print(f"clang-tidy: skipped {source.relative_to(ROOT)}, which is not in this build")
    batches = [
        (sources[start : start + BATCH], flags)
        for flags, sources in groups.items()
        for start in range(0, len(sources), BATCH)
    ]
    batches.sort(key=lambda batch: -len(batch[0]))

    with ThreadPoolExecutor(arguments.jobs) as pool:
        reports = list(chain.from_iterable(pool.map(lambda batch: findings(*batch), batches)))
    checked = sum(map(len, groups.values()))
    print(*reports, f"clang-tidy: {checked} files, {len(reports)} units with findings", sep="\n")
    return 1 if reports else 0


if __name__ == "__main__":
    sys.exit(main())
