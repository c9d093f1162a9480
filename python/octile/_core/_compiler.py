"""Asks the compiler for a product, and turns its diagnostics into exceptions and warnings."""

from __future__ import annotations

import os
import sys
import warnings
from typing import Any, Literal, NamedTuple

from octile._core import _native

Product = Literal["outline", "manifest", "kernel", "explain", "plan", "candidates"]


class CompileError(ValueError):
    """The compiler refused a spec or a schedule. The message says where and why."""


class CompileWarning(UserWarning):
    """A kernel compiled, but it or the next compilation will be slower than it should be."""


def _hashable(fields: list[Any]) -> list[Any]:
    return [tuple(map(tuple, x)) if isinstance(x, list) else x for x in fields]


class Request(NamedTuple):
    """Everything that decides what the compiler makes."""

    source: str
    file_name: str
    kernel: str | None = None
    sizes: tuple[tuple[str, int], ...] = ()
    hints: tuple[tuple[str, int], ...] = ()
    schedule: str | None = None
    batch_invariant: bool = False
    parameters: tuple[tuple[str, str], ...] = ()
    # The path and text of each file that imports can see. With None, they read the file system.
    files: tuple[tuple[str, str], ...] | None = None
    sweep: str | None = None
    # Its name, SMs and bandwidth. With None, and so for the simulator, the plan is an H100's.
    gpu: tuple[str, int, int] | None = None
    tuning: _native.Tuning | None = None
    # With None, it is Hopper's.
    target: str | None = None

    @staticmethod
    def from_json(fields: list[Any]) -> Request:
        """JSON has turned each tuple of pairs into lists, which cannot be hashed."""
        return Request(*_hashable(fields))


def start(request: Request, variant: int | None = None, cache: bool = True) -> _native.Compilation:
    """A compilation of the whole kernel, or of one of its variants."""
    # A package may have installed an assembler.
    whole = _native.Compilation(request, os.pathsep.join(map(str, sys.path)), cache)
    if variant is None:
        return whole
    if (part := whole.variant(variant)) is None:
        raise refusal(whole)
    return part


def refusal(compilation: _native.Compilation) -> Exception:
    diagnostics = compilation.diagnostics().rstrip()
    is_fault = diagnostics.rpartition("\n")[2].startswith("error: internal fault in Octile")
    return RuntimeError(diagnostics) if is_fault else CompileError(diagnostics)


def build(request: Request, product: Product, *arguments: int, variant: int | None = None) -> Any:
    """From the disk cache, if it is there. Other threads run while the compiler does."""
    compilation = start(request, variant)
    result = getattr(compilation, product)(*arguments)
    if result is None:
        raise refusal(compilation)
    if diagnostics := compilation.diagnostics():
        warnings.warn(diagnostics.rstrip(), CompileWarning, stacklevel=1)
    return result
