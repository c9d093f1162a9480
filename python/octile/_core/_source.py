"""Turns the arguments of `octile.compile` into a request that depends on no file."""

import math
import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import torch

from octile._core import _compiler, _layout
from octile._core._checks import INT32_MAX, check_integer, expect
from octile._core._compiler import CompileError, Request

Setting: TypeAlias = str | int | float | torch.dtype


def read(source: str | os.PathLike[str]) -> Request:
    """From a spec's text or its path."""
    expect("source", source, (str, os.PathLike))
    looks_like_text = isinstance(source, str) and any(mark in source for mark in '\n{("')
    if looks_like_text and not os.path.isfile(source):
        return Request(str(source), "<spec>")
    return Request(_text_of(source), os.fspath(source))


def with_imports(request: Request) -> Request:
    """Reads the imported files now, so that they are in the cache's key and in any copy."""
    compilation = _compiler.start(request)
    paths = compilation.imports()
    if paths is None:
        raise _compiler.refusal(compilation)
    files = tuple((path, _text_of(path)) for path in paths)
    for path, text in files:
        if "\0" in text:  # The compiler would take it for the end of the file.
            raise CompileError(f"{path}: error: an imported file cannot hold a zero byte")
    return request._replace(files=files)


def check_sizes(name: str, values: Mapping[str, int] | None) -> tuple[tuple[str, int], ...]:
    """Gives their items, sorted by name."""
    expect(name, values, (Mapping, type(None)))
    for key, value in (values or {}).items():
        expect(f"a key of {name}", key, (str,))
        check_integer(f"{name}[{key!r}]", value, 0, INT32_MAX)
    return tuple(sorted((values or {}).items()))


def check_parameters(values: Mapping[str, Setting] | None) -> tuple[tuple[str, str], ...]:
    """Gives their items as the compiler takes them, sorted by name."""
    expect("parameters", values, (Mapping, type(None)))
    items = []
    for key, value in (values or {}).items():
        expect("a key of parameters", key, (str,))
        items.append((key, _spell(f"parameters[{key!r}]", value)))
    return tuple(sorted(items))


def _spell(name: str, value: object) -> str:
    if isinstance(value, torch.dtype):
        _layout.check_dtype(name, value, tuple(_layout.DTYPES))
        return _layout.FORMATS[value]
    if isinstance(value, numbers.Integral):
        return str(int(value))
    if isinstance(value, numbers.Real):
        if not math.isfinite(value):
            raise ValueError(f"{name} is {value}; expected a finite number")
        return repr(float(value))
    expect(name, value, (str, int, float, torch.dtype))
    return str(value)


def _text_of(path: str | os.PathLike[str]) -> str:
    return Path(path).read_bytes().decode(errors="surrogateescape")
