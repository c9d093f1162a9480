"""The kernel library's specs, and the few edits that adapt one to other formats.

Each library file compiles as it stands, after functions.oct. An edit changes a declaration, and
whatever must follow from it, so the maths of a kernel is written once for all types and blocks.
"""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, TypeAlias

LIBRARY = Path(__file__).parents[1] / "library"

Block: TypeAlias = tuple[int, int]
"""The rows and columns that share a scale."""

WHOLE = -1
"""In a block, stands for the whole axis."""


class Parameter(NamedTuple):
    """An input or output, as the kernel declares it."""

    name: str
    format: str
    axes: tuple[str, ...]
    is_output: bool


@dataclass(frozen=True)
class Spec:
    """One kernel's text, with the functions that it may call and any schedule of its own."""

    name: str
    functions: str
    kernel: str

    @property
    def source(self) -> str:
        return self.functions + self.kernel

    @property
    def parameters(self) -> list[Parameter]:
        """The inputs and then the outputs."""
        signature = self.kernel.partition("{")[0]
        arrow = signature.index("->")
        return [
            Parameter(m[1], m[2], tuple(re.findall(r"[^, ][^,]*", m[3])), m.start() > arrow)
            for m in re.finditer(r"(\w+): (\w+)\[([^]]*)\]", signature)
        ]

    def is_summed(self, tensor: str) -> bool:
        """Whether a tensor is a factor of a sum."""
        return re.search(rf"\bsum\([^()]*\b{tensor}\[", self.kernel) is not None

    def has_index(self, name: str) -> bool:
        return re.search(rf"\[{name}[],]", self.kernel) is not None

    def retype(self, tensor: str, format: str) -> Spec:
        """Declares another number format for a tensor."""
        return self._edit(rf"\b{tensor}: \w+\[", f"{tensor}: {format}[")

    def reblock(self, tensor: str, block: Block, *, row_major: bool) -> Spec:
        """Gives a scale tensor another block over its last two axes, wherever it appears.

        An axis that one block spans is dropped: `s[m, k/128]` becomes `s[m]` for (1, WHOLE).
        """

        def divide(subscripts: str) -> list[str]:
            *outer, row, column = (part.strip() for part in subscripts.split(","))
            for part, step in zip((row, column), block, strict=True):
                if step != WHOLE:
                    outer.append(part.partition("/")[0] + (f"/{step}" if step > 1 else ""))
            return outer

        def declaration(match: re.Match[str]) -> str:
            axes = divide(match[2])
            major = "" if row_major or WHOLE in block else f" major {axes[-2].partition('/')[0]}"
            return f"{match[1]}[{', '.join(axes)}]{major}"

        def use(match: re.Match[str]) -> str:
            return f"{tensor}[{', '.join(divide(match[1]))}]"

        text = re.sub(rf"\b({tensor}: \w+)\[([^]]*)\](?: major \w+)?", declaration, self.kernel)
        return replace(self, kernel=re.sub(rf"\b{tensor}\[((?:[^][]|\[[^]]*\])*)\]", use, text))

    def accumulate(self, tensor: str) -> Spec:
        """Makes an output's definition add into it."""
        return self._edit(rf"(?m)^(\s*{tensor}\[[^]]*\]\s*)=", r"\1+=")

    def call(self, function: str, *, instead_of: str) -> Spec:
        """Makes the kernel call another of the library's functions."""
        return self._edit(rf"\b{instead_of}\(", f"{function}(")

    def _edit(self, pattern: str, replacement: str) -> Spec:
        return replace(self, kernel=re.sub(pattern, replacement, self.kernel))


def _without_comments(path: Path) -> str:
    return re.sub(r"#.*\n", "", path.read_text(encoding="utf-8"))


@functools.cache
def library() -> dict[str, Spec]:
    """Every kernel of the library, by name."""
    functions = _without_comments(LIBRARY / "functions.oct")
    text = "".join(_without_comments(path) for path in sorted(LIBRARY.glob("*.oct")))
    schedules = {m[1]: m[0] for m in re.finditer(r"(?m)^schedule (\w+) .*\n", text)}
    return {
        match[1]: Spec(match[1], functions + schedules.get(match[1], ""), match[0])
        for match in re.finditer(r"(?ms)^kernel (\w+)\(.*?^}\n", text)
    }
