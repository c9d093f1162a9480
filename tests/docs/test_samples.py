"""Runs the commands and code samples of the README and the docs.

The blocks of a page run in order, in one scratch folder. A block's language says what is done:

    sh        run by bash, with `octile` on the path
    python    run, with the names that the page's earlier blocks defined
    oct       each kernel in it is compiled
    c, cpp    compiled against Octile's headers

and the words after the language qualify that:

    gpu        needs a Hopper GPU
    cuda       needs the CUDA toolkit
    setup      builds or installs Octile, which the test run itself has done
    fails      must fail
    file=NAME  is saved under that name
    output     is text that the previous block printed. Figures may differ, and `...` skips some
"""

import os
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from shutil import which

import pytest

import octile
from octile._core import library_dir

ROOT = Path(__file__).resolve().parents[2]
BUILD = library_dir().parent
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^( *)```(.*)\n((?:.*\n)*?)\1```$", re.MULTILINE)
RUNNABLE = {"sh", "python", "oct", "c", "cpp"}
SHOWN_ONLY = {"text", "json", "mlir", "llvm", "ptx", "cmake", "toml", "ebnf", "diff"}
MARKS = {"gpu", "cuda", "setup", "fails", "file", "output"}


@dataclass
class Block:
    line: int
    language: str
    marks: dict[str, str]
    text: str


def read_blocks(path):
    source = path.read_text()
    for fence in FENCE.finditer(source):
        language, *words = fence[2].split() or ["text"]
        marks = dict(word.partition("=")[::2] for word in words)
        line = source.count("\n", 0, fence.start()) + 1
        yield Block(line, language, marks, textwrap.dedent(fence[3]))


class Page:
    """The folder and the Python names that a page's blocks share."""

    def __init__(self, folder):
        self.folder = folder
        self.names = {"__name__": "sample"}
        self.printed = ""
        for name in ("examples", "python", "tests"):
            (folder / name).symlink_to(ROOT / name)
        (folder / "build").symlink_to(BUILD)

    def run(self, block):
        path = self.folder / block.marks.get("file", f"line{block.line}.{block.language}")
        path.write_text(block.text)
        if block.language == "python":
            exec(compile(block.text, path, "exec"), self.names)
        elif block.language == "sh":
            self.execute(["bash", "-e", "-o", "pipefail", path])
        elif block.language == "oct":
            self.compile_spec(path, block.text)
        elif block.language in ("c", "cpp"):
            standard = "-std=c11" if block.language == "c" else "-std=c++20"
            includes = [f"-I{ROOT / part}/include" for part in ("codegen", "runtime")]
            subprocess.run(["cc", standard, "-fsyntax-only", *includes, path], check=True)

    def execute(self, command):
        result = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
        )
        self.printed = result.stdout
        print(self.printed)
        result.check_returncode()

    def expect_output(self, text):
        for part in text.split("..."):
            assert without_figures(part.strip()) in without_figures(self.printed)

    def compile_spec(self, path, text):
        kernels = re.findall(r"^kernel (\w+)", text, re.MULTILINE)
        for choice in [["--kernel", kernel] for kernel in kernels] or [[]]:
            command = ["octile", "compile", path.name, *choice, "--emit", "ptx", "-o", os.devnull]
            self.execute(command)


def without_figures(text):
    """The cost model's estimates move whenever it is fitted again."""
    return re.sub(r"\d+(\.\d+)?", "0", text)


def check(page, block, request):
    assert block.language in RUNNABLE | SHOWN_ONLY
    assert block.marks.keys() <= MARKS
    if "setup" in block.marks:
        return
    if "gpu" in block.marks:
        request.getfixturevalue("cuda")
    if "cuda" in block.marks and not which("nvcc"):
        pytest.skip("needs the CUDA toolkit")

    if "output" in block.marks:
        page.expect_output(block.text)
    elif "fails" not in block.marks:
        page.run(block)
    elif block.language == "python":
        with pytest.raises((TypeError, ValueError, RuntimeError)):
            page.run(block)
    else:
        with pytest.raises(subprocess.CalledProcessError) as failure:
            page.run(block)
        assert failure.value.returncode in (1, 2)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_samples(path, tmp_path, monkeypatch, request, subtests):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"), prepend=os.pathsep)
    for folder in (Path(sys.executable).parent, BUILD / "bin"):
        monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    page = Page(tmp_path)
    # The settings that a sample changes end with its page.
    with octile.configure():
        for block in read_blocks(path):
            with subtests.test(f"line {block.line}"):
                check(page, block, request)


def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", path.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_to_files_and_headings(path):
    prose = re.sub(r"`[^`]*`", "", FENCE.sub("", path.read_text()))
    broken = []
    for name, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", prose):
        target = path.parent / name if name else path
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append((name, anchor))
    assert broken == []
