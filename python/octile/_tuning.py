"""Reads the schedules that `octile tune --save` found."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

FORMAT = "octile-tuning"
VERSION = 1


class Entry(NamedTuple):
    kernel: str
    formats: list[str]
    sizes: dict[str, int]
    batch_invariant: bool
    schedule: str


class Tuning:
    """A tuning file's entries."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        contents = Path(path).read_bytes()
        try:
            root = json.loads(contents)
            if root["format"] != FORMAT:
                raise ValueError(f"its format is {root['format']!r}")
            if root["version"] > VERSION:
                raise ValueError(f"it has version {root['version']}, from a newer release")
            self._entries = [
                Entry(
                    str(entry["kernel"]),
                    sorted(entry["formats"]),
                    {name: int(size) for name, size in entry["sizes"].items()},
                    bool(entry["batch_invariant"]),
                    str(entry["schedule"]),
                )
                for entry in root["entries"]
            ]
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{path} is not a version {VERSION} tuning file: {cause}") from None

    def schedules(
        self,
        kernel: str,
        formats: Sequence[str],
        batch_invariant: bool,
        suits: Callable[[Mapping[str, int]], bool],
    ) -> Iterator[str]:
        """Those of a kernel whose sizes suit the caller, the latest first."""
        wanted = (kernel, sorted(formats), batch_invariant)
        for entry in reversed(self._entries):
            if (entry.kernel, entry.formats, entry.batch_invariant) == wanted and suits(
                entry.sizes
            ):
                yield entry.schedule
