"""Fills a folder whole or not at all, and clears away what a killed writer left."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import json
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

_LOCK = ".lock"
"""Held while a draft's writer lives. It lists the files once they start to move into the folder."""
_LAST = "config.json"
"""Nothing takes a folder for a checkpoint until it has this."""


@contextlib.contextmanager
def draft_of(folder: Path) -> Iterator[Path]:
    """A hidden folder to write into, whose files become those of a new or empty `folder`."""
    is_new = not folder.exists()
    if not (is_new or folder.is_dir()):
        raise FileExistsError(f"{folder} exists; expected a new or empty folder")
    pattern = f".{glob.escape(folder.name)}.{'[0-9a-f]' * 32}"
    for abandoned in [*folder.parent.glob(pattern), *folder.glob(pattern)]:
        _clear_away(abandoned, folder)
    if not is_new and any(folder.iterdir()):
        raise FileExistsError(f"{folder} exists; expected a new or empty folder")

    # A folder that exists is filled rather than replaced: it may be a mount point, or in use.
    draft = (folder.parent if is_new else folder) / f".{folder.name}.{uuid.uuid4().hex}"
    files = draft / "files"
    files.mkdir(parents=True)
    try:
        with (draft / _LOCK).open("w", encoding="utf-8") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield files
            if is_new:
                files.replace(folder)
                return
            names = sorted((file.name for file in files.iterdir()), key=_LAST.__eq__)
            print(json.dumps(names), file=lock, flush=True)
            for name in names:
                (files / name).replace(folder / name)
    finally:
        _clear_away(draft, folder)


def _clear_away(draft: Path, folder: Path) -> None:
    with (draft / _LOCK).open("a+", encoding="utf-8") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FileExistsError(f"another process is writing {folder}") from None
        lock.seek(0)
        listing = lock.read()
    if listing.endswith("\n") and (draft / "files" / _LAST).exists():
        for name in json.loads(listing):
            if not (draft / "files" / name).exists() and (folder / name).exists():
                (folder / name).replace(draft / "files" / name)
    shutil.rmtree(draft)
