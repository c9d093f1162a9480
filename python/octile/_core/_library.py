"""The kernel library, as the compiler describes it, and the other specs that the package holds."""

from __future__ import annotations

import functools
import json
from pathlib import Path
from typing import Any, NamedTuple

from octile._core._compilation import Compilation, Request
from octile._core._compiler import CompileError

_PACKAGE = Path(__file__).absolute().parents[1]
FOLDER = _PACKAGE / "library"


class Parameter(NamedTuple):
    """An input or output. Each axis is a size's name, or else the manifest's expression."""

    name: str
    format: str
    axes: tuple[Any, ...]
    is_output: bool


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
def signature(kernel: str, parameters: tuple[tuple[str, str], ...] = ()) -> tuple[Parameter, ...]:
    """The inputs and then the outputs. This needs no schedule, so it runs in this process."""
    compilation = Compilation(request(kernel, parameters))
    if (manifest := compilation.signature()) is None:
        raise CompileError(compilation.diagnostics().rstrip())
    return tuple(
        Parameter(entry["name"], entry["format"], tuple(entry["shape"]), entry["access"] != "input")
        for entry in json.loads(manifest)["tensors"]
    )


@functools.cache
def kernels() -> dict[str, Path]:
    """The file of each of the library's kernels."""
    return {
        name: path
        for path in sorted(FOLDER.glob("*.oct"))
        for name in Compilation(_root()._replace(source=path.read_text("utf-8"))).kernels() or ()
    }
