"""The specs in tests/specs/, and what the three lines at the head of each ask for."""

import functools
import re
from pathlib import Path

from language.compose import parse, parse_kernel
from language.modules import files_beside

_HEADER = re.compile(
    r"# \w+: .*\n# With (?P<arguments>.*): at most (?P<bounds>.*)\.\n# Small sizes: (?P<small>.*)\n"
)
# The key in the plan of each unit in a header, and the unit's worth there.
_UNITS = {
    "launch": ("launches", 1),
    "launches": ("launches", 1),
    "us": ("microseconds", 1),
    "MB of workspace": ("workspace_bytes", 10**6),
}


def _sizes(text):
    return {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", text)}


class Wanted:
    """A spec with its header.

    Attributes:
        arguments: Those of the `octile` command, for which the bounds hold.
        bounds: The most that each key of the plan may be.
        full_sizes, small_sizes: The sizes among the arguments, and those to simulate.
    """

    def __init__(self, path):
        self.path, self.text = path, path.read_text(encoding="utf-8")
        if not (header := _HEADER.match(self.text)):
            raise ValueError(f"{path} lacks its header")
        self.arguments, self.bounds = header["arguments"].split(), {}
        for bound in re.split(r", | and ", header["bounds"]):
            number, unit = bound.split(" ", 1)
            key, worth = _UNITS[unit]
            self.bounds[key] = float(number) * worth
        self.full_sizes, self.small_sizes = _sizes(header["arguments"]), _sizes(header["small"])

    @functools.cached_property
    def kernel(self):
        files = files_beside(self.path)
        if "--kernel" in self.arguments:
            name = self.arguments[self.arguments.index("--kernel") + 1]
            return parse_kernel(self.text, name, files)
        (kernel,) = parse(self.text, files).values()
        return kernel


WANTED = [Wanted(path) for path in sorted((Path(__file__).parents[1] / "specs").glob("*.oct"))]
