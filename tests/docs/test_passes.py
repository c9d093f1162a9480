"""Keeps docs/passes.md and the passes' descriptions in step with the passes."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DECLARATION = re.compile(
    r'(?:Kernel|: )Pass<"([\w-]+)".*?let description = \[\{(.*?)\}\];', re.DOTALL
)
DESCRIPTIONS = {
    name: description
    for path in ROOT.glob("lowering/passes/*/*.td")
    for name, description in DECLARATION.findall(path.read_text())
}


def test_the_manual_lists_every_pass():
    pipeline = (ROOT / "docs/passes.md").read_text().partition("\n## The pipeline")[2]
    listed = re.findall(r"^\| `([\w-]+)` \|", pipeline.partition("\n## ")[0], re.MULTILINE)
    assert sorted(listed) == sorted(DESCRIPTIONS)


def test_every_pass_shows_a_before_and_an_after():
    assert [name for name, text in DESCRIPTIONS.items() if text.count("```mlir") < 2] == []
