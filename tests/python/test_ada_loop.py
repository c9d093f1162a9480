"""Counts the instructions of the dense kernel's K loop in its sm_89 disassembly. -s prints them."""

import re
import shutil
import subprocess
from collections import Counter

import pytest

from octile._core import _library, library_dir

# The same count for CUTLASS 4.2, with the tile of its Ada FP8 example.
CUTLASS = 3.78
COPIERS = 2


def disassemble(cubin):
    """Each instruction, with the number of the one that it branches to or None."""
    program = pytest.importorskip("triton").knobs.nvidia.nvdisasm.path
    text = subprocess.run([program, "-c", cubin], capture_output=True, text=True, check=True).stdout
    lines, labels = [], {}
    for label, line in re.findall(r"(?m)^(?:(\.L\w+):|\s+/\*\w+\*/\s+(.*);)", text):
        if label:
            labels[label] = len(lines)
        else:
            lines.append(line)
    branches = (re.search(r"BRA.*`\((.*)\)", line) for line in lines)
    return [(line, to and labels[to[1]]) for line, to in zip(lines, branches, strict=True)]


def trip(code, opcode):
    """The opcodes of a trip round the innermost loop that has `opcode`.

    It takes the shortest way that skips no copy or arrival, as a tile away from the edges does.
    """
    loops = [range(to, end + 1) for end, (_, to) in enumerate(code) if to and to <= end]
    loop = min((x for x in loops if any(opcode in code[i][0] for i in x)), key=len)
    ways = {loop.stop: (0, 0, [])}
    for i in reversed(loop):
        line, to = code[i]
        after = [i + 1]
        if to and i < to < loop.stop:
            after = [to, i + 1] if line.startswith("@") else [to]
        needed, length, opcodes = min(ways[x] for x in after)
        name = re.match(r"(?:@\S+\s+)?(\w+)", line)[1]
        ways[i] = needed - (name in ("LDGSTS", "ATOMS")), length + 1, [name, *opcodes]
    return Counter(ways[loop.start][2])


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas")
def test_no_more_instructions_for_each_qmma_than_cutlass(tmp_path):
    def run(verb, *words):
        command = [library_dir().parent / "bin" / "octile", verb, _library.FOLDER / "matmul.oct"]
        command += ["--kernel=dense", "--size=N=4096,K=7168", "--hint=M=4096", "--target=sm_89"]
        return subprocess.run([*command, *words], capture_output=True, text=True, check=True).stdout

    run("compile", "-o", tmp_path / "dense.json")
    warps = 4 * int(re.search(r"consumers (\d)", run("explain"))[1])
    code = disassemble(tmp_path / "dense.cubin")
    consumer, copier = trip(code, "QMMA"), trip(code, "LDGSTS")
    assert consumer.pop("FFMA") == consumer["QMMA"]
    count = (consumer.total() + copier.total() * COPIERS / warps) / consumer["QMMA"]
    print(f"{count:.2f} instructions for each QMMA\nconsumer: {consumer}\ncopier: {copier}")
    assert count <= CUTLASS
