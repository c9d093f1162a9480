"""Reads the schedules that `octile tune --save` found."""

import contextlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from octile import _compiler
from octile._compilation import Request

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

    def apply(
        self,
        request: Request,
        formats: Sequence[str],
        suits: Callable[[Mapping[str, int]], bool],
    ) -> Request:
        """Gives a request the schedule of the latest entry whose sizes suit the caller, if any."""
        wanted = (request.kernel, sorted(formats), request.batch_invariant)
        for entry in reversed(self._entries):
            is_same_kernel = (entry.kernel, entry.formats, entry.batch_invariant) == wanted
            if is_same_kernel and suits(entry.sizes):
                tuned = request.with_schedule(entry.schedule)
                # An entry does not record scale blocks, so its schedule may be illegal for these.
                with contextlib.suppress(_compiler.CompileError):
                    _compiler.build(tuned, "manifest")
                    return tuned
        return request
