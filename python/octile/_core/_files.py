"""Writes a file so that a reader sees either the old contents or all of the new."""

import contextlib
import os
import tempfile
from pathlib import Path


def replace(path: Path, contents: bytes, mode: int = 0o644) -> None:
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    try:
        with open(descriptor, "wb") as file:
            file.write(contents)
        os.chmod(draft, mode)
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise
