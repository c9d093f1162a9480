"""One compilation through the compiler's C API, and the child process that runs one."""

import base64
import ctypes
import itertools
import json
import re
import sys
import weakref
from typing import Any, NamedTuple, Self

from octile._core import _native, _ptxas

_BOM = "\ufeff"


class Request(NamedTuple):
    """Everything that decides what the compiler makes."""

    source: str
    file_name: str
    kernel: str | None = None
    sizes: tuple[tuple[str, int], ...] = ()
    hints: tuple[tuple[str, int], ...] = ()
    schedule: str | None = None
    batch_invariant: bool = False
    # An H100's, which the simulator's schedules are planned for too.
    sm_count: int = 132
    bandwidth: int = 3100

    def with_schedule(self, text: str | None) -> Self:
        """Takes whole `schedule` blocks, or bare directives. A semicolon ends a line."""
        if text is not None:
            text = re.sub(r"(#.*)|;", lambda match: match[1] or "\n", text.removeprefix(_BOM))
            if not re.search(r"(?m)^\s*schedule\b", text):
                text = f"schedule {self.kernel} {{\n{text}\n}}\n"
        return self._replace(schedule=text)


class Compilation:
    """An octile_compilation, for one thread at a time."""

    def __init__(self, request: Request, ptxas: str | None = None) -> None:
        api = self.api = _native.compiler()
        options = api.octile_options_create()
        if request.kernel is not None:
            api.octile_options_set_kernel(options, _encode(request.kernel))
        for name, value in request.sizes:
            api.octile_options_set_size(options, _encode(name), value)
        for name, value in request.hints:
            api.octile_options_set_hint(options, _encode(name), value)
        if request.schedule is not None:
            api.octile_options_set_schedule(options, _encode(request.schedule))
        api.octile_options_set_sm_count(options, request.sm_count)
        api.octile_options_set_bandwidth(options, request.bandwidth)
        api.octile_options_set_batch_invariant(options, request.batch_invariant)
        api.octile_options_set_ptxas(options, _encode(ptxas or ""))
        source = _encode(request.source)
        self.handle = api.octile_compilation_create(
            source, len(source), _encode(request.file_name), options
        )
        api.octile_options_destroy(options)
        weakref.finalize(self, api.octile_compilation_destroy, self.handle).atexit = False

    def diagnostics(self) -> str:
        return _decode(self.api.octile_compilation_diagnostics(self.handle)) or ""

    def manifest(self) -> str | None:
        return _decode(self.api.octile_compilation_manifest(self.handle))

    def signature(self) -> str | None:
        return _decode(self.api.octile_compilation_signature(self.handle))

    def explain(self) -> str | None:
        return _decode(self.api.octile_compilation_explain(self.handle))

    def emit(self, stage: str) -> bytes | None:
        size = ctypes.c_size_t()
        index = _native.STAGES.index(stage)
        start = self.api.octile_compilation_emit(self.handle, index, ctypes.byref(size))
        return ctypes.string_at(start, size.value) if start else None

    def candidates(self, limit: int) -> list[str] | None:
        texts = self.api.octile_compilation_candidates(self.handle, limit)
        return [text.decode() for text in itertools.takewhile(bool, texts)] if texts else None


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _decode(text: bytes | None) -> str | None:
    return None if text is None else text.decode(errors="replace")


def _make(request: Request, product: str, limit: int) -> dict[str, Any]:
    ptxas = _ptxas.find() if product == "code" else None
    compilation = Compilation(request, ptxas)
    parts: dict[str, Any] = {}
    if product == "signature":
        parts["manifest"] = compilation.signature()
    elif product == "candidates":
        parts["candidates"] = compilation.candidates(limit)
    else:
        parts["manifest"], parts["explain"] = compilation.manifest(), compilation.explain()
    if product == "code":
        parts["ptx"] = _decode(compilation.emit("ptx"))
    if ptxas:
        cubin = compilation.emit("cubin")
        parts["cubin"] = cubin and base64.b64encode(cubin).decode()
    return {**parts, "ok": None not in parts.values(), "diagnostics": compilation.diagnostics()}


def serve() -> None:
    """The child process: reads one job from standard input, and writes its result."""
    job = json.load(sys.stdin)
    sys.path[:] = job["path"]  # Assemblers are looked for among the parent's packages.
    json.dump(_make(Request(*job["request"]), job["product"], job["limit"]), sys.stdout)
