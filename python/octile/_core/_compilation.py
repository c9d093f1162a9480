"""One compilation through the compiler's C API, and the child process that runs one."""

import base64
import ctypes
import itertools
import json
import sys
import weakref
from typing import Any, NamedTuple, Self

from octile._core import _native, _ptxas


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
    parameters: tuple[tuple[str, str], ...] = ()
    # The path and text of each file that imports can see. With None, they read the file system.
    files: tuple[tuple[str, str], ...] | None = None

    @classmethod
    def from_json(cls, fields: list[Any]) -> Self:
        """JSON has turned each tuple of pairs into lists, which cannot be hashed."""
        return cls._make(tuple(map(tuple, x)) if isinstance(x, list) else x for x in fields)


class Compilation:
    """An octile_compilation, for one thread at a time."""

    def __init__(self, request: Request, ptxas: str | None = None) -> None:
        api = self.api = _native.compiler()
        options = api.octile_options_create()
        if request.kernel is not None:
            api.octile_options_set_kernel(options, _encode(request.kernel))
        for name, setting in request.parameters:
            api.octile_options_set_parameter(options, _encode(name), _encode(setting))
        if request.files is not None:
            strings = ctypes.c_char_p * len(request.files)
            paths = strings(*(_encode(path) for path, _ in request.files))
            texts = strings(*(_encode(text) for _, text in request.files))
            api.octile_options_set_files(options, paths, texts, len(request.files))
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

    def kernels(self) -> list[str] | None:
        return _decode_list(self.api.octile_compilation_kernels(self.handle))

    def imports(self) -> list[str] | None:
        return _decode_list(self.api.octile_compilation_imports(self.handle))

    def manifest(self) -> str | None:
        return _decode(self.api.octile_compilation_manifest(self.handle))

    def signature(self) -> str | None:
        return _decode(self.api.octile_compilation_signature(self.handle))

    def explain(self) -> str | None:
        return _decode(self.api.octile_compilation_explain(self.handle))

    def plan(self) -> str | None:
        return _decode(self.api.octile_compilation_plan(self.handle))

    def emit(self, stage: str) -> bytes | None:
        size = ctypes.c_size_t()
        index = _native.STAGES.index(stage)
        start = self.api.octile_compilation_emit(self.handle, index, ctypes.byref(size))
        return ctypes.string_at(start, size.value) if start else None

    def candidates(self, limit: int) -> list[str] | None:
        return _decode_list(self.api.octile_compilation_candidates(self.handle, limit))


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _decode(text: bytes | None) -> str | None:
    return None if text is None else text.decode(errors="replace")


def _decode_list(texts: Any) -> list[str] | None:
    if not texts:
        return None
    return [text.decode(errors="surrogateescape") for text in itertools.takewhile(bool, texts)]


def _make(request: Request, product: str, limit: int) -> dict[str, Any]:
    ptxas = _ptxas.find() if product == "code" else None
    compilation = Compilation(request, ptxas)
    parts: dict[str, Any] = {}
    if product == "plan":
        parts["plan"] = compilation.plan()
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
