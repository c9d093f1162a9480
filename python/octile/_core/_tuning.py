"""Reads and writes tuning files: the schedules that `octile tune` or `Kernel.tune` found."""

import difflib
import fcntl
import json
import os
import stat
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from octile._core import _compiler, _files, _library, _native
from octile._core._checks import expect
from octile._core._compilation import Request

FORMAT = "octile-tuning"
VERSION = 1


user_kernels: set[str] = set()
"""The names of the kernels that `octile.compile` has made."""


class Entry(NamedTuple):
    kernel: str
    formats: list[str]
    sizes: dict[str, int]
    batch_invariant: bool
    schedule: str
    gpu: str | None


def _read_entry(fields: dict[str, Any]) -> Entry:
    entry = Entry(
        str(fields["kernel"]),
        sorted(fields["formats"]),
        {name: int(size) for name, size in fields["sizes"].items()},
        bool(fields["batch_invariant"]),
        str(fields["schedule"]),
        fields.get("device"),
    )
    if unknown := [name for name in entry.formats if name not in _native.FORMATS]:
        raise ValueError(f"an entry for kernel {entry.kernel!r} has the format {unknown[0]!r}")
    return entry


def _read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], list[Entry]]:
    contents = Path(path).read_bytes()
    try:
        root = json.loads(contents)
        if root["format"] != FORMAT:
            raise ValueError(f"its format is {root['format']!r}")
        if root["version"] > VERSION:
            raise ValueError(f"it has version {root['version']}, from a newer release")
        return root, [_read_entry(fields) for fields in root["entries"]]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not a version {VERSION} tuning file: {cause}") from None


def check_destination(path: str | os.PathLike[str]) -> None:
    """Refuses now what `save` would refuse once the tuning is done."""
    expect("save", path, (str, os.PathLike))
    if os.path.exists(path):
        _read(path)
    folder = Path(path).resolve().parent
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ValueError(f"save is {os.fspath(path)!r}; expected a file in a writable folder")


def save(
    path: str | os.PathLike[str], case: dict[str, Any], schedule: str, microseconds: float
) -> None:
    """Adds an entry, in place of any for the same case: the fields that say what was timed."""
    file = Path(path).resolve()
    # Tuners on several GPUs may share a file. The lock is on its folder, as the file is replaced.
    folder = os.open(file.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        root: dict[str, Any] = {"format": FORMAT, "version": VERSION, "entries": []}
        mode = 0o644
        if file.exists():
            root, mode = _read(file)[0], stat.S_IMODE(file.stat().st_mode)
        root["entries"] = [entry for entry in root["entries"] if entry | case != entry]
        root["entries"].append(
            case | {"schedule": schedule, "microseconds": round(microseconds, 3)}
        )
        _files.replace(file, f"{json.dumps(root, indent=2)}\n".encode(), mode)
    finally:
        os.close(folder)


class Tuning:
    """A tuning file's entries."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = path
        _, self._entries = _read(path)

    def apply(
        self,
        request: Request,
        name: str,
        formats: Sequence[str],
        size_names: Collection[str],
        suits: Callable[[Mapping[str, int]], bool],
        gpu: str | None,
    ) -> Request:
        """Gives a request the schedule of the latest entry whose sizes suit the caller, if any.

        Entries that were tuned on a GPU of this name come before all others.
        """
        ranked = sorted(self._entries, key=lambda entry: entry.gpu == gpu)
        for entry in reversed(ranked):
            has_formats = entry.formats == sorted(formats)
            if entry.kernel != name:
                self._check_name(entry, name, has_formats and suits(entry.sizes))
            elif not has_formats or entry.batch_invariant != request.batch_invariant:
                continue
            elif set(entry.sizes) != set(size_names):
                found, expected = (", ".join(sorted(names)) for names in (entry.sizes, size_names))
                self._pass_over(entry, f"it has the sizes {found}; expected {expected}")
            elif suits(entry.sizes):
                tuned = request._replace(schedule=entry.schedule)
                try:
                    _compiler.build(tuned, "manifest")
                    return tuned
                except _compiler.CompileError as error:
                    # An entry does not record scale blocks, so it may be good for other ones.
                    self._pass_over(entry, f"its schedule does not suit this call:\n{error}")
        return request

    def _check_name(self, entry: Entry, called: str, fits_the_call: bool) -> None:
        """An unknown name may be that of a spec yet to be compiled, unless it resembles a call."""
        if entry.kernel in user_kernels or entry.kernel in _library.kernels():
            return
        if fits_the_call or difflib.get_close_matches(entry.kernel.lower(), [called], cutoff=0.8):
            self._pass_over(entry, f"no kernel has that name. Was {called!r} meant?")

    def _pass_over(self, entry: Entry, reason: str) -> None:
        message = f"{self._path}: the entry for kernel {entry.kernel!r} is not used, as {reason}"
        warnings.warn(message, stacklevel=1)
