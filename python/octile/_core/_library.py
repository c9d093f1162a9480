"""The kernel library, as the compiler describes it, and the other specs that the package holds."""

from __future__ import annotations

import functools
from pathlib import Path

from octile._core import _compiler
from octile._core._compiler import Request

_PACKAGE = Path(__file__).absolute().parents[1]
FOLDER = _PACKAGE / "library"


def examples_dir() -> Path:
    """The folder of example specs: the wheel's copy, or the checkout's."""
    own = _PACKAGE / "examples"
    return own if own.is_dir() else _PACKAGE.parents[1] / "examples"


@functools.cache
def _root() -> Request:
    # With no files, every import comes from the compiler's own copy of the library.
    return Request((FOLDER / "all.oct").read_text(encoding="utf-8"), "<library>", files=())


def request(kernel: str, parameters: tuple[tuple[str, str], ...] = ()) -> Request:
    """For one of the library's kernels, or a pipeline of them."""
    return _root()._replace(kernel=kernel, parameters=parameters)


@functools.cache
def kernels() -> dict[str, Path]:
    """The file of each of the library's kernels."""
    files: dict[str, Path] = {}
    for path in sorted(FOLDER.glob("*.oct")):
        compilation = _compiler.start(_root()._replace(source=path.read_text("utf-8")))
        files |= dict.fromkeys(compilation.kernels() or (), path)
    return files
