"""The disk cache of compiled kernels.

An entry is one file: a line with the format's version and a checksum, then the contents. It is
published by renaming, so any number of processes can share a folder without locks.
"""

import hashlib
import os
import warnings
from pathlib import Path

from octile._core import _files

FORMAT = "octile-cache 1"


def folder() -> Path:
    if chosen := os.environ.get("OCTILE_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "octile")


def _path(key: str) -> Path:
    return folder() / hashlib.sha256(f"{FORMAT} {key}".encode()).hexdigest()


def _heading(key: str, contents: bytes) -> bytes:
    return f"{FORMAT} {hashlib.sha256(key.encode() + contents).hexdigest()}".encode()


def read(key: str) -> bytes | None:
    """What was stored under a key, or None if that is missing or damaged."""
    try:
        heading, _, contents = _path(key).read_bytes().partition(b"\n")
    except OSError:
        return None
    return contents if heading == _heading(key, contents) else None


def write(key: str, contents: bytes) -> None:
    """Stores an entry. A folder that cannot take it costs only a warning."""
    path = _path(key)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Anyone may read the entry, so the folder's permissions alone decide who shares the cache.
        _files.replace(path, _heading(key, contents) + b"\n" + contents)
    except OSError as error:
        warnings.warn(
            f"cannot write to the kernel cache {path.parent} ({error.strerror}), so the next "
            "process will compile again; set OCTILE_CACHE_DIR to another folder",
            RuntimeWarning,
            stacklevel=1,
        )
